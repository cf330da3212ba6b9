#include "internal.h"

/* A producer's epoch stays below the last, so that there is always one left to fence it with. */
enum { LAST_EPOCH = INT16_MAX };
/* With its place in the coordinator's table. */
enum { TXN_BYTES = sizeof(struct txn) + 512 };

struct txn *txn_create(struct slice id)
{
    struct txn *txn = memory_zeroed(1, sizeof(*txn) + id.size + 1);

    txn->name = slice_of(memcpy(txn + 1, id.data, id.size), id.size);
    txn->state = TXN_DEAD;
    return txn;
}

void txn_destroy(struct txn *txn)
{
    partitions_clear(txn);
    free(txn);
}

struct slice txn_name(const struct txn *txn)
{
    return txn->name;
}

bool txn_is_dead(const struct txn *txn)
{
    return txn->state == TXN_DEAD;
}

bool txn_is_ending(const struct txn *txn)
{
    return txn->state == TXN_COMMITTING || txn->state == TXN_ABORTING;
}

int64_t txn_size_bytes(const struct txn *txn)
{
    return (int64_t)(TXN_BYTES + txn->name.size + txn->topics.heap_bytes +
                     txn->partitions.capacity * sizeof(struct txn_partition));
}

struct marker txn_marker(const struct txn *txn)
{
    return (struct marker){txn->id, txn->state == TXN_COMMITTING};
}

static void enter(struct txn *txn, enum txn_state state, struct txn_turn *turn)
{
    txn->state = state;
    txn->changed_ms = turn->wall_ms;
    txn_store(txn, turn);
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

/* The markers carry the new epoch, so the partitions refuse the old one from then on. */
static void fence_and_abort(struct txn *txn, int64_t former_id, struct txn_turn *turn)
{
    txn->former_id = former_id;
    txn->former_epoch = txn->id.epoch++;
    enter(txn, TXN_ABORTING, turn);
}

static void give_new_epoch(struct txn *txn, const struct txn_request *in, struct txn_turn *turn)
{
    txn->former_id = in->producer_id;
    txn->former_epoch = in->epoch;
    txn->timeout_ms = in->timeout_ms;
    txn->began_ms = -1;
    txn->connected_ns = 0;
    if (txn->state == TXN_DEAD || txn->id.epoch >= LAST_EPOCH - 1)
        txn->id = (struct txn_id){in->unused_id};
    else
        txn->id.epoch++;
    enter(txn, TXN_EMPTY, turn);
}

static bool is_present(const struct txn *txn, const struct txn_request *in)
{
    return in->producer_id == txn->id.producer_id && in->epoch == txn->id.epoch;
}

/* A producer that names no id is a new instance. One that does wants to start its sequences anew.
 */
enum kafka_error txn_init(struct txn *txn, struct txn_call *call, struct txn_turn *turn)
{
    const struct txn_request *in = call->in;
    bool is_known = in->producer_id >= 0 && txn->state != TXN_DEAD;
    bool is_retry = is_known && in->producer_id == txn->former_id && in->epoch == txn->former_epoch;

    if (in->timeout_ms <= 0 || in->timeout_ms > turn->config->transaction_max_timeout_ms)
        return refuse(call, KAFKA_INVALID_TRANSACTION_TIMEOUT,
                      "transaction.timeout.ms must be from 1 to transaction.max.timeout.ms");
    if (txn->state == TXN_DEAD && txn_size_bytes(txn) > turn->room_bytes)
        return refuse_for_room(call);
    if (is_known && !is_retry && !is_present(txn, in))
        return KAFKA_PRODUCER_FENCED;
    if (txn->state == TXN_ONGOING && !is_retry)
        fence_and_abort(txn, in->producer_id, turn);
    if (txn_is_ending(txn))
        return KAFKA_CONCURRENT_TRANSACTIONS;
    if (!is_retry || txn->id.epoch == LAST_EPOCH)
        give_new_epoch(txn, in, turn);
    *(struct txn_id *)call->out = txn->id;
    return KAFKA_NONE;
}

static enum kafka_error check_producer(const struct txn *txn, const struct txn_request *in)
{
    if (txn->state == TXN_DEAD || in->producer_id != txn->id.producer_id)
        return KAFKA_INVALID_PRODUCER_ID_MAPPING;
    return is_present(txn, in) && in->epoch < LAST_EPOCH ? KAFKA_NONE : KAFKA_PRODUCER_FENCED;
}

/*
 * A request does not say which of the producer's transactions it means, so one that was delayed
 * could begin or end a later one (KAFKA-17754). But a client that gives up on a request retries on
 * a new connection, and never returns to the old one. A client that does use several connections
 * loses nothing by the refusal: it retries on a new one.
 */
static enum kafka_error check_connection(struct txn *txn, struct txn_call *call)
{
    const struct txn_request *in = call->in;

    if (in->connected_ns < txn->connected_ns)
        return refuse(call, KAFKA_NETWORK_EXCEPTION,
                      "the producer has since used a newer connection, so this request may be "
                      "meant for an earlier transaction");
    txn->connected_ns = in->connected_ns;
    return KAFKA_NONE;
}

enum kafka_error txn_add(struct txn *txn, struct txn_call *call, struct txn_turn *turn)
{
    const struct txn_request *in = call->in;
    enum kafka_error error = check_producer(txn, in) ?: check_connection(txn, call);

    if (error != KAFKA_NONE || txn_is_ending(txn))
        return error ?: KAFKA_CONCURRENT_TRANSACTIONS;
    if (txn->partitions.count + in->partitions.count > TXN_PARTITIONS_MAX)
        return refuse(call, KAFKA_POLICY_VIOLATION, "a transaction may have 100,000 partitions");
    /* Those who are there may pass the limit by as much again, so that new ids do not stop them. */
    if (-turn->room_bytes > turn->config->transaction_max_memory_bytes / turn->config->shard_count)
        return refuse_for_room(call);
    if (!partitions_add(txn, in->partitions.items, in->partitions.count))
        return KAFKA_NONE;
    if (txn->state != TXN_ONGOING) {
        txn->id.serial = sequence_after(txn->id.serial, 1);
        txn->began_ms = turn->wall_ms;
    }
    enter(txn, TXN_ONGOING, turn);
    return KAFKA_NONE;
}

enum kafka_error txn_verify_partition(struct txn *txn, struct txn_call *call, struct txn_turn *turn)
{
    const struct txn_request *in = call->in;
    enum kafka_error error = check_producer(txn, in);

    (void)turn;
    if (error != KAFKA_NONE || txn->state != TXN_ONGOING ||
        !partitions_have(txn, in->partitions.items[0]))
        return error ?: KAFKA_INVALID_TXN_STATE;
    *(struct txn_id *)call->out = txn->id;
    return KAFKA_NONE;
}

enum kafka_error txn_end(struct txn *txn, struct txn_call *call, struct txn_turn *turn)
{
    const struct txn_request *in = call->in;
    enum txn_state ending = in->commits ? TXN_COMMITTING : TXN_ABORTING;
    enum kafka_error error = check_producer(txn, in) ?: check_connection(txn, call);

    if (error != KAFKA_NONE)
        return error;
    if (txn->state == TXN_ONGOING)
        enter(txn, ending, turn);
    return txn->state == ending || txn->state == (in->commits ? TXN_COMMITTED : TXN_ABORTED)
               ? KAFKA_NONE
               : KAFKA_INVALID_TXN_STATE;
}

void txn_complete(struct txn *txn, struct txn_turn *turn)
{
    CHECK(txn_is_ending(txn));
    partitions_clear(txn);
    enter(txn, txn->state == TXN_COMMITTING ? TXN_COMMITTED : TXN_ABORTED, turn);
}

int64_t txn_wake_ms(const struct txn *txn, const struct config *config)
{
    if (txn_is_ending(txn) || txn->state == TXN_DEAD)
        return INT64_MAX;
    return txn->state == TXN_ONGOING ? txn->began_ms + txn->timeout_ms
                                     : txn->changed_ms + config->transactional_id_expiration_ms;
}

bool txn_tick(struct txn *txn, struct txn_turn *turn)
{
    if (turn->wall_ms < txn_wake_ms(txn, turn->config))
        return false;
    if (txn->state == TXN_ONGOING)
        fence_and_abort(txn, -1, turn);
    else
        enter(txn, TXN_DEAD, turn);
    return txn->state == TXN_ABORTING;
}
