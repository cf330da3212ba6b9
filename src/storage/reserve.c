/*
 * Start-up releases the reserve, and shard 0's helper adjusts it whenever it measures free space.
 * Failures are ignored, since the broker works without a reserve.
 */
#include "reserve.h"

#include "files.h"

static const int64_t RESERVE_MAX_BYTES = 16 * MIB;

static int64_t free_bytes(const struct folder *folder, struct disk *disk)
{
    struct disk_space space;

    return disk->space(disk, folder->path, &space) == 0 ? space.free_bytes : 0;
}

static struct path path_of(const struct folder *folder)
{
    return path_format("%s/" OWN_FOLDER "/reserve", folder->path);
}

static int64_t whole_bytes(const struct folder *folder)
{
    return block_ceiling(MIN(folder->total_bytes / 50, RESERVE_MAX_BYTES));
}

/*
 * The size that the reserve should have. It is whole while the disk has plenty of room, and drops
 * to half when the disk is nearly out of blocks. If a start has removed it, it grows back towards
 * half, but takes at most half of the space that there is, so that this run has some too.
 */
static int64_t wanted_bytes(const struct folder *folder, int64_t held, int64_t available)
{
    int64_t whole = whole_bytes(folder), half = block_ceiling(whole / 2);

    if (available - 2 * whole > folder->floor_bytes)
        return whole;
    if (held >= half)
        return available < half ? half : held;
    return clamp((held + available) / 2 / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES, held, half);
}

void reserve_release_for_start(const struct folder *folder, struct disk *disk)
{
    /* The sync is because ext4 reuses freed blocks only after a commit of its own journal. */
    if (free_bytes(folder, disk) < whole_bytes(folder) / 2 &&
        disk->remove(disk, path_of(folder).text) == 0)
        disk->sync_folder(disk, path_format("%s/" OWN_FOLDER, folder->path).text);
}

int64_t reserve_adjust(const struct folder *folder, struct disk *disk)
{
    int file = disk->open(disk, path_of(folder).text, DISK_WRITE | DISK_CREATE);
    struct disk_status status;

    if (file < 0)
        return free_bytes(folder, disk);
    if (disk->status(disk, file, &status) == 0) {
        int64_t wanted = wanted_bytes(folder, status.size_bytes, free_bytes(folder, disk));

        /* A filesystem that cannot preallocate goes without. */
        if (wanted > status.size_bytes)
            disk->allocate(disk, file, wanted);
        else if (wanted < status.size_bytes && disk->truncate(disk, file, wanted) == 0)
            disk->flush(disk, file);
    }
    disk->close(disk, file);
    return free_bytes(folder, disk);
}
