#include "cleaner.h"
#include "files.h"
#include "internal.h"
#include "millrace/base/logger.h"
#include "read_path.h"
#include "write_path.h"

enum {
    TICK_MS = 1000,
    STOP_POLL_MS = 1,
    /* How long bytes stay cached, and how long a quiet segment stays open. */
    IDLE_MS = 20 * 1000,
    SHARED_FILE_IDLE_MS = 2000,
    PRODUCER_SWEEP_MS = 10 * 60 * 1000,
};

#define EACH_VOLUME(volume, storage)                 \
    for (struct volume *volume = (storage)->volumes; \
         volume < (storage)->volumes + (storage)->volume_count; volume++)

void storage_start_job(struct storage *storage, enum helper helper, struct job *job)
{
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

static void go_offline(struct volume *volume)
{
    struct storage *storage = volume->storage;
    struct log *log;

    volume->failed = true;
    TAILQ_FOREACH(log, &volume->logs, link)
        log->changed(log->owner);
    delete_records_check(volume);
    storage_room_changed(storage);
    loop_defer(storage->loop, storage->options.folder_failed);
}

void volume_fail(struct volume *volume, const struct error *error)
{
    if (!atomic_exchange(&volume->folder->offline, true))
        logger_error(
            "log folder %s is OFFLINE until the next start, and its partitions with it: %s",
            volume->folder->path, error->text);
    if (!volume->failed)
        go_offline(volume);
}

enum disk_state volume_stall_or_fail(struct volume *volume, const struct error *error)
{
    if (!is_out_of_space(error->code) && !is_shortage(error->code)) {
        volume_fail(volume, error);
        return DISK_IDLE;
    }
    if (!volume->stalled)
        logger_warn("%s; retrying", error->text);
    volume->stalled = true;
    delete_records_check(volume);
    storage_room_changed(volume->storage);
    return DISK_STALLED;
}

static void tick_volume(struct volume *volume, int64_t now_ms)
{
    if (!volume->failed && atomic_load(&volume->folder->offline))
        go_offline(volume);
    if (volume->failed) {
        writers_drop_tails(volume);
        return;
    }
    if (volume->space.full || volume->stalled)
        retention_sweep(volume);
    if (volume->stalled) {
        volume->stalled = false;
        writers_retry_stalled(volume);
    }
    journal_tick(volume);
    space_refresh(volume);
    checkpoint_tick(volume);
    delete_records_check(volume);
    truncations_check(volume);
    writers_release_idle(volume, now_ms - IDLE_MS);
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

    EACH_VOLUME(volume, storage)
        tick_volume(volume, now_ms);
    cache_trim(&storage->cache, now_ms - IDLE_MS);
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

    EACH_VOLUME(volume, storage)
        retention_sweep(volume);
    timer_start(storage->loop, timer, storage->options.retention_check_ms);
}

static bool volume_open(struct volume *volume, struct storage *storage, struct folder *folder,
                        struct error *error)
{
    *volume = (struct volume){
        .storage = storage,
        .folder = folder,
        .remove = {removal_run},
        .answer_delete_records = {delete_records_answer},
        .truncate = {truncations_advance},
    };
    TAILQ_INIT(&volume->logs);
    TAILQ_INIT(&volume->removed);
    TAILQ_INIT(&volume->delete_records);
    TAILQ_INIT(&volume->truncating);
    write_path_create(volume);
    space_init(volume);
    return journal_open(volume, error);
}

struct storage *storage_create(const struct storage_options *options,
                               const struct recovery *recovery, struct error *error)
{
    struct storage *storage = NEW(struct storage);

    storage->options = *options;
    storage->loop = options->loop;
    storage->disk = loop_io(options->loop)->disk;
    storage->run = (struct manifest_header){recovery->run_number, recovery->run_id, options->shard,
                                            recovery->shard_count};
    storage->volumes = NEW_ARRAY(struct volume, recovery->folder_count);
    storage->tick.fire = tick;
    storage->retention.fire = check_retention;
    storage->producer_expiry = (struct sliced_task){
        .run = continue_expiry, .share = &loop_scheduler(storage->loop)->housekeeping};
    storage->cleaner = cleaner_create(storage);
    storage->scrubber = scrubber_create(storage);
    cache_init(&storage->cache, options->cache_bytes);
    producer_pool_init(&storage->producers, options->max_producer_states, recovery->run_id);
    while (storage->volume_count < recovery->folder_count) {
        size_t i = storage->volume_count++;

        if (!volume_open(&storage->volumes[i], storage, &recovery->folders[i], error)) {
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
    const struct volume *volume = &storage->volumes[folder];

    CHECK(folder < storage->volume_count);
    return (struct disk_space){volume->space.free_bytes, volume->folder->total_bytes};
}

struct storage_counters storage_counters(const struct storage *storage)
{
    return (struct storage_counters){storage->commit_times,
                                     storage->cache.pinned_bytes + storage->cache.stored_bytes};
}

/* A volume that cannot write stops as it is: its journal holds all that was acknowledged. */
static bool drain(struct volume *volume)
{
    delete_records_check(volume);
    if (!TAILQ_EMPTY(&volume->removed))
        return false;
    if (volume->failed || volume->stalled)
        return true;
    if (checkpoint_has_changes(volume))
        checkpoint_request(volume);
    writers_release_idle(volume, INT64_MAX);
    return writers_are_released(volume) && !checkpoint_is_running(volume);
}

static void poll_stop(struct timer *timer)
{
    struct storage *storage = CONTAINER_OF(timer, struct storage, stopping);
    bool drained = !cleaner_is_running(storage->cleaner);

    EACH_VOLUME(volume, storage)
        drained = drain(volume) && drained;
    /* Tasks still to run may start more. */
    if (drained && storage->in_flight == 0 && loop_next_work_ns(storage->loop) != 0)
        loop_defer(storage->loop, storage->stopped);
    else
        timer_start(storage->loop, timer, STOP_POLL_MS);
}

void storage_stop(struct storage *storage, struct task *stopped)
{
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
    EACH_VOLUME(volume, storage)
        if (volume->failed || !writers_are_released(volume))
            return false;
    return true;
}

static void volume_close(struct volume *volume)
{
    writers_close_files(volume);
    while (!TAILQ_EMPTY(&volume->logs)) {
        struct log *log = TAILQ_FIRST(&volume->logs);

        TAILQ_REMOVE(&volume->logs, log, link);
        log_free(log);
    }
    write_path_destroy(volume);
}

void storage_destroy(struct storage *storage)
{
    CHECK(storage->in_flight == 0 && !cleaner_is_running(storage->cleaner));
    cleaner_stop(storage);
    scheduler_cancel(loop_scheduler(storage->loop), &storage->producer_expiry);
    timer_stop(storage->loop, &storage->tick);
    timer_stop(storage->loop, &storage->retention);
    scrubber_stop(storage->scrubber);
    EACH_VOLUME(volume, storage)
        volume_close(volume);
    scrubber_destroy(storage->scrubber);
    cleaner_destroy(storage->cleaner);
    free(storage->volumes);
    free(storage);
}
