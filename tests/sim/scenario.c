#include "scenario.h"

#include "history.h"

#include <stdio.h>

enum { MAX_LOGS = 6, RUNS = 5, MAX_ACTIONS = 150, LARGE_BATCH_BYTES = 400 * KIB };

static const int64_t CAPACITY_BYTES = 256 * MIB;
static const int64_t SECOND_NS = 1000 * NS_PER_MS;

/* A deleted log, kept as the broker's metadata keeps it until the files are gone. */
struct tombstone {
    struct log_removal removal;
    struct scenario *scenario;
    struct log_id id;
    bool present;
};

struct scenario {
    struct dice dice;
    struct faults sabotage;
    struct tally *tally;
    struct media media;
    int64_t now_ns;
    struct rig rig;
    struct rig_options options;
    size_t log_count;
    struct history logs[MAX_LOGS];
    struct tombstone tombstones[MAX_LOGS];
    int64_t largest_batch_bytes;
    bool lost_unflushed; /* since the last whole start, which durability=written allows for */
    const char *problem;
};

static void note(struct scenario *scenario, const char *problem)
{
    if (scenario->problem == NULL && !scenario->rig.machine.crashed)
        scenario->problem = problem;
}

static struct topic_config invent_config(struct dice *dice, bool keyed)
{
    struct topic_config config = history_config(dice_scaled(dice, 2 * KIB, 8 * MIB), 0);

    config.index_interval_bytes = dice_scaled(dice, 1, 64 * KIB);
    config.segment_ms = dice_one_in(dice, 4) ? 2000 : INT64_MAX;
    config.retention_bytes = dice_one_in(dice, 4) ? dice_scaled(dice, KIB, MIB) : -1;
    config.durability = dice_one_in(dice, 4) ? DURABILITY_WRITTEN : DURABILITY_SYNC;
    config.segment_index_bytes = dice_one_in(dice, 8) ? dice_scaled(dice, 4, 200) : MIB;
    config.preallocate = dice_one_in(dice, 8);
    if (!keyed)
        return config;
    config.segment_bytes = dice_scaled(dice, KIB, MIB);
    if (!dice_one_in(dice, 5))
        config.cleanup_policy = CLEANUP_COMPACT | (dice_one_in(dice, 2) ? CLEANUP_DELETE : 0);
    config.delete_retention_ms = dice_scaled(dice, 1, 20000) - 1;
    config.min_compaction_lag_ms = dice_one_in(dice, 5) ? 1500 : 0;
    config.max_compaction_lag_ms = dice_one_in(dice, 2) ? dice_scaled(dice, 20, 5000) : INT64_MAX;
    config.min_cleanable_dirty_ppm = dice_one_in(dice, 2) ? 0 : 500000;
    return config;
}

static void invent_log(struct scenario *scenario, size_t index)
{
    struct dice *dice = &scenario->dice;
    struct history *history = &scenario->logs[index];
    bool keyed = dice_one_in(dice, 2);

    history_free(history);
    *history = (struct history){.config = invent_config(dice, keyed)};
    history->keyed.key_count = keyed ? (int)dice_scaled(dice, 1, HISTORY_MAX_KEYS) : 0;
    history->essential = dice_one_in(dice, 4);
    dice_fill(dice, &history->id.topic_id, sizeof(struct uuid));
    snprintf(history->topic, sizeof(history->topic), "t%c", (int)('0' + index));
}

static struct recovered_log describe(struct scenario *scenario, size_t index)
{
    struct history *history = &scenario->logs[index];
    bool deleted = scenario->tombstones[index].present;

    return (struct recovered_log){
        .id = deleted ? scenario->tombstones[index].id : history->id,
        .topic = history->topic,
        .config = &history->config,
        .shard = (int)dice_between(&scenario->dice, 0, scenario->options.shard_count - 1),
        .deleted = deleted,
        .folder = -1,
    };
}

static void on_removed(struct log_removal *removal, bool removed)
{
    struct tombstone *tombstone = CONTAINER_OF(removal, struct tombstone, removal);

    if (removed && !tombstone->scenario->rig.machine.crashed)
        tombstone->present = false;
}

/* The next log of that name has a new id, and opens once the files of this one are gone. */
static void delete_log(struct scenario *scenario, size_t index)
{
    struct tombstone *tombstone = &scenario->tombstones[index];

    *tombstone = (struct tombstone){{on_removed}, scenario, scenario->logs[index].id, true};
    log_remove(scenario->logs[index].log, &tombstone->removal);
    invent_log(scenario, index);
    scenario->tally->deleted_logs++;
}

static void append_some(struct scenario *scenario, struct history *history)
{
    struct dice *dice = &scenario->dice;

    for (int64_t left = dice_scaled(dice, 1, 4); left > 0; left--) {
        enum log_room room = log_room(history->log);

        scenario->tally->refused_appends += room == LOG_ROOM_DISK_FULL;
        if (room == LOG_ROOM_NOW)
            note(scenario,
                 history_append(
                     history,
                     dice_scaled(dice, dice_one_in(dice, 2) ? 1 : scenario->largest_batch_bytes / 8,
                                 scenario->largest_batch_bytes)));
    }
}

/* Something else takes all of the disk or nearly all, or gives it back. */
static void change_capacity(struct scenario *scenario)
{
    struct machine *machine = &scenario->rig.machine;
    int64_t left = dice_one_in(&scenario->dice, 2) ? 0 : dice_scaled(&scenario->dice, 1, 2 * MIB);

    machine->faults.capacity_bytes = machine->faults.capacity_bytes == CAPACITY_BYTES
                                         ? machine->media.used_bytes + left
                                         : CAPACITY_BYTES;
}

static void act(struct scenario *scenario, bool disk_fills)
{
    struct dice *dice = &scenario->dice;
    size_t index = dice_between(dice, 0, (int64_t)scenario->log_count - 1);
    struct history *history = &scenario->logs[index];
    int64_t roll = dice_between(dice, 0, 199);

    if (history->log == NULL) {
        struct recovered_log fresh = describe(scenario, index);

        if (!fresh.deleted)
            history_open(history, &scenario->rig, &fresh);
    } else if (roll == 0) {
        delete_log(scenario, index);
    } else if (roll < 4) {
        rig_wait(&scenario->rig, dice_scaled(dice, 1, 30) * SECOND_NS);
    } else if (roll < 10 && disk_fills) {
        change_capacity(scenario);
    } else if (roll < 20) {
        note(scenario, history_check_retry(history));
    } else if (roll < 30) {
        note(scenario, history_check_search(history));
    } else if (roll < 50) {
        note(scenario, history_check_read(history));
    } else if (roll < 53) {
        int64_t committed = log_offsets(history->log).durable;

        history_delete_below(history, committed + 1 - dice_scaled(dice, 1, committed + 1));
    } else if (roll < 59) {
        history_reconfigure(history, invent_config(dice, history->keyed.key_count > 0));
    } else {
        append_some(scenario, history);
    }
    rig_wait(&scenario->rig, dice_scaled(dice, 1000, 40 * NS_PER_MS));
}

static void open_logs(struct scenario *scenario, const struct recovered_log *found)
{
    for (size_t i = 0; i < scenario->log_count; i++) {
        scenario->tombstones[i].present = false;
        if (!found[i].deleted)
            history_open(&scenario->logs[i], &scenario->rig, &found[i]);
    }
    for (struct history *history = scenario->logs; history < scenario->logs + scenario->log_count;
         history++)
        if (history->log != NULL)
            note(scenario, history_check_recovered(history, scenario->lost_unflushed));
    scenario->lost_unflushed = false;
}

/* False if the start was cut short, by a crash or by a flush that failed. */
static bool start(struct scenario *scenario, bool with_faults)
{
    struct dice *dice = &scenario->dice;
    struct machine *machine = &scenario->rig.machine;
    struct faults faults = scenario->sabotage;
    struct recovered_log found[MAX_LOGS];

    scenario->options.shard_count = (int)dice_between(dice, 1, RIG_MAX_SHARDS);
    scenario->options.cache_bytes = dice_scaled(dice, 16 * KIB, 16 * MIB);
    scenario->options.max_open_files = dice_scaled(dice, 1, 16);
    scenario->options.cleaner = (struct cleaner_options){
        true, dice_scaled(dice, 20, 1000), dice_scaled(dice, 40, 4 * KIB),
        dice_one_in(dice, 2) ? INT64_MAX : dice_scaled(dice, 16 * KIB, 16 * MIB)};
    faults.capacity_bytes = CAPACITY_BYTES;
    faults.failed_flush_chances = with_faults && dice_one_in(dice, 20) ? 20 : 0;
    machine_init(machine, dice, scenario->media, faults, scenario->now_ns);
    machine->calls_until_crash =
        with_faults && dice_one_in(dice, 4) ? dice_between(dice, 1, 300) : 0;
    for (size_t i = 0; i < scenario->log_count; i++)
        found[i] = describe(scenario, i);

    bool started = rig_start(&scenario->rig, scenario->options, found, scenario->log_count);

    if (!started && machine->failed_flushes == 0)
        note(scenario, "a start failed");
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
    struct machine *machine = &scenario->rig.machine;

    for (struct history *history = scenario->logs; history < scenario->logs + scenario->log_count;
         history++) {
        scenario->tally->expired_logs +=
            history->log != NULL && log_offsets(history->log).start > 0;
        scenario->tally->logs_without_tombstones += history->keyed.removed_tombstones > 0;
        scenario->tally->cut_logs += history->stored_start_offset > 0;
    }
    scenario->media = rig_stop(&scenario->rig);
    scenario->tally->crashes_while_cleaning += media_count_names(&scenario->media, ".cleaning") > 0;
    scenario->now_ns = machine->now_ns + SECOND_NS;
    scenario->tally->failed_flushes += machine->failed_flushes;
    scenario->tally->refused_writes += machine->refused_writes;
    scenario->lost_unflushed = scenario->lost_unflushed || machine->failed_flushes > 0;
    for (size_t i = 0; i < scenario->log_count; i++)
        scenario->logs[i].log = NULL;
    if (dice_one_in(&scenario->dice, 3)) {
        scenario->tally->kills += machine->crashed;
        return;
    }
    media_lose_power(&scenario->media, &scenario->dice);
    scenario->tally->power_losses++;
    scenario->lost_unflushed = true;
}

static void run_with_faults(struct scenario *scenario)
{
    struct dice *dice = &scenario->dice;
    struct machine *machine = &scenario->rig.machine;
    bool disk_fills = dice_one_in(dice, 5);

    if (start(scenario, true)) {
        machine->faults.short_write_chances = dice_one_in(dice, 3) ? 4 : 0;
        machine->faults.failed_flush_chances = dice_one_in(dice, 6) ? 60 : 0;
        machine->calls_until_crash = dice_scaled(dice, 20, 3000);
        for (int64_t left = dice_between(dice, 1, MAX_ACTIONS);
             left > 0 && !machine->crashed && scenario->problem == NULL; left--)
            act(scenario, disk_fills);
        if (!dice_one_in(dice, 6))
            machine_crash(machine);
    }
    stop(scenario);
}

static void check_progress(struct scenario *scenario, struct history *history)
{
    for (int waits = 0; waits < 100 && log_room(history->log) != LOG_ROOM_NOW; waits++)
        rig_wait(&scenario->rig, SECOND_NS / 10);
    note(scenario, log_room(history->log) == LOG_ROOM_NOW
                       ? history_append(history, LARGE_BATCH_BYTES)
                       : "appends did not resume");
    for (int waits = 0; waits < 100 && history->acknowledged_offset < log_offsets(history->log).end;
         waits++)
        rig_wait(&scenario->rig, SECOND_NS / 10);
    if (history->acknowledged_offset < log_offsets(history->log).end)
        note(scenario, "an append was never committed");
    note(scenario, history_check_all(history));
    scenario->tally->acknowledged_batches += (int64_t)history->batches.count;
}

/* The disk fills and is freed, but nothing else goes wrong. */
static void run_to_the_end(struct scenario *scenario)
{
    if (start(scenario, false)) {
        for (int left = MAX_ACTIONS / 5; left > 0 && scenario->problem == NULL; left--)
            act(scenario, true);
        scenario->rig.machine.faults.capacity_bytes = CAPACITY_BYTES;
        for (struct history *history = scenario->logs;
             history < scenario->logs + scenario->log_count; history++)
            if (history->log != NULL && scenario->problem == NULL)
                check_progress(scenario, history);
    }
    stop(scenario);
}

const char *scenario_run(uint64_t seed, struct faults sabotage, struct tally *tally)
{
    struct scenario scenario = {{seed}, sabotage, tally};
    struct dice *dice = &scenario.dice;

    media_init(&scenario.media);
    scenario.options.folder_count = dice_between(dice, 1, RIG_MAX_FOLDERS);
    scenario.options.floor_bytes = dice_one_in(dice, 2) ? 0 : MIB;
    scenario.log_count = dice_between(dice, 1, MAX_LOGS);
    scenario.largest_batch_bytes =
        dice_one_in(dice, 2) ? LARGE_BATCH_BYTES : dice_scaled(dice, 64, 64 * KIB);
    for (size_t i = 0; i < scenario.log_count; i++)
        invent_log(&scenario, i);
    for (int run = 0; run < RUNS && scenario.problem == NULL; run++)
        run_with_faults(&scenario);
    if (scenario.problem == NULL)
        run_to_the_end(&scenario);
    for (size_t i = 0; i < scenario.log_count; i++)
        history_free(&scenario.logs[i]);
    media_free(&scenario.media);
    return scenario.problem;
}
