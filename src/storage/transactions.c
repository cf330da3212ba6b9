/* Answers from the log's transaction index and its producer state, on the owning shard. */
#include "millrace/storage/transactions.h"

#include "internal.h"

int64_t log_stable_offset(const struct log *log)
{
    return txn_index_stable_offset(&log->txn_index, log_readable_end(log));
}

int64_t log_first_open_offset(const struct log *log)
{
    return log->txn_index.open.count > 0 ? log->txn_index.open.items[0].first_offset : INT64_MAX;
}

int16_t log_open_epoch(const struct log *log, int64_t producer_id)
{
    const struct open_txn *open = txn_index_find_open(&log->txn_index, producer_id);

    return (int16_t)(open != NULL ? open->epoch : -1);
}

int32_t log_last_serial(const struct log *log, int64_t producer_id)
{
    return producers_last_serial(&log->producers, producer_id);
}

const char *log_transaction_limit(const struct log *log)
{
    if (log->txn_index.open.count >= LOG_OPEN_TRANSACTIONS_MAX)
        return "the partition has 10,000 open transactions";
    if (log->txn_index.aborted.count >= LOG_ABORTED_TRANSACTIONS_MAX)
        return "the partition holds 1,000,000 aborted transactions; shorten its retention";
    return NULL;
}

/* An open transaction is listed even if its producer has been forgotten. */
void log_list_producers(const struct log *log, active_producer_vector *out)
{
    producers_list(&log->producers, out);
    VECTOR_EACH(open, &log->txn_index.open) {
        int64_t place = producers_index_of(&log->producers, open->producer_id);

        if (place >= 0)
            out->items[place].open_offset = open->first_offset;
        else
            VECTOR_PUSH(
                out, (struct active_producer){.id = open->producer_id,
                                              .epoch = open->epoch,
                                              .last_sequence = -1,
                                              .last_ms = log_append_ms_at(log, open->first_offset),
                                              .last_serial = -1,
                                              .open_offset = open->first_offset});
    }
}
