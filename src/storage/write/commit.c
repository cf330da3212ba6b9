/*
 * Group commit. Whenever the journal is idle, every log with new bytes starts a round, and one
 * frame carries all of their entries. What arrives meanwhile forms the next group, so the groups
 * grow with the load and no delay is needed.
 */
#include "internal.h"
#include "storage/frame.h"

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

    if (log->queue != NULL || log->committing != NULL ||
        log->durable_offset == log_active(log)->summary.end_offset)
        return;
    log_enqueue(log, &volume->writes->uncommitted);
    loop_defer(volume->storage->loop, &volume->writes->commit);
}

/*
 * A checkpoint leaves the file ending in a padded block. A power loss may tear the write that
 * extends that block, so the journal must hold the block's earlier bytes first.
 */
static bool may_extend_file(const struct writer *writer)
{
    return writer->store_goal % DISK_BLOCK_BYTES == 0 ||
           writer->guard_lap == writer_volume(writer)->writes->journal.lap;
}

static struct round plan_round(struct segment *segment)
{
    const struct summary *summary = &segment->summary;
    int64_t committed = segment->durable_bytes;
    int64_t lap = segment->log->volume->writes->journal.lap;
    struct round round = {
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

/* Starts the log's part in this commit. Returns the size of its journal entry, which may be 0. */
static int64_t start_round(struct log *log)
{
    struct write_path *writes = log->volume->writes;
    struct writer *writer = log_find_segment(log, log->durable_offset)->writer;
    struct round *round = &writer->round;

    log_enqueue(log, NULL);
    /* The opener requests the commit again once it has read the head of the block. */
    if (writer->head_missing)
        return 0;
    *round = plan_round(writer->segment);
    log->committing = writer;

    int64_t size = round->end_bytes - round->journal_from;

    if (size > 0)
        log_enqueue(log, &writes->journalling);
    if (round->direct_bytes > 0) {
        writer->store_goal = MAX(writer->store_goal, round->direct_bytes);
        if (round->sync)
            writer->flush_goal = MAX(writer->flush_goal, round->direct_bytes);
        /* A commit now waits for the file, so it moves to the opener's urgent queue. */
        if (writer->open_queue == &writes->uncreated)
            opener_add(writer);
        writer_advance(writer);
    } else if (size == 0) {
        commit_check_round(log);
    }
    return size > 0 ? ENTRY_HEADER_BYTES + size : 0;
}

static uint8_t *put_entry(const struct log *log, uint8_t *at)
{
    const struct round *round = &log->committing->round;
    const struct segment *segment = log->committing->segment;
    struct frame_entry entry = {log->id, segment->summary.base_offset, round->journal_from,
                                round->end_bytes - round->journal_from};

    at = frame_put_entry(at, &entry);
    tail_copy(&segment->tail, round->journal_from, round->end_bytes, at);
    return at + entry.size_bytes;
}

/* Whatever the durability, bytes below a recovery point must never be lost. */
static bool needs_flush(const struct log *log)
{
    const struct writer *writer = log->committing;

    return writer->round.sync || writer->round.journal_from < writer->recovery_bytes;
}

static void write_frame(struct volume *volume, int64_t entries_bytes)
{
    uint8_t *at = journal_begin_frame(volume, entries_bytes);
    bool flush = false;
    const struct log *log;

    TAILQ_FOREACH(log, &volume->writes->journalling, queue_link) {
        at = put_entry(log, at);
        flush = flush || needs_flush(log);
    }
    journal_write_frame(volume, flush);
}

void commit_run(struct task *task)
{
    struct volume *volume = CONTAINER_OF(task, struct write_path, commit)->volume;
    int64_t entries_bytes = 0;

    if (volume->failed || volume->writes->journal.state != DISK_IDLE)
        return;
    checkpoint_start_if_due(volume);
    while (!TAILQ_EMPTY(&volume->writes->uncommitted) &&
           FRAME_HEADER_BYTES + entries_bytes + ENTRY_MAX_BYTES <= FRAME_MAX_BYTES)
        entries_bytes += start_round(TAILQ_FIRST(&volume->writes->uncommitted));
    if (entries_bytes > 0)
        write_frame(volume, entries_bytes);
}

void commit_frame_done(struct volume *volume)
{
    while (!TAILQ_EMPTY(&volume->writes->journalling)) {
        struct log *log = TAILQ_FIRST(&volume->writes->journalling);

        log_enqueue(log, NULL);
        commit_check_round(log);
    }
    loop_defer(volume->storage->loop, &volume->writes->commit);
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
    struct writer *writer = log->committing;

    if (writer == NULL || log->queue == &log->volume->writes->journalling)
        return;

    const struct round *round = &writer->round;
    struct segment *segment = writer->segment;

    if ((round->sync ? writer->flushed_bytes : writer->stored_bytes) < round->direct_bytes)
        return;
    log->committing = NULL;
    writer->guard_lap = round->lap;
    segment->durable_bytes = round->end_bytes;
    segment->durable_max_timestamp = round->max_timestamp;
    log->durable_offset = round->end_offset;
    log->changed(log->owner);
    commit_request(log);
    write_behind(writer);
    writer_advance(writer);
}
