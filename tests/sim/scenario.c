/*
 * Every choice comes from the seed: the logs' configs, the shard count and cache size of each run,
 * the actions, and the disk call at which a run crashes.
 */
#include "scenario.h"

#include "history.h"

#include <stdio.h>

enum { MAX_LOGS = 6, RUNS = 5, MAX_ACTIONS = 150, LARGE_BATCH_BYTES = 400 * KIB };

static const int64_t CAPACITY_BYTES = 256 * MIB;
static const int64_t SECOND_NS = 1000 * NS_PER_MS;

/*
 * A log that is being deleted. Like the broker's metadata, the test remembers it until its files
 * are gone.
 */
struct deleted_log {
    struct log_removal removal;
    struct scenario *scenario;
    struct log_id id;
    bool present;
};

struct scenario {
    struct rng rng;
    struct faults sabotage;
    struct tally *tally;
    struct media media;
    int64_t now_ns;
    struct harness harness;
    struct harness_options options;
    size_t log_count;
    struct history logs[MAX_LOGS];
    struct deleted_log deleted[MAX_LOGS];
    int64_t largest_batch_bytes;
    /*
     * Unflushed writes may have been lost since the last complete start. Only durability=written
     * may lose acknowledged records to that.
     */
    bool lost_unflushed;
    const char *problem;
};

/* Records the first problem. Whatever is seen after a crash does not count. */
static void note_problem(struct scenario *scenario, const char *problem)
{
    if (scenario->problem == NULL && !scenario->harness.machine.crashed)
        scenario->problem = problem;
}

static struct topic_config random_config(struct rng *rng, bool keyed)
{
    struct topic_config config = history_config(rng_scaled(rng, 2 * KIB, 8 * MIB), 0);

    config.index_interval_bytes = rng_scaled(rng, 1, 64 * KIB);
    config.segment_ms = rng_one_in(rng, 4) ? 2000 : INT64_MAX;
    config.retention_bytes = rng_one_in(rng, 4) ? rng_scaled(rng, KIB, MIB) : -1;
    config.durability = rng_one_in(rng, 4) ? DURABILITY_WRITTEN : DURABILITY_SYNC;
    config.segment_index_bytes = rng_one_in(rng, 8) ? rng_scaled(rng, 4, 200) : MIB;
    config.preallocate = rng_one_in(rng, 8);
    if (!keyed)
        return config;
    config.segment_bytes = rng_scaled(rng, KIB, MIB);
    if (!rng_one_in(rng, 5))
        config.cleanup_policy = CLEANUP_COMPACT | (rng_one_in(rng, 2) ? CLEANUP_DELETE : 0);
    config.delete_retention_ms = rng_scaled(rng, 1, 20000) - 1;
    config.min_compaction_lag_ms = rng_one_in(rng, 5) ? 1500 : 0;
    config.max_compaction_lag_ms = rng_one_in(rng, 2) ? rng_scaled(rng, 20, 5000) : INT64_MAX;
    config.min_cleanable_dirty_ppm = rng_one_in(rng, 2) ? 0 : 500000;
    return config;
}

static void create_random_log(struct scenario *scenario, size_t index)
{
    struct rng *rng = &scenario->rng;
    struct history *history = &scenario->logs[index];
    bool keyed = rng_one_in(rng, 2);

    history_free(history);
    *history = (struct history){.config = random_config(rng, keyed)};
    history->keyed.key_count = keyed ? (int)rng_scaled(rng, 1, HISTORY_MAX_KEYS) : 0;
    history->essential = rng_one_in(rng, 4);
    rng_fill(rng, &history->id.topic_id, sizeof(struct uuid));
    snprintf(history->topic, sizeof(history->topic), "t%c", (int)('0' + index));
}

static struct recovered_log describe(struct scenario *scenario, size_t index)
{
    struct history *history = &scenario->logs[index];
    bool deleted = scenario->deleted[index].present;

    return (struct recovered_log){
        .id = deleted ? scenario->deleted[index].id : history->id,
        .topic = history->topic,
        .config = &history->config,
        .shard = (int)rng_between(&scenario->rng, 0, scenario->options.shard_count - 1),
        .deleted = deleted,
        .folder = -1,
    };
}

static void on_removed(struct log_removal *removal, bool removed)
{
    struct deleted_log *deleted_log = CONTAINER_OF(removal, struct deleted_log, removal);

    if (removed && !deleted_log->scenario->harness.machine.crashed)
        deleted_log->present = false;
}

/* The next log of that name has a new id, and opens once the files of this one are gone. */
static void delete_log(struct scenario *scenario, size_t index)
{
    struct deleted_log *deleted_log = &scenario->deleted[index];

    *deleted_log = (struct deleted_log){.removal = {on_removed},
                                        .scenario = scenario,
                                        .id = scenario->logs[index].id,
                                        .present = true};
    log_remove(scenario->logs[index].log, &deleted_log->removal);
    create_random_log(scenario, index);
    scenario->tally->deleted_logs++;
}

static void append_some(struct scenario *scenario, struct history *history)
{
    struct rng *rng = &scenario->rng;

    for (int64_t left = rng_scaled(rng, 1, 4); left > 0; left--) {
        enum log_room room = log_room(history->log);

        scenario->tally->refused_appends += room == LOG_ROOM_DISK_FULL;
        if (room == LOG_ROOM_NOW)
            note_problem(
                scenario,
                history_append(
                    history,
                    rng_scaled(rng, rng_one_in(rng, 2) ? 1 : scenario->largest_batch_bytes / 8,
                               scenario->largest_batch_bytes)));
    }
}

/* Acts as another program that fills the disk, or nearly does, or that frees it again. */
static void change_capacity(struct scenario *scenario)
{
    struct machine *machine = &scenario->harness.machine;
    int64_t left = rng_one_in(&scenario->rng, 2) ? 0 : rng_scaled(&scenario->rng, 1, 2 * MIB);

    machine->faults.capacity_bytes = machine->faults.capacity_bytes == CAPACITY_BYTES
                                         ? machine->media.used_bytes + left
                                         : CAPACITY_BYTES;
}

/* Does one random thing to one random log, and then lets a little time pass. */
static void act(struct scenario *scenario, bool disk_fills)
{
    struct rng *rng = &scenario->rng;
    size_t index = rng_between(rng, 0, (int64_t)scenario->log_count - 1);
    struct history *history = &scenario->logs[index];
    int64_t roll = rng_between(rng, 0, 199);

    if (history->log == NULL) {
        struct recovered_log fresh = describe(scenario, index);

        if (!fresh.deleted)
            history_open(history, &scenario->harness, &fresh);
    } else if (roll == 0) {
        delete_log(scenario, index);
    } else if (roll < 4) {
        harness_wait(&scenario->harness, rng_scaled(rng, 1, 30) * SECOND_NS);
    } else if (roll < 10 && disk_fills) {
        change_capacity(scenario);
    } else if (roll < 20) {
        note_problem(scenario, history_check_retry(history));
    } else if (roll < 30) {
        note_problem(scenario, history_check_search(history));
    } else if (roll < 50) {
        note_problem(scenario, history_check_read(history));
    } else if (roll < 53) {
        int64_t committed = log_offsets(history->log).durable;

        history_delete_below(history, committed + 1 - rng_scaled(rng, 1, committed + 1));
    } else if (roll < 59) {
        history_reconfigure(history, random_config(rng, history->keyed.key_count > 0));
    } else {
        append_some(scenario, history);
    }
    harness_wait(&scenario->harness, rng_scaled(rng, 1000, 40 * NS_PER_MS));
}

static void open_logs(struct scenario *scenario, const struct recovered_log *found)
{
    for (size_t i = 0; i < scenario->log_count; i++) {
        scenario->deleted[i].present = false;
        if (!found[i].deleted)
            history_open(&scenario->logs[i], &scenario->harness, &found[i]);
    }
    for (struct history *history = scenario->logs; history < scenario->logs + scenario->log_count;
         history++)
        if (history->log != NULL)
            note_problem(scenario, history_check_recovered(history, scenario->lost_unflushed));
    scenario->lost_unflushed = false;
}

/* False if the start was cut short, by a crash or by a flush that failed. */
static bool start(struct scenario *scenario, bool with_faults)
{
    struct rng *rng = &scenario->rng;
    struct machine *machine = &scenario->harness.machine;
    struct faults faults = scenario->sabotage;
    struct recovered_log found[MAX_LOGS];

    scenario->options.shard_count = (int)rng_between(rng, 1, HARNESS_MAX_SHARDS);
    scenario->options.cache_bytes = rng_scaled(rng, 16 * KIB, 16 * MIB);
    scenario->options.max_open_files = rng_scaled(rng, 1, 16);
    scenario->options.cleaner = (struct cleaner_options){
        .enabled = true,
        .backoff_ms = rng_scaled(rng, 20, 1000),
        .map_bytes = rng_scaled(rng, 40, 4 * KIB),
        .max_bytes_per_second =
            rng_one_in(rng, 2) ? INT64_MAX : rng_scaled(rng, 16 * KIB, 16 * MIB)};
    faults.capacity_bytes = CAPACITY_BYTES;
    faults.failed_flush_chances = with_faults && rng_one_in(rng, 20) ? 20 : 0;
    machine_init(machine, rng, scenario->media, faults, scenario->now_ns);
    machine->calls_until_crash = with_faults && rng_one_in(rng, 4) ? rng_between(rng, 1, 300) : 0;
    for (size_t i = 0; i < scenario->log_count; i++)
        found[i] = describe(scenario, i);

    bool started = harness_start(&scenario->harness, scenario->options, found, scenario->log_count);

    if (!started && machine->failed_flushes == 0)
        note_problem(scenario, "a start failed");
    scenario->tally->crashes_in_recovery += machine->crashed;
    machine->calls_until_crash = machine->faults.failed_flush_chances = 0;
    if (started && !machine->crashed)
        open_logs(scenario, found);
    for (size_t i = 0; i < scenario->log_count; i++)
        VECTOR_FREE(&found[i].state);
    return started && !machine->crashed;
}

static void stop(struct scenario *scenario)
{
    struct machine *machine = &scenario->harness.machine;

    for (struct history *history = scenario->logs; history < scenario->logs + scenario->log_count;
         history++) {
        scenario->tally->expired_logs +=
            history->log != NULL && log_offsets(history->log).start > 0;
        scenario->tally->logs_without_tombstones += history->keyed.removed_tombstones > 0;
        scenario->tally->logs_with_deleted_records += history->stored_start_offset > 0;
    }
    scenario->media = harness_stop(&scenario->harness);
    scenario->tally->crashes_while_cleaning += media_count_names(&scenario->media, ".cleaning") > 0;
    scenario->now_ns = machine->now_ns + SECOND_NS;
    scenario->tally->failed_flushes += machine->failed_flushes;
    scenario->tally->refused_writes += machine->refused_writes;
    scenario->lost_unflushed = scenario->lost_unflushed || machine->failed_flushes > 0;
    for (size_t i = 0; i < scenario->log_count; i++)
        scenario->logs[i].log = NULL;
    if (rng_one_in(&scenario->rng, 3)) {
        scenario->tally->kills += machine->crashed;
        return;
    }
    media_lose_power(&scenario->media, &scenario->rng);
    scenario->tally->power_losses++;
    scenario->lost_unflushed = true;
}

static void run_with_faults(struct scenario *scenario)
{
    struct rng *rng = &scenario->rng;
    struct machine *machine = &scenario->harness.machine;
    bool disk_fills = rng_one_in(rng, 5);

    if (start(scenario, true)) {
        machine->faults.short_write_chances = rng_one_in(rng, 3) ? 4 : 0;
        machine->faults.failed_flush_chances = rng_one_in(rng, 6) ? 60 : 0;
        machine->calls_until_crash = rng_scaled(rng, 20, 3000);
        for (int64_t left = rng_between(rng, 1, MAX_ACTIONS);
             left > 0 && !machine->crashed && scenario->problem == NULL; left--)
            act(scenario, disk_fills);
        if (!rng_one_in(rng, 6))
            machine_crash(machine);
    }
    stop(scenario);
}

static void check_progress(struct scenario *scenario, struct history *history)
{
    for (int waits = 0; waits < 100 && log_room(history->log) != LOG_ROOM_NOW; waits++)
        harness_wait(&scenario->harness, SECOND_NS / 10);
    note_problem(scenario, log_room(history->log) == LOG_ROOM_NOW
                               ? history_append(history, LARGE_BATCH_BYTES)
                               : "appends did not resume");
    for (int waits = 0; waits < 100 && history->acknowledged_offset < log_offsets(history->log).end;
         waits++)
        harness_wait(&scenario->harness, SECOND_NS / 10);
    if (history->acknowledged_offset < log_offsets(history->log).end)
        note_problem(scenario, "an append was never committed");
    note_problem(scenario, history_check_all(history));
    scenario->tally->acknowledged_batches += (int64_t)history->batches.count;
}

/* The disk fills and is freed, but nothing else goes wrong. */
static void run_to_the_end(struct scenario *scenario)
{
    if (start(scenario, false)) {
        for (int left = MAX_ACTIONS / 5; left > 0 && scenario->problem == NULL; left--)
            act(scenario, true);
        scenario->harness.machine.faults.capacity_bytes = CAPACITY_BYTES;
        for (struct history *history = scenario->logs;
             history < scenario->logs + scenario->log_count; history++)
            if (history->log != NULL && scenario->problem == NULL)
                check_progress(scenario, history);
    }
    stop(scenario);
}

const char *scenario_run(uint64_t seed, struct faults sabotage, struct tally *tally)
{
    struct scenario scenario = {.rng = {seed}, .sabotage = sabotage, .tally = tally};
    struct rng *rng = &scenario.rng;

    media_init(&scenario.media);
    scenario.options.folder_count = rng_between(rng, 1, HARNESS_MAX_FOLDERS);
    scenario.options.floor_bytes = rng_one_in(rng, 2) ? 0 : MIB;
    scenario.log_count = rng_between(rng, 1, MAX_LOGS);
    scenario.largest_batch_bytes =
        rng_one_in(rng, 2) ? LARGE_BATCH_BYTES : rng_scaled(rng, 64, 64 * KIB);
    for (size_t i = 0; i < scenario.log_count; i++)
        create_random_log(&scenario, i);
    for (int run = 0; run < RUNS && scenario.problem == NULL; run++)
        run_with_faults(&scenario);
    if (scenario.problem == NULL)
        run_to_the_end(&scenario);
    for (size_t i = 0; i < scenario.log_count; i++)
        history_free(&scenario.logs[i]);
    media_free(&scenario.media);
    return scenario.problem;
}
