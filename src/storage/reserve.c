#include "reserve.h"

#include "files.h"

static const int64_t RESERVE_MAX_BYTES = 16 * MIB;

static int64_t free_bytes(const struct folder *folder, struct disk *disk)
{
    struct disk_space space;

    return disk->space(disk, folder->path, &space) == 0 ? space.free_bytes : 0;
}

static void restore(struct disk *disk, const char *path, int64_t size)
{
    int file = disk->open(disk, path, DISK_WRITE | DISK_CREATE);
    struct disk_status status;

    if (file < 0)
        return;
    /* A filesystem that cannot preallocate goes without. */
    if (disk->status(disk, file, &status) == 0 && status.size_bytes < size)
        disk->allocate(disk, file, size);
    disk->close(disk, file);
}

int64_t reserve_adjust(const struct folder *folder, struct disk *disk)
{
    struct path path = path_format("%s/" OWN_FOLDER "/reserve", folder->path);
    int64_t size = block_ceiling(MIN(folder->total_bytes / 50, RESERVE_MAX_BYTES));
    int64_t available = free_bytes(folder, disk);

    if (available - 2 * size > folder->floor_bytes)
        restore(disk, path.text, size);
    /* ext4 hands freed blocks out only after a journal commit. */
    else if (available < size / 2 && disk->remove(disk, path.text) == 0)
        disk->sync_folder(disk, path_format("%s/" OWN_FOLDER, folder->path).text);
    return free_bytes(folder, disk);
}
