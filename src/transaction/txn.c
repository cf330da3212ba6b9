/* The transitions of a transactional id. Each one stores the id's whole state. */
#include "internal.h"

/* No producer is given the last epoch, so there is always a higher one with which to fence it. */
enum { LAST_EPOCH = INT16_MAX };
/* The addition is for its entry in the coordinator's table. */
enum { TXN_BYTES = sizeof(struct txn) + 512 };

struct txn *txn_create(struct slice id)
{
    struct txn *txn = memory_zeroed(1, sizeof(*txn) + id.size + 1);

    txn->transactional_id = slice_of(memcpy(txn + 1, id.data, id.size), id.size);
    txn->state = TXN_DEAD;
    return txn;
}

void txn_destroy(struct txn *txn)
{
    partitions_clear(txn);
    free(txn);
}

struct slice txn_transactional_id(const struct txn *txn)
{
    return txn->transactional_id;
}

bool txn_is_dead(const struct txn *txn)
{
    return txn->state == TXN_DEAD;
}

bool txn_is_ending(const struct txn *txn)
{
    return txn->state == TXN_PREPARE_COMMIT || txn->state == TXN_PREPARE_ABORT;
}

int64_t txn_size_bytes(const struct txn *txn)
{
    return (int64_t)(TXN_BYTES + txn->transactional_id.size + txn->topics.heap_bytes +
                     txn->partitions.capacity * sizeof(struct txn_partition));
}

struct marker txn_marker(const struct txn *txn)
{
    CHECK(txn_is_ending(txn));
    return (struct marker){.txn = txn->id, .commits = txn->state == TXN_PREPARE_COMMIT};
}

static void enter(struct txn *txn, enum txn_state state, struct txn_context *context)
{
    txn->state = state;
    txn->changed_ms = context->wall_ms;
    txn_store(txn, context);
}

static enum kafka_error refuse(struct txn_call *call, enum kafka_error error, const char *problem)
{
    call->problem = problem;
    return error;
}

static enum kafka_error refuse_for_room(struct txn_call *call)
{
    return refuse(call, KAFKA_COORDINATOR_NOT_AVAILABLE,
                  "transactional ids have all of transaction.max.memory.bytes; raise it, or "
                  "lower transactional.id.expiration.ms");
}

/* The abort markers carry the next epoch, so each partition refuses the old one from then on. */
static void fence_and_abort(struct txn *txn, int64_t previous_producer_id,
                            struct txn_context *context)
{
    txn->previous_producer_id = previous_producer_id;
    txn->previous_epoch = txn->id.epoch++;
    enter(txn, TXN_PREPARE_ABORT, context);
}

static void give_new_epoch(struct txn *txn, const struct txn_call *call,
                           struct txn_context *context)
{
    txn->previous_producer_id = call->producer_id;
    txn->previous_epoch = call->epoch;
    txn->timeout_ms = call->init.timeout_ms;
    txn->began_ms = -1;
    txn->connected_ns = 0;
    if (txn->state == TXN_DEAD || txn->id.epoch >= LAST_EPOCH - 1)
        txn->id = (struct txn_id){.producer_id = call->init.unused_producer_id};
    else
        txn->id.epoch++;
    enter(txn, TXN_EMPTY, context);
}

static bool is_current_producer(const struct txn *txn, const struct txn_call *call)
{
    return call->producer_id == txn->id.producer_id && call->epoch == txn->id.epoch;
}

/*
 * A producer that names no id is a new instance, which fences any older one. A producer that names
 * its id and epoch wants a new epoch, so that it can restart its sequences (KIP-360).
 */
static enum kafka_error init_producer(struct txn *txn, struct txn_call *call,
                                      struct txn_context *context)
{
    bool is_known = call->producer_id >= 0 && txn->state != TXN_DEAD;
    bool is_retry = is_known && call->producer_id == txn->previous_producer_id &&
                    call->epoch == txn->previous_epoch;

    if (call->init.timeout_ms <= 0 ||
        call->init.timeout_ms > context->config->transaction_max_timeout_ms)
        return refuse(call, KAFKA_INVALID_TRANSACTION_TIMEOUT,
                      "transaction.timeout.ms must be from 1 to transaction.max.timeout.ms");
    if (txn->state == TXN_DEAD && txn_size_bytes(txn) > context->room_bytes)
        return refuse_for_room(call);
    if (is_known && !is_retry && !is_current_producer(txn, call))
        return KAFKA_PRODUCER_FENCED;
    if (txn->state == TXN_ONGOING && !is_retry)
        fence_and_abort(txn, call->producer_id, context);
    if (txn_is_ending(txn))
        return KAFKA_CONCURRENT_TRANSACTIONS;
    /* A retry gets the epoch that its first try made, unless that is the one kept for fencing. */
    if (!is_retry || txn->id.epoch == LAST_EPOCH)
        give_new_epoch(txn, call, context);
    call->result = txn->id;
    return KAFKA_NONE;
}

static enum kafka_error check_producer(const struct txn *txn, const struct txn_call *call)
{
    if (txn->state == TXN_DEAD || call->producer_id != txn->id.producer_id)
        return KAFKA_INVALID_PRODUCER_ID_MAPPING;
    return is_current_producer(txn, call) && call->epoch < LAST_EPOCH ? KAFKA_NONE
                                                                      : KAFKA_PRODUCER_FENCED;
}

/*
 * A request does not say which of the producer's transactions it means, so one that was delayed
 * could begin or end a later one (KAFKA-17754). But a client that gives up on a request retries on
 * a new connection, and never returns to the old one. A client that does use several connections
 * loses nothing by the refusal: it retries on a new one.
 */
static enum kafka_error check_connection(struct txn *txn, struct txn_call *call)
{
    if (call->connected_ns < txn->connected_ns)
        return refuse(call, KAFKA_NETWORK_EXCEPTION,
                      "the producer has since used a newer connection, so this request may be "
                      "meant for an earlier transaction");
    txn->connected_ns = call->connected_ns;
    return KAFKA_NONE;
}

static enum kafka_error add_partitions(struct txn *txn, struct txn_call *call,
                                       struct txn_context *context)
{
    enum kafka_error error = check_producer(txn, call) ?: check_connection(txn, call);

    if (error != KAFKA_NONE)
        return error;
    if (txn_is_ending(txn))
        return KAFKA_CONCURRENT_TRANSACTIONS;
    if (txn->partitions.count + call->add.count > TXN_PARTITIONS_MAX)
        return refuse(call, KAFKA_POLICY_VIOLATION, "a transaction may have 100,000 partitions");
    /*
     * Ids that exist may grow until the broker holds twice its budget. Otherwise new ids that had
     * filled the budget would stop every running producer.
     */
    if (-context->room_bytes > context->config->transaction_max_memory_bytes)
        return refuse_for_room(call);
    if (!partitions_add(txn, call->add.items, call->add.count))
        return KAFKA_NONE;
    if (txn->state != TXN_ONGOING) {
        txn->id.serial = sequence_after(txn->id.serial, 1);
        txn->began_ms = context->wall_ms;
    }
    enter(txn, TXN_ONGOING, context);
    return KAFKA_NONE;
}

static enum kafka_error verify_partition(const struct txn *txn, struct txn_call *call)
{
    enum kafka_error error = check_producer(txn, call);

    if (error != KAFKA_NONE || txn->state != TXN_ONGOING || !partitions_have(txn, call->verify))
        return error ?: KAFKA_INVALID_TXN_STATE;
    call->result = txn->id;
    return KAFKA_NONE;
}

static enum kafka_error end_transaction(struct txn *txn, struct txn_call *call,
                                        struct txn_context *context)
{
    enum txn_state ending = call->commits ? TXN_PREPARE_COMMIT : TXN_PREPARE_ABORT;
    enum kafka_error error = check_producer(txn, call) ?: check_connection(txn, call);

    if (error != KAFKA_NONE)
        return error;
    if (txn->state == TXN_ONGOING)
        enter(txn, ending, context);
    /* A retry succeeds too, if it asks for the outcome that was decided. */
    if (txn->state == ending ||
        txn->state == (call->commits ? TXN_COMPLETE_COMMIT : TXN_COMPLETE_ABORT))
        return KAFKA_NONE;
    return KAFKA_INVALID_TXN_STATE;
}

enum kafka_error txn_serve(struct txn *txn, struct txn_call *call, struct txn_context *context)
{
    switch (call->kind) {
    case TXN_INIT_PRODUCER:
        return init_producer(txn, call, context);
    case TXN_ADD_PARTITIONS:
        return add_partitions(txn, call, context);
    case TXN_VERIFY_PARTITION:
        return verify_partition(txn, call);
    case TXN_END:
        return end_transaction(txn, call, context);
    case TXN_DESCRIBE:
        return txn_describe(txn, call);
    case TXN_LIST:
        txn_list(txn, call, context->wall_ms);
        break;
    }
    return KAFKA_NONE;
}

int64_t txn_work_bytes(const struct txn *txn, const struct txn_call *call)
{
    /* Sorting a partition, or looking one up, takes about as long as copying so many bytes. */
    enum { ITEM_WORK_BYTES = 256, FILTER_WORK_BYTES = 8 };

    if (call != NULL && call->kind == TXN_VERIFY_PARTITION)
        return ITEM_WORK_BYTES;
    if (call != NULL && call->kind == TXN_LIST)
        return ITEM_WORK_BYTES +
               FILTER_WORK_BYTES * (int64_t)(call->list.filters->state_filters.count +
                                             call->list.filters->producer_id_filters.count);

    size_t added_count = call != NULL && call->kind == TXN_ADD_PARTITIONS ? call->add.count : 0;

    return (int64_t)((txn != NULL ? txn->partitions.count : 0) + added_count) * ITEM_WORK_BYTES;
}

void txn_complete(struct txn *txn, struct txn_context *context)
{
    CHECK(txn_is_ending(txn));
    partitions_clear(txn);
    enter(txn, txn->state == TXN_PREPARE_COMMIT ? TXN_COMPLETE_COMMIT : TXN_COMPLETE_ABORT,
          context);
}

int64_t txn_wake_ms(const struct txn *txn, const struct config *config)
{
    if (txn_is_ending(txn) || txn->state == TXN_DEAD)
        return INT64_MAX;
    return txn->state == TXN_ONGOING ? txn->began_ms + txn->timeout_ms
                                     : txn->changed_ms + config->transactional_id_expiration_ms;
}

bool txn_tick(struct txn *txn, struct txn_context *context)
{
    if (context->wall_ms < txn_wake_ms(txn, context->config))
        return false;
    if (txn->state == TXN_ONGOING)
        fence_and_abort(txn, -1, context);
    else
        enter(txn, TXN_DEAD, context);
    return txn->state == TXN_PREPARE_ABORT;
}
