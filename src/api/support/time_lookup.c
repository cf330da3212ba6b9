/* Everything here runs on the partitions' owner, except `work`, which runs on a validator. */
#include "time_lookup.h"

#include "validation.h"

static void finish(struct time_lookup *lookup);
static void on_searched(struct log_search *search);

void time_lookup_start(struct time_lookup *lookup, struct log *log)
{
    if (log_search_cached(log, &lookup->search, lookup->lookups->owner->decompressor)) {
        finish(lookup);
        return;
    }
    lookup->search.budget = &validation_shard_budget;
    lookup->search.done = on_searched;
    log_search(log, &lookup->search);
}

static struct lookup_queue *queue_of(const struct time_lookups *lookups)
{
    return &lookups->owner->lookup_queues[lookups->thread - VALIDATE_ON_VALIDATOR];
}

/*
 * Restarts the lookup whose turn it is. That may end at once and pass the turn on, so this is a
 * task: a long queue would otherwise make a deep recursion.
 */
static void restart_first(struct task *task)
{
    struct time_lookup *first = STAILQ_FIRST(&CONTAINER_OF(task, struct lookup_queue, turn)->items);

    if (atomic_load(first->lookups->is_cancelled))
        finish(first);
    else
        first->lookups->restart(first);
}

static void give_turn(struct shard *owner, struct lookup_queue *queue)
{
    queue->turn.run = restart_first;
    loop_defer(owner->loop, &queue->turn);
}

/* Returns whether it is the lookup's turn at once. */
static bool join_queue(struct time_lookup *lookup, enum validation_thread thread)
{
    lookup->lookups->expensive = lookup;
    lookup->lookups->thread = thread;

    struct lookup_queue *queue = queue_of(lookup->lookups);

    if (STAILQ_EMPTY(&queue->items))
        STAILQ_INIT(&queue->items);
    STAILQ_INSERT_TAIL(&queue->items, lookup, link);
    return STAILQ_FIRST(&queue->items) == lookup;
}

static void leave_queue(struct time_lookup *lookup)
{
    struct lookup_queue *queue = queue_of(lookup->lookups);

    CHECK(STAILQ_FIRST(&queue->items) == lookup);
    STAILQ_REMOVE_HEAD(&queue->items, link);
    if (!STAILQ_EMPTY(&queue->items))
        give_turn(lookup->lookups->owner, queue);
}

void time_lookup_abandon(struct time_lookup *lookup)
{
    struct time_lookups *lookups = lookup->lookups;

    log_search_free(&lookup->search);
    if (lookups->expensive != lookup)
        return;
    leave_queue(lookup);
    lookups->expensive = NULL;
    while (lookups->expensive == NULL && !STAILQ_EMPTY(&lookups->held)) {
        struct time_lookup *next = STAILQ_FIRST(&lookups->held);

        STAILQ_REMOVE_HEAD(&lookups->held, link);
        if (atomic_load(lookups->is_cancelled)) {
            log_search_free(&next->search);
            lookups->done(next);
        } else if (join_queue(next, VALIDATE_ON_VALIDATOR)) {
            give_turn(lookups->owner, queue_of(lookups));
        }
    }
}

static void finish(struct time_lookup *lookup)
{
    time_lookup_abandon(lookup);
    lookup->lookups->done(lookup);
}

static void work(struct job *job, struct loop *loop)
{
    struct time_lookups *lookups = CONTAINER_OF(job, struct time_lookups, job);
    struct batch_budget budget = validation_budget(lookups->owner, lookups->thread);

    (void)loop;
    budget.is_cancelled = lookups->is_cancelled;
    log_search_continue(&lookups->expensive->search,
                        validation_validator(lookups->owner, lookups->thread)->decompressor,
                        &budget);
}

static void on_worked(struct job *job);

static void send_away(struct time_lookups *lookups)
{
    lookups->job = (struct job){.work = work, .done = on_worked};
    loop_start_job(lookups->owner->loop,
                   validation_validator(lookups->owner, lookups->thread)->loop, &lookups->job);
}

static void send_away_in_turn(struct time_lookup *lookup, enum validation_thread thread)
{
    if (join_queue(lookup, thread))
        send_away(lookup->lookups);
    else
        log_search_drop_batch(&lookup->search);
}

static void on_worked(struct job *job)
{
    struct time_lookups *lookups = CONTAINER_OF(job, struct time_lookups, job);
    struct time_lookup *lookup = lookups->expensive;

    if (lookup->search.status == READ_OK || atomic_load(lookups->is_cancelled)) {
        finish(lookup);
    } else if (!log_search_has_batch(&lookup->search)) {
        lookups->restart(lookup);
    } else {
        CHECK(lookups->thread == VALIDATE_ON_VALIDATOR);
        leave_queue(lookup);
        send_away_in_turn(lookup, VALIDATE_ON_SLOW_VALIDATOR);
    }
}

static void on_searched(struct log_search *search)
{
    struct time_lookup *lookup = CONTAINER_OF(search, struct time_lookup, search);
    struct time_lookups *lookups = lookup->lookups;

    if (search->status != READ_UNFINISHED || atomic_load(lookups->is_cancelled)) {
        finish(lookup);
    } else if (lookups->expensive == lookup) {
        send_away(lookups);
    } else if (lookups->expensive == NULL) {
        STAILQ_INIT(&lookups->held);
        send_away_in_turn(lookup, VALIDATE_ON_VALIDATOR);
    } else {
        log_search_drop_batch(search);
        STAILQ_INSERT_TAIL(&lookups->held, lookup, link);
    }
}
