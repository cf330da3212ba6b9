/*
 * Replays the journals, at start-up. For each shard that has one, it reads the two live laps, older
 * first, gathers their entries into extents for each log, and has those written to the segments.
 * The number of shards may have changed since the journals were written.
 */
#include "internal.h"
#include "millrace/base/logger.h"
#include "storage/frame.h"
#include "storage/window.h"

/* One journal file, and the lap that is live in it. */
struct lap_file {
    struct path path;
    struct window window;
    bool live;
    int64_t run_id;
    int64_t number;
};

struct journal_replay {
    struct recovery_state *run;
    int folder;
    VECTOR(struct log_candidate *) touched;
    int64_t collected_bytes;
    bool has_failed;
};

static void add_bytes(struct log_candidate *candidate, const struct frame_entry *entry,
                      struct slice bytes)
{
    struct extent *last = candidate->extents.count > 0 ? &VECTOR_LAST(&candidate->extents) : NULL;

    if (last == NULL || last->base_offset != entry->base_offset ||
        entry->position < last->position ||
        entry->position > last->position + (int64_t)last->bytes.count) {
        VECTOR_PUSH(&candidate->extents, (struct extent){.base_offset = entry->base_offset,
                                                         .position = entry->position});
        last = &VECTOR_LAST(&candidate->extents);
    }
    /* A lap's first entry repeats the start of its block. */
    pack_bytes(
        &last->bytes,
        slice_skip(bytes, MIN(last->position + last->bytes.count - entry->position, bytes.size)));
}

static void collect_entries(struct journal_replay *replay, struct unpacker entries)
{
    struct frame_entry entry;
    struct slice bytes;

    while (frame_next_entry(&entries, &entry, &bytes)) {
        struct log_candidate *candidate = inventory_find(replay->run, entry.log);

        if (candidate == NULL || candidate->log->deleted || bytes.size == 0)
            continue;
        if (candidate->log->folder < 0)
            candidate->log->folder = replay->folder;
        if (candidate->extents.count == 0)
            VECTOR_PUSH(&replay->touched, candidate);
        add_bytes(candidate, &entry, bytes);
        replay->collected_bytes += (int64_t)bytes.size;
    }
}

static bool apply_to_log(struct recovery_state *run, struct log_candidate *candidate)
{
    /* Serving the other partitions would reuse the journal, which has the only copy. */
    if (candidate->log->is_inaccessible)
        return error_set(run->error,
                         "the journal holds acknowledged records for %s, which cannot be written. "
                         "Nothing is lost: restore access as described above, and start again",
                         candidate_path(run, candidate).text);
    return inventory_prepare(run, candidate) && extents_apply(run, candidate);
}

/* The journal stays whole until the end, so a crash after any part only starts the replay again. */
static void apply_collected(struct journal_replay *replay)
{
    VECTOR_EACH(touched, &replay->touched) {
        replay->has_failed = replay->has_failed || !apply_to_log(replay->run, *touched);
        VECTOR_EACH(extent, &(*touched)->extents)
            VECTOR_FREE(&extent->bytes);
        VECTOR_FREE(&(*touched)->extents);
    }
    VECTOR_FREE(&replay->touched);
    replay->collected_bytes = 0;
}

/* Returns NULL unless an intact frame of this lap is at the position. */
static const uint8_t *read_frame(struct lap_file *lap, int64_t position,
                                 struct frame_header *header)
{
    const uint8_t *frame = window_read(&lap->window, position, FRAME_HEADER_BYTES);

    if (frame == NULL || !frame_read_header(frame, header) || header->run_id != lap->run_id ||
        header->lap != lap->number || header->position != position)
        return NULL;
    frame = window_read(&lap->window, position, FRAME_HEADER_BYTES + header->entries_bytes);
    return frame != NULL && frame_entries_are_intact(frame, header) ? frame : NULL;
}

/*
 * Collects the entries of every intact frame. After a bad frame it goes on looking for as far as
 * the largest frame could reach. It returns true if the journal is damaged, which is when a later
 * frame says that the bad one had been flushed. Otherwise the bad frame is a torn write, or the
 * lap's end.
 */
static bool collect_lap(struct journal_replay *replay, struct lap_file *lap)
{
    int64_t good_end = 0, first_bad = INT64_MAX;
    bool damaged = false;

    for (int64_t position = 0; !replay->has_failed && position < lap->window.size_bytes &&
                               position <= good_end + FRAME_MAX_BYTES;) {
        struct frame_header header;
        const uint8_t *frame = read_frame(lap, position, &header);

        if (frame == NULL) {
            first_bad = MIN(first_bad, position);
            position += DISK_BLOCK_BYTES;
            continue;
        }
        damaged = damaged || header.flushed_position > first_bad;
        collect_entries(replay, (struct unpacker){.rest = slice_of(frame + FRAME_HEADER_BYTES,
                                                                   header.entries_bytes)});
        good_end = position += block_ceiling(FRAME_HEADER_BYTES + header.entries_bytes);
        if (replay->collected_bytes >= replay->run->recovery->replay_bytes)
            apply_collected(replay);
    }
    return damaged;
}

static bool keep_damaged(struct journal_replay *replay, const struct lap_file *lap)
{
    struct recovery_state *run = replay->run;
    struct path kept = path_format("%s.damaged", lap->path.text);

    logger_error("%s is DAMAGED, and acknowledged records in it are lost; it is kept as %s",
                 lap->path.text, kept.text);
    run->folders[replay->folder].journal_damaged = true;
    return report_loss(run, NULL) &&
           succeeded(run->disk->rename(run->disk, lap->path.text, kept.text), "rename",
                     lap->path.text, run->error);
}

static const struct checkpoint_header *newest_checkpoint_file(const struct found_folder *found,
                                                              int shard)
{
    const struct checkpoint_header *newest = NULL;

    VECTOR_EACH(file, &found->checkpoint_files)
        if (file->header.shard == shard &&
            (newest == NULL || file->header.run_number > newest->run_number))
            newest = &file->header;
    return newest;
}

/*
 * Finds which lap is live in one of a journal's two files. Without a checkpoint file, the first
 * frame says so. That frame is from the last run, because every start blanks the journals.
 */
static void choose_lap(struct lap_file *lap, const struct checkpoint_header *file, int which)
{
    const uint8_t *frame;
    struct frame_header header;

    if (file != NULL) {
        lap->live = true;
        lap->run_id = file->run_id;
        lap->number = file->first_live_lap + ((file->first_live_lap & 1) != which);
    } else if ((frame = window_read(&lap->window, 0, FRAME_HEADER_BYTES)) != NULL &&
               frame_read_header(frame, &header)) {
        lap->live = true;
        lap->run_id = header.run_id;
        lap->number = header.lap;
    }
}

static bool open_lap(struct journal_replay *replay, int shard, int which, struct lap_file *lap)
{
    struct recovery_state *run = replay->run;
    struct disk_status status;

    lap->path = journal_path(run->recovery->folders[replay->folder].path, shard, which);
    lap->window.file = run->disk->open(run->disk, lap->path.text, DISK_DIRECT | DISK_LOCK);
    if (lap->window.file == -ENOENT)
        return true;
    if (!succeeded(lap->window.file, "open", lap->path.text, run->error) ||
        !succeeded(window_over_file(&lap->window, run->disk, lap->window.file, &status), "measure",
                   lap->path.text, run->error))
        return false;
    choose_lap(lap, newest_checkpoint_file(&run->folders[replay->folder], shard), which);
    /*
     * A killed process may have left frames unflushed. They are flushed before the replay, since a
     * power loss could tear the replay's writes, and the next start would need the frames again.
     */
    return status.size_bytes == 0 || succeeded(run->disk->flush(run->disk, lap->window.file),
                                               "flush", lap->path.text, run->error);
}

static bool collect_journal(struct journal_replay *replay, int shard)
{
    struct recovery_state *run = replay->run;
    struct lap_file laps[2] = {{.window.file = -1}, {.window.file = -1}};
    bool ok = open_lap(replay, shard, 0, &laps[0]) && open_lap(replay, shard, 1, &laps[1]);
    int older = laps[1].number < laps[0].number;

    for (int i = 0; i < 2; i++) {
        struct lap_file *lap = &laps[older ^ i];
        bool damaged = ok && lap->live && collect_lap(replay, lap);

        ok = ok && !replay->has_failed &&
             succeeded(lap->window.failure, "read", lap->path.text, run->error) &&
             (!damaged || keep_damaged(replay, lap));
        window_free(&lap->window);
        if (lap->window.file >= 0)
            run->disk->close(run->disk, lap->window.file);
    }
    return ok;
}

static bool replay_journal(struct recovery_state *run, int folder, int shard)
{
    struct journal_replay replay = {.run = run, .folder = folder};

    replay.has_failed = !collect_journal(&replay, shard);
    apply_collected(&replay);
    return !replay.has_failed;
}

bool replay_folder(struct recovery_state *run, int folder)
{
    int previous = -1, shard;

    /* In order of name, so a shard's two files are neighbours. */
    VECTOR_EACH(name, &run->folders[folder].own_files) {
        if (!parse_journal_name(*name, &shard) || shard == previous)
            continue;
        if (!replay_journal(run, folder, shard))
            return false;
        previous = shard;
    }
    return true;
}
