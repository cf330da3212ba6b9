/*
 * Finds out whether a shard's disks take writes. The shard runs it, once a second.
 *
 * Time is counted in checks and not read from the clock, so a process that was paused does not
 * blame its disk for the pause.
 */
#include "internal.h"
#include "read_path.h"
#include "write_path.h"

static bool is_overdue(const struct storage *storage, int64_t began_check)
{
    return (storage->condition.checks - began_check - 1) * STORAGE_CHECK_MS >=
           storage->options.io_timeout_ms;
}

bool storage_operation_is_hung(const struct storage *storage,
                               const struct disk_operation *operation)
{
    return operation->is_in_flight && is_overdue(storage, operation->began);
}

static bool has_stood_still(struct storage *storage, struct helper_call *call, int64_t number)
{
    if (number != call->number)
        *call =
            (struct helper_call){.number = number, .began_check = storage->condition.checks - 1};
    return is_overdue(storage, call->began_check);
}

/*
 * A job may rightly take long, so each call that it makes to the disk is timed instead. The
 * helper's count of steps is odd while it is inside a call.
 */
static bool helper_is_hung(struct storage *storage, enum helper helper)
{
    struct helper_call *call = &storage->condition.helper_calls[helper];
    int64_t steps = atomic_load(&loop_io(storage->options.helpers[helper])->disk->call_steps);

    return has_stood_still(storage, call, steps) && steps % 2 == 1;
}

static bool read_is_hung(struct shard_folder *shard_folder)
{
    int64_t number = read_queue_oldest_load(shard_folder->reads);

    return has_stood_still(shard_folder->storage, &shard_folder->oldest_load, number) && number > 0;
}

int64_t storage_count_offline_logs(const struct storage *storage)
{
    int64_t count = 0;

    for (const struct shard_folder *shard_folder = storage->shard_folders;
         shard_folder < storage->shard_folders + storage->shard_folder_count; shard_folder++)
        count += shard_folder->failed ? shard_folder->log_count : shard_folder->damaged_log_count;
    return count;
}

enum disk_condition storage_check_condition(struct storage *storage, const struct folder **folder)
{
    enum disk_condition condition = DISK_HEALTHY;

    CHECK(loop_is_current(storage->loop));
    storage->condition.checks++;
    *folder = storage->shard_folder_count == 1 ? storage->shard_folders[0].folder : NULL;
    /* The cleaner's thread has a low priority, so any of its calls may be slow on a busy host. */
    for (enum helper helper = 0; helper < HELPER_COUNT; helper++)
        if (helper != HELPER_CLEANING && helper_is_hung(storage, helper))
            condition = DISK_HUNG;
    for (size_t i = 0; i < storage->shard_folder_count; i++) {
        struct shard_folder *shard_folder = &storage->shard_folders[i];

        if (shard_folder->failed)
            continue;
        if (read_is_hung(shard_folder)) {
            condition = DISK_HUNG;
            *folder = shard_folder->folder;
        }
        if (write_path_is_hung(shard_folder)) {
            condition = DISK_HUNG;
            *folder = shard_folder->folder;
        } else if (condition == DISK_HEALTHY &&
                   (shard_folder->space.full || shard_folder->stalled)) {
            condition = DISK_FULL;
            *folder = shard_folder->folder;
        }
    }
    if (condition == DISK_HEALTHY && atomic_load(&storage->options.budget->is_exhausted)) {
        condition = DISK_FULL;
        *folder = NULL;
    }
    /* Appends that wait for room are refused while a disk is hung, so they must ask again. */
    if (storage->condition.is_hung != (condition == DISK_HUNG))
        storage_room_changed(storage);
    storage->condition.is_hung = condition == DISK_HUNG;
    return condition;
}
