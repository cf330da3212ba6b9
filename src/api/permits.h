/*
 * A partition takes the first write of a transaction only on its coordinator's word (KIP-890).
 * Those that follow need none, so the owners are asked first whether the transaction is open.
 */
#pragma once

#include "calls.h"
#include "millrace/broker/errand.h"

struct permit {
    enum kafka_error error;
    bool is_in_doubt;             /* the error is only that the coordinator could not say */
    const struct txn_id *granted; /* NULL if none was needed */

    /* Private. */
    struct partition_call look;
    bool is_open;
    struct errand errand;
    struct permits *all;
    struct permit *next;
};

/* All zeroes is none. */
struct permits {
    bool is_in_doubt; /* of any */

    /* Private. */
    struct permit *first;
    struct calls looks;
};

struct permit *permits_add(struct permits *permits, struct request *request,
                           const struct topic *topic, int32_t partition, struct txn_id txn);

/* Each is a step's work. The first is optional. */
void permits_look(struct permits *permits, struct request *request);
void permits_ask(struct permits *permits, struct request *request, struct slice transactional_id);
