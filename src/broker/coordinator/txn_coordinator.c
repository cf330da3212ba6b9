/*
 * The transactional ids of one partition of __transaction_state. An id is created for any call that
 * names it, and freed as soon as an event leaves it Dead.
 *
 * A producer usually begins its next transaction while the markers of the last are still being
 * written. Kafka answers CONCURRENT_TRANSACTIONS then, and the client pauses before it retries.
 * Here the call waits for the markers instead, and gets that error only if they take long.
 */
#include "broker/broker_state.h"
#include "internal.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/base/logger.h"

enum { COMPLETION_WAIT_MS = 500 };

static void on_timer(struct timer *timer);
static void tick(struct coordinator_operation *operation);

static struct txn_entry *find(const struct coordinator *coordinator, struct slice id)
{
    struct txn_entry *entry;

    HASH_FIND(hh, coordinator->txns, id.data, id.size, entry);
    return entry;
}

static struct txn_entry *find_or_add(struct coordinator *coordinator, struct slice id)
{
    struct txn_entry *entry = find(coordinator, id);

    if (entry != NULL)
        return entry;
    entry = NEW(struct txn_entry);
    *entry = (struct txn_entry){.coordinator = coordinator,
                                .txn = txn_create(id),
                                .timer.fire = on_timer,
                                .tick.run = tick};
    TAILQ_INIT(&entry->awaiting_completion);
    HASH_ADD_KEYPTR(hh, coordinator->txns, txn_transactional_id(entry->txn).data, id.size, entry);
    return entry;
}

static void set_size(struct txn_entry *entry, int64_t size_bytes)
{
    if (size_bytes != entry->size_bytes)
        atomic_fetch_add(&shard_broker(entry->coordinator->shard)->txn_bytes,
                         size_bytes - entry->size_bytes);
    entry->coordinator->size_bytes += size_bytes - entry->size_bytes;
    entry->size_bytes = size_bytes;
}

/* Each keeps the CONCURRENT_TRANSACTIONS that it got when it was served. */
static void answer_awaiting(struct txn_entry *entry)
{
    struct coordinator_call *call;

    while ((call = TAILQ_FIRST(&entry->awaiting_completion)) != NULL) {
        TAILQ_REMOVE(&entry->awaiting_completion, call, link);
        coordinator_answer(entry->coordinator, call);
    }
}

static void drop(struct txn_entry *entry)
{
    struct coordinator *coordinator = entry->coordinator;

    CHECK(coordinator->txns != NULL);
    HASH_DEL(coordinator->txns, entry);
    answer_awaiting(entry);
    marker_sender_abandon(entry->marker_sender);
    timer_stop(coordinator->shard->loop, &entry->timer);
    operations_cancel(coordinator, &entry->tick);
    set_size(entry, 0);
    txn_destroy(entry->txn);
    free(entry);
}

/* Follows every event of an id. It frees the entry if the id is now Dead. */
static void after_event(struct txn_entry *entry)
{
    const struct shard *shard = entry->coordinator->shard;

    set_size(entry, txn_size_bytes(entry->txn));
    if (txn_is_dead(entry->txn)) {
        drop(entry);
        return;
    }
    if (entry->coordinator->state != COORDINATOR_READY)
        return;
    if (!txn_is_ending(entry->txn)) {
        int64_t wait_ms = txn_wake_ms(entry->txn, shard->node->config) - loop_wall_ms(shard->loop);

        timer_start(shard->loop, &entry->timer, clamp(wait_ms, 1, INT32_MAX));
    } else if (entry->marker_sender == NULL && !entry->has_written_markers) {
        entry->marker_sender = marker_sender_start(entry);
    }
}

static struct txn_context context_of(struct coordinator *coordinator)
{
    const struct shard *shard = coordinator->shard;
    const struct config *config = shard->node->config;

    CHECK(coordinator->is_busy);
    return (struct txn_context){
        .config = config,
        .wall_ms = loop_wall_ms(shard->loop),
        .room_bytes =
            config->transaction_max_memory_bytes - atomic_load(&shard_broker(shard)->txn_bytes),
        .records = &coordinator->writer.queued,
    };
}

static void complete(struct txn_entry *entry)
{
    struct coordinator *coordinator = entry->coordinator;
    struct coordinator_call_list calls = TAILQ_HEAD_INITIALIZER(calls);
    struct txn_context context = context_of(coordinator);
    struct coordinator_call *call;

    entry->has_written_markers = false;
    TAILQ_CONCAT(&calls, &entry->awaiting_completion, link);
    txn_complete(entry->txn, &context);
    after_event(entry);
    /* They are served in this same operation, so that their records share its append. */
    while ((call = TAILQ_FIRST(&calls)) != NULL) {
        TAILQ_REMOVE(&calls, call, link);
        operations_repeat_call(coordinator, call);
    }
}

static void tick(struct coordinator_operation *operation)
{
    struct txn_entry *entry = CONTAINER_OF(operation, struct txn_entry, tick);

    if (entry->coordinator->state != COORDINATOR_READY)
        return;
    if (entry->has_written_markers) {
        complete(entry);
        return;
    }

    struct txn_context context = context_of(entry->coordinator);

    /* While a transaction is ending, the timer runs only to limit the wait of these calls. */
    answer_awaiting(entry);
    if (txn_tick(entry->txn, &context))
        logger_warn_limited("aborting the transaction of \"%.*s\", which has outlasted its timeout",
                            SLICE_PRINT(txn_transactional_id(entry->txn)));
    after_event(entry);
}

static void on_timer(struct timer *timer)
{
    struct txn_entry *entry = CONTAINER_OF(timer, struct txn_entry, timer);

    operations_run(entry->coordinator, &entry->tick, txn_work_bytes(entry->txn, NULL));
}

void txn_entry_take_written_markers(struct txn_entry *entry)
{
    entry->marker_sender = NULL;
    entry->has_written_markers = true;
    /* Completing is short however many partitions there were, since it only forgets them. */
    operations_run(entry->coordinator, &entry->tick, 0);
}

static void serve(struct coordinator *coordinator, struct coordinator_call *call)
{
    struct txn_context context = context_of(coordinator);

    call->txn.arena = &call->arena;
    if (call->txn.kind == TXN_LIST) {
        int64_t allowance_bytes = coordinator_call_allowance_bytes(call);

        /* Past its allowance the answer would only be dropped. */
        for (struct txn_entry *each = coordinator->txns;
             each != NULL && (int64_t)call->arena.heap_bytes <= allowance_bytes;
             each = each->hh.next)
            txn_serve(each->txn, &call->txn, &context);
        coordinator_answer(coordinator, call);
        return;
    }

    struct txn_entry *entry = find_or_add(coordinator, call->txn.transactional_id);

    call->error = txn_serve(entry->txn, &call->txn, &context);
    call->problem = call->txn.problem;
    if (call->error == KAFKA_CONCURRENT_TRANSACTIONS) {
        if (TAILQ_EMPTY(&entry->awaiting_completion))
            timer_start(coordinator->shard->loop, &entry->timer, COMPLETION_WAIT_MS);
        TAILQ_INSERT_TAIL(&entry->awaiting_completion, call, link);
    } else {
        coordinator_answer(coordinator, call);
    }
    after_event(entry);
}

static int64_t work_bytes(const struct coordinator *coordinator,
                          const struct coordinator_call *call)
{
    if (call->txn.kind == TXN_LIST)
        return coordinator->size_bytes +
               HASH_COUNT(coordinator->txns) * txn_work_bytes(NULL, &call->txn);

    const struct txn_entry *entry = find(coordinator, call->txn.transactional_id);

    return txn_work_bytes(entry != NULL ? entry->txn : NULL, &call->txn);
}

static bool restore(struct coordinator *coordinator, const struct batch_header *batch,
                    const struct record *stored)
{
    struct slice id;

    (void)batch;
    if (!txn_parse_key(stored, &id))
        return false;

    struct txn_entry *entry = find_or_add(coordinator, id);
    bool is_understood = txn_restore(entry->txn, stored);

    after_event(entry);
    return is_understood;
}

static bool has_unknown_topic(const struct coordinator *coordinator)
{
    for (const struct txn_entry *each = coordinator->txns; each != NULL; each = each->hh.next) {
        struct txn_partition_array partitions = txn_partitions(each->txn);

        progress_report_item();
        VECTOR_EACH(partition, &partitions) {
            if (!topic_has_partition(image_find(coordinator->shard->image, partition->topic),
                                     partition->index))
                return true;
            progress_report(100);
        }
    }
    return false;
}

/* This starts each id's timer. It also sends markers again, as the last coordinator may not have.
 */
static void resume(struct coordinator *coordinator)
{
    struct txn_entry *entry, *next;

    HASH_ITER(hh, coordinator->txns, entry, next) {
        after_event(entry);
        progress_report(200);
    }
}

static void unload(struct coordinator *coordinator)
{
    struct txn_entry *entry, *next;

    HASH_ITER(hh, coordinator->txns, entry, next) {
        drop(entry);
        progress_report(200);
    }
}

const struct coordinator_kind txn_coordinator_kind = {
    .topic = TRANSACTIONS_TOPIC,
    .subjects = "transactions",
    .work_bytes = work_bytes,
    .serve = serve,
    .restore = restore,
    .has_unknown_topic = has_unknown_topic,
    .resume = resume,
    .unload = unload,
};
