/* What a log knows of transactions. Only the owning shard may call these. */
#pragma once

#include "millrace/record/marker.h"
#include "millrace/storage/log.h"

/* Past either, a partition takes no new transaction. */
enum { LOG_OPEN_TRANSACTIONS_MAX = 10 * 1000, LOG_ABORTED_TRANSACTIONS_MAX = 1000 * 1000 };

/*
 * Kafka's last stable offset. Every record below it is under the high watermark, and is either in
 * no transaction or in one whose marker is under the high watermark too.
 */
int64_t log_stable_offset(const struct log *log);
/* The first offset of the oldest transaction that has no marker in the log, or INT64_MAX. */
int64_t log_first_open_offset(const struct log *log);

/* The epoch in which the producer has a transaction without a marker here, or -1. */
int16_t log_open_epoch(const struct log *log, int64_t producer_id);
/* The serial (see struct txn_id) of the producer's last marker in this log, or -1. */
int32_t log_last_serial(const struct log *log, int64_t producer_id);

/* Whether the log has a marker for this transaction, or for a later one of its producer. */
static inline bool log_has_ended(const struct log *log, struct txn_id txn)
{
    return serial_is_over(txn.serial, log_last_serial(log, txn.producer_id));
}

/* Why the log can take no new transaction, as static text, or NULL if it can. */
const char *log_transaction_limit(const struct log *log);

/* What DescribeProducers reports of one producer. */
struct active_producer {
    int64_t id;
    int16_t epoch;
    int32_t last_sequence;
    int64_t last_ms;
    int32_t last_serial;
    int64_t open_offset; /* -1 if it has no open transaction */
};

typedef VECTOR(struct active_producer) active_producer_vector;

/* The vector must be empty. */
void log_list_producers(const struct log *log, active_producer_vector *out);
