/* Deleting records, and what goes on at the free-space floor. */
#include "fixture.h"
#include "millrace/base/logger.h"

static const int64_t FLOOR_BYTES = 4 * MIB;

struct answer {
    struct log_delete_records cut;
    int count;
    bool stored;
};

static void on_cut(struct log_delete_records *cut, bool stored)
{
    struct answer *answer = CONTAINER_OF(cut, struct answer, cut);

    answer->count++;
    answer->stored = stored;
}

static void begin_with_a_megabyte(struct story *story, bool essential)
{
    story_init(story, 256 * KIB, 0);
    story->options.floor_bytes = FLOOR_BYTES;
    story->history.essential = essential;
    story_begin(story);
    story_append(story, 100, 10 * KIB);
    story_wait(story, 3000);
}

static void deleting_everything_frees_a_full_disk(void **state)
{
    static const int64_t free_bytes[] = {FLOOR_BYTES - 100 * KIB, 0};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(free_bytes); i++) {
        struct story story;

        begin_with_a_megabyte(&story, false);
        story_leave_free(&story, free_bytes[i]);

        struct log *log = story.history.log;
        int64_t end = log_offsets(log).end;

        assert_int_equal(log_room(log), LOG_ROOM_DISK_FULL);
        history_delete_below(&story.history, end);
        story_wait(&story, 3000);
        assert_int_equal(story.history.stored_start_offset, end);
        assert_int_equal(log_usage(log).size_bytes, 0);
        assert_int_equal(story_count_files(&story, ".log"), 1);
        assert_true(storage_folder_space(story.rig.shards[0].storage, 0).free_bytes >
                    free_bytes[i] + 900 * KIB);
        story_end(&story);
    }
}

static void a_cut_that_cannot_be_stored_is_answered_once(void **state)
{
    struct answer answer = {{1, on_cut}};
    struct story story;

    (void)state;
    begin_with_a_megabyte(&story, false);
    story.rig.machine.faults.capacity_bytes = 0;
    log_delete_below(story.history.log, &answer.cut);
    assert_int_equal(answer.count, 0);
    story_wait(&story, 5000);
    assert_int_equal(answer.count, 1);
    story_end(&story);
    assert_true(answer.count == 1 && !answer.stored);
}

static void an_essential_log_goes_on_down_to_half_of_the_floor(void **state)
{
    struct story story;

    (void)state;
    begin_with_a_megabyte(&story, true);
    story_leave_free(&story, FLOOR_BYTES);
    for (int refusals = 0; refusals < 5; refusals++) {
        while (log_room(story.history.log) != LOG_ROOM_DISK_FULL)
            story_append(&story, 1, 10 * KIB);
        story_wait(&story, 2000);
    }
    assert_in_range(storage_folder_space(story.rig.shards[0].storage, 0).free_bytes,
                    FLOOR_BYTES * 3 / 8, FLOOR_BYTES * 5 / 8);
    assert_int_equal(story.rig.machine.refused_writes, 0);
    story_end(&story);
}

static void retention_needs_the_delete_policy(void **state)
{
    struct story story;

    (void)state;
    begin_with_a_megabyte(&story, false);

    struct topic_config config = story.history.config;

    config.retention_ms = config.retention_bytes = 1;
    config.cleanup_policy = 0;
    history_reconfigure(&story.history, config);
    story_wait(&story, 5000);
    assert_int_equal(log_offsets(story.history.log).start, 0);
    config.cleanup_policy = CLEANUP_DELETE;
    history_reconfigure(&story.history, config);
    story_wait(&story, 5000);
    assert_int_equal(log_usage(story.history.log).size_bytes, 0);
    story_end(&story);
}

static void a_full_index_rolls_its_segment(void **state)
{
    struct story story;

    (void)state;
    story_init(&story, GIB, 0);
    story.history.config.segment_index_bytes = 60;
    story_begin(&story);
    story_append(&story, 60, KIB);
    story_wait(&story, 3000);
    assert_in_range(story_count_files(&story, ".log"), 60 / 8, 60 / 5);

    const struct media *media = &story.rig.machine.media;

    VECTOR_EACH(folder, &media->nodes)
        VECTOR_EACH(name, &(*folder)->names)
            if (strstr(name->text, "index") != NULL)
                assert_in_range(media->nodes.items[name->node]->content.size, 0, 60);
    story_end(&story);
}

static void preallocation_can_start_with_the_first_write(void **state)
{
    (void)state;
    for (int eager = 0; eager < 2; eager++) {
        struct story story;

        story_init(&story, 8 * MIB, 0);
        story.faults.capacity_bytes = 4 * GIB;
        story.history.config.preallocate = eager;
        story_begin(&story);

        int64_t before = story.rig.machine.media.used_bytes;

        story_append(&story, 1, 100);
        story_wait(&story, 3000);
        assert_int_equal((story.rig.machine.media.used_bytes - before) / MIB, eager ? 8 : 0);
        story_end(&story);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(deleting_everything_frees_a_full_disk),
        cmocka_unit_test(a_cut_that_cannot_be_stored_is_answered_once),
        cmocka_unit_test(an_essential_log_goes_on_down_to_half_of_the_floor),
        cmocka_unit_test(retention_needs_the_delete_policy),
        cmocka_unit_test(a_full_index_rolls_its_segment),
        cmocka_unit_test(preallocation_can_start_with_the_first_write),
    };

    logger_set_level(LOGGER_SILENT);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
