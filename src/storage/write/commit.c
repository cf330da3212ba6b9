/*
 * Group commit, on the owning shard. Whenever the journal is idle, every log with new bytes joins a
 * commit, and one frame carries all of their journal entries. What arrives meanwhile forms the next
 * group, so the groups grow with the load and no fixed delay is needed.
 *
 * A log with much pending writes its whole blocks directly to its segment, and journals only the
 * rest. Each log's durable offset rises as soon as its own part is done, whatever the others'.
 */
#include "internal.h"
#include "storage/frame.h"

enum {
    /* From this size up, a write and flush of its own costs a log less than being written twice. */
    DIRECT_MIN_BYTES = 128 * KIB,
    /* Journalled bytes go on to their segment in pieces, smaller when more logs share the cache. */
    WRITE_BEHIND_MAX_BYTES = MIB,
    WRITE_BEHIND_MIN_BYTES = 64 * KIB,
    ENTRY_MAX_BYTES = ENTRY_HEADER_BYTES + DISK_BLOCK_BYTES + DIRECT_MIN_BYTES,
};

void commit_request(struct log *log)
{
    struct shard_folder *shard_folder = log->shard_folder;

    if (log->queue != NULL || log->committing != NULL ||
        log->durable_offset == log_active(log)->summary.end_offset)
        return;
    log_enqueue(log, &shard_folder->writes->uncommitted);
    loop_defer(shard_folder->storage->loop, &shard_folder->writes->commit);
}

/*
 * A checkpoint leaves the file ending in a padded block. A power loss may tear the write that
 * extends that block, so the journal must hold the block's earlier bytes first.
 */
static bool may_extend_file(const struct writer *writer)
{
    return writer->store_goal % DISK_BLOCK_BYTES == 0 ||
           writer->commit_lap == writer_shard_folder(writer)->writes->journal.lap;
}

static struct commit_part plan_part(struct segment *segment)
{
    const struct summary *summary = &segment->summary;
    int64_t durable = segment->durable_bytes;
    int64_t lap = segment->log->shard_folder->writes->journal.lap;
    struct commit_part part = {
        .end_bytes = summary->size_bytes,
        .end_offset = summary->end_offset,
        .max_timestamp = summary->max_timestamp,
        /* A log's first entry in a lap starts on a block, so that the lap can restore it alone. */
        .journal_from = segment->writer->commit_lap == lap ? durable : block_floor(durable),
        .lap = lap,
        .sync = segment->log->durability == DURABILITY_SYNC,
    };

    if (summary->size_bytes - durable < DIRECT_MIN_BYTES)
        return part;
    if (may_extend_file(segment->writer)) {
        part.journal_from = part.direct_bytes = block_floor(summary->size_bytes);
    } else {
        /*
         * A direct write would rewrite a block that this lap cannot restore. So this commit
         * journals only that block's earlier bytes, and the new ones go directly in the next.
         */
        part.end_bytes = durable;
        part.end_offset = segment->log->durable_offset;
        part.max_timestamp = segment->durable_max_timestamp;
    }
    return part;
}

/* Starts the log's part in this commit. Returns the size of its journal entry, which may be 0. */
static int64_t start_part(struct log *log)
{
    struct write_path *writes = log->shard_folder->writes;
    struct writer *writer = log_find_segment(log, log->durable_offset)->writer;
    struct commit_part *part = &writer->commit_part;

    log_enqueue(log, NULL);
    /* The opener requests the commit again once it has read the head of the block. */
    if (writer->head_missing)
        return 0;
    *part = plan_part(writer->segment);
    log->committing = writer;

    int64_t size = part->end_bytes - part->journal_from;

    if (size > 0)
        log_enqueue(log, &writes->journalling);
    if (part->direct_bytes > 0) {
        writer->store_goal = MAX(writer->store_goal, part->direct_bytes);
        if (part->sync)
            writer->flush_goal = MAX(writer->flush_goal, part->direct_bytes);
        /* A commit now waits for the file, so it moves to the opener's urgent queue. */
        if (writer->open_queue == &writes->uncreated)
            opener_add(writer);
        writer_advance(writer);
    } else if (size == 0) {
        commit_check_log(log);
    }
    return size > 0 ? ENTRY_HEADER_BYTES + size : 0;
}

static uint8_t *put_entry(const struct log *log, uint8_t *at)
{
    const struct commit_part *part = &log->committing->commit_part;
    const struct segment *segment = log->committing->segment;
    struct frame_entry entry = {.log = log->id,
                                .base_offset = segment->summary.base_offset,
                                .position = part->journal_from,
                                .size_bytes = part->end_bytes - part->journal_from};

    /* A log's first entry in a lap must start on a block. */
    CHECK(part->journal_from % DISK_BLOCK_BYTES == 0 || log->committing->commit_lap == part->lap);
    at = frame_put_entry(at, &entry);
    tail_copy(&segment->tail, part->journal_from, part->end_bytes, at);
    return at + entry.size_bytes;
}

/*
 * Whatever the durability, bytes below a recovery point must never be lost. An entry that repeats
 * such bytes is what protects them from a torn write, so it is always flushed.
 */
static bool needs_flush(const struct log *log)
{
    const struct writer *writer = log->committing;

    return writer->commit_part.sync || writer->commit_part.journal_from < writer->recovery_bytes;
}

static void write_frame(struct shard_folder *shard_folder, int64_t entries_bytes)
{
    uint8_t *at = journal_begin_frame(shard_folder, entries_bytes);
    bool flush = false;
    const struct log *log;

    TAILQ_FOREACH(log, &shard_folder->writes->journalling, queue_link) {
        at = put_entry(log, at);
        flush = flush || needs_flush(log);
    }
    journal_write_frame(shard_folder, flush);
}

void commit_run(struct task *task)
{
    struct shard_folder *shard_folder = CONTAINER_OF(task, struct write_path, commit)->shard_folder;
    int64_t entries_bytes = 0;

    if (shard_folder->failed || shard_folder->writes->journal.state != DISK_IDLE)
        return;
    checkpoint_start_if_due(shard_folder);
    while (!TAILQ_EMPTY(&shard_folder->writes->uncommitted) &&
           FRAME_HEADER_BYTES + entries_bytes + ENTRY_MAX_BYTES <= FRAME_MAX_BYTES)
        entries_bytes += start_part(TAILQ_FIRST(&shard_folder->writes->uncommitted));
    if (entries_bytes > 0)
        write_frame(shard_folder, entries_bytes);
}

void commit_frame_done(struct shard_folder *shard_folder)
{
    while (!TAILQ_EMPTY(&shard_folder->writes->journalling)) {
        struct log *log = TAILQ_FIRST(&shard_folder->writes->journalling);

        log_enqueue(log, NULL);
        commit_check_log(log);
    }
    loop_defer(shard_folder->storage->loop, &shard_folder->writes->commit);
}

/*
 * Sends journalled bytes on to their segment once there are enough, so that they can be unpinned.
 */
static void write_behind(struct writer *writer)
{
    const struct storage *storage = writer_shard_folder(writer)->storage;
    int64_t goal = block_floor(writer->segment->durable_bytes);
    int64_t share = storage->cache.limit_bytes / 2 / MAX(storage->writing_files, 1);
    /*
     * The size varies by partition, from half to one and a half times the share. Otherwise evenly
     * fed partitions would all write at once, and hold up the journal.
     */
    int64_t piece_bytes = clamp(share, WRITE_BEHIND_MIN_BYTES, WRITE_BEHIND_MAX_BYTES) / 16 *
                          (8 + writer->segment->log->id.partition % 17);

    if (goal - writer->store_goal >= piece_bytes && may_extend_file(writer))
        writer->store_goal = goal;
}

void commit_check_log(struct log *log)
{
    struct writer *writer = log->committing;

    if (writer == NULL || log->queue == &log->shard_folder->writes->journalling)
        return;

    const struct commit_part *part = &writer->commit_part;
    struct segment *segment = writer->segment;

    if ((part->sync ? writer->flushed_bytes : writer->stored_bytes) < part->direct_bytes)
        return;
    CHECK(segment->durable_bytes <= part->end_bytes &&
          part->end_bytes <= segment->summary.size_bytes);
    CHECK(log->durable_offset <= part->end_offset &&
          part->end_offset <= segment->summary.end_offset);
    log->committing = NULL;
    writer->commit_lap = part->lap;
    segment->durable_bytes = part->end_bytes;
    segment->durable_max_timestamp = part->max_timestamp;
    log->durable_offset = part->end_offset;
    log->changed(log->owner);
    commit_request(log);
    write_behind(writer);
    writer_advance(writer);
}
