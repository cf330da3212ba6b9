/*
 * Stops appends before a log folder's free space falls below its floor, log.dir.min.free.bytes.
 * Asking the filesystem is too slow to do for each append, so each shard takes an allowance: half
 * of its share of the space above the floor. It has a helper measure again when half of the
 * allowance is spent, and at every tick. All but the measuring runs on the shard.
 */
#include "internal.h"
#include "millrace/base/logger.h"
#include "reserve.h"
#include "write_path.h"

static void measure(struct shard_folder *shard_folder, struct disk *disk)
{
    struct disk_space space;

    /* The folder has one reserve, so only one shard adjusts it. */
    if (shard_folder->storage->options.shard == 0)
        shard_folder->space.measured_bytes = reserve_adjust(shard_folder->folder, disk);
    else
        shard_folder->space.measured_bytes =
            disk->space(disk, shard_folder->folder->path, &space) == 0 ? space.free_bytes : 0;
}

static void set_full(struct shard_folder *shard_folder, bool full)
{
    struct folder *folder = shard_folder->folder;

    if (full == shard_folder->space.full)
        return;
    shard_folder->space.full = full;
    if (full && atomic_fetch_add(&folder->full_shards, 1) == 0)
        logger_error("log folder %s is full: %" PRId64
                     " bytes are free, and log.dir.min.free.bytes is %" PRId64
                     ". Produce is refused until there is room",
                     folder->path, shard_folder->space.free_bytes, folder->floor_bytes);
    if (!full && atomic_fetch_sub(&folder->full_shards, 1) == 1)
        logger_info("log folder %s has room again; produce resumes", folder->path);
}

/* This shard's share of the free space above a level. */
static int64_t room_above(const struct shard_folder *shard_folder, int64_t level_bytes)
{
    return (shard_folder->space.measured_bytes - level_bytes) /
               shard_folder->storage->run.shard_count -
           shard_folder->space.spent_bytes;
}

static void set_allowance(struct shard_folder *shard_folder)
{
    struct space *space = &shard_folder->space;
    int64_t floor_bytes = shard_folder->folder->floor_bytes;
    int64_t room = room_above(shard_folder, floor_bytes);

    space->free_bytes = space->measured_bytes;
    set_full(shard_folder, space->free_bytes <= floor_bytes);
    /* The other half is for the journal, which may grow by as much. */
    space->allowance_bytes = room / 2;
    space->essential_bytes = room_above(shard_folder, floor_bytes / 2) / 2;
    space->measure_again_at = room / 4;
    if (space->full || space->allowance_bytes > 0)
        return;
    /*
     * The folder is not full, but bytes in the cache may need all that is left. A checkpoint stores
     * them, and the next measurement is then exact. With nothing to store, one more append may go
     * ahead.
     */
    if (checkpoint_has_changes(shard_folder))
        checkpoint_request(shard_folder);
    else if (!checkpoint_is_running(shard_folder))
        space->allowance_bytes = 1;
}

static void measure_on_helper(struct job *job, struct loop *loop)
{
    measure(CONTAINER_OF(job, struct shard_folder, space.job), loop_io(loop)->disk);
}

static void on_measured(struct job *job)
{
    struct shard_folder *shard_folder = CONTAINER_OF(job, struct shard_folder, space.job);

    shard_folder->storage->in_flight--;
    shard_folder->space.measuring = false;
    set_allowance(shard_folder);
    storage_room_changed(shard_folder->storage);
}

void space_init(struct shard_folder *shard_folder)
{
    shard_folder->space.job = (struct job){.work = measure_on_helper, .done = on_measured};
    measure(shard_folder, shard_folder->storage->disk);
    set_allowance(shard_folder);
}

void space_refresh(struct shard_folder *shard_folder)
{
    if (shard_folder->space.measuring)
        return;
    shard_folder->space.measuring = true;
    shard_folder->space.spent_bytes = shard_folder->storage->cache.pinned_bytes;
    storage_start_job(shard_folder->storage, HELPER_OPENS, &shard_folder->space.job);
}

void space_spend(struct shard_folder *shard_folder, int64_t size_bytes)
{
    struct space *space = &shard_folder->space;

    space->allowance_bytes -= size_bytes;
    space->essential_bytes -= size_bytes;
    space->spent_bytes += size_bytes;
    if (space->allowance_bytes <= space->measure_again_at)
        space_refresh(shard_folder);
}
