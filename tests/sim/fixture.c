#include "fixture.h"

void story_init(struct story *story, int64_t segment_bytes, int key_count)
{
    *story = (struct story){
        .dice = {1},
        .options = {1, 1, MIB, 4, .cleaner = {true, 100, MIB, INT64_MAX}},
        .faults = {.capacity_bytes = 64 * MIB},
        .history = {{{{1}}}, "t", history_config(segment_bytes, 256), .keyed = {key_count}},
    };
}

void story_begin(struct story *story)
{
    struct media media;

    media_init(&media);
    story_start(story, media, 0);
}

void story_start(struct story *story, struct media media, int64_t calls_until_crash)
{
    struct machine *machine = &story->rig.machine;

    machine_init(machine, &story->dice, media, story->faults, machine->now_ns);
    machine->calls_until_crash = calls_until_crash;
    assert_true(history_start(&story->history, 1, &story->rig, story->options));
}

void story_end(struct story *story)
{
    struct media media = rig_stop(&story->rig);

    media_free(&media);
    history_free(&story->history);
}

void story_assert(const char *problem)
{
    if (problem != NULL)
        fail_msg("%s", problem);
}

void story_wait(struct story *story, int64_t duration_ms)
{
    rig_wait(&story->rig, duration_ms * NS_PER_MS);
}

void story_append(struct story *story, int batches, int64_t size_bytes)
{
    struct log *log = story->history.log;

    for (int i = 0; i < batches; i++) {
        while (log_room(log) == LOG_ROOM_LATER)
            story_wait(story, 10);
        assert_int_equal(log_room(log), LOG_ROOM_NOW);
        story_assert(history_append(&story->history, size_bytes));
    }
    while (log_offsets(log).durable < log_offsets(log).end)
        story_wait(story, 10);
}

void story_leave_free(struct story *story, int64_t free_bytes)
{
    struct machine *machine = &story->rig.machine;

    machine->faults.capacity_bytes = machine->media.used_bytes + free_bytes;
    story_wait(story, 2000);
}

int story_count_files(const struct story *story, const char *suffix)
{
    return media_count_names(&story->rig.machine.media, suffix);
}
