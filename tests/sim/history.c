/*
 * Without compaction, a read must return exactly the bytes that were appended. Logs that may have
 * been compacted are checked by compaction_model.c.
 */
#include "history.h"

#include "compaction_model.h"

enum { PRODUCER_ID = 7, RETRIED_BATCHES = 5, RANDOM_BYTES = 600 * KIB };

struct pending_deletion {
    struct log_delete_records deletion;
    struct history *history;
    struct log_id id;
};

struct topic_config history_config(int64_t segment_bytes, int64_t index_interval_bytes)
{
    return (struct topic_config){
        .segment_bytes = segment_bytes,
        .segment_ms = INT64_MAX,
        .retention_ms = -1,
        .retention_bytes = -1,
        .index_interval_bytes = index_interval_bytes,
        .segment_index_bytes = 10 * MIB,
        .max_compaction_lag_ms = INT64_MAX,
        .cleanup_policy = CLEANUP_DELETE,
    };
}

static struct rng *rng_of(const struct history *history)
{
    return history->harness->machine.rng;
}

static int64_t end_offset(const struct history *history)
{
    return history->batches.count > 0 ? VECTOR_LAST(&history->batches).end_offset : 0;
}

size_t history_find_batch(const struct history *history, int64_t offset)
{
    return FIRST_WHERE(i, history->batches.count, history->batches.items[i].end_offset > offset);
}

struct slice history_batch(const struct history *history, size_t number)
{
    return slice_of(history->bytes.items + history->batches.items[number].position,
                    history->batches.items[number].size);
}

static void on_changed(void *owner)
{
    struct history *history = owner;

    if (history->harness->machine.crashed)
        return;
    history->acknowledged_offset = log_offsets(history->log).durable;
    if (history->config.durability == DURABILITY_SYNC &&
        history->acknowledged_offset > history->sync_from_offset)
        history->synced_offset = history->acknowledged_offset;
}

void history_open(struct history *history, struct harness *harness,
                  const struct recovered_log *found)
{
    history->harness = harness;
    compaction_model_note_config(history);
    history->log = log_open(harness->shards[found->shard].storage,
                            &(struct log_options){.found = found,
                                                  .changed = on_changed,
                                                  .owner = history,
                                                  .essential = history->essential});
}

bool history_start(struct history *histories, size_t count, struct harness *harness,
                   struct harness_options options)
{
    struct recovered_log *found = NEW_ARRAY(struct recovered_log, count);

    for (size_t i = 0; i < count; i++)
        found[i] = (struct recovered_log){
            .id = histories[i].id, .topic = histories[i].topic, .config = &histories[i].config};

    bool started = harness_start(harness, options, found, count);

    for (size_t i = 0; i < count; i++) {
        if (started)
            history_open(&histories[i], harness, &found[i]);
        VECTOR_FREE(&found[i].state);
    }
    free(found);
    return started;
}

void history_free(struct history *history)
{
    VECTOR_FREE(&history->bytes);
    VECTOR_FREE(&history->batches);
    VECTOR_FREE(&history->keyed.records);
}

static struct slice random_bytes(struct rng *rng, int64_t size)
{
    static uint8_t bytes[RANDOM_BYTES];

    if (load_i64(bytes) == 0)
        rng_fill(&(struct rng){1}, bytes, sizeof(bytes));
    return slice_of(bytes + rng_between(rng, 0, RANDOM_BYTES - size), size);
}

/* Works out how far retention.bytes may move the log's start, and allows it that far. */
static void allow_retention(struct history *history)
{
    /* A compacted batch grows when it gets a delete horizon, so a log with keys gets a margin. */
    int64_t limit = history->config.retention_bytes >> (history->keyed.key_count > 0);
    const struct past_batch *batches = history->batches.items;
    size_t kept = FIRST_WHERE(i, history->batches.count,
                              (int64_t)(history->bytes.count - batches[i].position) < limit);

    if (limit >= 0 && kept > 0 && (history->config.cleanup_policy & CLEANUP_DELETE))
        history->lowest_start_offset =
            MAX(history->lowest_start_offset, batches[kept - 1].base_offset);
}

void history_reconfigure(struct history *history, struct topic_config config)
{
    if (history->config.durability != DURABILITY_SYNC)
        history->sync_from_offset = end_offset(history);
    history->config = config;
    compaction_model_note_config(history);
    allow_retention(history);
    log_reconfigure(history->log);
}

static void on_deleted(struct log_delete_records *deletion, bool stored)
{
    struct pending_deletion *awaited = CONTAINER_OF(deletion, struct pending_deletion, deletion);
    struct history *history = awaited->history;

    if (stored) {
        CHECK(memcmp(&history->id, &awaited->id, sizeof(history->id)) == 0);
        if (!history->harness->machine.crashed)
            history->stored_start_offset = MAX(history->stored_start_offset, deletion->offset);
    }
    free(awaited);
}

void history_delete_below(struct history *history, int64_t offset)
{
    struct pending_deletion *awaited = NEW(struct pending_deletion);

    *awaited = (struct pending_deletion){
        .deletion = {offset, on_deleted}, .history = history, .id = history->id};
    history->lowest_start_offset = MAX(history->lowest_start_offset, offset);
    log_delete_below(history->log, &awaited->deletion);
    CHECK(log_offsets(history->log).start >= offset || log_is_offline(history->log));
}

const char *history_append(struct history *history, int64_t size_bytes)
{
    struct rng *rng = rng_of(history);
    struct past_batch batch = {.base_offset = end_offset(history),
                               .position = history->bytes.count};
    int64_t records = rng_between(rng, 1, 4);
    bool keyed = history->keyed.key_count > 0;
    struct batch_builder builder = {0};

    /* Timestamps mostly rise, but some are out of order. */
    for (int64_t i = 0; i < records; i++) {
        struct new_record record = {.timestamp = 10 * batch.base_offset + rng_scaled(rng, 1, 300),
                                    .value = random_bytes(rng, size_bytes / records)};

        if (keyed)
            compaction_model_choose_key(history, &record);
        batch_builder_add(&builder, &record);
    }
    batch_builder_finish(&builder, keyed ? rng_between(rng, 0, CODEC_COUNT - 1) : CODEC_NONE,
                         (struct batch_producer){.id = PRODUCER_ID,
                                                 .epoch = 0,
                                                 .base_sequence = (int32_t)batch.base_offset},
                         &history->bytes);
    batch_builder_free(&builder);
    batch.end_offset = batch.base_offset + records;
    batch.size = history->bytes.count - batch.position;
    VECTOR_PUSH(&history->batches, batch);
    allow_retention(history);

    struct append append = log_append(history->log, history->bytes.items + batch.position, 0);

    return append.status == APPEND_NEW && append.base_offset == batch.base_offset
               ? NULL
               : "a new batch was refused or misplaced";
}

const char *history_check_retry(struct history *history)
{
    int64_t count = (int64_t)history->batches.count;

    if (count == 0 || log_room(history->log) != LOG_ROOM_NOW)
        return NULL;

    size_t number = rng_between(rng_of(history), MAX(count - RETRIED_BATCHES, 0), count - 1);
    byte_vector copy = {0};

    pack_bytes(&copy, history_batch(history, number));

    struct append append = log_append(history->log, copy.items, 0);

    VECTOR_FREE(&copy);
    return append.status == APPEND_DUPLICATE &&
                   append.base_offset == history->batches.items[number].base_offset
               ? NULL
               : "a retry was not recognised";
}

static const char *verify_read(const struct history *history, struct log_read read,
                               struct slice got, int64_t *next_offset)
{
    size_t first = history_find_batch(history, read.offset);
    const struct past_batch *batches = history->batches.items;
    size_t end = batches[first].position + got.size;
    size_t after = FIRST_WHERE(i, history->batches.count, batches[i].position >= end);

    if (got.size == 0)
        return read.at_least_one || (int64_t)batches[first].size <= read.max_bytes
                   ? "a read returned nothing"
                   : NULL;
    if (batches[after - 1].position + batches[after - 1].size != end)
        return "a read did not end with a whole batch";
    if ((int64_t)got.size > read.max_bytes && (!read.at_least_one || after > first + 1))
        return "a read passed its limit";
    if (memcmp(got.data, history_batch(history, first).data, got.size) != 0)
        return "a read returned other bytes than were appended";
    *next_offset = batches[after - 1].end_offset;
    return *next_offset > log_offsets(history->log).durable ? "a read returned uncommitted records"
                                                            : NULL;
}

static const char *check_read(struct history *history, struct log_read read, int64_t *next_offset)
{
    byte_vector got = {0};
    int64_t committed = log_offsets(history->log).durable;
    enum read_status status = harness_read(history->harness, history->log, read, &got);
    int64_t start = log_offsets(history->log).start;
    const char *problem = "a read failed";

    if (status == READ_OK && history->keyed.was_compacted)
        problem = compaction_model_check_read(history, read, committed, packed(&got), next_offset);
    else if (status == READ_OK)
        problem = verify_read(history, read, packed(&got), next_offset);
    VECTOR_FREE(&got);
    if (start > history->lowest_start_offset)
        return "retention removed too much";
    if (status != READ_OK && log_is_offline(history->log)) {
        *next_offset = INT64_MAX;
        return NULL;
    }
    if (status != READ_EXPIRED || start <= read.offset)
        return problem;
    *next_offset = start;
    return NULL;
}

const char *history_check_read(struct history *history)
{
    struct rng *rng = rng_of(history);
    struct log_offsets offsets = log_offsets(history->log);
    int64_t next_offset;

    if (offsets.start == offsets.durable || log_is_offline(history->log))
        return NULL;

    int64_t offset = offsets.durable - rng_scaled(rng, 1, offsets.durable - offsets.start);

    return check_read(history,
                      (struct log_read){.offset = offset,
                                        .max_bytes = rng_scaled(rng, 1, 2 * MIB),
                                        .at_least_one = rng_one_in(rng, 2)},
                      &next_offset);
}

/* Finds the right answer to a search by time, by reading every durable record of the model. */
static struct time_search search_all(const struct history *history, struct log_offsets offsets,
                                     int64_t timestamp)
{
    struct time_search search = {.from_offset = offsets.start, .timestamp = timestamp};
    struct decompressor *decompressor = decompressor_create();

    for (size_t i = history_find_batch(history, offsets.start);
         i < history_find_batch(history, offsets.durable); i++)
        CHECK(batch_find_time(decompressor, history_batch(history, i), &search));
    decompressor_destroy(decompressor);
    return search;
}

const char *history_check_search(struct history *history)
{
    if (log_is_offline(history->log))
        return NULL;

    struct rng *rng = rng_of(history);
    struct log_offsets before = log_offsets(history->log);
    struct log_search search = {.timestamp = rng_between(rng, 0, 10 * before.durable + 400),
                                .largest = rng_one_in(rng, 3)};
    struct time_search expected = search_all(
        history, before,
        search.largest ? search_all(history, before, INT64_MAX).max_timestamp : search.timestamp);

    search = harness_search(history->harness, history->log, search);

    struct log_offsets after = log_offsets(history->log);

    if (search.found_offset >= after.durable ||
        (search.found_offset >= 0 && search.found_offset < before.start))
        return "a search found a record that cannot be read";
    if (after.start != before.start || log_is_offline(history->log))
        return NULL;
    if (search.status == READ_OK && history->keyed.was_compacted)
        return compaction_model_check_search(history, before, &search);
    if (search.found_offset >= before.durable && (search.largest || !expected.found))
        return NULL;
    return search.status == READ_OK &&
                   search.found_offset == (expected.found ? expected.found_offset : -1)
               ? NULL
               : "a search by time went wrong";
}

static void forget_from(struct history *history, int64_t offset)
{
    size_t kept = history_find_batch(history, offset);

    if (kept < history->batches.count)
        history->bytes.count = history->batches.items[kept].position;
    history->batches.count = kept;
    history->keyed.records.count = MIN(history->keyed.records.count, (size_t)offset);
}

const char *history_check_all(struct history *history)
{
    int64_t end = log_offsets(history->log).durable;
    const char *problem = NULL;

    /*
     * A compacted log is read twice. The first pass finds which records are gone, and the second
     * checks that no earlier record of the same key is still there.
     */
    for (int round = 0; round <= history->keyed.was_compacted; round++)
        for (int64_t offset = 0;
             problem == NULL && (offset = MAX(offset, log_offsets(history->log).start)) < end;)
            problem = check_read(
                history,
                (struct log_read){.offset = offset, .max_bytes = MIB, .at_least_one = true},
                &offset);
    return problem;
}

const char *history_check_recovered(struct history *history, bool lost_unflushed)
{
    struct log_offsets offsets = log_offsets(history->log);

    if (log_is_offline(history->log))
        return "a torn tail was taken for damage";
    if (offsets.end < (lost_unflushed ? history->synced_offset : history->acknowledged_offset))
        return "acknowledged records were lost";
    forget_from(history, offsets.end);
    if (offsets.end != end_offset(history) || offsets.durable != offsets.end)
        return "the log does not end with a batch that was appended";
    if (offsets.start > history->lowest_start_offset)
        return "the first records were lost";
    if (offsets.start < history->stored_start_offset)
        return "deleted records came back";
    /* Readers may now see everything that was recovered, so none of it may be lost again. */
    history->acknowledged_offset = history->synced_offset = history->sync_from_offset = offsets.end;
    return history_check_all(history);
}
