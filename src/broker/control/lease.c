/*
 * This broker's lease in the store, and the keys that expire with it: the one that shows the broker
 * to be alive and, while it is the controller, the controller's. The lease has the role of Kafka's
 * broker heartbeat. It lasts for broker.session.timeout.ms from each renewal.
 *
 * The control thread schedules the renewals, and tells the shards until when they may rely on the
 * lease. That time is counted from when a renewal was sent, so it is never later than the store's.
 */
#include "internal.h"
#include "millrace/base/logger.h"

enum {
    RENEWALS_PER_SESSION = 5,
    RETRY_MS = 100,
    /*
     * A leader answers acks=1 without its followers only in this first part of a lease. Timely
     * renewals never let it run out. If it does, the followers have the rest of the lease to copy
     * those records before another broker can lead.
     */
    LEADER_ACKS_PERCENT = 60,
};

static int64_t session_ms(const struct control *control)
{
    return control->broker->options.config->session_timeout_ms;
}

/* Runs on the store's thread for leases. */
static void renew(struct job *job, struct loop *loop)
{
    struct control *control = CONTAINER_OF(job, struct control, lease.job);
    struct lease *lease = &control->lease;

    (void)loop;
    lease->succeeded = control->store->renew(control->store, &lease->renewed_id,
                                             session_ms(control), &lease->renewal_error);
}

/*
 * A lease counts only once the image shows this broker's key under it. The image then also shows
 * everything that happened while the broker had no lease, such as the election of other leaders.
 */
void lease_publish(struct control *control)
{
    const struct lease *lease = &control->lease;
    const struct cluster_member *self = control_self(control);
    struct broker *broker = control->broker;

    if (self == NULL || !self->alive || self->lease != lease->id) {
        atomic_store(&broker->leader_acks_until_ms, 0);
        atomic_store(&broker->lease_until_ms,
                     MIN(atomic_load(&broker->lease_until_ms), loop_now_ms(control->loop)));
        return;
    }
    atomic_store(&broker->lease_until_ms, lease->renewed_ms + session_ms(control));
    if (lease->renewed_ms >= lease->doubt_until_ms)
        atomic_store(&broker->leader_acks_until_ms,
                     lease->renewed_ms + session_ms(control) * LEADER_ACKS_PERCENT / 100);
}

static void on_renewed(struct job *job)
{
    struct control *control = CONTAINER_OF(job, struct control, lease.job);
    struct lease *lease = &control->lease;
    int64_t now_ms = loop_now_ms(control->loop);
    bool is_routine = !lease->is_failing && lease->succeeded && lease->renewed_id == lease->id;

    lease->busy = false;
    if (lease->succeeded) {
        if (lease->is_failing)
            logger_info("%s answers again", control->store->name);
        if (lease->id != 0 && lease->id != lease->renewed_id) {
            logger_warn("this broker's lease had expired; registering again");
            lease->doubt_until_ms = now_ms + session_ms(control);
        }
        lease->id = lease->renewed_id;
        lease->renewed_ms = lease->sent_ms;
    } else {
        if (!lease->is_failing)
            logger_warn("%s. Until it answers, acks=1 waits for the followers as acks=all does",
                        lease->renewal_error.text);
        lease->error = lease->renewal_error;
    }
    lease->is_failing = !lease->succeeded;
    /*
     * During a publication the shards may not yet have the image that shows the lease. Then only a
     * lease that they already rely on may be extended.
     */
    if (!control_is_publishing(control) || broker_has_lease(control->broker, now_ms))
        lease_publish(control);
    if (!is_routine) {
        lease->steady_since_ms = now_ms;
        control_wake(control);
    }
    if (control->shutdown.stage == SHUTDOWN_DEREGISTERING)
        shutdown_deregister(control);
    else if (control->store->is_shared) /* An embedded store's lease never expires. */
        timer_start(control->loop, &lease->renew,
                    lease->is_failing ? RETRY_MS
                                      : MAX(session_ms(control) / RENEWALS_PER_SESSION, RETRY_MS));
}

/*
 * A broker that can neither serve nor hand its partitions over lets its lease expire, so that other
 * brokers take them. That is so with a stuck shard, and with a hung disk late in a stop.
 */
static bool may_renew(const struct control *control)
{
    bool is_past_handover =
        control_is_stopping(control) && !timer_is_running(&control->shutdown.timeout);

    return !health_has_stuck_shard(control->broker) &&
           !(is_past_handover && broker_has_hung_disk(control->broker));
}

static void start_renewal(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, lease.renew);
    struct lease *lease = &control->lease;

    CHECK(!lease->busy);
    if (!may_renew(control)) {
        timer_start(control->loop, timer, RETRY_MS);
        return;
    }
    lease->busy = true;
    lease->sent_ms = loop_now_ms(control->loop);
    lease->renewed_id = lease->id;
    loop_start_job(control->loop, control->broker->options.store_loops[STORE_LEASES], &lease->job);
}

static void put_leased(struct control *control, struct store_batch *batch, struct key key,
                       const struct presence *presence)
{
    struct store_change *change =
        store_batch_put(batch, key, encode_presence(&batch->arena, presence),
                        catalog_get(&control->catalog, key.text).revision);

    change->lease = presence->lease;
}

void lease_plan(struct control *control, struct store_batch *batch)
{
    const struct cluster_member *self = control_self(control);
    const struct roster *roster = control->image->roster;
    const struct node *node = &control->broker->node;
    struct presence presence = {
        .id = node->id,
        .run = node->identity.run,
        .lease = control->lease.id,
        .stopping = control_is_stopping(control) && control->store->is_shared,
        .disk_condition = health_announced_condition(control->broker),
    };

    if (self == NULL || presence.lease == 0 || !may_renew(control))
        return;
    if (!self->alive || self->lease != presence.lease || self->stopping != presence.stopping ||
        self->disk_condition != presence.disk_condition)
        put_leased(control, batch, key_format(PRESENCE_PREFIX "%d", self->id), &presence);
    /*
     * There is no need to wait for the lease of this broker's earlier run to expire. That run is
     * over, since this one has its disks.
     */
    if (roster->controller_id == NO_BROKER ||
        (roster->controller_id == self->id && roster->controller_run != self->identity.run))
        put_leased(control, batch, key_format(CONTROLLER_KEY), &presence);
    /* The commit fails if another process has registered with this node id meanwhile. */
    if (batch->changes.count > 0)
        batch->fence = (struct store_change){
            .key = (const char *)arena_format(&batch->arena, MEMBERS_PREFIX "%d", self->id).data,
            .revision = self->revision,
            .only_checks = true,
        };
}

void lease_init(struct control *control)
{
    control->lease =
        (struct lease){.job = {.work = renew, .done = on_renewed}, .renew.fire = start_renewal};
}

void lease_start(struct control *control)
{
    timer_start(control->loop, &control->lease.renew, 0);
}
