/*
 * Runs the steps of recovery (internal.h), on the thread that starts the broker. The old checkpoint
 * files and journals stay until all that they describe is flushed and the new checkpoint files are
 * durable. So after a crash at any point, the next start can do it all again.
 */
#include "internal.h"

static bool is_stored(const struct recovered_log *log)
{
    return !log->deleted && log->folder >= 0;
}

static bool check_access(struct recovery_state *run)
{
    for (size_t i = 0; i < run->recovery->log_count; i++)
        if (is_stored(run->candidates[i].log) && !access_check(run, &run->candidates[i]))
            return false;
    inventory_guard_leftovers(run);
    return true;
}

static bool replay_journals(struct recovery_state *run)
{
    for (int folder = 0; folder < (int)run->recovery->folder_count; folder++)
        if (!replay_folder(run, folder))
            return false;
    return true;
}

static bool scan_logs(struct recovery_state *run)
{
    for (size_t i = 0; i < run->recovery->log_count; i++)
        if (is_stored(run->candidates[i].log) && !scan_log(run, &run->candidates[i]))
            return false;
    return true;
}

/*
 * After kill -9, bytes that the scan has read may be only in the page cache or the disk's own
 * cache. They must be flushed before a checkpoint file says that they are durable.
 */
static bool flush_what_is_kept(struct recovery_state *run)
{
    name_list *files = &run->unflushed_files;
    bool ok = true;

    name_list_sort(files);
    VECTOR_EACH(path, files)
        ok = ok && ((path > files->items && strcmp(path[-1], *path) == 0) ||
                    file_flush(run->disk, *path, run->error));
    VECTOR_EACH(path, &run->unsynced_folders)
        ok = ok && folder_sync(run->disk, *path, run->error);
    for (size_t i = 0; i < run->recovery->folder_count; i++)
        ok = ok && folder_sync(run->disk, run->recovery->folders[i].path, run->error);
    return ok;
}

static bool write_checkpoint_files(struct recovery_state *run, int folder)
{
    const struct recovery *recovery = run->recovery;
    struct checkpoint_header header = {.run_number = recovery->run_number,
                                       .run_id = recovery->run_id,
                                       .shard = 0,
                                       .shard_count = recovery->shard_count};
    byte_vector *checkpoint_files = NEW_ARRAY(byte_vector, recovery->shard_count);
    bool ok = true;

    for (header.shard = 0; header.shard < recovery->shard_count; header.shard++)
        checkpoint_file_begin(&checkpoint_files[header.shard], &header);
    for (const struct recovered_log *log = recovery->logs;
         log < recovery->logs + recovery->log_count; log++)
        if (is_stored(log) && log->folder == folder)
            checkpoint_file_add(&checkpoint_files[log->shard], log->id, packed(&log->state));
    for (header.shard = 0; header.shard < recovery->shard_count; header.shard++) {
        ok = ok && checkpoint_file_write(run->disk, recovery->folders[folder].path, &header,
                                         &checkpoint_files[header.shard], run->error);
        VECTOR_FREE(&checkpoint_files[header.shard]);
    }
    free(checkpoint_files);
    return ok;
}

/*
 * Zeroes the journal's first block. The file stays, so that its blocks need not be allocated again.
 */
static bool blank_journal(struct recovery_state *run, const char *path)
{
    static const _Alignas(DISK_BLOCK_BYTES) uint8_t zeroes[DISK_BLOCK_BYTES];
    struct disk *disk = run->disk;
    int file = disk->open(disk, path, DISK_WRITE | DISK_DIRECT | DISK_LOCK);
    struct disk_status status;

    if (file == -ENOENT) /* it was damaged, and has another name now */
        return true;
    if (!succeeded(file, "open", path, run->error))
        return false;

    bool ok =
        succeeded(disk->status(disk, file, &status), "measure", path, run->error) &&
        (status.size_bytes == 0 || (succeeded(disk->write(disk, file, zeroes, sizeof(zeroes), 0),
                                              "write", path, run->error) &&
                                    succeeded(disk->flush(disk, file), "flush", path, run->error)));

    disk->close(disk, file);
    return ok;
}

static bool retire_file(struct recovery_state *run, const char *own_path, const char *name)
{
    struct path path = path_format("%s/%s", own_path, name);
    int shard;

    if (parse_journal_name(name, &shard))
        return shard < run->recovery->shard_count ? blank_journal(run, path.text)
                                                  : file_remove(run->disk, path.text, run->error);
    return !is_stale_checkpoint_file(name, run->recovery->run_number, run->recovery->shard_count) ||
           file_remove(run->disk, path.text, run->error);
}

/*
 * Writes this run's checkpoint files, and only then retires those of earlier runs and the journals.
 */
static bool start_run(struct recovery_state *run, int folder)
{
    struct path own_path = path_format("%s/" OWN_FOLDER, run->recovery->folders[folder].path);
    bool ok = write_checkpoint_files(run, folder);

    VECTOR_EACH(name, &run->folders[folder].own_files)
        ok = ok && retire_file(run, own_path.text, *name);
    return ok && folder_sync(run->disk, own_path.text, run->error);
}

static void free_run(struct recovery_state *run)
{
    HASH_CLEAR(by_id, run->by_id);
    HASH_CLEAR(by_name, run->by_name);
    for (size_t i = 0; i < run->recovery->log_count; i++)
        free(run->candidates[i].name);
    for (struct found_folder *found = run->folders;
         found < run->folders + run->recovery->folder_count; found++) {
        VECTOR_EACH(file, &found->checkpoint_files)
            VECTOR_FREE(&file->bytes);
        VECTOR_FREE(&found->checkpoint_files);
        name_list_free(&found->own_files);
    }
    name_list_free(&run->unflushed_files);
    name_list_free(&run->unsynced_folders);
    free(run->candidates);
    free(run->folders);
}

bool recovery_run(struct recovery *recovery, struct error *error)
{
    struct recovery_state run = {
        .recovery = recovery,
        .disk = recovery->disk,
        .error = error,
        .candidates = NEW_ARRAY(struct log_candidate, recovery->log_count),
        .folders = NEW_ARRAY(struct found_folder, recovery->folder_count),
    };

    recovery->run_number = 1;

    bool ok = inventory_take(&run) && check_access(&run) && replay_journals(&run) &&
              scan_logs(&run) && flush_what_is_kept(&run);

    if (ok && recovery->choose_shards != NULL)
        recovery->choose_shards(recovery->argument, recovery);
    for (int folder = 0; folder < (int)recovery->folder_count; folder++)
        ok = ok && start_run(&run, folder);
    free_run(&run);
    return ok;
}
