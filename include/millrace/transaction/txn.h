/*
 * One transactional id: its producer, and that producer's present transaction. A pure state
 * machine: calls, time and stored records go in, and answers and records to store come out.
 *
 *   dead -> empty -> ongoing -> committing or aborting -> committed or aborted -> ongoing ...
 *                               markers are sent
 *
 * A change takes effect at once. So the caller must hold an answer back, and send no marker, until
 * every record that came out before it is durable.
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

struct txn_turn {
    const struct config *config;
    int64_t wall_ms;
    int64_t room_bytes; /* by how much it may grow */
    struct batch_queue *records;
};

struct txn_call {
    const void *in;
    void *out;
    struct arena *arena; /* for what `out` points to */
    const char *problem; /* static text for the operator, where a limit was the cause */
};

/*
 * KAFKA_CONCURRENT_TRANSACTIONS says that it is ending a transaction, and to ask again after that.
 * KAFKA_NETWORK_EXCEPTION says to close the request's connection without an answer.
 */
typedef enum kafka_error txn_service(struct txn *txn, struct txn_call *call, struct txn_turn *turn);

struct txn_partition {
    struct slice topic;
    int32_t index;
};

/* What a client says of itself, and of the partitions that it means. */
struct txn_request {
    int64_t producer_id;
    int16_t epoch;
    struct {
        struct txn_partition *items;
        size_t count;
    } partitions;
    bool commits;       /* for txn_end */
    int32_t timeout_ms; /* these two for txn_init */
    int64_t unused_id;
    /* For txn_add and txn_end: when its connection made its first request, in monotonic time. */
    int64_t connected_ns;
};

struct txn_listing {
    struct list_transactions_response_transaction transaction;
    struct txn_listing *next;
};

/* The first four take a txn_request. */
txn_service txn_init; /* out: struct txn_id */
txn_service txn_add;  /* begins a transaction if there is none */
txn_service
    txn_verify_partition; /* that its one partition is in the transaction; out: struct txn_id */
txn_service txn_end;
txn_service txn_describe; /* out: one transaction of the response */
txn_service txn_list;     /* the request, and a list of struct txn_listing */

bool txn_is_state_name(struct slice name);

/* It starts dead, which is how one that does not exist behaves. */
struct txn *txn_create(struct slice id);
void txn_destroy(struct txn *txn);

struct slice txn_name(const struct txn *txn);
bool txn_is_dead(const struct txn *txn);
int64_t txn_size_bytes(const struct txn *txn);

/* By the wall clock, or INT64_MAX. */
int64_t txn_wake_ms(const struct txn *txn, const struct config *config);
/* Returns whether it has aborted a transaction for taking too long. */
bool txn_tick(struct txn *txn, struct txn_turn *turn);

/* While a transaction is ending: its marker, and its partitions, which last until txn_complete. */
bool txn_is_ending(const struct txn *txn);
struct marker txn_marker(const struct txn *txn);
size_t txn_partition_count(const struct txn *txn);
struct txn_partition txn_partition_at(const struct txn *txn, size_t number);
/* Every one of them has the marker for good. */
void txn_complete(struct txn *txn, struct txn_turn *turn);

/* Loading. Both are false for a record that no txn wrote. */
MUST_CHECK bool txn_parse_name(const struct record *stored, struct slice *name);
MUST_CHECK bool txn_restore(struct txn *txn, const struct record *stored);
