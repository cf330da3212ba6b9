/* Reads the topic back, and holds each batch against the ledger and the prepared records. */
#include "run.h"

static bool audit_batch(struct worker *worker, int32_t partition, const struct batch_header *header,
                        struct slice batch, struct error *error)
{
    struct load *load = worker->load;
    int32_t producer = producer_find(load, header->producer_id);

    if (!batch_checksum_matches(batch))
        return error_set(error, "a batch is corrupt: the checksum at offset %" PRId64 " is wrong",
                         header->base_offset);
    /* Someone else may be writing to the topic too. */
    if (producer < 0)
        return true;
    if (!ledger_audit_batch(&load->ledger, producer, partition, header->base_sequence,
                            header->base_offset, error))
        return false;
    if (!batches_recognise(&load->batches, batch))
        return error_set(error,
                         "a batch is corrupt: offset %" PRId64 " does not hold what was sent "
                         "(or the topic's compression.type made the broker rewrite it)",
                         header->base_offset);
    load->result.checked_records += header->record_count;
    return true;
}

static void audit_skip(struct worker *worker, int32_t partition, int64_t from, int64_t to)
{
    (void)from;
    ledger_audit_skip_to(&worker->load->ledger, partition, to);
}

static bool read_back(struct load *load, struct worker *worker, struct error *error)
{
    static const struct consumer_hooks hooks = {audit_batch, audit_skip};

    VECTOR_EACH(leader, &load->topic.leaders)
        worker_add(worker, consumer_create(worker, leader, &hooks));
    if (!workers_connect(load, worker, 1, error))
        return false;
    worker_advance(worker);
    while (load->unfinished_count[CONSUMERS] > 0)
        if (!workers_wait(load, INT64_MAX, error))
            return false;
    return true;
}

static void skip_forgotten(struct load *load)
{
    for (int32_t i = 0; i < load->ledger.partitions; i++) {
        int64_t *start = &load->topic.partitions.items[i].start_offset;
        int64_t remembered = ledger_remembered_from(&load->ledger, i);

        ledger_audit_skip_to(&load->ledger, i, remembered);
        *start = MAX(*start, remembered);
    }
}

static bool conclude(struct load *load, struct error *error)
{
    struct load_result *result = &load->result;
    int64_t sent_records = 0;

    for (int32_t i = 0; i < load->ledger.partitions; i++) {
        if (!ledger_audit_end(&load->ledger, i, error))
            return error_wrap(error, "partition %d", i);
        sent_records += ledger_sent_records(&load->ledger, i);
    }
    result->unchecked_records = sent_records - result->checked_records;
    return result->checked_records > 0 || sent_records == 0 ||
           error_set(error, "the broker has kept none of the records");
}

bool load_check(struct load *load, struct error *error)
{
    struct worker *worker = NEW(struct worker);

    CHECK(load->plan->check && load->failure == NULL);
    *worker = worker_of(load, load->loop);
    skip_forgotten(load);

    bool ok = load_find_ends(load, error) && read_back(load, worker, error) &&
              conclude(load, error) && groups_check(&load->groups, error);

    worker_close(worker);
    load->failure = NULL;
    free(worker);
    return ok || error_wrap(error, "the read-back check failed");
}
