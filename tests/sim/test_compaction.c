/* When the cleaner works and when it rests. The seeded scenarios check that it loses nothing. */
#include "fixture.h"
#include "millrace/base/logger.h"

enum { KEYS = 40, BATCHES = 150, BATCH_BYTES = 200, MINUTE_MS = 60 * 1000 };

/* Sealed segments with many versions of each key, and a config that would clean them at once. */
static struct topic_config fill(struct story *story)
{
    story_begin(story);
    story_append(story, BATCHES, BATCH_BYTES);
    story_wait(story, 3000);

    struct topic_config config = story->history.config;

    config.cleanup_policy = CLEANUP_COMPACT;
    config.max_compaction_lag_ms = 1;
    return config;
}

static int64_t size_bytes(const struct story *story)
{
    return log_usage(story->history.log).size_bytes;
}

/* The log's last record is exempt. */
static int64_t count_stale(struct story *story)
{
    story_assert(history_check_all(&story->history));
    return survivors_count_stale(&story->history, log_offsets(story->history.log).end - 1);
}

static int64_t reads_in(struct story *story, int64_t duration_ms)
{
    int64_t before = story->rig.machine.reads;

    story_wait(story, duration_ms);
    return story->rig.machine.reads - before;
}

static void it_ends_with_one_record_a_key_whatever_the_map_holds(void **state)
{
    static const int64_t map_bytes[] = {MIB, 400, 1};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(map_bytes); i++) {
        struct story story;

        story_init(&story, 8 * KIB, KEYS);
        story.options.cleaner.map_bytes = map_bytes[i];
        history_reconfigure(&story.history, fill(&story));
        assert_true(story_count_files(&story, ".log") > 4);
        story_wait(&story, 10 * MINUTE_MS);
        assert_int_equal(count_stale(&story), 0);
        assert_int_equal(story_count_files(&story, ".log"), 2);
        assert_int_equal(story_count_files(&story, ".cleaning"), 0);
        assert_int_equal(reads_in(&story, MINUTE_MS), 0);
        story_start(&story, rig_stop(&story.rig), 0);
        assert_int_equal(reads_in(&story, MINUTE_MS), 0);
        story_end(&story);
    }
}

static void a_tombstone_stays_for_its_time_from_the_first_cleaning(void **state)
{
    struct story story;

    (void)state;
    story_init(&story, 8 * KIB, KEYS);

    struct topic_config config = fill(&story);

    config.delete_retention_ms = MINUTE_MS;
    story_wait(&story, 2 * MINUTE_MS);
    history_reconfigure(&story.history, config);
    story_wait(&story, MINUTE_MS - 1000);
    story_start(&story, rig_stop(&story.rig), 0);
    assert_true(count_stale(&story) > 0);
    assert_int_equal(story.history.keyed.removed_tombstones, 0);
    story_wait(&story, 10 * 1000);
    assert_int_equal(count_stale(&story), 0);
    story_end(&story);
}

static void young_records_and_a_small_dirty_share_are_left_alone(void **state)
{
    struct story story;

    (void)state;
    story_init(&story, 2 * KIB, KEYS);

    struct topic_config config = fill(&story);

    config.max_compaction_lag_ms = INT64_MAX;
    config.min_compaction_lag_ms = MINUTE_MS;
    config.min_cleanable_dirty_ppm = 900000;
    history_reconfigure(&story.history, config);
    assert_int_equal(reads_in(&story, MINUTE_MS - 10 * 1000), 0);
    assert_true(reads_in(&story, MINUTE_MS) > 0);
    story_append(&story, BATCHES / 10, BATCH_BYTES);
    story_wait(&story, 3000);
    assert_int_equal(reads_in(&story, 2 * MINUTE_MS), 0);
    config.min_cleanable_dirty_ppm = 100000;
    history_reconfigure(&story.history, config);
    assert_true(reads_in(&story, MINUTE_MS) > 0);
    story_end(&story);
}

static void cleaning_does_not_renew_a_segment_for_retention(void **state)
{
    struct story story;

    (void)state;
    story_init(&story, MIB, KEYS);

    struct topic_config config = fill(&story);
    int64_t old_end = log_offsets(story.history.log).end;

    config.cleanup_policy |= CLEANUP_DELETE;
    config.retention_ms = 4 * MINUTE_MS;
    history_reconfigure(&story.history, config);
    story_wait(&story, 2 * MINUTE_MS);
    story_append(&story, 5, BATCH_BYTES);
    story_wait(&story, MINUTE_MS);
    story_start(&story, rig_stop(&story.rig), 0);
    assert_int_equal(log_offsets(story.history.log).start, 0);
    story_wait(&story, MINUTE_MS + 5000);
    assert_int_equal(log_offsets(story.history.log).start, old_end);
    story_end(&story);
}

static void it_keeps_to_its_rate_and_still_stops_at_once(void **state)
{
    struct story story;

    (void)state;
    story_init(&story, MIB, KEYS);
    story.options.cleaner.max_bytes_per_second = 100;

    struct topic_config config = fill(&story);
    int64_t size = size_bytes(&story);

    /* It reads everything twice, so now it is writing its draft. */
    history_reconfigure(&story.history, config);
    story_wait(&story, size * 10 * 19 / 10);
    assert_int_equal(size_bytes(&story), size);

    int64_t stop_ns = story.rig.machine.now_ns;

    story_start(&story, rig_stop(&story.rig), 0);
    assert_in_range(story.rig.machine.now_ns - stop_ns, 0, 500 * NS_PER_MS);
    story_wait(&story, size * 10 * 3);
    assert_true(size_bytes(&story) < size / 2);
    story_end(&story);
}

static void it_waits_for_room_rather_than_fill_the_disk(void **state)
{
    struct story story;

    (void)state;
    story_init(&story, MIB, KEYS);
    story.options.floor_bytes = MIB;

    struct topic_config config = fill(&story);
    int64_t size = size_bytes(&story);

    story_leave_free(&story, 3 * MIB / 4);
    history_reconfigure(&story.history, config);
    story_wait(&story, MINUTE_MS);
    assert_int_equal(size_bytes(&story), size);
    assert_int_equal(story_count_files(&story, ".cleaning"), 0);
    /* Still below the floor, where compaction is the way out. */
    story_leave_free(&story, MIB - 8 * KIB);
    story_wait(&story, 2 * MINUTE_MS);
    assert_int_equal(count_stale(&story), 0);
    story_end(&story);
}

static void a_damaged_batch_leaves_the_log_as_it_was(void **state)
{
    struct story story;

    (void)state;
    story_init(&story, 8 * KIB, KEYS);

    struct topic_config config = fill(&story);
    struct media *media = &story.rig.machine.media;
    struct buffer *junk = buffer_create(8);
    int64_t size = size_bytes(&story);
    const char *name;
    int folder,
        node = media_find(media, STORY_LOG_PATH "/00000000000000000000.log", &folder, &name);

    memset(junk->data, 0x55, junk->capacity);
    media_change(media, media->nodes.items[node], (struct change){CHANGE_WRITE, 4000, junk});
    history_reconfigure(&story.history, config);
    assert_in_range(reads_in(&story, 10 * MINUTE_MS), 1, 12);
    assert_int_equal(size_bytes(&story), size);
    assert_false(log_is_offline(story.history.log));
    story_end(&story);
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
