/* This broker's place in the cluster: its lease, the keys that hang on it, and its leaving. */
#include "broker/control/internal.h"
#include "millrace/base/logger.h"
#include "millrace/controller/controller.h"

enum {
    RENEWALS_PER_SESSION = 5,
    RETRY_MS = 100,
    /*
     * acks=1 is answered by the leader alone only in this share of a lease. In the rest, which a
     * timely renewal never reaches, the followers copy those records before another can lead.
     */
    SURE_PERCENT = 60,
    /* Enough to go on giving them out through a long outage of the store. A restart skips the rest.
     */
    PRODUCER_ID_BLOCK = 1000 * 1000,
};

static void renew(struct job *job, struct loop *loop)
{
    struct control *control = CONTAINER_OF(job, struct control, membership.job);
    struct membership *membership = &control->membership;

    (void)loop;
    membership->succeeded = control->store->renew(
        control->store, &membership->renewed_lease,
        control->broker->options.config->session_timeout_ms, &membership->renewal_error);
}

static void log_renewal(const struct control *control)
{
    const struct membership *membership = &control->membership;

    if (!membership->succeeded && !membership->is_failing)
        logger_warn("%s. Until it answers, acks=1 waits for the followers as acks=all does",
                    membership->renewal_error.text);
    if (membership->succeeded && membership->is_failing)
        logger_info("%s answers again", control->store->name);
    if (membership->succeeded && membership->lease != 0 &&
        membership->renewed_lease != membership->lease)
        logger_warn("this broker's lease had expired; registering again");
}

/* A lease vouches for the image only once the image shows it, and so all that happened before it.
 */
static void publish_lease(struct control *control)
{
    const struct membership *membership = &control->membership;
    const struct cluster_member *self = control_self(control);
    struct broker *broker = control->broker;
    int64_t session_ms = broker->options.config->session_timeout_ms;

    if (self == NULL || !self->alive || self->lease != membership->lease) {
        atomic_store(&broker->sure_until_ms, 0);
        atomic_store(&broker->lease_until_ms,
                     MIN(atomic_load(&broker->lease_until_ms), loop_now_ms(control->loop)));
        return;
    }
    atomic_store(&broker->lease_until_ms, membership->renewed_ms + session_ms);
    if (membership->renewed_ms >= membership->doubt_until_ms)
        atomic_store(&broker->sure_until_ms,
                     membership->renewed_ms + session_ms * SURE_PERCENT / 100);
}

static void on_renewed(struct job *job)
{
    struct control *control = CONTAINER_OF(job, struct control, membership.job);
    struct membership *membership = &control->membership;
    bool is_news = membership->is_failing || !membership->succeeded ||
                   membership->renewed_lease != membership->lease;

    membership->busy = false;
    log_renewal(control);
    membership->is_failing = !membership->succeeded;
    if (membership->succeeded) {
        if (membership->lease != 0 && membership->lease != membership->renewed_lease)
            membership->doubt_until_ms =
                loop_now_ms(control->loop) + control->broker->options.config->session_timeout_ms;
        membership->lease = membership->renewed_lease;
        membership->renewed_ms = membership->asked_ms;
    } else {
        membership->error = membership->renewal_error;
    }
    /* While an image is being published, the shards may not have the one that shows the lease. */
    if (control->change.image == NULL ||
        broker_has_lease(control->broker, loop_now_ms(control->loop)))
        publish_lease(control);
    if (is_news) {
        membership->steady_since_ms = loop_now_ms(control->loop);
        control_wake(control);
    }
    if (membership->is_leaving)
        stop_take_step(control->broker);
    else if (control->store->is_shared)
        timer_start(
            control->loop, &membership->renew,
            membership->is_failing
                ? RETRY_MS
                : MAX(control->broker->options.config->session_timeout_ms / RENEWALS_PER_SESSION,
                      RETRY_MS));
}

/* A stop that a hung disk holds up is past handing anything over, so it is as bad as a stuck shard.
 */
static bool may_renew(const struct control *control)
{
    const struct membership *membership = &control->membership;
    bool is_past_handover =
        membership->has_begun_to_stop && !timer_is_running(&membership->handover);

    return atomic_load(&control->broker->health.stuck_shard) == NO_SHARD &&
           !(is_past_handover && broker_has_hung_disk(control->broker));
}

static void start_renewal(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, membership.renew);
    struct membership *membership = &control->membership;

    if (!may_renew(control)) {
        timer_start(control->loop, timer, RETRY_MS);
        return;
    }
    membership->busy = true;
    membership->asked_ms = loop_now_ms(control->loop);
    membership->renewed_lease = membership->lease;
    loop_start_job(control->loop, control->broker->options.store_loops[STORE_LEASES],
                   &membership->job);
}

static void put_leased(struct control *control, struct store_batch *batch, struct key key)
{
    const struct node *node = &control->broker->node;
    const struct membership *membership = &control->membership;
    struct presence presence = {node->id, node->identity.run, membership->lease,
                                membership->is_stopping,
                                atomic_load(&control->broker->health.announced)};

    store_batch_put(batch, key, encode_presence(&batch->arena, &presence),
                    catalog_get(&control->catalog, key.text).revision)
        ->lease = membership->lease;
}

/* A key of an earlier run is taken over at once: that run is over, since this one has its disk. */
void membership_plan(struct control *control, struct store_batch *batch)
{
    const struct membership *membership = &control->membership;
    const struct cluster_member *self = control_self(control);
    const struct roster *roster = control->image->roster;

    if (self == NULL || membership->lease == 0 || !may_renew(control))
        return;
    if (!self->alive || self->lease != membership->lease ||
        self->stopping != membership->is_stopping ||
        self->disk_condition != atomic_load(&control->broker->health.announced))
        put_leased(control, batch, key_format(PRESENCE_PREFIX "%d", self->id));
    if (roster->controller_id == NO_BROKER ||
        (roster->controller_id == self->id && roster->controller_run != self->identity.run))
        put_leased(control, batch, key_format(CONTROLLER_KEY));
    if (batch->changes.count > 0)
        batch->fence = (struct store_change){
            (const char *)arena_format(&batch->arena, MEMBERS_PREFIX "%d", self->id).data,
            .revision = self->revision, .only_checks = true};
}

int64_t membership_put_producer_ids(struct control *control, struct store_batch *batch)
{
    struct store_entry entry = catalog_get(&control->catalog, PRODUCER_IDS_KEY);
    int64_t first = 0;

    if (entry.value.data != NULL && !decode_producer_ids(entry.value, &first))
        return -1;
    store_batch_put(batch, key_format(PRODUCER_IDS_KEY),
                    encode_producer_ids(&batch->arena, first + PRODUCER_ID_BLOCK), entry.revision);
    return first;
}

void membership_take_producer_ids(struct control *control, int64_t first)
{
    control->membership.next_producer_id = first;
    control->membership.producer_ids_left = PRODUCER_ID_BLOCK;
}

static void on_producer_ids_taken(struct control *control, int64_t outcome)
{
    if (outcome > 0)
        membership_take_producer_ids(control, control->membership.asked_producer_id);
}

void membership_plan_chores(struct control *control, struct store_batch *batch)
{
    const struct cluster_member *self = control_self(control);
    bool syncs = control->image->settings->topic.durability == DURABILITY_SYNC;

    if (self != NULL && self->syncs_by_default != syncs) {
        struct cluster_member revised = *self;

        revised.syncs_by_default = syncs;
        store_batch_put(batch, key_format(MEMBERS_PREFIX "%d", self->id),
                        encode_member(&batch->arena, &revised), self->revision);
    } else if (control->membership.producer_ids_left < PRODUCER_ID_BLOCK / 2) {
        control->membership.asked_producer_id = membership_put_producer_ids(control, batch);
        control->store_writer.ended = on_producer_ids_taken;
    } else {
        tombstones_plan_receipts(control, batch);
    }
}

static bool is_being_relieved(const struct control *control)
{
    const struct image *image = control->image;

    for (size_t t = 0; t < image->topic_count; t++)
        for (int32_t i = 0; i < image->by_name[t]->partition_count; i++)
            if (controller_will_hand_over(image->roster, image->by_name[t]->partitions[i].state,
                                          control->broker->node.id))
                return true;
    return false;
}

static void end_handover(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, membership.handover);

    timer_stop(control->loop, timer);
    if (control->membership.awaits_amendments && control->alter_partitions != NULL)
        logger_warn(
            "stopping before %s has the last changes to this broker's partitions; start this "
            "broker before the others, or acks=1 records that only it has may be lost",
            control->store->name);
    if (!control->membership.awaits_amendments && is_being_relieved(control))
        logger_warn("stopping with partitions that could not be handed over");
    stop_take_step(control->broker);
}

static bool has_handed_over(const struct control *control, const struct cluster_member *self)
{
    if (control->membership.awaits_amendments)
        return control->alter_partitions == NULL || control->store_writer.is_failing;
    return self->stopping && !is_being_relieved(control);
}

static void start_handover(struct control *control)
{
    timer_start(control->loop, &control->membership.handover,
                control->store->is_shared ? control->broker->options.config->shutdown_timeout_ms
                                          : 0);
    control_wake(control);
}

void membership_hand_over(struct control *control)
{
    control->membership.has_begun_to_stop = true;
    control->membership.is_stopping = control->store->is_shared;
    start_handover(control);
}

void membership_await_amendments(struct control *control)
{
    control->membership.awaits_amendments = true;
    start_handover(control);
}

static void check_not_displaced(struct control *control)
{
    const struct broker *broker = control->broker;

    if (control->membership.is_displaced || control_self(control) != NULL)
        return;
    logger_error(
        roster_find(control->image->roster, broker->node.id) != NULL
            ? "another process has started as node %d; every broker needs a node.id of its own"
            : "node %d has been decommissioned",
        broker->node.id);
    control->membership.is_displaced = true;
    broker->options.failed(broker->options.argument);
    control_wake(control);
}

void membership_advance(struct control *control)
{
    struct membership *membership = &control->membership;
    const struct cluster_member *self = control_self(control);
    bool is_cut_off = membership->is_failing || membership->is_displaced;

    check_not_displaced(control);
    publish_lease(control);
    /* A broker that cannot write, as on a full disk, can still answer with why it does not lead. */
    if (!membership->is_ready && !membership->has_begun_to_stop && self != NULL &&
        ((self->alive && !controller_is_busy(control)) || control->store_writer.is_failing)) {
        membership->is_ready = true;
        broker_start_accepting(control->broker);
    }
    if (timer_is_running(&membership->handover) &&
        (is_cut_off || self == NULL || !self->alive || has_handed_over(control, self)))
        end_handover(&membership->handover);
}

void membership_init(struct control *control)
{
    control->membership = (struct membership){
        .job = {renew, on_renewed}, .renew.fire = start_renewal, .handover.fire = end_handover};
}

void membership_start(struct control *control)
{
    timer_start(control->loop, &control->membership.renew, 0);
}
