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

/* After a start has used the reserve, half of what is left stays free for that run. */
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
    /* ext4 hands freed blocks out only after a journal commit. */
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
