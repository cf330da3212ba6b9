/*
 * A partition takes the first write of a transaction only on its coordinator's word (KIP-890).
 * Those that follow need none, so the owners are asked first whether the transaction is open.
 */
#pragma once

#include "calls.h"
#include "millrace/broker/txn_rpc.h"

struct txn_verification {
    enum kafka_error error;
    bool is_in_doubt;             /* the error is only that the coordinator could not say */
    const struct txn_id *granted; /* NULL if none was needed */

    /* Private. */
    struct partition_call look;
    bool is_open;
    struct txn_rpc txn_rpc;
    struct txn_verifications *all;
    struct txn_verification *next;
};

/* All zeroes is none. */
struct txn_verifications {
    bool is_in_doubt; /* of any */

    /* Private. */
    struct txn_verification *first;
    struct calls looks;
};

struct txn_verification *txn_verifications_add(struct txn_verifications *verifications,
                                               struct request *request, const struct topic *topic,
                                               int32_t partition, struct txn_id txn);

/* Each is a step's work. The first is optional. */
void txn_verifications_look(struct txn_verifications *verifications, struct request *request);
void txn_verifications_ask(struct txn_verifications *verifications, struct request *request,
                           struct slice transactional_id);
