/* DescribeTransactions and ListTransactions, for one transactional id. */
#include "internal.h"

/* In the order of enum txn_state. No id is ever in the last state, but a filter may name it. */
static const char *const state_names[] = {"Empty",        "Ongoing",          "PrepareCommit",
                                          "PrepareAbort", "CompleteCommit",   "CompleteAbort",
                                          "Dead",         "PrepareEpochFence"};

bool txn_is_state_name(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(state_names); i++)
        if (slice_equal(name, slice_of_text(state_names[i])))
            return true;
    return false;
}

static struct describe_transactions_response_topic_array list_topics(const struct txn *txn,
                                                                     struct arena *arena)
{
    struct describe_transactions_response_topic_array topics =
        describe_transactions_response_topic_array_create(arena, partitions_count_topics(txn));
    size_t next = 0;

    VECTOR_EACH(topic, &topics) {
        size_t count = partitions_of_topic(txn, next);

        topic->topic = arena_copy(arena, txn->partitions.items[next].topic);
        topic->partitions =
            (struct wire_int32_array){.items = ARENA_NEW(arena, int32_t, count), .count = count};
        VECTOR_EACH(index, &topic->partitions)
            *index = txn->partitions.items[next++].index;
    }
    return topics;
}

enum kafka_error txn_describe(const struct txn *txn, struct txn_call *call)
{
    struct describe_transactions_response_transaction *out = call->describe;

    if (txn->state == TXN_DEAD)
        return KAFKA_TRANSACTIONAL_ID_NOT_FOUND;
    out->transaction_state = slice_of_text(state_names[txn->state]);
    out->transaction_timeout_ms = txn->timeout_ms;
    out->transaction_start_time_ms = txn->began_ms;
    out->producer_id = txn->id.producer_id;
    out->producer_epoch = txn->id.epoch;
    out->topics = list_topics(txn, call->arena);
    return KAFKA_NONE;
}

static bool passes_filters(const struct txn *txn, const struct list_transactions_request *filter,
                           int64_t wall_ms)
{
    bool has_state = filter->state_filters.count == 0,
         has_id = filter->producer_id_filters.count == 0;

    VECTOR_EACH(name, &filter->state_filters)
        has_state = has_state || slice_equal(*name, slice_of_text(state_names[txn->state]));
    VECTOR_EACH(id, &filter->producer_id_filters)
        has_id = has_id || *id == txn->id.producer_id;
    return has_state && has_id &&
           (filter->duration_filter < 0 || wall_ms - txn->began_ms > filter->duration_filter);
}

void txn_list(const struct txn *txn, struct txn_call *call, int64_t wall_ms)
{
    progress_report(txn_work_bytes(txn, call));
    if (!passes_filters(txn, call->list.filters, wall_ms))
        return;

    struct listed_txn *listed = ARENA_NEW(call->arena, struct listed_txn, 1);

    *listed = (struct listed_txn){
        .transaction = {.transactional_id = arena_copy(call->arena, txn->transactional_id),
                        .producer_id = txn->id.producer_id,
                        .transaction_state = slice_of_text(state_names[txn->state])},
        .next = call->list.first};
    call->list.first = listed;
}
