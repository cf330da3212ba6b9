/*
 * Creates, stops and destroys a shard's storage, and runs its tick. The tick comes once a second,
 * retries stalled work, and gives back what is idle. This file also decides what a failure of the
 * disk does to a log folder. It all runs on the shard, apart from creation and destruction.
 */
#include "cleaner.h"
#include "files.h"
#include "internal.h"
#include "millrace/base/logger.h"
#include "read_path.h"
#include "write_path.h"

enum {
    TICK_MS = 1000,
    STOP_POLL_MS = 1,
    /*
     * How long a busy partition's bytes stay cached, if there is room. A consumer that crashes
     * stalls its partitions for a session of 45 s, and one that hangs for five minutes.
     */
    CACHED_MS = 6 * 60 * 1000,
    /* How long a quiet segment stays open, and keeps its cached bytes. */
    IDLE_MS = 20 * 1000,
    SHARED_FILE_IDLE_MS = 2000,
    PRODUCER_SWEEP_MS = 10 * 60 * 1000,
};

#define EACH_SHARD_FOLDER(shard_folder, storage)                       \
    for (struct shard_folder *shard_folder = (storage)->shard_folders; \
         shard_folder < (storage)->shard_folders + (storage)->shard_folder_count; shard_folder++)

void storage_start_job(struct storage *storage, enum helper helper, struct job *job)
{
    CHECK(loop_is_current(storage->loop));
    storage->in_flight++;
    loop_start_job(storage->loop, storage->options.helpers[helper], job);
}

void storage_start_operation(struct storage *storage, struct disk_operation *operation)
{
    storage->in_flight++;
    operation->is_in_flight = true;
    operation->began = storage->condition.checks;
    storage->disk->start(storage->disk, operation);
}

void storage_end_operation(struct storage *storage, struct disk_operation *operation)
{
    CHECK(operation->is_in_flight);
    operation->is_in_flight = false;
    storage->in_flight--;
}

void storage_room_changed(struct storage *storage)
{
    if (storage->room_wanted)
        loop_defer(storage->loop, storage->options.room_changed);
    storage->room_wanted = false;
}

static void go_offline(struct shard_folder *shard_folder)
{
    struct storage *storage = shard_folder->storage;
    struct log *log;

    shard_folder->failed = true;
    TAILQ_FOREACH(log, &shard_folder->logs, link)
        log->changed(log->owner);
    delete_records_check(shard_folder);
    storage_room_changed(storage);
    loop_defer(storage->loop, storage->options.folder_failed);
}

void shard_folder_fail(struct shard_folder *shard_folder, const struct error *error)
{
    if (!atomic_exchange(&shard_folder->folder->offline, true))
        logger_error(
            "log folder %s is OFFLINE until the next start, and its partitions with it: %s",
            shard_folder->folder->path, error->text);
    if (!shard_folder->failed)
        go_offline(shard_folder);
}

enum disk_state shard_folder_stall_or_fail(struct shard_folder *shard_folder,
                                           const struct error *error)
{
    if (!is_out_of_space(error->code) && !is_shortage(error->code)) {
        shard_folder_fail(shard_folder, error);
        return DISK_IDLE;
    }
    if (!shard_folder->stalled)
        logger_warn("%s; retrying", error->text);
    shard_folder->stalled = true;
    delete_records_check(shard_folder);
    storage_room_changed(shard_folder->storage);
    return DISK_STALLED;
}

static void tick_shard_folder(struct shard_folder *shard_folder, int64_t now_ms)
{
    /* Another shard may have met a failure in this folder. */
    if (!shard_folder->failed && atomic_load(&shard_folder->folder->offline))
        go_offline(shard_folder);
    if (shard_folder->failed) {
        writers_drop_tails(shard_folder);
        return;
    }
    /* Retention may free space, so it does not wait for its usual interval. */
    if (shard_folder->space.full || shard_folder->stalled)
        retention_sweep(shard_folder);
    if (shard_folder->stalled) {
        shard_folder->stalled = false;
        writers_retry_stalled(shard_folder);
    }
    journal_tick(shard_folder);
    space_refresh(shard_folder);
    checkpoint_tick(shard_folder);
    delete_records_check(shard_folder);
    truncations_check(shard_folder);
    writers_release_idle(shard_folder, now_ms - IDLE_MS);
}

static void continue_expiry(struct sliced_task *task)
{
    enum { PRODUCERS_AT_ONCE = 256, PRODUCER_NS = 100 };
    struct storage *storage = CONTAINER_OF(task, struct storage, producer_expiry);
    struct scheduler *scheduler = loop_scheduler(storage->loop);

    while (producer_pool_expire(&storage->producers, PRODUCERS_AT_ONCE)) {
        if (scheduler_slice_is_over(scheduler, (int64_t)PRODUCERS_AT_ONCE * PRODUCER_NS)) {
            scheduler_queue(scheduler, task);
            return;
        }
    }
}

static void expire_producers(struct storage *storage, int64_t now_ms)
{
    int64_t expiration_ms = storage->options.producer_expiration_ms;

    if (now_ms - storage->producers_expired_ms < MIN(expiration_ms, PRODUCER_SWEEP_MS))
        return;
    storage->producers_expired_ms = now_ms;
    producer_pool_begin_expiry(&storage->producers, loop_wall_ms(storage->loop) - expiration_ms);
    scheduler_submit(loop_scheduler(storage->loop), &storage->producer_expiry);
}

static void tick(struct timer *timer)
{
    struct storage *storage = CONTAINER_OF(timer, struct storage, tick);
    int64_t now_ms = loop_now_ms(storage->loop);

    /* What this tick evicts is spare until the next. */
    cache_free_spares(&storage->cache);
    EACH_SHARD_FOLDER(shard_folder, storage)
        tick_shard_folder(shard_folder, now_ms);
    cache_trim(&storage->cache, now_ms - CACHED_MS);
    memory_use_huge_pages(cache_wants_huge_pages(&storage->cache));
    storage_forget_files(storage, now_ms - SHARED_FILE_IDLE_MS);
    expire_producers(storage, now_ms);
    budget_watch(storage);
    storage_room_changed(storage);
    timer_start(storage->loop, timer, TICK_MS);
}

static void check_retention(struct timer *timer)
{
    struct storage *storage = CONTAINER_OF(timer, struct storage, retention);

    EACH_SHARD_FOLDER(shard_folder, storage)
        retention_sweep(shard_folder);
    timer_start(storage->loop, timer, storage->options.retention_check_ms);
}

static bool shard_folder_open(struct shard_folder *shard_folder, struct storage *storage,
                              struct folder *folder, struct error *error)
{
    *shard_folder = (struct shard_folder){
        .storage = storage,
        .folder = folder,
        .remove = {.run = removal_run},
        .answer_delete_records = {.run = delete_records_answer},
        .truncate = {.run = truncations_advance},
    };
    TAILQ_INIT(&shard_folder->logs);
    TAILQ_INIT(&shard_folder->removed);
    TAILQ_INIT(&shard_folder->delete_records);
    TAILQ_INIT(&shard_folder->truncating);
    write_path_create(shard_folder);
    shard_folder->reads = read_queue_create(shard_folder);
    space_init(shard_folder);
    return journal_open(shard_folder, error);
}

struct storage *storage_create(const struct storage_options *options,
                               const struct recovery *recovery, struct error *error)
{
    struct storage *storage = NEW(struct storage);

    storage->options = *options;
    storage->loop = options->loop;
    storage->disk = loop_io(options->loop)->disk;
    storage->run = (struct checkpoint_header){.run_number = recovery->run_number,
                                              .run_id = recovery->run_id,
                                              .shard = options->shard,
                                              .shard_count = recovery->shard_count};
    storage->shard_folders = NEW_ARRAY(struct shard_folder, recovery->folder_count);
    storage->tick.fire = tick;
    storage->retention.fire = check_retention;
    storage->producer_expiry = (struct sliced_task){
        .run = continue_expiry, .share = &loop_scheduler(storage->loop)->housekeeping};
    storage->cleaner = cleaner_create(storage);
    storage->scrubber = scrubber_create(storage);
    cache_init(&storage->cache, options->cache_bytes);
    producer_pool_init(&storage->producers, options->max_producer_states, recovery->run_id);
    while (storage->shard_folder_count < recovery->folder_count) {
        size_t i = storage->shard_folder_count++;

        if (!shard_folder_open(&storage->shard_folders[i], storage, &recovery->folders[i], error)) {
            storage_destroy(storage);
            return NULL;
        }
    }
    timer_start(storage->loop, &storage->tick, TICK_MS);
    timer_start(storage->loop, &storage->retention, MIN(options->retention_check_ms, IDLE_MS));
    return storage;
}

struct disk_space storage_folder_space(const struct storage *storage, size_t folder)
{
    const struct shard_folder *shard_folder = &storage->shard_folders[folder];

    CHECK(folder < storage->shard_folder_count);
    return (struct disk_space){.free_bytes = shard_folder->space.free_bytes,
                               .total_bytes = shard_folder->folder->total_bytes};
}

struct storage_counters storage_counters(const struct storage *storage)
{
    return (struct storage_counters){.commit_times = storage->commit_times,
                                     .cache_bytes =
                                         storage->cache.pinned_bytes + storage->cache.stored_bytes};
}

/*
 * Moves a folder towards its stop, and returns whether it has got there. A folder that cannot be
 * written stops as it is, since all that was acknowledged is in its journal or its segments.
 */
static bool drain(struct shard_folder *shard_folder)
{
    delete_records_check(shard_folder);
    if (!TAILQ_EMPTY(&shard_folder->removed))
        return false;
    if (shard_folder->failed || shard_folder->stalled)
        return true;
    if (checkpoint_has_changes(shard_folder))
        checkpoint_request(shard_folder);
    writers_release_idle(shard_folder, INT64_MAX);
    return writers_are_released(shard_folder) && !checkpoint_is_running(shard_folder);
}

static void poll_stop(struct timer *timer)
{
    struct storage *storage = CONTAINER_OF(timer, struct storage, stopping);
    bool drained = !cleaner_is_running(storage->cleaner);

    EACH_SHARD_FOLDER(shard_folder, storage)
        drained = drain(shard_folder) && read_queue_is_idle(shard_folder->reads) && drained;
    /* A task that is still queued on the loop may start more work. */
    if (drained && storage->in_flight == 0 && loop_next_work_ns(storage->loop) != 0)
        loop_defer(storage->loop, storage->stopped);
    else
        timer_start(storage->loop, timer, STOP_POLL_MS);
}

void storage_stop(struct storage *storage, struct task *stopped)
{
    CHECK(loop_is_current(storage->loop));
    storage->stopped = stopped;
    storage->stopping.fire = poll_stop;
    scheduler_cancel(loop_scheduler(storage->loop), &storage->producer_expiry);
    timer_stop(storage->loop, &storage->tick);
    timer_stop(storage->loop, &storage->retention);
    scrubber_stop(storage->scrubber);
    cleaner_stop(storage);
    storage_forget_files(storage, INT64_MAX);
    timer_start(storage->loop, &storage->stopping, 0);
}

bool storage_is_flushed(const struct storage *storage)
{
    EACH_SHARD_FOLDER(shard_folder, storage)
        if (shard_folder->failed || !writers_are_released(shard_folder))
            return false;
    return true;
}

static void shard_folder_close(struct shard_folder *shard_folder)
{
    writers_close_files(shard_folder);
    while (!TAILQ_EMPTY(&shard_folder->logs)) {
        struct log *log = TAILQ_FIRST(&shard_folder->logs);

        TAILQ_REMOVE(&shard_folder->logs, log, link);
        log_free(log);
    }
    write_path_destroy(shard_folder);
    read_queue_destroy(shard_folder->reads);
}

void storage_destroy(struct storage *storage)
{
    CHECK(storage->in_flight == 0 && !cleaner_is_running(storage->cleaner));
    cleaner_stop(storage);
    scheduler_cancel(loop_scheduler(storage->loop), &storage->producer_expiry);
    timer_stop(storage->loop, &storage->tick);
    timer_stop(storage->loop, &storage->retention);
    scrubber_stop(storage->scrubber);
    EACH_SHARD_FOLDER(shard_folder, storage)
        shard_folder_close(shard_folder);
    cache_free_spares(&storage->cache);
    scrubber_destroy(storage->scrubber);
    cleaner_destroy(storage->cleaner);
    free(storage->shard_folders);
    free(storage);
}
