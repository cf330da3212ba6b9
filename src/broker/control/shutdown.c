/*
 * The control thread's part in a stop, which is Kafka's controlled shutdown. ../stop.c begins each
 * stage, and has the shards do their own steps in between.
 *
 *   HANDING_OVER               The leased key says that the broker is stopping, so the controller
 *                              has its partitions handed over and takes it out of their ISRs.
 *   AWAITING_ALTER_PARTITIONS  The leaders' last changes to their partitions are committed.
 *   QUIESCING                  No more reads, commits or images start, and those in flight end.
 *   DEREGISTERING              The stop is recorded as clean, and the lease is revoked.
 *
 * The first two each wait for at most controlled.shutdown.timeout.ms. The lease is renewed until
 * the last, so that no other process can take this broker's id while it still writes to its logs.
 */
#include "internal.h"
#include "millrace/base/logger.h"
#include "millrace/controller/controller.h"

static void enter_stage(struct control *control, enum shutdown_stage stage)
{
    CHECK(loop_is_current(control->loop));
    CHECK(stage == control->shutdown.stage + 1);
    control->shutdown.stage = stage;
}

static bool has_partitions_to_hand_over(const struct control *control)
{
    const struct image *image = control->image;

    for (size_t t = 0; t < image->topic_count; t++)
        for (int32_t i = 0; i < image->by_name[t]->partition_count; i++)
            if (controller_will_hand_over(image->roster, image->by_name[t]->partitions[i].state,
                                          control->broker->node.id))
                return true;
    return false;
}

/* A broker outside a cluster has no one to wait for. */
static void begin_waiting(struct control *control, enum shutdown_stage stage)
{
    enter_stage(control, stage);
    timer_start(control->loop, &control->shutdown.timeout,
                control->store->is_shared ? control->broker->options.config->shutdown_timeout_ms
                                          : 0);
    control_wake(control);
}

static bool is_waiting_over(const struct control *control)
{
    const struct cluster_member *self = control_self(control);

    /*
     * Nothing can be committed without the store, and a broker that counts as dead is replaced
     * anyway.
     */
    if (control->lease.is_failing || control->is_displaced || self == NULL || !self->alive)
        return true;
    if (control->shutdown.stage == SHUTDOWN_HANDING_OVER)
        return self->stopping && !has_partitions_to_hand_over(control);
    return control->alter_partitions == NULL || control->store_writer.is_failing;
}

static void end_waiting(struct timer *timeout)
{
    struct control *control = CONTAINER_OF(timeout, struct control, shutdown.timeout);

    timer_stop(control->loop, timeout);
    if (control->shutdown.stage == SHUTDOWN_HANDING_OVER) {
        if (has_partitions_to_hand_over(control))
            logger_warn("stopping with partitions that could not be handed over");
    } else if (control->alter_partitions != NULL) {
        logger_warn(
            "stopping before %s has the last changes to this broker's partitions; start this "
            "broker before the others, or acks=1 records that only it has may be lost",
            control->store->name);
    }
    stop_next_step(control->broker);
}

void control_hand_over(struct control *control)
{
    begin_waiting(control, SHUTDOWN_HANDING_OVER);
}

void control_await_alter_partitions(struct control *control)
{
    begin_waiting(control, SHUTDOWN_AWAITING_ALTER_PARTITIONS);
}

void control_quiesce(struct control *control)
{
    enter_stage(control, SHUTDOWN_QUIESCING);
    control_wake(control);
}

bool control_is_quiescing(const struct control *control)
{
    return control->shutdown.stage >= SHUTDOWN_QUIESCING;
}

void shutdown_advance(struct control *control)
{
    if (timer_is_running(&control->shutdown.timeout)) {
        if (is_waiting_over(control))
            end_waiting(&control->shutdown.timeout);
    } else if (control->shutdown.stage == SHUTDOWN_QUIESCING && !control->store_watcher.busy &&
               control->store_writer.state != STORE_WRITER_COMMITTING) {
        enter_stage(control, SHUTDOWN_QUIESCED);
        stop_next_step(control->broker);
    }
}

/* Runs on the store's thread for commits. */
static void deregister(struct job *job, struct loop *loop)
{
    struct control *control = CONTAINER_OF(job, struct control, shutdown.deregistration);
    struct store *store = control->store;
    struct error error;

    (void)loop;
    if ((control->shutdown.is_clean && !run_entry_mark_clean(control, &error)) ||
        (control->lease.id != 0 && !store->revoke(store, control->lease.id, &error)))
        logger_warn("cannot tell the cluster of this stop, so it will count as a crash: %s",
                    error.text);
}

static void on_deregistered(struct job *job)
{
    stop_next_step(CONTAINER_OF(job, struct control, shutdown.deregistration)->broker);
}

void shutdown_deregister(struct control *control)
{
    CHECK(control->shutdown.stage == SHUTDOWN_DEREGISTERING && !control->lease.busy);
    /*
     * A store that does not answer would only delay the stop, and a displaced broker must not
     * write.
     */
    if (control->lease.is_failing || control->is_displaced)
        stop_next_step(control->broker);
    else
        loop_start_job(control->loop, control->broker->options.store_loops[STORE_COMMITS],
                       &control->shutdown.deregistration);
}

void control_deregister(struct control *control, bool is_clean)
{
    enter_stage(control, SHUTDOWN_DEREGISTERING);
    control->shutdown.is_clean = is_clean;
    timer_stop(control->loop, &control->lease.renew);
    /*
     * The store takes one call about leases at a time. A renewal in flight goes on when it returns.
     */
    if (!control->lease.busy)
        shutdown_deregister(control);
}

void shutdown_init(struct control *control)
{
    control->shutdown = (struct controlled_shutdown){
        .timeout.fire = end_waiting,
        .deregistration = {.work = deregister, .done = on_deregistered}};
}
