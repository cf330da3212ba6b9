/* The steps of a pass, on a helper. Each touches nothing of the shard's but the pass. */
#include "pass.h"

static bool learn(struct pass *pass, struct io *io)
{
    struct compaction_filter *filter = &pass->cleaning.filter;
    uint8_t secret[KEYMAP_SECRET_BYTES];

    if (filter->keys.slots == NULL) {
        io->random(io, secret, sizeof(secret));
        keymap_init(&filter->keys, secret, filter->mapped_offset, pass->found.end_offset,
                    pass->map_bytes);
    }
    return cleaning_learn(&pass->cleaning, io->disk);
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
    pass->outcome = swap_commit(disk, cleaning->log_path, &pass->record, &cleaning->error);
    cleaning_drop(cleaning, disk, pass->outcome == SWAP_NOT_COMMITTED);
    if (pass->outcome != SWAP_COMMITTED)
        return false;
    /* Held open, so that its blocks are freed on this thread, and not by the rename among reads. */
    pass->replaced_file = disk->open(
        disk, segment_path(cleaning->log_path, pass->record.draft.base_offset, "log").text,
        DISK_READ);
    return true;
}

static bool rename_draft(struct pass *pass, struct io *io)
{
    return swap_rename(io->disk, pass->cleaning.log_path, pass->record.draft,
                       &pass->cleaning.error);
}

static bool tidy(struct pass *pass, struct io *io)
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
        [LEARN] = learn,         [COPY] = copy, [DISCARD] = discard, [COMMIT] = commit,
        [RENAME] = rename_draft, [TIDY] = tidy, [FINISH] = finish,
    };
    struct pass *pass = CONTAINER_OF(job, struct pass, job);

    pass->failed = !steps[pass->step](pass, loop_io(loop)) || pass->failed;
}
