/*
 * DeleteRecords, retention, rolling and preallocation, and what happens when free space falls to
 * the floor that log.dir.min.free.bytes sets.
 */
#include "fixture.h"
#include "millrace/base/logger.h"

static const int64_t FLOOR_BYTES = 4 * MIB;

struct answer {
    struct log_delete_records deletion;
    int count;
    bool stored;
};

static void on_deleted(struct log_delete_records *deletion, bool stored)
{
    struct answer *answer = CONTAINER_OF(deletion, struct answer, deletion);

    answer->count++;
    answer->stored = stored;
}

static void begin_with_a_megabyte(struct fixture *fixture, bool essential)
{
    fixture_init(fixture, 256 * KIB, 0);
    fixture->options.floor_bytes = FLOOR_BYTES;
    fixture->history.essential = essential;
    fixture_begin(fixture);
    fixture_append(fixture, 100, 10 * KIB);
    fixture_wait(fixture, 3000);
}

static void deleting_everything_frees_a_full_disk(void **state)
{
    static const int64_t free_bytes[] = {FLOOR_BYTES - 100 * KIB, 0};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(free_bytes); i++) {
        struct fixture fixture;

        begin_with_a_megabyte(&fixture, false);
        fixture_leave_free(&fixture, free_bytes[i]);

        struct log *log = fixture.history.log;
        int64_t end = log_offsets(log).end;

        assert_int_equal(log_room(log), LOG_ROOM_DISK_FULL);
        history_delete_below(&fixture.history, end);
        fixture_wait(&fixture, 3000);
        assert_int_equal(fixture.history.stored_start_offset, end);
        assert_int_equal(log_usage(log).size_bytes, 0);
        assert_int_equal(fixture_count_files(&fixture, ".log"), 1);
        assert_true(storage_folder_space(fixture.harness.shards[0].storage, 0).free_bytes >
                    free_bytes[i] + 900 * KIB);
        fixture_end(&fixture);
    }
}

static void a_cut_that_cannot_be_stored_is_answered_once(void **state)
{
    struct answer answer = {.deletion = {1, on_deleted}};
    struct fixture fixture;

    (void)state;
    begin_with_a_megabyte(&fixture, false);
    fixture.harness.machine.faults.capacity_bytes = 0;
    log_delete_below(fixture.history.log, &answer.deletion);
    assert_int_equal(answer.count, 0);
    fixture_wait(&fixture, 5000);
    assert_int_equal(answer.count, 1);
    fixture_end(&fixture);
    assert_true(answer.count == 1 && !answer.stored);
}

static void an_essential_log_goes_on_down_to_half_of_the_floor(void **state)
{
    struct fixture fixture;

    (void)state;
    begin_with_a_megabyte(&fixture, true);
    fixture_leave_free(&fixture, FLOOR_BYTES);
    for (int refusals = 0; refusals < 5; refusals++) {
        while (log_room(fixture.history.log) != LOG_ROOM_DISK_FULL)
            fixture_append(&fixture, 1, 10 * KIB);
        fixture_wait(&fixture, 2000);
    }
    assert_in_range(storage_folder_space(fixture.harness.shards[0].storage, 0).free_bytes,
                    FLOOR_BYTES * 3 / 8, FLOOR_BYTES * 5 / 8);
    assert_int_equal(fixture.harness.machine.refused_writes, 0);
    fixture_end(&fixture);
}

static void retention_needs_the_delete_policy(void **state)
{
    struct fixture fixture;

    (void)state;
    begin_with_a_megabyte(&fixture, false);

    struct topic_config config = fixture.history.config;

    config.retention_ms = config.retention_bytes = 1;
    config.cleanup_policy = 0;
    history_reconfigure(&fixture.history, config);
    fixture_wait(&fixture, 5000);
    assert_int_equal(log_offsets(fixture.history.log).start, 0);
    config.cleanup_policy = CLEANUP_DELETE;
    history_reconfigure(&fixture.history, config);
    fixture_wait(&fixture, 5000);
    assert_int_equal(log_usage(fixture.history.log).size_bytes, 0);
    fixture_end(&fixture);
}

static void a_full_index_rolls_its_segment(void **state)
{
    struct fixture fixture;

    (void)state;
    fixture_init(&fixture, GIB, 0);
    fixture.history.config.segment_index_bytes = 60;
    fixture_begin(&fixture);
    fixture_append(&fixture, 60, KIB);
    fixture_wait(&fixture, 3000);
    assert_in_range(fixture_count_files(&fixture, ".log"), 60 / 8, 60 / 5);

    const struct media *media = &fixture.harness.machine.media;

    VECTOR_EACH(folder, &media->nodes)
        VECTOR_EACH(name, &(*folder)->names)
            if (strstr(name->text, "index") != NULL)
                assert_in_range(media->nodes.items[name->node]->content.size, 0, 60);
    fixture_end(&fixture);
}

static void preallocation_can_start_with_the_first_write(void **state)
{
    (void)state;
    for (int eager = 0; eager < 2; eager++) {
        struct fixture fixture;

        fixture_init(&fixture, 8 * MIB, 0);
        fixture.faults.capacity_bytes = 4 * GIB;
        fixture.history.config.preallocate = eager;
        fixture_begin(&fixture);

        int64_t before = fixture.harness.machine.media.used_bytes;

        fixture_append(&fixture, 1, 100);
        fixture_wait(&fixture, 3000);
        assert_int_equal((fixture.harness.machine.media.used_bytes - before) / MIB, eager ? 8 : 0);
        fixture_end(&fixture);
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
