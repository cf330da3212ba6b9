/*
 * The read-back check. After the load, the first worker reads the topic, and compares
 * each batch with the acknowledgement history and with the records that were sent.
 */
#include "internal.h"

static bool verify_batch(struct load_worker *worker, int32_t partition,
                         const struct batch_header *header, struct slice batch, struct error *error)
{
    struct load *load = worker->load;
    int32_t producer = producer_find(load, header->producer_id);

    if (!batch_checksum_matches(batch))
        return error_set(error, "a batch is corrupt: the checksum at offset %" PRId64 " is wrong",
                         header->base_offset);
    /* Someone else may be writing to the topic too. */
    if (producer < 0)
        return true;
    if (!ack_history_verify_batch(&load->history, producer, partition, header->base_sequence,
                                  header->base_offset, error))
        return false;
    if (!batches_recognise(&load->batches, batch))
        return error_set(error,
                         "a batch is corrupt: offset %" PRId64 " does not hold what was sent",
                         header->base_offset);
    load->result.checked_records += header->record_count;
    return true;
}

static void verify_skip(struct load_worker *worker, int32_t partition, int64_t from, int64_t to)
{
    (void)from;
    ack_history_verify_skip_to(&worker->load->history, partition, to);
}

static bool read_back(struct load *load, struct load_worker *worker, struct error *error)
{
    static const struct consumer_hooks hooks = {.batch = verify_batch, .skipped = verify_skip};

    VECTOR_EACH(leader, &load->topic.leaders)
        worker_add(worker, consumer_create(worker, leader, &hooks));
    if (!workers_connect(load, error))
        return false;
    while (load->unfinished_count[CONSUMERS] > 0)
        if (!workers_wait(load, INT64_MAX, error))
            return false;
    return true;
}

/* Starts each partition where the history is complete, since older batches cannot be checked. */
static void skip_forgotten(struct load *load)
{
    for (int32_t i = 0; i < load->history.partitions; i++) {
        int64_t *start = &load->ranges[i].start_offset;
        int64_t remembered = ack_history_remembered_from(&load->history, i);

        ack_history_verify_skip_to(&load->history, i, remembered);
        *start = MAX(*start, remembered);
    }
}

static bool verify_totals(struct load *load, struct error *error)
{
    struct load_result *result = &load->result;
    int64_t sent_records = 0;

    for (int32_t i = 0; i < load->history.partitions; i++) {
        if (!ack_history_verify_end(&load->history, i, error))
            return error_wrap(error, "partition %d", i);
        sent_records += ack_history_sent_records(&load->history, i);
    }
    result->unchecked_records = sent_records - result->checked_records;
    /* A check that compared nothing must not count as passed. */
    return result->checked_records > 0 || sent_records == 0 ||
           error_set(error, "the broker has kept none of the records");
}

bool load_check(struct load *load, struct error *error)
{
    struct load_worker *worker = &load->workers.items[0];

    CHECK(load->plan->check && load->failure == NULL);
    skip_forgotten(load);

    bool ok = load_find_ends(load, error) && read_back(load, worker, error) &&
              verify_totals(load, error) && groups_check(&load->groups, error);

    worker_close(worker);
    return ok || error_wrap(error, "the read-back check failed");
}
