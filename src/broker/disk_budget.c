/*
 * Keeps the broker within its disk budget. While that is pressed, the control thread asks the
 * shards what may be given up, and has them give up the oldest of it.
 */
#include "broker/control/internal.h"
#include "millrace/base/logger.h"

enum { BUSY_PAUSE_MS = 20, IDLE_PAUSE_MS = 200 };

struct offer {
    struct evictable_segment segment;
    size_t shard;
};

static void list_spare(struct order *order)
{
    struct eviction *eviction = order->argument;

    for (struct partition *each = partitions_first(order->shard); each != NULL;
         each = partitions_next(each))
        log_list_evictable(each->log, eviction->wanted_bytes,
                           &eviction->by_shard[order->shard->index]);
    order_finish(order);
}

static void give_up(struct order *order)
{
    evictable_vector *chosen = &((struct eviction *)order->argument)->by_shard[order->shard->index];

    VECTOR_EACH(segment, chosen) {
        struct partition *partition = partition_find(order->shard, segment->id);

        if (partition != NULL)
            log_evict(partition->log, segment->end_offset);
    }
    VECTOR_FREE(chosen);
    storage_budget_changed(order->shard->storage);
    order_finish(order);
}

static void set_exhausted(struct eviction *eviction, bool is_exhausted)
{
    struct disk_budget *budget = &CONTAINER_OF(eviction, struct broker, eviction)->disk_budget;

    if (atomic_exchange(&budget->is_exhausted, is_exhausted) == is_exhausted)
        return;
    if (is_exhausted)
        logger_error("this broker holds %lld bytes, and log.disk.budget.bytes is %lld. Produce is "
                     "refused until there is room",
                     atomic_load(&budget->used_bytes), atomic_load(&budget->limit_bytes));
    else
        logger_info("this broker is within its disk budget again; produce resumes");
}

static struct control *control_of(struct eviction *eviction)
{
    return CONTAINER_OF(eviction, struct broker, eviction)->control;
}

static void on_given_up(void *argument)
{
    struct eviction *eviction = argument;

    if (budget_is_nearly_full(&CONTAINER_OF(eviction, struct broker, eviction)->disk_budget)) {
        timer_start(control_of(eviction)->loop, &eviction->pause,
                    eviction->has_found ? BUSY_PAUSE_MS : IDLE_PAUSE_MS);
    } else if (eviction->has_found) {
        timer_start(control_of(eviction)->loop, &eviction->pause, 0); /* to wake all who wait */
    } else {
        atomic_store(&eviction->is_running, false);
    }
}

static int compare_offers(const void *left, const void *right)
{
    const struct evictable_segment *a = &((const struct offer *)left)->segment,
                                   *b = &((const struct offer *)right)->segment;

    return (a->first_append_ms > b->first_append_ms) - (a->first_append_ms < b->first_append_ms);
}

/* Leaves the oldest in the lists, and returns their size. */
static int64_t choose(struct eviction *eviction, size_t shard_count)
{
    VECTOR(struct offer) offers = {0};
    int64_t chosen_bytes = 0;

    VECTOR_RESERVE(&offers, 1);
    for (size_t shard = 0; shard < shard_count; eviction->by_shard[shard++].count = 0)
        VECTOR_EACH(segment, &eviction->by_shard[shard])
            VECTOR_PUSH(&offers, (struct offer){*segment, shard});
    qsort(offers.items, offers.count, sizeof(*offers.items), compare_offers);
    for (size_t i = 0; i < offers.count && chosen_bytes < eviction->wanted_bytes; i++) {
        VECTOR_PUSH(&eviction->by_shard[offers.items[i].shard], offers.items[i].segment);
        chosen_bytes += offers.items[i].segment.size_bytes;
    }
    VECTOR_FREE(&offers);
    return chosen_bytes;
}

static void on_listed(void *argument)
{
    struct eviction *eviction = argument;
    struct control *control = control_of(eviction);
    int64_t chosen_bytes = choose(eviction, control->broker->node.config->shard_count);

    eviction->has_found = chosen_bytes > 0;
    set_exhausted(
        eviction,
        !eviction->has_found && eviction->wanted_bytes > 0 &&
            atomic_load(&CONTAINER_OF(eviction, struct broker, eviction)->disk_budget.used_bytes) >=
                atomic_load(
                    &CONTAINER_OF(eviction, struct broker, eviction)->disk_budget.limit_bytes));
    if (!control->is_quiescing)
        broadcast(control, give_up, on_given_up, eviction);
}

/* It makes room down to 90%, so that rounds are rare. */
static void begin_round(struct timer *timer)
{
    struct eviction *eviction = CONTAINER_OF(timer, struct eviction, pause);
    struct disk_budget *budget = &CONTAINER_OF(eviction, struct broker, eviction)->disk_budget;

    eviction->wanted_bytes =
        budget_is_nearly_full(budget)
            ? atomic_load(&budget->used_bytes) - atomic_load(&budget->limit_bytes) / 10 * 9
            : 0;
    if (!control_of(eviction)->is_quiescing)
        broadcast(control_of(eviction), list_spare, on_listed, eviction);
}

static void on_asked(struct message *message, struct loop *loop)
{
    (void)loop;
    begin_round(&CONTAINER_OF(message, struct eviction, asking)->pause);
}

void disk_budget_on_pressed(struct task *task)
{
    struct shard *shard = &CONTAINER_OF(task, struct shard_private, budget_pressed)->shard;
    struct eviction *eviction = &shard_broker(shard)->eviction;

    if (!atomic_load(&eviction->is_running) && !atomic_exchange(&eviction->is_running, true))
        loop_send(shard->loop, shard_broker(shard)->control->loop, &eviction->asking);
}

void eviction_take_settings(struct eviction *eviction, const struct live_settings *settings)
{
    atomic_store(&CONTAINER_OF(eviction, struct broker, eviction)->disk_budget.limit_bytes,
                 settings->disk_budget_bytes >= 0 ? settings->disk_budget_bytes : INT64_MAX);
}

void eviction_init(struct eviction *eviction, int64_t shard_count)
{
    eviction->by_shard = NEW_ARRAY(evictable_vector, shard_count);
    eviction->asking.run = on_asked;
    eviction->pause.fire = begin_round;
}

void eviction_free(struct eviction *eviction, int64_t shard_count)
{
    for (int64_t i = 0; i < shard_count; i++)
        VECTOR_FREE(&eviction->by_shard[i]);
    free(eviction->by_shard);
}
