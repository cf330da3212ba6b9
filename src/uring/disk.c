/*
 * The disk interface on real files. `start` and `close_later` go through the calling thread's ring.
 * The other calls are plain blocking system calls, for helper threads and for start-up.
 */
#include "ring.h"

#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct disk *count_step(struct disk **disk)
{
    atomic_fetch_add(&(*disk)->call_steps, 1);
    return *disk;
}

/* Every blocking call starts with this. It increments call_steps now, and again on return. */
#define COUNT_CALL(disk) \
    __attribute__((cleanup(count_step), unused)) struct disk *counted = count_step(&(disk))

/* The umask may narrow these. They deny other users even where a default ACL replaces the umask. */
enum { FILE_MODE = 0640, PRIVATE_FILE_MODE = 0600, FOLDER_MODE = 0750 };

static int outcome(int result)
{
    return result < 0 ? -errno : result;
}

/*
 * The kernel runs a load, and on some filesystems a read, on a worker thread. Workers would use any
 * CPU, so a helper's are confined to the CPUs of the helper itself. A shard's have been set up.
 */
static void confine_workers(struct ring *ring)
{
    static _Thread_local bool is_done;
    cpu_set_t cpus;

    if (is_done || ring->is_shard || sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
        return;

    /* A thread has no pool of workers to configure until it has submitted something. */
    struct io_uring_sqe *entry = ring_entry(ring);

    io_uring_prep_nop(entry);
    io_uring_sqe_set_data(entry, NULL);
    io_uring_submit(&ring->uring);
    is_done = io_uring_register_iowq_aff(&ring->uring, sizeof(cpus), &cpus) == 0;
}

static size_t load_mapping_bytes(const struct disk_operation *load)
{
    return roundup(load->position % DISK_LOAD_STEP_BYTES + load->size_bytes, DISK_LOAD_STEP_BYTES);
}

/*
 * A load faults a mapping in, because only a fault reads straight into huge pages. Those cost far
 * less to allocate, check and splice than the small pages that posix_fadvise would read.
 */
static void prepare_load(struct io_uring_sqe *entry, struct disk_operation *load)
{
    int64_t skipped = load->position % DISK_LOAD_STEP_BYTES;
    size_t length = load_mapping_bytes(load);
    void *mapped = mmap(NULL, length, PROT_READ, MAP_SHARED, load->file, load->position - skipped);

    load->backend_state = mapped;
    if (mapped == MAP_FAILED) {
        io_uring_prep_nop(entry);
        return;
    }
    /*
     * With both hints a fault reads one huge page, and nothing ahead. Where a huge page is not a
     * step, the second alone would have each fault read a single small page.
     */
    if (getpagesize() == DISK_BLOCK_BYTES && madvise(mapped, length, MADV_HUGEPAGE) == 0)
        madvise(mapped, length, MADV_RANDOM);
    io_uring_prep_madvise(entry, mapped, MIN(skipped + load->size_bytes, GIB), MADV_POPULATE_READ);
}

static bool is_read(enum disk_action action)
{
    return action == DISK_ACTION_READ || action == DISK_ACTION_LOAD;
}

static int finish_read(const struct disk_operation *operation, int result)
{
    if (operation->action != DISK_ACTION_LOAD)
        return result;
    if (operation->backend_state == MAP_FAILED)
        return -ENOMEM;
    munmap(operation->backend_state, load_mapping_bytes(operation));
    return result;
}

static void start(struct disk *disk, struct disk_operation *operation)
{
    struct ring *ring = CONTAINER_OF(disk, struct ring, disk);

    confine_workers(ring);

    struct io_uring_sqe *entry = ring_entry(ring);

    switch (operation->action) {
    case DISK_ACTION_WRITE:
        io_uring_prep_writev(entry, operation->file, operation->parts,
                             MIN(operation->part_count, (size_t)UIO_MAXIOV), operation->position);
        entry->rw_flags = operation->is_durable ? RWF_DSYNC : 0;
        break;
    case DISK_ACTION_FLUSH:
        io_uring_prep_fsync(entry, operation->file, IORING_FSYNC_DATASYNC);
        break;
    case DISK_ACTION_ALLOCATE:
        io_uring_prep_fallocate(entry, operation->file, 0, operation->position,
                                operation->size_bytes);
        break;
    case DISK_ACTION_READ:
        io_uring_prep_readv(entry, operation->file, operation->parts, operation->part_count,
                            operation->position);
        break;
    case DISK_ACTION_LOAD:
        prepare_load(entry, operation);
        break;
    }
    io_uring_sqe_set_data64(entry, (uintptr_t)operation | RING_DISK_TAG);
    /* A helper may be busy for long before it next waits, which is when a failed submit is retried.
     */
    if (!ring->is_shard) {
        COUNT_CALL(disk);
        io_uring_submit(&ring->uring);
    }
}

static void close_later(struct disk *disk, int file)
{
    struct io_uring_sqe *entry = ring_entry(CONTAINER_OF(disk, struct ring, disk));

    /* The last close of a deleted file frees its blocks, which is too slow for a shard. */
    io_uring_prep_close(entry, file);
    io_uring_sqe_set_data64(entry, (uint64_t)file << RING_TAG_BITS | RING_CLOSE_TAG);
    entry->flags |= IOSQE_ASYNC | IOSQE_CQE_SKIP_SUCCESS;
}

void disk_take_completion(struct ring *ring, uint64_t user_data, int result)
{
    uint64_t rest = user_data >> RING_TAG_BITS;
    struct disk_operation *operation =
        (void *)(uintptr_t)(rest << RING_TAG_BITS); // NOLINT(performance-no-int-to-ptr)

    /* The pause after a cancelled attempt is over, so submit the same request again. */
    if (user_data & RING_PAUSED_TAG) {
        if (user_data & RING_DISK_TAG)
            start(&ring->disk, operation);
        else
            close_later(&ring->disk, (int)rest);
    } else if ((user_data & RING_DISK_TAG) && is_read(operation->action)) {
        /* A helper may never get a worker, so a cancelled read fails and is not repeated. */
        operation->done(operation, finish_read(operation, result));
    } else if (result == -ECANCELED) {
        /*
         * Nothing here cancels a request, so the kernel had no thread to run it on. It never
         * began, which makes even a flush safe to repeat. A close that was dropped would leave its
         * file locked.
         */
        ring_wait_for_worker(ring, user_data | RING_PAUSED_TAG);
    } else if (user_data & RING_DISK_TAG) {
        operation->done(operation, result);
    }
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
    return mapping_inspect(disk, file, size, position, visit, argument);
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

const struct disk uring_disk = {
    .start = start,
    .close_later = close_later,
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
