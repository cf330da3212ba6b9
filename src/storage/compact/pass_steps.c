/*
 * The steps of a pass. They block, so they run on a helper, and touch nothing of the shard's but
 * the pass. The rename runs on the helper for reads, and the others on the cleaner's.
 */
#include "pass.h"
#include "storage/read_path.h"

static bool map_keys(struct pass *pass, struct io *io)
{
    struct compaction_filter *filter = &pass->cleaning.filter;
    uint8_t secret[OFFSET_MAP_SECRET_BYTES];

    if (filter->keys.slots == NULL) {
        io->random(io, secret, sizeof(secret));
        offset_map_init(&filter->keys, secret, filter->mapped_offset, pass->found.end_offset,
                        pass->map_bytes);
    }
    return cleaning_map_keys(&pass->cleaning, io->disk);
}

static bool copy(struct pass *pass, struct io *io)
{
    return cleaning_copy(&pass->cleaning, io->disk);
}

static bool discard(struct pass *pass, struct io *io)
{
    cleaning_drop(&pass->cleaning, io->disk, true);
    return true;
}

static bool commit(struct pass *pass, struct io *io)
{
    struct cleaning *cleaning = &pass->cleaning;
    struct disk *disk = io->disk;

    if (!cleaning_finish_draft(cleaning, disk))
        return false;
    pass->record.state.segments.items[pass->first_replaced] = cleaning->draft.summary;
    pass->swap_result = swap_commit(disk, cleaning->log_path, &pass->record, &cleaning->error);
    cleaning_drop(cleaning, disk, pass->swap_result == SWAP_NOT_COMMITTED);
    if (pass->swap_result != SWAP_COMMITTED)
        return false;
    /*
     * Freeing a large file's blocks is slow. Holding it open makes that happen at the close, on
     * this helper, and not in the rename, where reads would wait for it.
     */
    pass->replaced_file = disk->open(
        disk, segment_path(cleaning->log_path, pass->record.draft.base_offset, "log").text,
        DISK_READ);
    return true;
}

static bool rename_draft(struct pass *pass, struct io *io)
{
    read_queue_finish_log(pass->log);
    return swap_rename(io->disk, pass->cleaning.log_path, pass->record.draft,
                       &pass->cleaning.error);
}

static bool remove_sources(struct pass *pass, struct io *io)
{
    struct cleaning *cleaning = &pass->cleaning;

    if (pass->replaced_file >= 0)
        io->disk->close(io->disk, pass->replaced_file);
    if (pass->failed)
        return false;
    for (size_t i = 1; i < pass->base_offsets.count; i++)
        if (!segment_files_remove(io->disk, cleaning->log_path, pass->base_offsets.items[i],
                                  &cleaning->error))
            return false;
    return folder_sync(io->disk, cleaning->log_path, &cleaning->error);
}

static bool finish(struct pass *pass, struct io *io)
{
    cleaning_drop(&pass->cleaning, io->disk, true);
    filter_free(&pass->cleaning.filter);
    VECTOR_FREE(&pass->cleaning.epochs);
    producers_free_copy(&pass->cleaning.producers);
    return true;
}

void pass_work(struct job *job, struct loop *loop)
{
    static bool (*const steps[])(struct pass *, struct io *) = {
        [PASS_MAP_KEYS] = map_keys,   [PASS_COPY] = copy,
        [PASS_DISCARD] = discard,     [PASS_COMMIT] = commit,
        [PASS_RENAME] = rename_draft, [PASS_REMOVE_SOURCES] = remove_sources,
        [PASS_FINISH] = finish,
    };
    struct pass *pass = CONTAINER_OF(job, struct pass, job);

    pass->failed = !steps[pass->step](pass, loop_io(loop)) || pass->failed;
}
