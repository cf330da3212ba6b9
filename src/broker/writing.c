/*
 * Commits one transaction at a time. Its outcome is not applied here: the next is planned only once
 * the catalog has learnt it from the store, so the catalog never holds a change without those
 * before.
 */
#include "internal.h"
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
    struct control *control = CONTAINER_OF(job, struct control, writing.job);
    struct writing *writing = &control->writing;

    (void)loop;
    writing->outcome = transaction_commit(&writing->transaction, control->store, &writing->error);
}

static void finish(struct control *control)
{
    struct writing *writing = &control->writing;

    timer_stop(control->loop, &writing->patience);
    if (writing->ended != NULL)
        writing->ended(control, writing->outcome);
    transaction_free(&writing->transaction);
    writing->state = WRITING_IDLE;
}

/* Logs the first failure of a run of commits, and the success that ends the run. */
static void note_outcome(struct writing *writing)
{
    bool was_failing = writing->problem.text[0] != '\0';

    if (writing->outcome != STORE_FAILED) {
        if (was_failing)
            logger_info("can change the metadata again");
        writing->problem.text[0] = '\0';
        return;
    }
    writing->problem = writing->error;
    error_prefix(&writing->problem, "cannot change the metadata");
    if (!was_failing)
        logger_warn("%s", writing->problem.text);
}

static bool is_probe(const struct transaction *transaction)
{
    return transaction->changes.items[0].revision == STORE_NEVER;
}

static bool only_checks(const struct transaction *transaction)
{
    VECTOR_EACH(change, &transaction->changes)
        if (!change->only_checks)
            return false;
    return true;
}

static void schedule_probe(struct control *control)
{
    control->writing.wants_probe = false;
    if (control->store->is_shared)
        timer_start(control->loop, &control->writing.probe,
                    MAX(PROBE_MS, PROBE_MS_PER_BROKER * (int64_t)control->image->roster->count));
}

static void fail(struct control *control)
{
    struct writing *writing = &control->writing;

    finish(control);
    proposals_fail(control, &writing->error);
    timer_start(control->loop, &writing->retry, RETRY_MS);
}

static void on_committed(struct job *job)
{
    struct control *control = CONTAINER_OF(job, struct control, writing.job);
    struct writing *writing = &control->writing;

    control->watching.wants_watch = true;
    note_outcome(writing);
    /* Checks alone do not show whether the store would take a change. */
    if (!only_checks(&writing->transaction))
        schedule_probe(control);
    if (writing->outcome == STORE_FAILED) {
        fail(control);
    } else if (is_probe(&writing->transaction) ||
               (writing->outcome > 0 && only_checks(&writing->transaction))) {
        finish(control);
    } else {
        writing->state = WRITING_AWAITING;
        writing->lists_before = control->watching.lists_begun;
        timer_start(control->loop, &writing->patience, PATIENCE_MS);
    }
    writing->is_failing = writing->outcome == STORE_FAILED;
    control_wake(control);
}

static bool has_moved(const struct catalog *catalog, const struct store_change *change)
{
    return change->key != NULL && catalog_get(catalog, change->key).revision != change->revision;
}

static bool catalog_has_outcome(const struct control *control)
{
    const struct writing *writing = &control->writing;
    const struct transaction *transaction = &writing->transaction;

    if (control->watching.lists_taken > writing->lists_before)
        return true;
    if (writing->outcome > 0)
        return control->catalog.revision >= writing->outcome &&
               has_moved(&control->catalog, &VECTOR_LAST(&transaction->changes));
    for (size_t i = transaction->committed; i < transaction->changes.count; i++)
        if (has_moved(&control->catalog, &transaction->changes.items[i]))
            return true;
    return has_moved(&control->catalog, &transaction->fence);
}

/* If the store has gone since the commit, or refuses reads, no list will come either. */
static void on_out_of_patience(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, writing.patience);
    struct writing *writing = &control->writing;

    if (control->membership.is_failing || control->watching.list_problem.text[0] != '\0') {
        writing->outcome = STORE_FAILED;
        writing->error = control->membership.is_failing ? control->membership.error
                                                        : control->watching.list_problem;
        note_outcome(writing);
        fail(control);
    } else {
        control->watching.wants_list =
            control->watching.wants_list || control->watching.lists_begun == writing->lists_before;
        timer_start(control->loop, timer, PATIENCE_MS);
    }
    control_wake(control);
}

/*
 * A broker that has had nothing to write for a while commits a change whose condition cannot hold.
 * The store changes nothing, but refuses it as it would a real one: for an alarm, for a missing
 * permission, or for want of a quorum. So such trouble, and its end, are noticed without a client.
 */
static void plan_probe(struct control *control, struct transaction *transaction)
{
    if (control->writing.wants_probe)
        transaction_put(transaction, key_format("probe"), slice_of_text("-"), STORE_NEVER);
}

static void plan(struct control *control)
{
    static void (*const planners[])(struct control *, struct transaction *) = {
        membership_plan,         confirmation_plan,      amendments_plan, governing_plan,
        restore_plan_admissions, membership_plan_chores, proposals_plan};
    struct writing *writing = &control->writing;

    /* After a failure the others rest, but a client is owed an answer. */
    for (size_t i = timer_is_running(&writing->retry) ? COUNT_OF(planners) - 1 : 0;
         i < COUNT_OF(planners) && writing->transaction.changes.count == 0; i++) {
        transaction_free(&writing->transaction);
        writing->ended = NULL;
        planners[i](control, &writing->transaction);
    }
    if (writing->transaction.changes.count == 0) {
        transaction_free(&writing->transaction);
        writing->ended = NULL;
        plan_probe(control, &writing->transaction);
    }
}

void writing_advance(struct control *control)
{
    struct writing *writing = &control->writing;

    if (writing->state == WRITING_AWAITING && catalog_has_outcome(control))
        finish(control);
    if (control->membership.is_displaced && writing->state != WRITING_COMMITTING) {
        writing->outcome = STORE_FAILED;
        error_describe(&writing->error, 0, "this broker is no longer part of the cluster");
        writing->is_failing = true;
        if (writing->state == WRITING_AWAITING)
            finish(control);
        proposals_fail(control, &writing->error);
        return;
    }
    if (writing->state != WRITING_IDLE)
        return;
    plan(control);
    if (writing->transaction.changes.count == 0)
        return;
    writing->state = WRITING_COMMITTING;
    loop_start_job(control->loop, control->broker->options.store_loops[STORE_COMMITS],
                   &writing->job);
}

static void on_retry(struct timer *timer)
{
    control_wake(CONTAINER_OF(timer, struct control, writing.retry));
}

static void on_probe_due(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, writing.probe);

    control->writing.wants_probe = true;
    control_wake(control);
}

void writing_init(struct control *control)
{
    control->writing = (struct writing){
        .job = {commit, on_committed},
        .patience.fire = on_out_of_patience,
        .retry.fire = on_retry,
        .probe.fire = on_probe_due,
    };
}
