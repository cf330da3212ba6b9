/*
 * Group commit. Whenever the journal is idle, every log with new bytes starts a round, and one
 * frame carries all of their entries. What arrives meanwhile forms the next group, so the groups
 * grow with the load and no delay is needed.
 */
#include "storage/frame.h"
#include "storage/internal.h"

enum {
    /* From here up, a write and flush of its own costs a log less than being written twice. */
    DIRECT_MIN_BYTES = 128 * KIB,
    /* Journalled bytes go on to their segment in pieces, smaller ones if they crowd the cache. */
    WRITE_BEHIND_MAX_BYTES = MIB,
    WRITE_BEHIND_MIN_BYTES = 64 * KIB,
    ENTRY_MAX_BYTES = ENTRY_HEADER_BYTES + DISK_BLOCK_BYTES + DIRECT_MIN_BYTES,
};

void commit_request(struct log *log)
{
    struct volume *volume = log->volume;

    if (log->queue != NULL || log->round.segment != NULL ||
        log->durable_offset == log_active(log)->summary.end_offset)
        return;
    log_enqueue(log, &volume->uncommitted);
    loop_defer(volume->storage->loop, &volume->commit);
}

/*
 * A checkpoint leaves the file ending in a padded block. A power loss may tear the write that
 * extends that block, so the journal must hold the block's earlier bytes first.
 */
static bool may_extend_file(const struct writer *writer)
{
    return writer->store_goal % DISK_BLOCK_BYTES == 0 ||
           writer->guard_lap == writer_volume(writer)->journal.lap;
}

static struct round plan_round(struct segment *segment)
{
    const struct summary *summary = &segment->summary;
    int64_t committed = segment->durable_bytes;
    int64_t lap = segment->log->volume->journal.lap;
    struct round round = {
        .segment = segment,
        .end_bytes = summary->size_bytes,
        .end_offset = summary->end_offset,
        .max_timestamp = summary->max_timestamp,
        /* A log's first entry in a lap starts on a block, so that the lap can restore it alone. */
        .journal_from = segment->writer->guard_lap == lap ? committed : block_floor(committed),
        .lap = lap,
        .sync = segment->log->durability == DURABILITY_SYNC,
    };

    if (summary->size_bytes - committed < DIRECT_MIN_BYTES)
        return round;
    if (may_extend_file(segment->writer)) {
        round.journal_from = round.direct_bytes = block_floor(summary->size_bytes);
    } else {
        round.end_bytes = committed;
        round.end_offset = segment->log->durable_offset;
        round.max_timestamp = segment->durable_max_timestamp;
    }
    return round;
}

static void start_direct_write(struct log *log)
{
    struct writer *writer = log->round.segment->writer;

    writer->store_goal = MAX(writer->store_goal, log->round.direct_bytes);
    if (log->round.sync)
        writer->flush_goal = MAX(writer->flush_goal, log->round.direct_bytes);
    if (writer->open_queue == &log->volume->uncreated)
        opener_add(writer); /* now something waits for it */
    writer_advance(writer);
}

/* Returns the size of the round's journal entry. */
static int64_t start_round(struct log *log)
{
    struct segment *segment = log_find_segment(log, log->durable_offset);

    log_enqueue(log, NULL);
    if (segment->writer->head_missing)
        return 0; /* asked for again once the head is read */
    log->round = plan_round(segment);

    int64_t size = log->round.end_bytes - log->round.journal_from;

    if (size > 0)
        log_enqueue(log, &log->volume->journalling);
    if (log->round.direct_bytes > 0)
        start_direct_write(log);
    else if (size == 0)
        commit_check_round(log);
    return size > 0 ? ENTRY_HEADER_BYTES + size : 0;
}

static uint8_t *put_entry(const struct log *log, uint8_t *at)
{
    const struct round *round = &log->round;
    struct frame_entry entry = {log->id, round->segment->summary.base_offset, round->journal_from,
                                round->end_bytes - round->journal_from};

    at = frame_put_entry(at, &entry);
    tail_copy(&round->segment->tail, round->journal_from, round->end_bytes, at);
    return at + entry.size_bytes;
}

/* Whatever the durability, bytes below a recovery point must never be lost. */
static bool needs_flush(const struct log *log)
{
    return log->round.sync || log->round.journal_from < log->round.segment->writer->recovery_bytes;
}

static void write_frame(struct volume *volume, int64_t entries_bytes)
{
    uint8_t *at = journal_begin_frame(volume, entries_bytes);
    bool flush = false;
    const struct log *log;

    TAILQ_FOREACH(log, &volume->journalling, queue_link) {
        at = put_entry(log, at);
        flush = flush || needs_flush(log);
    }
    journal_write_frame(volume, flush);
}

void commit_run(struct task *task)
{
    struct volume *volume = CONTAINER_OF(task, struct volume, commit);
    int64_t entries_bytes = 0;

    if (volume->failed || volume->journal.state != DISK_IDLE)
        return;
    checkpoint_start_if_due(volume);
    while (!TAILQ_EMPTY(&volume->uncommitted) &&
           FRAME_HEADER_BYTES + entries_bytes + ENTRY_MAX_BYTES <= FRAME_MAX_BYTES)
        entries_bytes += start_round(TAILQ_FIRST(&volume->uncommitted));
    if (entries_bytes > 0)
        write_frame(volume, entries_bytes);
}

void commit_frame_done(struct volume *volume)
{
    while (!TAILQ_EMPTY(&volume->journalling)) {
        struct log *log = TAILQ_FIRST(&volume->journalling);

        log_enqueue(log, NULL);
        commit_check_round(log);
    }
    loop_defer(volume->storage->loop, &volume->commit);
}

static void write_behind(struct writer *writer)
{
    const struct storage *storage = writer_volume(writer)->storage;
    int64_t goal = block_floor(writer->segment->durable_bytes);
    int64_t share = storage->cache.limit_bytes / 2 / MAX(storage->writing_files, 1);
    /* Sizes differ, or evenly fed partitions would all write at once and hold up the journal. */
    int64_t piece_bytes = clamp(share, WRITE_BEHIND_MIN_BYTES, WRITE_BEHIND_MAX_BYTES) / 16 *
                          (8 + writer->segment->log->id.partition % 17);

    if (goal - writer->store_goal >= piece_bytes && may_extend_file(writer))
        writer->store_goal = goal;
}

void commit_check_round(struct log *log)
{
    struct round *round = &log->round;
    struct segment *segment = round->segment;

    if (segment == NULL || log->queue == &log->volume->journalling)
        return;

    struct writer *writer = segment->writer;

    if ((round->sync ? writer->flushed_bytes : writer->stored_bytes) < round->direct_bytes)
        return;
    round->segment = NULL;
    writer->guard_lap = round->lap;
    segment->durable_bytes = round->end_bytes;
    segment->durable_max_timestamp = round->max_timestamp;
    log->durable_offset = round->end_offset;
    log->changed(log->owner);
    commit_request(log);
    write_behind(writer);
    writer_advance(writer);
}
