/*
 * The full-disk rule. Asking the filesystem is too slow to do for each append, so a shard takes an
 * allowance: half of its share of the space above the floor. It asks again before that runs out.
 */
#include "internal.h"
#include "millrace/base/logger.h"
#include "reserve.h"
#include "write_path.h"

static void measure(struct volume *volume, struct disk *disk)
{
    struct disk_space space;

    if (volume->storage->options.shard == 0)
        volume->space.measured_bytes = reserve_adjust(volume->folder, disk);
    else
        volume->space.measured_bytes =
            disk->space(disk, volume->folder->path, &space) == 0 ? space.free_bytes : 0;
}

static void set_full(struct volume *volume, bool full)
{
    struct folder *folder = volume->folder;

    if (full == volume->space.full)
        return;
    volume->space.full = full;
    if (full && atomic_fetch_add(&folder->full_shards, 1) == 0)
        logger_error("log folder %s is full: %" PRId64
                     " bytes are free, and log.dir.min.free.bytes is %" PRId64
                     ". Produce is refused until there is room",
                     folder->path, volume->space.free_bytes, folder->floor_bytes);
    if (!full && atomic_fetch_sub(&folder->full_shards, 1) == 1)
        logger_info("log folder %s has room again; produce resumes", folder->path);
}

static int64_t room_above(const struct volume *volume, int64_t level_bytes)
{
    return (volume->space.measured_bytes - level_bytes) / volume->storage->run.shard_count -
           volume->space.spent_bytes;
}

static void set_allowance(struct volume *volume)
{
    struct space *space = &volume->space;
    int64_t floor_bytes = volume->folder->floor_bytes;
    int64_t room = room_above(volume, floor_bytes);

    space->free_bytes = space->measured_bytes;
    set_full(volume, space->free_bytes <= floor_bytes);
    /* The other half is for the journal, which may grow by as much. */
    space->allowance_bytes = room / 2;
    space->essential_bytes = room_above(volume, floor_bytes / 2) / 2;
    space->measure_again_at = room / 4;
    if (space->full || space->allowance_bytes > 0)
        return;
    /* What is left is promised to bytes in the cache. Store them, to see where that leaves us. */
    if (checkpoint_has_changes(volume))
        checkpoint_request(volume);
    else if (!checkpoint_is_running(volume))
        space->allowance_bytes = 1;
}

static void look(struct job *job, struct loop *loop)
{
    measure(CONTAINER_OF(job, struct volume, space.job), loop_io(loop)->disk);
}

static void on_looked(struct job *job)
{
    struct volume *volume = CONTAINER_OF(job, struct volume, space.job);

    volume->storage->in_flight--;
    volume->space.measuring = false;
    set_allowance(volume);
    storage_room_changed(volume->storage);
}

void space_init(struct volume *volume)
{
    volume->space.job = (struct job){look, on_looked};
    measure(volume, volume->storage->disk);
    set_allowance(volume);
}

void space_refresh(struct volume *volume)
{
    if (volume->space.measuring)
        return;
    volume->space.measuring = true;
    volume->space.spent_bytes = volume->storage->cache.pinned_bytes;
    storage_start_job(volume->storage, HELPER_OPENS, &volume->space.job);
}

void space_spend(struct volume *volume, int64_t size_bytes)
{
    struct space *space = &volume->space;

    space->allowance_bytes -= size_bytes;
    space->essential_bytes -= size_bytes;
    space->spent_bytes += size_bytes;
    if (space->allowance_bytes <= space->measure_again_at)
        space_refresh(volume);
}
