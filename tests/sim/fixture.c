/* The fixture always uses seed 1, so a scripted test behaves the same in every run. */
#include "fixture.h"

void fixture_init(struct fixture *fixture, int64_t segment_bytes, int key_count)
{
    *fixture = (struct fixture){
        .rng = {1},
        .options = {.shard_count = 1,
                    .folder_count = 1,
                    .cache_bytes = MIB,
                    .max_open_files = 4,
                    .cleaner = {true, 100, MIB, INT64_MAX}},
        .faults = {.capacity_bytes = 64 * MIB},
        .history = {.id = {.topic_id = {{1}}},
                    .topic = "t",
                    .config = history_config(segment_bytes, 256),
                    .keyed = {key_count}},
    };
}

void fixture_begin(struct fixture *fixture)
{
    struct media media;

    media_init(&media);
    fixture_start(fixture, media, 0);
}

void fixture_start(struct fixture *fixture, struct media media, int64_t calls_until_crash)
{
    struct machine *machine = &fixture->harness.machine;

    machine_init(machine, &fixture->rng, media, fixture->faults, machine->now_ns);
    machine->calls_until_crash = calls_until_crash;
    assert_true(history_start(&fixture->history, 1, &fixture->harness, fixture->options));
}

void fixture_end(struct fixture *fixture)
{
    struct media media = harness_stop(&fixture->harness);

    media_free(&media);
    history_free(&fixture->history);
}

void fixture_assert(const char *problem)
{
    if (problem != NULL)
        fail_msg("%s", problem);
}

void fixture_wait(struct fixture *fixture, int64_t duration_ms)
{
    harness_wait(&fixture->harness, duration_ms * NS_PER_MS);
}

void fixture_append(struct fixture *fixture, int batches, int64_t size_bytes)
{
    struct log *log = fixture->history.log;

    for (int i = 0; i < batches; i++) {
        while (log_room(log) == LOG_ROOM_LATER)
            fixture_wait(fixture, 10);
        assert_int_equal(log_room(log), LOG_ROOM_NOW);
        fixture_assert(history_append(&fixture->history, size_bytes));
    }
    while (log_offsets(log).durable < log_offsets(log).end)
        fixture_wait(fixture, 10);
}

void fixture_leave_free(struct fixture *fixture, int64_t free_bytes)
{
    struct machine *machine = &fixture->harness.machine;

    machine->faults.capacity_bytes = machine->media.used_bytes + free_bytes;
    fixture_wait(fixture, 2000);
}

int fixture_count_files(const struct fixture *fixture, const char *suffix)
{
    return media_count_names(&fixture->harness.machine.media, suffix);
}
