/*
 * The disk interface's blocking calls, on real files. They are plain system calls, for helper
 * threads and for start-up.
 */
#include "backend.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The umask may narrow these. They deny other users even where a default ACL replaces the umask. */
enum { FILE_MODE = 0640, PRIVATE_FILE_MODE = 0600, FOLDER_MODE = 0750 };

static int outcome(int result)
{
    return result < 0 ? -errno : result;
}

static int open_file(struct disk *disk, const char *path, int flags)
{
    COUNT_CALL(disk);
    int mode =
        O_CLOEXEC | (flags & DISK_WRITE ? O_RDWR : O_RDONLY) | (flags & DISK_CREATE ? O_CREAT : 0);
    mode_t permissions = flags & DISK_PRIVATE ? PRIVATE_FILE_MODE : FILE_MODE;
    int file = outcome(open(path, mode | (flags & DISK_DIRECT ? O_DIRECT : 0), permissions));

    /* The filesystem does not support O_DIRECT, so use the page cache. */
    if (file == -EINVAL && (flags & DISK_DIRECT))
        file = outcome(open(path, mode, permissions));
    if (file >= 0 && (flags & DISK_IN_ORDER))
        posix_fadvise(file, 0, 0, POSIX_FADV_SEQUENTIAL);
    if (file >= 0 && (flags & DISK_NO_READ_AHEAD))
        posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);
    if (file >= 0 && (flags & DISK_EVICT))
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    if (file < 0 || !(flags & (DISK_LOCK | DISK_TRY_LOCK)))
        return file;

    /* The lock belongs to the open file, which a write in flight keeps alive after kill -9. */
    int result =
        outcome(TEMP_FAILURE_RETRY(flock(file, LOCK_EX | (flags & DISK_TRY_LOCK ? LOCK_NB : 0))));

    if (result < 0)
        close(file);
    return result < 0 ? result : file;
}

static void close_file(struct disk *disk, int file)
{
    COUNT_CALL(disk);
    close(file);
}

static int64_t read_file(struct disk *disk, int file, void *bytes, int64_t size, int64_t position)
{
    COUNT_CALL(disk);
    int64_t done = 0;

    while (done < size) {
        ssize_t count =
            TEMP_FAILURE_RETRY(pread(file, (char *)bytes + done, size - done, position + done));

        if (count < 0)
            return -errno;
        done += count;
        /*
         * Stop at the end of the file. A short read that ends on a block boundary may instead have
         * met an I/O error, which only another read will report.
         */
        if (count == 0 || (position + done) % DISK_BLOCK_BYTES != 0)
            break;
    }
    return done;
}

static bool lacks_page(int file, int64_t position)
{
    int64_t page_bytes = getpagesize();
    void *mapped = mmap(NULL, 1, PROT_READ, MAP_SHARED, file, position - position % page_bytes);
    unsigned char is_present = 1;

    if (mapped == MAP_FAILED)
        return false;
    mincore(mapped, 1, &is_present);
    munmap(mapped, 1);
    return !(is_present & 1);
}

/* Linux 6.5 added cachestat, with the same number on every architecture that Millrace runs on. */
static bool lacks_pages(int file, int64_t size, int64_t position)
{
    enum { CACHESTAT_CALL = 451 };
    struct {
        uint64_t position, size;
    } range = {.position = position, .size = size};
    struct {
        uint64_t cached, dirty, writeback, evicted, recently_evicted;
    } pages;
    int64_t page_bytes = getpagesize();

    /* On an older kernel, or under a seccomp profile, the last page stands for the range. */
    if (syscall(CACHESTAT_CALL, file, &range, &pages, 0) < 0)
        return lacks_page(file, position + size - 1);
    return (int64_t)pages.cached <= (position + size - 1) / page_bytes - position / page_bytes;
}

/*
 * cachestat counts pages that are still being read, so the last byte is tried as well. That is not
 * done first because, on newer kernels, it starts a read of its own.
 */
static bool is_cached(struct disk *disk, int file, int64_t size, int64_t position)
{
    COUNT_CALL(disk);
    char byte;
    struct iovec part = {.iov_base = &byte, .iov_len = 1};

    return size == 0 ||
           (!lacks_pages(file, size, position) &&
            (preadv2(file, &part, 1, position + size - 1, RWF_NOWAIT) >= 0 || errno != EAGAIN));
}

static int inspect_file(struct disk *disk, int file, int64_t size, int64_t position,
                        void (*visit)(void *argument, struct slice bytes), void *argument)
{
    COUNT_CALL(disk);
    return mapping_inspect(file, size, position, visit, argument);
}

static int write_file(struct disk *disk, int file, const void *bytes, int64_t size,
                      int64_t position)
{
    COUNT_CALL(disk);
    for (int64_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pwrite(file, (const char *)bytes + done, size - done, position + done));

        if (count <= 0)
            return count < 0 ? -errno : -ENOSPC;
        done += count;
    }
    return 0;
}

static int flush_file(struct disk *disk, int file)
{
    COUNT_CALL(disk);
    return outcome(fdatasync(file));
}

static int allocate_file(struct disk *disk, int file, int64_t size)
{
    COUNT_CALL(disk);
    return outcome(fallocate(file, 0, 0, size));
}

static int truncate_file(struct disk *disk, int file, int64_t size)
{
    COUNT_CALL(disk);
    return outcome(ftruncate(file, size));
}

static int file_status(struct disk *disk, int file, struct disk_status *status)
{
    COUNT_CALL(disk);
    struct stat found;

    if (fstat(file, &found) < 0)
        return -errno;
    status->size_bytes = found.st_size;
    status->modified_ms = found.st_mtim.tv_sec * 1000 + found.st_mtim.tv_nsec / NS_PER_MS;
    return 0;
}

static int access_path(struct disk *disk, const char *path, int flags)
{
    COUNT_CALL(disk);
    struct statx found;

    if (statx(AT_FDCWD, path, 0, STATX_TYPE, &found) < 0)
        return -errno;
    if (found.stx_attributes & (STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND))
        return -EPERM;

    int mode = R_OK | (flags & DISK_WRITE ? W_OK : 0) | (S_ISDIR(found.stx_mode) ? X_OK : 0);

    return outcome(faccessat(AT_FDCWD, path, mode, AT_EACCESS));
}

static int rename_path(struct disk *disk, const char *from, const char *to)
{
    COUNT_CALL(disk);
    return outcome(rename(from, to));
}

static int remove_path(struct disk *disk, const char *path)
{
    COUNT_CALL(disk);
    return outcome(remove(path));
}

static int make_folder(struct disk *disk, const char *path)
{
    COUNT_CALL(disk);
    return outcome(mkdir(path, FOLDER_MODE));
}

static int sync_folder(struct disk *disk, const char *path)
{
    COUNT_CALL(disk);
    int folder = outcome(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));

    if (folder < 0)
        return folder;

    int result = outcome(fsync(folder));

    close(folder);
    return result;
}

static int list_folder(struct disk *disk, const char *path, void (*visit)(void *, const char *name),
                       void *argument)
{
    COUNT_CALL(disk);
    DIR *folder = opendir(path);
    const struct dirent *entry;

    if (folder == NULL)
        return -errno;
    while (errno = 0, (entry = readdir(folder)) != NULL)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            visit(argument, entry->d_name);

    int result = -errno;

    closedir(folder);
    return result;
}

static int measure_space(struct disk *disk, const char *path, struct disk_space *space)
{
    COUNT_CALL(disk);
    struct statvfs found;

    if (statvfs(path, &found) < 0)
        return -errno;
    space->free_bytes = (int64_t)(found.f_bavail * found.f_frsize);
    space->total_bytes = (int64_t)(found.f_blocks * found.f_frsize);
    return 0;
}

const struct disk blocking_disk = {
    .open = open_file,
    .close = close_file,
    .read = read_file,
    .is_cached = is_cached,
    .inspect = inspect_file,
    .write = write_file,
    .flush = flush_file,
    .allocate = allocate_file,
    .truncate = truncate_file,
    .status = file_status,
    .access = access_path,
    .rename = rename_path,
    .remove = remove_path,
    .make_folder = make_folder,
    .sync_folder = sync_folder,
    .list = list_folder,
    .space = measure_space,
};
