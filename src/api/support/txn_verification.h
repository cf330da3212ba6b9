/*
 * Before a transaction first writes to a partition, the leader verifies with the coordinator that
 * the partition was added (KIP-890). Otherwise a late write could open a transaction that no marker
 * will end. These functions run on the request's shard.
 */
#pragma once

#include "calls.h"
#include "millrace/broker/txn_rpc.h"

struct txn_verification {
    enum kafka_error error;
    bool is_in_doubt;              /* the coordinator gave no verdict, so a retry may succeed */
    const struct txn_id *verified; /* with its serial; NULL after an error, or if it was open */

    /* Private. */
    struct partition_call owner_call;
    bool is_open;
    struct txn_rpc rpc;
    struct txn_verifications *all;
    struct txn_verification *next;
};

/* All the verifications of one request. A zeroed struct is empty. */
struct txn_verifications {
    bool is_in_doubt; /* any of them is */

    /* Private. */
    struct txn_verification *first;
    struct calls owner_calls;
};

/* The result is in the request's arena, and is filled in by txn_verifications_ask. */
struct txn_verification *txn_verifications_add(struct txn_verifications *verifications,
                                               struct request *request, const struct topic *topic,
                                               int32_t partition, struct txn_id txn);

/*
 * Each of these leaves the request pending, and so needs a step of its own. The first is optional.
 * It asks the partitions' owners where the transaction is already open, and the second skips those
 * partitions.
 */
void txn_verifications_find_open(struct txn_verifications *verifications, struct request *request);
void txn_verifications_ask(struct txn_verifications *verifications, struct request *request,
                           struct slice transactional_id);
