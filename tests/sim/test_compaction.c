/*
 * When the log cleaner must run, and when it must not. test_storage.c checks that it loses nothing.
 */
#include "fixture.h"
#include "millrace/base/logger.h"

enum { KEYS = 40, BATCHES = 150, BATCH_BYTES = 200, MINUTE_MS = 60 * 1000 };

/*
 * Writes many versions of each key, and returns a config under which they would be cleaned at once.
 */
static struct topic_config fill(struct fixture *fixture)
{
    fixture_begin(fixture);
    fixture_append(fixture, BATCHES, BATCH_BYTES);
    fixture_wait(fixture, 3000);

    struct topic_config config = fixture->history.config;

    config.cleanup_policy = CLEANUP_COMPACT;
    config.max_compaction_lag_ms = 1;
    return config;
}

static int64_t size_bytes(const struct fixture *fixture)
{
    return log_usage(fixture->history.log).size_bytes;
}

/* The records that compaction has yet to remove. The log's last record is never removed. */
static int64_t count_stale(struct fixture *fixture)
{
    fixture_assert(history_check_all(&fixture->history));
    return compaction_model_count_stale(&fixture->history,
                                        log_offsets(fixture->history.log).end - 1);
}

static int64_t reads_in(struct fixture *fixture, int64_t duration_ms)
{
    int64_t before = fixture->harness.machine.reads;

    fixture_wait(fixture, duration_ms);
    return fixture->harness.machine.reads - before;
}

static void it_ends_with_one_record_a_key_whatever_the_map_holds(void **state)
{
    static const int64_t map_bytes[] = {MIB, 400, 1};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(map_bytes); i++) {
        struct fixture fixture;

        fixture_init(&fixture, 8 * KIB, KEYS);
        fixture.options.cleaner.map_bytes = map_bytes[i];
        history_reconfigure(&fixture.history, fill(&fixture));
        assert_true(fixture_count_files(&fixture, ".log") > 4);
        fixture_wait(&fixture, 10 * MINUTE_MS);
        assert_int_equal(count_stale(&fixture), 0);
        assert_int_equal(fixture_count_files(&fixture, ".log"), 2);
        assert_int_equal(fixture_count_files(&fixture, ".cleaning"), 0);
        assert_int_equal(reads_in(&fixture, MINUTE_MS), 0);
        fixture_start(&fixture, harness_stop(&fixture.harness), 0);
        assert_int_equal(reads_in(&fixture, MINUTE_MS), 0);
        fixture_end(&fixture);
    }
}

static void a_tombstone_stays_for_its_time_from_the_first_cleaning(void **state)
{
    struct fixture fixture;

    (void)state;
    fixture_init(&fixture, 8 * KIB, KEYS);

    struct topic_config config = fill(&fixture);

    config.delete_retention_ms = MINUTE_MS;
    fixture_wait(&fixture, 2 * MINUTE_MS);
    history_reconfigure(&fixture.history, config);
    fixture_wait(&fixture, MINUTE_MS - 1000);
    fixture_start(&fixture, harness_stop(&fixture.harness), 0);
    assert_true(count_stale(&fixture) > 0);
    assert_int_equal(fixture.history.keyed.removed_tombstones, 0);
    fixture_wait(&fixture, 10 * 1000);
    assert_int_equal(count_stale(&fixture), 0);
    fixture_end(&fixture);
}

static void young_records_and_a_small_dirty_share_are_left_alone(void **state)
{
    struct fixture fixture;

    (void)state;
    fixture_init(&fixture, 2 * KIB, KEYS);

    struct topic_config config = fill(&fixture);

    config.max_compaction_lag_ms = INT64_MAX;
    config.min_compaction_lag_ms = MINUTE_MS;
    config.min_cleanable_dirty_ppm = 900000;
    history_reconfigure(&fixture.history, config);
    assert_int_equal(reads_in(&fixture, MINUTE_MS - 10 * 1000), 0);
    assert_true(reads_in(&fixture, MINUTE_MS) > 0);
    fixture_append(&fixture, BATCHES / 10, BATCH_BYTES);
    fixture_wait(&fixture, 3000);
    assert_int_equal(reads_in(&fixture, 2 * MINUTE_MS), 0);
    config.min_cleanable_dirty_ppm = 100000;
    history_reconfigure(&fixture.history, config);
    assert_true(reads_in(&fixture, MINUTE_MS) > 0);
    fixture_end(&fixture);
}

static void cleaning_does_not_renew_a_segment_for_retention(void **state)
{
    struct fixture fixture;

    (void)state;
    fixture_init(&fixture, MIB, KEYS);

    struct topic_config config = fill(&fixture);
    int64_t old_end = log_offsets(fixture.history.log).end;

    config.cleanup_policy |= CLEANUP_DELETE;
    config.retention_ms = 4 * MINUTE_MS;
    history_reconfigure(&fixture.history, config);
    fixture_wait(&fixture, 2 * MINUTE_MS);
    fixture_append(&fixture, 5, BATCH_BYTES);
    fixture_wait(&fixture, MINUTE_MS);
    fixture_start(&fixture, harness_stop(&fixture.harness), 0);
    assert_int_equal(log_offsets(fixture.history.log).start, 0);
    fixture_wait(&fixture, MINUTE_MS + 5000);
    assert_int_equal(log_offsets(fixture.history.log).start, old_end);
    fixture_end(&fixture);
}

static void it_keeps_to_its_rate_and_still_stops_at_once(void **state)
{
    struct fixture fixture;

    (void)state;
    fixture_init(&fixture, MIB, KEYS);
    fixture.options.cleaner.max_bytes_per_second = 100;

    struct topic_config config = fill(&fixture);
    int64_t size = size_bytes(&fixture);

    /* It reads everything twice, so now it is writing its draft. */
    history_reconfigure(&fixture.history, config);
    fixture_wait(&fixture, size * 10 * 19 / 10);
    assert_int_equal(size_bytes(&fixture), size);

    int64_t stop_ns = fixture.harness.machine.now_ns;

    fixture_start(&fixture, harness_stop(&fixture.harness), 0);
    assert_in_range(fixture.harness.machine.now_ns - stop_ns, 0, 500 * NS_PER_MS);
    fixture_wait(&fixture, size * 10 * 3);
    assert_true(size_bytes(&fixture) < size / 2);
    fixture_end(&fixture);
}

static void it_waits_for_room_rather_than_fill_the_disk(void **state)
{
    struct fixture fixture;

    (void)state;
    fixture_init(&fixture, MIB, KEYS);
    fixture.options.floor_bytes = MIB;

    struct topic_config config = fill(&fixture);
    int64_t size = size_bytes(&fixture);

    fixture_leave_free(&fixture, 3 * MIB / 4);
    history_reconfigure(&fixture.history, config);
    fixture_wait(&fixture, MINUTE_MS);
    assert_int_equal(size_bytes(&fixture), size);
    assert_int_equal(fixture_count_files(&fixture, ".cleaning"), 0);
    /* Free space is still below the floor, but compaction may run there, since it frees space. */
    fixture_leave_free(&fixture, MIB - 8 * KIB);
    fixture_wait(&fixture, 2 * MINUTE_MS);
    assert_int_equal(count_stale(&fixture), 0);
    fixture_end(&fixture);
}

static void a_damaged_batch_leaves_the_log_as_it_was(void **state)
{
    struct fixture fixture;

    (void)state;
    fixture_init(&fixture, 8 * KIB, KEYS);

    struct topic_config config = fill(&fixture);
    struct media *media = &fixture.harness.machine.media;
    struct buffer *junk = buffer_create(8);
    int64_t size = size_bytes(&fixture);
    const char *name;
    int folder,
        node = media_find(media, FIXTURE_LOG_PATH "/00000000000000000000.log", &folder, &name);

    memset(junk->data, 0x55, junk->capacity);
    media_change(media, media->nodes.items[node],
                 (struct change){.kind = CHANGE_WRITE, .position = 4000, .bytes = junk});
    history_reconfigure(&fixture.history, config);
    assert_in_range(reads_in(&fixture, 10 * MINUTE_MS), 1, 12);
    assert_int_equal(size_bytes(&fixture), size);
    assert_false(log_is_offline(fixture.history.log));
    fixture_end(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_ends_with_one_record_a_key_whatever_the_map_holds),
        cmocka_unit_test(a_tombstone_stays_for_its_time_from_the_first_cleaning),
        cmocka_unit_test(young_records_and_a_small_dirty_share_are_left_alone),
        cmocka_unit_test(cleaning_does_not_renew_a_segment_for_retention),
        cmocka_unit_test(it_keeps_to_its_rate_and_still_stops_at_once),
        cmocka_unit_test(it_waits_for_room_rather_than_fill_the_disk),
        cmocka_unit_test(a_damaged_batch_leaves_the_log_as_it_was),
    };

    logger_set_level(LOGGER_SILENT);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
