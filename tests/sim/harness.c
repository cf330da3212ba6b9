/*
 * Gives each shard a loop and its helpers, as the broker does, and turns storage's asynchronous
 * calls into ones that wait.
 */
#include "harness.h"

#include "millrace/storage/budget.h"

static const int64_t SHARD_SLOWNESS_NS = NS_PER_MS / 10;
static const int64_t HELPER_SLOWNESS_NS = 30 * NS_PER_MS;
static const int64_t TIMEOUT_NS = 600 * (1000 * NS_PER_MS);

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
    CONTAINER_OF(task, struct harness_shard, stopped)->running = false;
}

static bool start_shard(struct harness *harness, struct harness_options options,
                        const struct recovery *recovery, int index)
{
    struct harness_shard *shard = &harness->shards[index];

    *shard = (struct harness_shard){.loop = machine_add_loop(&harness->machine, SHARD_SLOWNESS_NS),
                                    .ignored = {ignore},
                                    .stopped = {on_stopped}};

    static struct disk_budget unlimited = {.limit_bytes = INT64_MAX};
    struct storage_options storage = {
        .loop = shard->loop,
        .shard = index,
        .cache_bytes = options.cache_bytes,
        .max_open_files = options.max_open_files,
        .max_reading_descriptors = options.keeps_no_files ? 0 : 3 * options.max_open_files,
        .max_producer_states = recovery->max_producer_states,
        .producer_expiration_ms = INT64_MAX,
        .retention_check_ms = 500,
        .cleaner = options.cleaner,
        .room_changed = &shard->ignored,
        .budget = &unlimited,
        .folder_failed = &shard->ignored,
    };

    for (int i = 0; i < HELPER_COUNT; i++)
        storage.helpers[i] = machine_add_loop(&harness->machine, HELPER_SLOWNESS_NS);
    shard->storage = storage_create(&storage, recovery, &harness->error);
    shard->running = shard->storage != NULL;
    return shard->running;
}

bool harness_start(struct harness *harness, struct harness_options options,
                   struct recovered_log *logs, size_t log_count)
{
    static const char *const paths[HARNESS_MAX_FOLDERS] = {"/a", "/b"};

    *harness = (struct harness){.machine = harness->machine};
    harness->disk = loop_io(machine_add_loop(&harness->machine, SHARD_SLOWNESS_NS))->disk;
    for (; harness->folder_count < options.folder_count; harness->folder_count++) {
        struct folder *folder = &harness->folders[harness->folder_count];

        if (!folder_open(folder, harness->disk, paths[harness->folder_count], options.floor_bytes,
                         &harness->error))
            return false;
    }

    struct recovery recovery = {.disk = harness->disk,
                                .folders = harness->folders,
                                .folder_count = harness->folder_count,
                                .logs = logs,
                                .log_count = log_count,
                                .shard_count = options.shard_count,
                                .max_producer_states = 1000,
                                .run_id = (int64_t)rng_next(harness->machine.rng),
                                .replay_bytes = options.cache_bytes / 2};
    bool ok = recovery_run(&recovery, &harness->error);

    for (int i = 0; i < options.shard_count; i++)
        ok = ok && start_shard(harness, options, &recovery, i);
    return ok;
}

void harness_wait(struct harness *harness, int64_t duration_ns)
{
    for (int64_t end_ns = harness->machine.now_ns + duration_ns; harness->machine.now_ns < end_ns;)
        machine_step(&harness->machine, end_ns);
}

static void run_while(struct harness *harness, const bool *flag, bool value)
{
    int64_t limit_ns = harness->machine.now_ns + TIMEOUT_NS;

    while (*flag == value) {
        CHECK(harness->machine.now_ns < limit_ns);
        machine_step(&harness->machine, limit_ns);
    }
}

static void on_read(struct log_read *read)
{
    CONTAINER_OF(read, struct awaited, read)->done = true;
}

static void copy_piece(struct harness *harness, const struct piece *piece, byte_vector *out)
{
    if (piece->buffer != NULL) {
        pack_bytes(out, slice_of(piece->buffer->data + piece->position, piece->size_bytes));
        return;
    }
    VECTOR_RESERVE(out, piece->size_bytes);
    out->count += harness->disk->read(harness->disk, piece->file, out->items + out->count,
                                      piece->size_bytes, piece->position);
}

enum read_status harness_read(struct harness *harness, struct log *log, struct log_read read,
                              byte_vector *out)
{
    struct awaited awaited = {.read = read};

    awaited.read.done = on_read;
    if (!log_read_cached(log, &awaited.read)) {
        log_read_stored(log, &awaited.read);
        run_while(harness, &awaited.done, false);
    }
    VECTOR_EACH(piece, &awaited.read.bytes.pieces)
        copy_piece(harness, piece, out);
    log_bytes_release(&awaited.read.bytes, harness->disk);
    return awaited.read.status;
}

static void on_searched(struct log_search *search)
{
    CONTAINER_OF(search, struct awaited, search)->done = true;
}

struct log_search harness_search(struct harness *harness, struct log *log, struct log_search search)
{
    /* Half of the searches find every batch too expensive, and must still get the same answer. */
    static const struct batch_budget too_small = {.effort = 1};
    struct decompressor *decompressor = decompressor_create();
    struct awaited awaited = {.search = search};

    if (log_search_cached(log, &awaited.search, decompressor)) {
        decompressor_destroy(decompressor);
        return awaited.search;
    }
    awaited.search.done = on_searched;
    awaited.search.budget = search.timestamp % 2 == 1 ? &too_small : NULL;
    do {
        awaited.done = false;
        log_search(log, &awaited.search);
        run_while(harness, &awaited.done, false);
        if (!log_search_has_batch(&awaited.search))
            break;
        log_search_continue(&awaited.search, decompressor, NULL);
    } while (awaited.search.status == READ_UNFINISHED);
    log_search_free(&awaited.search);
    decompressor_destroy(decompressor);
    return awaited.search;
}

struct media harness_stop(struct harness *harness)
{
    for (struct harness_shard *shard = harness->shards;
         shard < harness->shards + HARNESS_MAX_SHARDS && shard->storage != NULL; shard++) {
        storage_stop(shard->storage, &shard->stopped);
        run_while(harness, &shard->running, true);
        storage_destroy(shard->storage);
    }
    for (size_t i = 0; i < harness->folder_count; i++)
        folder_close(&harness->folders[i], harness->disk);
    return machine_finish(&harness->machine);
}
