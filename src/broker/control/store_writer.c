/*
 * Commits one transaction at a time. Its outcome is not applied here: the next is planned only once
 * the catalog has learnt it from the store, so the catalog never holds a change without those
 * before.
 */
#include "broker/control/internal.h"
#include "millrace/base/logger.h"

enum {
    PATIENCE_MS = 500, /* with the watch */
    RETRY_MS = 200,
    /* A probe costs etcd a flush, so the brokers of a large cluster send 50 a second in all. */
    PROBE_MS = 2000,
    PROBE_MS_PER_BROKER = 20,
};

static void commit(struct job *job, struct loop *loop)
{
    struct control *control = CONTAINER_OF(job, struct control, store_writer.job);
    struct store_writer *store_writer = &control->store_writer;

    (void)loop;
    store_writer->outcome =
        store_batch_commit(&store_writer->batch, control->store, &store_writer->error);
}

static void finish(struct control *control)
{
    struct store_writer *store_writer = &control->store_writer;

    timer_stop(control->loop, &store_writer->patience);
    if (store_writer->ended != NULL)
        store_writer->ended(control, store_writer->outcome);
    store_batch_free(&store_writer->batch);
    store_writer->state = STORE_WRITER_IDLE;
}

/* Logs the first failure of a run of commits, and the success that ends the run. */
static void note_outcome(struct store_writer *store_writer)
{
    bool was_failing = store_writer->problem.text[0] != '\0';

    if (store_writer->outcome != STORE_FAILED) {
        if (was_failing)
            logger_info("can change the metadata again");
        store_writer->problem.text[0] = '\0';
        return;
    }
    store_writer->problem = store_writer->error;
    error_prefix(&store_writer->problem, "cannot change the metadata");
    if (!was_failing)
        logger_warn("%s", store_writer->problem.text);
}

static bool is_probe(const struct store_batch *batch)
{
    return batch->changes.items[0].revision == STORE_NEVER;
}

static bool only_checks(const struct store_batch *batch)
{
    VECTOR_EACH(change, &batch->changes)
        if (!change->only_checks)
            return false;
    return true;
}

static void schedule_probe(struct control *control)
{
    control->store_writer.wants_probe = false;
    if (control->store->is_shared)
        timer_start(control->loop, &control->store_writer.probe,
                    MAX(PROBE_MS, PROBE_MS_PER_BROKER * (int64_t)control->image->roster->count));
}

static void fail(struct control *control)
{
    struct store_writer *store_writer = &control->store_writer;

    finish(control);
    proposals_fail(control, &store_writer->error);
    timer_start(control->loop, &store_writer->retry, RETRY_MS);
}

static void on_committed(struct job *job)
{
    struct control *control = CONTAINER_OF(job, struct control, store_writer.job);
    struct store_writer *store_writer = &control->store_writer;

    control->store_watcher.wants_watch = true;
    note_outcome(store_writer);
    /* Checks alone do not show whether the store would take a change. */
    if (!only_checks(&store_writer->batch))
        schedule_probe(control);
    if (store_writer->outcome == STORE_FAILED) {
        fail(control);
    } else if (is_probe(&store_writer->batch) ||
               (store_writer->outcome > 0 && only_checks(&store_writer->batch))) {
        finish(control);
    } else {
        store_writer->state = STORE_WRITER_AWAITING;
        store_writer->lists_before = control->store_watcher.lists_begun;
        timer_start(control->loop, &store_writer->patience, PATIENCE_MS);
    }
    store_writer->is_failing = store_writer->outcome == STORE_FAILED;
    control_wake(control);
}

static bool has_moved(const struct catalog *catalog, const struct store_change *change)
{
    return change->key != NULL && catalog_get(catalog, change->key).revision != change->revision;
}

static bool catalog_has_outcome(const struct control *control)
{
    const struct store_writer *store_writer = &control->store_writer;
    const struct store_batch *batch = &store_writer->batch;

    if (control->store_watcher.lists_taken > store_writer->lists_before)
        return true;
    if (store_writer->outcome > 0)
        return control->catalog.revision >= store_writer->outcome &&
               has_moved(&control->catalog, &VECTOR_LAST(&batch->changes));
    for (size_t i = batch->committed; i < batch->changes.count; i++)
        if (has_moved(&control->catalog, &batch->changes.items[i]))
            return true;
    return has_moved(&control->catalog, &batch->fence);
}

/* If the store has gone since the commit, or refuses reads, no list will come either. */
static void on_out_of_patience(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, store_writer.patience);
    struct store_writer *store_writer = &control->store_writer;

    if (control->membership.is_failing || control->store_watcher.list_problem.text[0] != '\0') {
        store_writer->outcome = STORE_FAILED;
        store_writer->error = control->membership.is_failing ? control->membership.error
                                                             : control->store_watcher.list_problem;
        note_outcome(store_writer);
        fail(control);
    } else {
        control->store_watcher.wants_list =
            control->store_watcher.wants_list ||
            control->store_watcher.lists_begun == store_writer->lists_before;
        timer_start(control->loop, timer, PATIENCE_MS);
    }
    control_wake(control);
}

/*
 * A broker that has had nothing to write for a while commits a change whose condition cannot hold.
 * The store changes nothing, but refuses it as it would a real one: for an alarm, for a missing
 * permission, or for want of a quorum. So such trouble, and its end, are noticed without a client.
 */
static void plan_probe(struct control *control, struct store_batch *batch)
{
    if (control->store_writer.wants_probe)
        store_batch_put(batch, key_format("probe"), slice_of_text("-"), STORE_NEVER);
}

static void plan(struct control *control)
{
    static void (*const planners[])(struct control *, struct store_batch *) = {
        membership_plan,         confirmation_plan,      alter_partitions_plan, controller_plan,
        restore_plan_admissions, membership_plan_chores, proposals_plan};
    struct store_writer *store_writer = &control->store_writer;

    /* After a failure the others rest, but a client is owed an answer. */
    for (size_t i = timer_is_running(&store_writer->retry) ? COUNT_OF(planners) - 1 : 0;
         i < COUNT_OF(planners) && store_writer->batch.changes.count == 0; i++) {
        store_batch_free(&store_writer->batch);
        store_writer->ended = NULL;
        planners[i](control, &store_writer->batch);
    }
    if (store_writer->batch.changes.count == 0) {
        store_batch_free(&store_writer->batch);
        store_writer->ended = NULL;
        plan_probe(control, &store_writer->batch);
    }
}

void store_writer_advance(struct control *control)
{
    struct store_writer *store_writer = &control->store_writer;

    if (store_writer->state == STORE_WRITER_AWAITING && catalog_has_outcome(control))
        finish(control);
    if (control->membership.is_displaced && store_writer->state != STORE_WRITER_COMMITTING) {
        store_writer->outcome = STORE_FAILED;
        error_describe(&store_writer->error, 0, "this broker is no longer part of the cluster");
        store_writer->is_failing = true;
        if (store_writer->state == STORE_WRITER_AWAITING)
            finish(control);
        proposals_fail(control, &store_writer->error);
        return;
    }
    if (store_writer->state != STORE_WRITER_IDLE)
        return;
    plan(control);
    if (store_writer->batch.changes.count == 0)
        return;
    store_writer->state = STORE_WRITER_COMMITTING;
    loop_start_job(control->loop, control->broker->options.store_loops[STORE_COMMITS],
                   &store_writer->job);
}

static void on_retry(struct timer *timer)
{
    control_wake(CONTAINER_OF(timer, struct control, store_writer.retry));
}

static void on_probe_due(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, store_writer.probe);

    control->store_writer.wants_probe = true;
    control_wake(control);
}

void store_writer_init(struct control *control)
{
    control->store_writer = (struct store_writer){
        .job = {commit, on_committed},
        .patience.fire = on_out_of_patience,
        .retry.fire = on_retry,
        .probe.fire = on_probe_due,
    };
}
