/*
 * Keeps the broker within log.disk.budget.bytes by evicting its oldest segments, whichever shard
 * has them. A shard that finds the budget nearly full starts the evictor, which runs in rounds:
 *
 *   1. Each shard lists the segments that it may evict.
 *   2. The control thread chooses the oldest of them all.
 *   3. Each shard evicts its chosen segments, and retries the appends that were waiting for room.
 *
 * Only one round is in flight at a time.
 */
#include "broadcast.h"
#include "internal.h"
#include "millrace/base/logger.h"

/* The pause between rounds while the budget stays nearly full. */
enum { PAUSE_AFTER_EVICTING_MS = 20, PAUSE_AFTER_NOTHING_MS = 200 };

struct disk_evictor {
    struct broker *broker;
    atomic_bool is_running; /* The shard that sets this sends `start`. */
    struct message start;

    /* The control thread's own. Shards read `wanted_bytes` during a round. */
    struct timer next_round;
    int64_t wanted_bytes;
    bool has_chosen; /* This round has found something to evict. */
    /* During a broadcast each shard has its own element. Otherwise the control thread has all. */
    evictable_vector *by_shard;
};

struct eviction_candidate {
    struct evictable_segment segment;
    size_t shard;
};

static void list_on_shard(struct broadcast_call *call)
{
    struct disk_evictor *evictor = call->argument;

    for (struct partition *each = partitions_first(call->shard); each != NULL;
         each = partitions_next(each))
        log_list_evictable(each->log, evictor->wanted_bytes,
                           &evictor->by_shard[call->shard->index]);
    broadcast_call_finish(call);
}

static void evict_on_shard(struct broadcast_call *call)
{
    struct disk_evictor *evictor = call->argument;
    evictable_vector *chosen = &evictor->by_shard[call->shard->index];

    VECTOR_EACH(segment, chosen) {
        struct partition *partition = partition_find(call->shard, segment->id);

        /* The partition may have been removed since it was listed. */
        if (partition != NULL)
            log_evict(partition->log, segment->end_offset);
    }
    VECTOR_FREE(chosen);
    storage_budget_changed(call->shard->storage);
    broadcast_call_finish(call);
}

static void set_exhausted(struct disk_budget *budget, bool is_exhausted)
{
    if (atomic_exchange(&budget->is_exhausted, is_exhausted) == is_exhausted)
        return;
    if (is_exhausted)
        logger_error("this broker holds %lld bytes, and log.disk.budget.bytes is %lld. Produce is "
                     "refused until there is room",
                     atomic_load(&budget->used_bytes), atomic_load(&budget->limit_bytes));
    else
        logger_info("this broker is within its disk budget again; produce resumes");
}

static void on_evicted(void *argument)
{
    struct disk_evictor *evictor = argument;
    struct loop *loop = evictor->broker->options.control;

    if (budget_is_nearly_full(&evictor->broker->disk_budget)) {
        timer_start(loop, &evictor->next_round,
                    evictor->has_chosen ? PAUSE_AFTER_EVICTING_MS : PAUSE_AFTER_NOTHING_MS);
    } else if (evictor->has_chosen) {
        /*
         * A shard may have retried its appends before the others had made room. One last round,
         * which evicts nothing, has them all retry.
         */
        timer_start(loop, &evictor->next_round, 0);
    } else {
        atomic_store(&evictor->is_running, false);
    }
}

static int compare_ages(const void *left, const void *right)
{
    int64_t a = ((const struct eviction_candidate *)left)->segment.first_append_ms;
    int64_t b = ((const struct eviction_candidate *)right)->segment.first_append_ms;

    return (a > b) - (a < b);
}

/* Cuts the shards' lists down to the oldest segments that free enough, and returns their size. */
static int64_t choose_oldest(struct disk_evictor *evictor)
{
    VECTOR(struct eviction_candidate) all = {0};
    int64_t chosen_bytes = 0;

    VECTOR_RESERVE(&all, 1); /* qsort must not be given NULL. */
    for (size_t shard = 0; shard < (size_t)evictor->broker->options.config->shard_count; shard++) {
        VECTOR_EACH(segment, &evictor->by_shard[shard])
            VECTOR_PUSH(&all, (struct eviction_candidate){.segment = *segment, .shard = shard});
        evictor->by_shard[shard].count = 0;
    }
    qsort(all.items, all.count, sizeof(*all.items), compare_ages);
    for (size_t i = 0; i < all.count && chosen_bytes < evictor->wanted_bytes; i++) {
        VECTOR_PUSH(&evictor->by_shard[all.items[i].shard], all.items[i].segment);
        chosen_bytes += all.items[i].segment.size_bytes;
    }
    VECTOR_FREE(&all);
    return chosen_bytes;
}

static void on_listed(void *argument)
{
    struct disk_evictor *evictor = argument;
    struct broker *broker = evictor->broker;
    struct disk_budget *budget = &broker->disk_budget;

    evictor->has_chosen = choose_oldest(evictor) > 0;
    /*
     * With the budget full and nothing to evict, appends would wait in vain, so they are refused.
     */
    set_exhausted(budget,
                  !evictor->has_chosen && evictor->wanted_bytes > 0 &&
                      atomic_load(&budget->used_bytes) >= atomic_load(&budget->limit_bytes));
    if (!control_is_quiescing(broker->control))
        broadcast(broker, evict_on_shard, on_evicted, evictor);
}

/* A round evicts down to 90% of the budget, well below where it starts, so that rounds are rare. */
static void begin_round(struct timer *timer)
{
    struct disk_evictor *evictor = CONTAINER_OF(timer, struct disk_evictor, next_round);
    struct broker *broker = evictor->broker;
    struct disk_budget *budget = &broker->disk_budget;

    evictor->wanted_bytes = 0;
    if (budget_is_nearly_full(budget))
        evictor->wanted_bytes =
            atomic_load(&budget->used_bytes) - atomic_load(&budget->limit_bytes) / 10 * 9;
    if (!control_is_quiescing(broker->control))
        broadcast(broker, list_on_shard, on_listed, evictor);
}

static void on_started(struct message *message, struct loop *loop)
{
    (void)loop;
    begin_round(&CONTAINER_OF(message, struct disk_evictor, start)->next_round);
}

void disk_budget_on_pressed(struct task *task)
{
    struct shard *shard = &CONTAINER_OF(task, struct shard_private, budget_pressed)->shard;
    struct disk_evictor *evictor = shard_broker(shard)->evictor;

    /* The load comes first so that shards do not contend for the cache line while it is running. */
    if (!atomic_load(&evictor->is_running) && !atomic_exchange(&evictor->is_running, true))
        loop_send(shard->loop, shard_broker(shard)->options.control, &evictor->start);
}

void disk_budget_take_settings(struct broker *broker, const struct live_settings *settings)
{
    atomic_store(&broker->disk_budget.limit_bytes,
                 settings->disk_budget_bytes >= 0 ? settings->disk_budget_bytes : INT64_MAX);
}

struct disk_evictor *disk_evictor_create(struct broker *broker)
{
    struct disk_evictor *evictor = NEW(struct disk_evictor);

    *evictor = (struct disk_evictor){
        .broker = broker,
        .start.run = on_started,
        .next_round.fire = begin_round,
        .by_shard = NEW_ARRAY(evictable_vector, broker->options.config->shard_count),
    };
    return evictor;
}

void disk_evictor_destroy(struct disk_evictor *evictor)
{
    for (int64_t i = 0; i < evictor->broker->options.config->shard_count; i++)
        VECTOR_FREE(&evictor->by_shard[i]);
    free(evictor->by_shard);
    free(evictor);
}
