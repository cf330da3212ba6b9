/*
 * Commits one batch at a time, for the control thread. A commit's changes are not applied to the
 * catalog here. The writer waits until the catalog has learnt the outcome from the store, and only
 * then plans the next batch. So the catalog never holds a change without those that came before it,
 * and no batch is planned from an image that lacks this broker's own writes.
 */
#include "internal.h"
#include "millrace/base/logger.h"

enum {
    /* If the watch has not shown a commit's outcome in this time, the whole store is listed. */
    WATCH_TIMEOUT_MS = 500,
    RETRY_MS = 200,
    /* A probe costs etcd a flush, so the brokers of a large cluster send 50 a second in all. */
    PROBE_MS = 2000,
    PROBE_MS_PER_BROKER = 20,
};

/* Runs on the store's thread for commits. */
static void commit(struct job *job, struct loop *loop)
{
    struct control *control = CONTAINER_OF(job, struct control, store_writer.job);
    struct store_writer *writer = &control->store_writer;

    (void)loop;
    writer->outcome = store_batch_commit(&writer->batch, control->store, &writer->error);
}

static void finish(struct control *control)
{
    struct store_writer *writer = &control->store_writer;

    timer_stop(control->loop, &writer->watch_timeout);
    if (writer->ended != NULL)
        writer->ended(control, writer->outcome);
    store_batch_free(&writer->batch);
    writer->state = STORE_WRITER_IDLE;
}

/* Logs the first failure of a run of commits, and the success that ends the run. */
static void note_outcome(struct store_writer *writer)
{
    bool was_failing = writer->problem.text[0] != '\0';

    if (writer->outcome != STORE_FAILED) {
        if (was_failing)
            logger_info("can change the metadata again");
        writer->problem.text[0] = '\0';
        return;
    }
    writer->problem = writer->error;
    error_prefix(&writer->problem, "cannot change the metadata");
    if (!was_failing)
        logger_warn("%s", writer->problem.text);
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
    struct store_writer *writer = &control->store_writer;

    finish(control);
    proposals_fail(control, &writer->error);
    timer_start(control->loop, &writer->retry, RETRY_MS);
}

static void on_committed(struct job *job)
{
    struct control *control = CONTAINER_OF(job, struct control, store_writer.job);
    struct store_writer *writer = &control->store_writer;

    control->store_watcher.wants_watch = true;
    note_outcome(writer);
    /* Checks alone do not show whether the store would take a change. */
    if (!only_checks(&writer->batch))
        schedule_probe(control);
    if (writer->outcome == STORE_FAILED) {
        fail(control);
    } else if (is_probe(&writer->batch) || (writer->outcome > 0 && only_checks(&writer->batch))) {
        /* Nothing has changed, so the catalog has nothing to learn. */
        finish(control);
    } else {
        writer->state = STORE_WRITER_AWAITING;
        writer->lists_before = control->store_watcher.lists_begun;
        timer_start(control->loop, &writer->watch_timeout, WATCH_TIMEOUT_MS);
    }
    writer->is_failing = writer->outcome == STORE_FAILED;
    control_wake(control);
}

static bool has_moved(const struct catalog *catalog, const struct store_change *change)
{
    return change->key != NULL && catalog_get(catalog, change->key).revision != change->revision;
}

/*
 * A list that began after the commit returned shows its outcome for certain. Otherwise a success
 * shows as a new revision of the last key, and a conflict as a new revision of any key that was
 * checked.
 */
static bool catalog_has_outcome(const struct control *control)
{
    const struct store_writer *writer = &control->store_writer;
    const struct store_batch *batch = &writer->batch;

    if (control->store_watcher.lists_taken > writer->lists_before)
        return true;
    if (writer->outcome > 0)
        return control->catalog.revision >= writer->outcome &&
               has_moved(&control->catalog, &VECTOR_LAST(&batch->changes));
    for (size_t i = batch->committed; i < batch->changes.count; i++)
        if (has_moved(&control->catalog, &batch->changes.items[i]))
            return true;
    return has_moved(&control->catalog, &batch->fence);
}

/*
 * Asks for a list, unless one has begun since the commit. If the store has gone down or refuses
 * reads, no list will come either, and the commit counts as failed.
 */
static void on_watch_timeout(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, store_writer.watch_timeout);
    struct store_writer *writer = &control->store_writer;

    if (control->lease.is_failing || control->store_watcher.list_problem.text[0] != '\0') {
        writer->outcome = STORE_FAILED;
        writer->error =
            control->lease.is_failing ? control->lease.error : control->store_watcher.list_problem;
        note_outcome(writer);
        fail(control);
    } else {
        control->store_watcher.wants_list =
            control->store_watcher.wants_list ||
            control->store_watcher.lists_begun == writer->lists_before;
        timer_start(control->loop, timer, WATCH_TIMEOUT_MS);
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

/* Asks one planner for a batch, after clearing any fence or callback that the last one left. */
static bool try_planner(struct control *control,
                        void (*planner)(struct control *, struct store_batch *))
{
    struct store_writer *writer = &control->store_writer;

    store_batch_free(&writer->batch);
    writer->ended = NULL;
    planner(control, &writer->batch);
    return writer->batch.changes.count > 0;
}

/* Takes the batch of the most urgent planner that has one. False if none has. */
static bool plan(struct control *control)
{
    static void (*const own_work[])(struct control *, struct store_batch *) = {
        lease_plan,
        confirmation_plan,
        alter_partitions_plan,
        controller_plan,
        restore_plan_admissions,
        run_entry_plan_durability,
        producer_ids_plan,
        deleted_topics_plan_acknowledgements,
    };

    /* After a failure the broker's own work pauses, but a client is still owed an answer. */
    if (!timer_is_running(&control->store_writer.retry))
        for (size_t i = 0; i < COUNT_OF(own_work); i++)
            if (try_planner(control, own_work[i]))
                return true;
    return try_planner(control, proposals_plan) || try_planner(control, plan_probe);
}

void store_writer_advance(struct control *control)
{
    struct store_writer *writer = &control->store_writer;

    if (writer->state == STORE_WRITER_AWAITING && catalog_has_outcome(control))
        finish(control);
    if (control->is_displaced && writer->state != STORE_WRITER_COMMITTING) {
        writer->outcome = STORE_FAILED;
        error_describe(&writer->error, 0, "this broker is no longer part of the cluster");
        writer->is_failing = true;
        if (writer->state == STORE_WRITER_AWAITING)
            finish(control);
        proposals_fail(control, &writer->error);
        return;
    }
    if (writer->state != STORE_WRITER_IDLE || !plan(control))
        return;
    CHECK(!control->is_displaced && !control_is_publishing(control));
    writer->state = STORE_WRITER_COMMITTING;
    loop_start_job(control->loop, control->broker->options.store_loops[STORE_COMMITS],
                   &writer->job);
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
        .job = {.work = commit, .done = on_committed},
        .watch_timeout.fire = on_watch_timeout,
        .retry.fire = on_retry,
        .probe.fire = on_probe_due,
    };
}
