#include "harness.h"

#include "millrace/storage/budget.h"

static const int64_t SHARD_SLOWNESS_NS = NS_PER_MS / 10;
static const int64_t HELPER_SLOWNESS_NS = 30 * NS_PER_MS;
static const int64_t PATIENCE_NS = 600 * (1000 * NS_PER_MS);

struct awaited {
    struct log_read read;
    struct log_search search;
    bool done;
};

static void ignore(struct task *task)
{
    (void)task;
}

static void on_stopped(struct task *task)
{
    CONTAINER_OF(task, struct rig_shard, stopped)->running = false;
}

static bool start_shard(struct rig *rig, struct rig_options options,
                        const struct recovery *recovery, int index)
{
    struct rig_shard *shard = &rig->shards[index];

    *shard = (struct rig_shard){machine_add_loop(&rig->machine, SHARD_SLOWNESS_NS),
                                .ignored = {ignore}, .stopped = {on_stopped}};

    static struct disk_budget unlimited = {INT64_MAX};
    struct storage_options storage = {
        .loop = shard->loop,
        .shard = index,
        .cache_bytes = options.cache_bytes,
        .max_open_files = options.max_open_files,
        .max_sending_files = options.max_open_files,
        .max_producer_states = recovery->max_producer_states,
        .producer_expiration_ms = INT64_MAX,
        .retention_check_ms = 500,
        .cleaner = options.cleaner,
        .room_changed = &shard->ignored,
        .budget = &unlimited,
        .folder_failed = &shard->ignored,
    };

    for (int i = 0; i < HELPER_COUNT; i++)
        storage.helpers[i] = machine_add_loop(&rig->machine, HELPER_SLOWNESS_NS);
    shard->storage = storage_create(&storage, recovery, &rig->error);
    shard->running = shard->storage != NULL;
    return shard->running;
}

bool rig_start(struct rig *rig, struct rig_options options, struct recovered_log *logs,
               size_t log_count)
{
    static const char *const paths[RIG_MAX_FOLDERS] = {"/a", "/b"};

    *rig = (struct rig){.machine = rig->machine};
    rig->disk = loop_io(machine_add_loop(&rig->machine, SHARD_SLOWNESS_NS))->disk;
    for (; rig->folder_count < options.folder_count; rig->folder_count++) {
        struct folder *folder = &rig->folders[rig->folder_count];

        if (!folder_open(folder, rig->disk, paths[rig->folder_count], options.floor_bytes,
                         &rig->error))
            return false;
    }

    struct recovery recovery = {rig->disk,
                                rig->folders,
                                rig->folder_count,
                                logs,
                                log_count,
                                options.shard_count,
                                1000,
                                (int64_t)dice_next(rig->machine.dice),
                                options.cache_bytes / 2};
    bool ok = recovery_run(&recovery, &rig->error);

    for (int i = 0; i < options.shard_count; i++)
        ok = ok && start_shard(rig, options, &recovery, i);
    return ok;
}

void rig_wait(struct rig *rig, int64_t duration_ns)
{
    for (int64_t end_ns = rig->machine.now_ns + duration_ns; rig->machine.now_ns < end_ns;)
        machine_step(&rig->machine, end_ns);
}

static void run_while(struct rig *rig, const bool *flag, bool value)
{
    int64_t limit_ns = rig->machine.now_ns + PATIENCE_NS;

    while (*flag == value) {
        CHECK(rig->machine.now_ns < limit_ns);
        machine_step(&rig->machine, limit_ns);
    }
}

static void on_read(struct log_read *read)
{
    CONTAINER_OF(read, struct awaited, read)->done = true;
}

static void copy_piece(struct rig *rig, const struct piece *piece, byte_vector *out)
{
    if (piece->buffer != NULL) {
        pack_bytes(out, slice_of(piece->buffer->data + piece->position, piece->size_bytes));
        return;
    }
    VECTOR_RESERVE(out, piece->size_bytes);
    out->count += rig->disk->read(rig->disk, piece->file, out->items + out->count,
                                  piece->size_bytes, piece->position);
}

enum read_status rig_read(struct rig *rig, struct log *log, struct log_read read, byte_vector *out)
{
    struct awaited awaited = {read};

    awaited.read.done = on_read;
    if (!log_read_cached(log, &awaited.read)) {
        log_read_stored(log, &awaited.read);
        run_while(rig, &awaited.done, false);
    }
    VECTOR_EACH(piece, &awaited.read.bytes.pieces)
        copy_piece(rig, piece, out);
    log_bytes_release(&awaited.read.bytes, rig->disk);
    return awaited.read.status;
}

static void on_searched(struct log_search *search)
{
    CONTAINER_OF(search, struct awaited, search)->done = true;
}

struct log_search rig_search(struct rig *rig, struct log *log, struct log_search search)
{
    struct awaited awaited = {.search = search};

    awaited.search.done = on_searched;
    log_search(log, &awaited.search);
    run_while(rig, &awaited.done, false);
    return awaited.search;
}

struct media rig_stop(struct rig *rig)
{
    for (struct rig_shard *shard = rig->shards;
         shard < rig->shards + RIG_MAX_SHARDS && shard->storage != NULL; shard++) {
        storage_stop(shard->storage, &shard->stopped);
        run_while(rig, &shard->running, true);
        storage_destroy(shard->storage);
    }
    for (size_t i = 0; i < rig->folder_count; i++)
        folder_close(&rig->folders[i], rig->disk);
    return machine_finish(&rig->machine);
}
