/*
 * One transactional id: its producer, and that producer's present transaction. It is a pure state
 * machine: calls, time and stored records go in, and answers and records to store come out. It
 * belongs to the shard of its coordinator.
 *
 *   Dead -> Empty -> Ongoing -> PrepareCommit -> CompleteCommit -> Ongoing ...
 *                               PrepareAbort     CompleteAbort
 *                               markers are sent
 *
 * A change takes effect in memory at once. So the caller must hold an answer back, and send no
 * marker, until every record that came out before it is durable.
 *
 * An event can take long, so it reports its progress (base/progress.h). Inside such a report the
 * caller may use only txn_transactional_id and txn_work_bytes.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/config/config.h"
#include "millrace/protocol/errors.h"
#include "millrace/protocol/messages.h"
#include "millrace/record/builder.h"
#include "millrace/record/marker.h"

struct txn;

enum { TXN_PARTITIONS_MAX = 100 * 1000 };

/* What one event may read of the world, and where its records go. */
struct txn_context {
    const struct config *config;
    int64_t wall_ms;
    int64_t room_bytes; /* by how much it may grow; negative once the budget is exceeded */
    struct batch_queue *records;
};

struct txn_partition {
    struct slice topic;
    int32_t index;
};

struct txn_partition_array {
    struct txn_partition *items;
    size_t count;
};

struct txn_init {
    int32_t timeout_ms;
    int64_t unused_producer_id; /* it is taken only if the producer needs a new id */
};

struct listed_txn {
    struct list_transactions_response_transaction transaction;
    struct listed_txn *next;
};

/* One call is served by many ids. Each adds itself to the front if it passes the filters. */
struct txn_listing {
    const struct list_transactions_request *filters;
    struct listed_txn *first;
};

enum txn_call_kind {
    TXN_INIT_PRODUCER,
    TXN_ADD_PARTITIONS,   /* it begins a transaction if none is open */
    TXN_VERIFY_PARTITION, /* it fails unless the partition is in the open transaction */
    TXN_END,
    TXN_DESCRIBE,
    TXN_LIST,
};

/* One request to one transactional id. What it points to is borrowed until it is answered. */
struct txn_call {
    enum txn_call_kind kind;
    struct slice transactional_id; /* unused for TXN_LIST */
    /* Who the producer says that it is. A description and a listing need neither. */
    int64_t producer_id;
    int16_t epoch;
    /* To add or to end: when the connection made its first request, in monotonic time. */
    int64_t connected_ns;
    union {
        struct txn_init init;
        struct txn_partition_array add;
        struct txn_partition verify;
        bool commits; /* for TXN_END */
        struct describe_transactions_response_transaction *describe;
        struct txn_listing list;
    };
    struct arena *arena; /* for what a description or a listing points to */

    struct txn_id result; /* of TXN_INIT_PRODUCER and TXN_VERIFY_PARTITION */
    const char *problem;  /* static text for the operator, if a limit caused the error */
};

/* A new one is Dead, and a Dead one behaves as an id that does not exist. */
struct txn *txn_create(struct slice transactional_id);
void txn_destroy(struct txn *txn);

struct slice txn_transactional_id(const struct txn *txn);
bool txn_is_dead(const struct txn *txn);
/* Its memory, as counted against transaction.max.memory.bytes. */
int64_t txn_size_bytes(const struct txn *txn);

/*
 * Two errors are instructions to the caller. KAFKA_CONCURRENT_TRANSACTIONS says that a transaction
 * is ending, and that the call may be served again after txn_complete. KAFKA_NETWORK_EXCEPTION says
 * to close the request's connection without an answer.
 */
enum kafka_error txn_serve(struct txn *txn, struct txn_call *call, struct txn_context *context);

/*
 * Estimates how long the call would take now or, if that is NULL, any other event. The unit is the
 * time to copy one byte. `txn` may be NULL for an id that does not exist.
 */
int64_t txn_work_bytes(const struct txn *txn, const struct txn_call *call);

/* When txn_tick is next needed, by the wall clock, or INT64_MAX. */
int64_t txn_wake_ms(const struct txn *txn, const struct config *config);
/* Expires an idle id, or aborts a transaction that has timed out. True if it has aborted one. */
bool txn_tick(struct txn *txn, struct txn_context *context);

/* Whether it is in PrepareCommit or PrepareAbort, so that its partitions need their markers. */
bool txn_is_ending(const struct txn *txn);
/* Only while it is ending. */
struct marker txn_marker(const struct txn *txn);
/* They are in order, and borrowed until the next event. */
struct txn_partition_array txn_partitions(const struct txn *txn);
/* Call it once the marker is committed in every partition. */
void txn_complete(struct txn *txn, struct txn_context *context);

/* To load an id, give it its records in the log's order. Both are false for an unknown format. */
MUST_CHECK bool txn_parse_key(const struct record *stored, struct slice *transactional_id);
MUST_CHECK bool txn_restore(struct txn *txn, const struct record *stored);

/* Whether Kafka has a state of this name. For any thread. */
bool txn_is_state_name(struct slice name);
