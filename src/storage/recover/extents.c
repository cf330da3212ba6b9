/*
 * Writes what a journal holds of a log into its segments, at start-up. Doing so again is harmless.
 */
#include "internal.h"

/*
 * If the file already has the extent's bytes, it is not written. The rest of the last block may
 * hold acknowledged bytes from a direct write, which the journal could not restore if this write
 * were torn.
 */
static int apply_extent(struct disk *disk, int file, const struct extent *extent)
{
    int64_t start = block_floor(extent->position);
    int64_t size = block_ceiling(extent->position + (int64_t)extent->bytes.count) - start;
    uint8_t *blocks = memory_aligned(DISK_BLOCK_BYTES, size);
    uint8_t *target = blocks + (extent->position - start);
    int64_t result = disk->read(disk, file, blocks, size, start);

    if (result >= 0) {
        bool covered = start + result >= extent->position + (int64_t)extent->bytes.count;

        memset(blocks + result, 0, size - result);
        if (!covered || memcmp(target, extent->bytes.items, extent->bytes.count) != 0) {
            memcpy(target, extent->bytes.items, extent->bytes.count);
            result = disk->write(disk, file, blocks, size, start);
        }
    }
    free(blocks);
    return (int)MIN(result, 0);
}

/*
 * The base offset of the oldest segment that the journal may still add to, or -1 for any. That is
 * the segment with the recovery point or, if the checkpoint is lost, the first that retention has
 * left.
 */
static int64_t oldest_open_segment(struct recovery_state *run,
                                   const struct log_candidate *candidate)
{
    struct path path = candidate_path(run, candidate);
    struct log_state state = {0};
    offset_vector files = {0};
    int64_t base_offset = -1;

    if (candidate->entry.data != NULL && log_state_unpack(candidate->entry, &state, NULL) &&
        state.segments.count > 0)
        base_offset = VECTOR_LAST(&state.segments).base_offset;
    else if (candidate->strict && list_segments(run, path.text, &files) && files.count > 0 &&
             was_checkpointed(run, path.text, files.items[0]))
        base_offset = files.items[0];
    VECTOR_FREE(&state.segments);
    VECTOR_FREE(&files);
    return base_offset;
}

bool extents_apply(struct recovery_state *run, struct log_candidate *candidate)
{
    int64_t oldest = oldest_open_segment(run, candidate);
    struct swap_record record;

    if (!swap_record_read(run->disk, candidate_path(run, candidate).text, &record, run->error))
        return false;

    /*
     * With no checkpoint file, a retired lap is replayed too, and compaction may have rewritten its
     * segments since. So nothing is written below the end of the cleaned segments.
     */
    int64_t cleaned_end = swap_record_end(&record);

    VECTOR_FREE(&record.state.segments);
    VECTOR_EACH(extent, &candidate->extents) {
        /*
         * Earlier segments are sealed or removed. Only a segment after the oldest is created, so
         * that the scan notices if the oldest has been lost.
         */
        if (extent->base_offset < MAX(oldest, cleaned_end))
            continue;

        struct path path =
            segment_path(candidate_path(run, candidate).text, extent->base_offset, "log");
        int file = run->disk->open(run->disk, path.text,
                                   DISK_WRITE | DISK_DIRECT | DISK_LOCK |
                                       (extent->base_offset > oldest ? DISK_CREATE : 0));

        if (file == -ENOENT)
            continue;
        if (!succeeded(file, "open", path.text, run->error))
            return false;

        int result = apply_extent(run->disk, file, extent);

        run->disk->close(run->disk, file);
        if (!succeeded(result, "replay the journal into", path.text, run->error))
            return false;
        if (extent == candidate->extents.items || extent[-1].base_offset != extent->base_offset)
            VECTOR_PUSH(&run->unflushed_files, memory_format("%s", path.text));
    }
    return true;
}
