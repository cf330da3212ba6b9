/* The disk interface on simulated media. A crash may come before any call. */
#include "machine.h"

#include <errno.h>

enum { FASTEST_NS = 20 * 1000, SLOWEST_NS = 20 * 1000 * 1000 };

/* Every call starts here, which is where a crash that was scheduled happens. */
static struct machine *enter(struct disk *disk)
{
    struct machine *machine = CONTAINER_OF(disk, struct thread, disk)->machine;

    machine->calls++;
    if (machine->calls_until_crash > 0 && --machine->calls_until_crash == 0)
        machine_crash(machine);
    return machine;
}

static struct descriptor *descriptor_of(const struct machine *machine, int file)
{
    CHECK(file >= 0 && (size_t)file < machine->descriptors.count &&
          machine->descriptors.items[file].node >= 0);
    return &machine->descriptors.items[file];
}

static struct inode *node_of(const struct machine *machine, int file)
{
    return machine->media.nodes.items[descriptor_of(machine, file)->node];
}

static void check_aligned(const struct machine *machine, int file, const void *bytes, int64_t size,
                          int64_t position)
{
    CHECK(!(descriptor_of(machine, file)->flags & DISK_DIRECT) ||
          ((int64_t)(uintptr_t)bytes | size | position) % DISK_BLOCK_BYTES == 0);
}

static int64_t free_bytes(const struct machine *machine)
{
    return MAX(machine->faults.capacity_bytes - machine->media.used_bytes, 0);
}

static int change_file(struct machine *machine, struct inode *file, struct change change)
{
    int64_t end = change.position + (change.bytes ? (int64_t)change.bytes->capacity : 0);

    if (block_ceiling(end) - block_ceiling(file->content.size) > free_bytes(machine)) {
        machine->refused_writes++;
        buffer_release(change.bytes);
        return -ENOSPC;
    }
    file->modified_ms = machine_wall_ms(machine);
    media_change(&machine->media, file, change);
    return 0;
}

static int write_bytes(struct machine *machine, struct inode *file, const void *bytes, int64_t size,
                       int64_t position)
{
    struct buffer *copy = buffer_create(size);

    if (size > 0)
        memcpy(copy->data, bytes, size);
    return change_file(machine, file,
                       (struct change){.kind = CHANGE_WRITE, .position = position, .bytes = copy});
}

static bool flush_fails(struct machine *machine)
{
    bool fails = rng_one_in(machine->rng, machine->faults.failed_flush_chances);

    machine->failed_flushes += fails;
    return fails;
}

static int flush_node(struct machine *machine, struct inode *file, int64_t sequence)
{
    bool fails = flush_fails(machine);

    media_flush(&machine->media, file, sequence, fails);
    return fails ? -EIO : 0;
}

static struct buffer *gather(const struct machine *machine, const struct disk_operation *operation)
{
    const struct iovec *end = operation->parts + operation->part_count;
    size_t size = 0;

    for (const struct iovec *part = operation->parts; part < end; part++)
        size += part->iov_len;

    struct buffer *bytes = buffer_create(size);
    uint8_t *out = bytes->data;

    for (const struct iovec *part = operation->parts; part < end; part++) {
        check_aligned(machine, operation->file, part->iov_base, (int64_t)part->iov_len,
                      operation->position);
        out = mempcpy(out, part->iov_base, part->iov_len);
    }
    return bytes;
}

static void start(struct disk *disk, struct disk_operation *operation)
{
    struct machine *machine = enter(disk);
    struct disk_request request = {
        .operation = operation,
        .thread = CONTAINER_OF(disk, struct thread, disk),
        .node = descriptor_of(machine, operation->file)->node,
        .due_ns = machine->now_ns + rng_scaled(machine->rng, FASTEST_NS, SLOWEST_NS),
        .sequence = machine->media.sequence,
        .bytes = operation->action == DISK_ACTION_WRITE ? gather(machine, operation) : NULL,
    };

    /* A file may have only one write in flight, and must be locked while it has. */
    VECTOR_EACH(other, &machine->disk_requests)
        CHECK(other->node != request.node || other->bytes == NULL || request.bytes == NULL);
    CHECK(operation->action == DISK_ACTION_READ || operation->action == DISK_ACTION_LOAD ||
          (descriptor_of(machine, operation->file)->flags & DISK_LOCK));
    VECTOR_PUSH(&machine->disk_requests, request);
}

static int64_t complete_write(struct machine *machine, struct inode *file,
                              struct disk_request request)
{
    struct buffer *now = gather(machine, request.operation);
    int64_t size = (int64_t)now->capacity;

    /* The bytes of a write must not change while it is in flight. */
    CHECK(memcmp(now->data, request.bytes->data, size) == 0);
    if (rng_one_in(machine->rng, machine->faults.short_write_chances))
        size = block_ceiling(rng_between(machine->rng, 1, size));

    int result = write_bytes(machine, file, now->data, size, request.operation->position);

    if (result == 0 && request.operation->is_durable && !machine->faults.ignore_durable_writes) {
        result = flush_fails(machine) ? -EIO : 0;
        media_flush_latest(&machine->media, file, result < 0);
    }
    buffer_release(now);
    buffer_release(request.bytes);
    return result < 0 ? result : size;
}

static void add_to_page_cache(struct machine *machine, int node, int64_t start, int64_t end)
{
    if (machine->faults.page_cache == PAGE_CACHE_COLD)
        VECTOR_PUSH(&machine->cached_ranges,
                    (struct cached_range){.node = node, .start = start, .end = end});
}

static int64_t complete_read(struct machine *machine, const struct inode *file,
                             struct disk_request request)
{
    const struct disk_operation *operation = request.operation;
    int64_t position = operation->position;

    if (operation->action == DISK_ACTION_LOAD) {
        add_to_page_cache(machine, request.node, position - position % DISK_LOAD_STEP_BYTES,
                          roundup(position + operation->size_bytes, DISK_LOAD_STEP_BYTES));
        return 0;
    }

    int64_t size = (int64_t)operation->parts->iov_len;

    CHECK(operation->part_count == 1);
    machine->reads++;
    machine->read_bytes += size;
    check_aligned(machine, operation->file, operation->parts->iov_base, size, position);
    add_to_page_cache(machine, request.node, block_floor(position), block_ceiling(position + size));
    return content_read(&file->content, operation->parts->iov_base, size, position);
}

void disk_complete(struct machine *machine, struct disk_request request)
{
    struct disk_operation *operation = request.operation;
    struct inode *file = node_of(machine, operation->file);
    int64_t result = 0;

    if (operation->action == DISK_ACTION_WRITE)
        result = complete_write(machine, file, request);
    else if (operation->action == DISK_ACTION_READ || operation->action == DISK_ACTION_LOAD)
        result = complete_read(machine, file, request);
    else if (operation->action == DISK_ACTION_ALLOCATE)
        result =
            change_file(machine, file,
                        (struct change){.kind = CHANGE_ALLOCATE,
                                        .position = operation->position + operation->size_bytes});
    else if (!machine->faults.ignore_flushes)
        result = flush_node(machine, file, request.sequence);
    operation->done(operation, result);
}

static int add_descriptor(struct machine *machine, struct descriptor descriptor)
{
    VECTOR_EACH(each, &machine->descriptors) {
        if (each->node < 0) {
            *each = descriptor;
            return (int)(each - machine->descriptors.items);
        }
    }
    VECTOR_PUSH(&machine->descriptors, descriptor);
    return (int)machine->descriptors.count - 1;
}

/* The kernel must never read ahead in a segment that is being written directly. */
static void check_not_being_written(const struct machine *machine, int node, int flags)
{
    VECTOR_EACH(request, &machine->disk_requests)
        CHECK(request->node != node || request->bytes == NULL ||
              (flags & (DISK_DIRECT | DISK_NO_READ_AHEAD)));
}

static int open_file(struct disk *disk, const char *path, int flags)
{
    struct machine *machine = enter(disk);
    const char *name;
    int folder, node = media_find(&machine->media, path, &folder, &name);

    if (node < 0 && (folder < 0 || !(flags & DISK_CREATE)))
        return -ENOENT;
    if (node < 0) {
        node = media_create(&machine->media, folder, name, false);
        machine->media.nodes.items[node]->modified_ms = machine_wall_ms(machine);
    }
    if (machine->media.nodes.items[node]->is_folder)
        return -EISDIR;
    if ((flags & DISK_LOCK) && !machine->faults.ignore_locks)
        media_apply_orphaned_writes(&machine->media, machine->media.nodes.items[node]);
    check_not_being_written(machine, node, flags);
    return add_descriptor(machine, (struct descriptor){.node = node,
                                                       .flags = flags,
                                                       .is_draft = strstr(name, ".log.") != NULL});
}

static void close_file(struct disk *disk, int file)
{
    descriptor_of(enter(disk), file)->node = -1;
}

static bool is_in_cold_cache(const struct machine *machine, int file, int64_t size,
                             int64_t position)
{
    int node = descriptor_of(machine, file)->node;
    int64_t end = MIN(position + size, node_of(machine, file)->content.size);

    for (int64_t reached = -1; position < end && position != reached;) {
        reached = position;
        VECTOR_EACH(range, &machine->cached_ranges)
            if (range->node == node && range->start <= position)
                position = MAX(position, range->end);
    }
    return position >= end;
}

static bool is_cached(struct disk *disk, int file, int64_t size, int64_t position)
{
    struct machine *machine = CONTAINER_OF(disk, struct thread, disk)->machine;

    CHECK(!(descriptor_of(machine, file)->flags & DISK_DIRECT));
    if (machine->faults.page_cache == PAGE_CACHE_COLD)
        return is_in_cold_cache(machine, file, size, position);
    return machine->faults.page_cache == PAGE_CACHE_WARM || !rng_one_in(machine->rng, 4);
}

static int64_t read_file(struct disk *disk, int file, void *bytes, int64_t size, int64_t position)
{
    struct machine *machine = enter(disk);

    machine->reads++;
    machine->read_bytes += size;
    if (machine->faults.page_cache == PAGE_CACHE_COLD)
        machine->waiting_reads += !is_in_cold_cache(machine, file, size, position);
    check_aligned(machine, file, bytes, size, position);
    return content_read(&node_of(machine, file)->content, bytes, size, position);
}

static int inspect_file(struct disk *disk, int file, int64_t size, int64_t position,
                        void (*visit)(void *, struct slice), void *argument)
{
    uint8_t *bytes = memory_allocate(size);
    int64_t count = read_file(disk, file, bytes, size, position);

    visit(argument, slice_of(bytes, count));
    free(bytes);
    return count < size ? -EIO : 0;
}

static int write_file(struct disk *disk, int file, const void *bytes, int64_t size,
                      int64_t position)
{
    struct machine *machine = enter(disk);

    check_aligned(machine, file, bytes, size, position);
    CHECK(descriptor_of(machine, file)->flags & DISK_WRITE);
    return write_bytes(machine, node_of(machine, file), bytes, size, position);
}

static int flush_file(struct disk *disk, int file)
{
    struct machine *machine = enter(disk);

    if (machine->faults.ignore_draft_flushes && descriptor_of(machine, file)->is_draft)
        return 0;
    return flush_node(machine, node_of(machine, file), machine->media.sequence);
}

static int allocate_file(struct disk *disk, int file, int64_t size)
{
    struct machine *machine = enter(disk);

    return change_file(machine, node_of(machine, file),
                       (struct change){.kind = CHANGE_ALLOCATE, .position = size});
}

static int truncate_file(struct disk *disk, int file, int64_t size)
{
    struct machine *machine = enter(disk);

    return change_file(machine, node_of(machine, file),
                       (struct change){.kind = CHANGE_TRUNCATE, .position = size});
}

static int file_status(struct disk *disk, int file, struct disk_status *status)
{
    const struct inode *node = node_of(enter(disk), file);

    *status =
        (struct disk_status){.size_bytes = node->content.size, .modified_ms = node->modified_ms};
    return 0;
}

static int rename_path(struct disk *disk, const char *from, const char *to)
{
    struct media *media = &enter(disk)->media;
    const char *old_name, *new_name;
    int folder, new_folder;

    if (media_find(media, from, &folder, &old_name) < 0)
        return -ENOENT;
    media_find(media, to, &new_folder, &new_name);
    CHECK(folder == new_folder);
    media_rename(media, folder, old_name, new_name);
    return 0;
}

static int remove_path(struct disk *disk, const char *path)
{
    struct media *media = &enter(disk)->media;
    const char *name;
    int folder, node = media_find(media, path, &folder, &name);

    if (node < 0)
        return -ENOENT;
    if (media->nodes.items[node]->names.count > 0)
        return -ENOTEMPTY;
    media_rename(media, folder, name, NULL);
    return 0;
}

static int make_folder(struct disk *disk, const char *path)
{
    struct media *media = &enter(disk)->media;
    const char *name;
    int folder;

    if (media_find(media, path, &folder, &name) >= 0)
        return -EEXIST;
    if (folder < 0)
        return -ENOENT;
    media_create(media, folder, name, true);
    return 0;
}

static struct inode *find_node(const struct machine *machine, const char *path)
{
    const char *name;
    int folder, node = media_find(&machine->media, path, &folder, &name);

    return node >= 0 ? machine->media.nodes.items[node] : NULL;
}

static int access_path(struct disk *disk, const char *path, int flags)
{
    (void)flags;
    return find_node(enter(disk), path) != NULL ? 0 : -ENOENT;
}

static int sync_folder(struct disk *disk, const char *path)
{
    const struct machine *machine = enter(disk);
    struct inode *folder = find_node(machine, path);

    if (folder != NULL && !machine->faults.ignore_folder_syncs)
        media_sync_folder(folder);
    return folder != NULL ? 0 : -ENOENT;
}

static int list_folder(struct disk *disk, const char *path, void (*visit)(void *, const char *name),
                       void *argument)
{
    const struct inode *folder = find_node(enter(disk), path);

    if (folder == NULL || !folder->is_folder)
        return folder == NULL ? -ENOENT : -ENOTDIR;
    VECTOR_EACH(name, &folder->names)
        visit(argument, name->text);
    return 0;
}

static int measure_space(struct disk *disk, const char *path, struct disk_space *space)
{
    const struct machine *machine = enter(disk);

    (void)path;
    *space = (struct disk_space){.free_bytes = free_bytes(machine),
                                 .total_bytes = machine->faults.capacity_bytes};
    return 0;
}

const struct disk simulated_disk = {
    .start = start,
    .close_later = close_file,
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
