/*
 * Counts the disk reads of an uncached lookup, which must hardly grow when the log is ten times as
 * long.
 */
#include "history.h"
#include "millrace/base/logger.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { BATCHES = 2000, BATCH_BYTES = 900, LOOKUPS = 200 };

struct cost {
    int64_t reads;
    int64_t bytes;
};

static void start(struct harness *harness, struct rng *rng, struct media media,
                  struct history *history, bool keeps_files)
{
    machine_init(&harness->machine, rng, media,
                 (struct faults){.capacity_bytes = GIB, .page_cache = PAGE_CACHE_WARM}, 0);
    assert_true(history_start(history, 1, harness,
                              (struct harness_options){.shard_count = 1,
                                                       .folder_count = 1,
                                                       .cache_bytes = 64 * MIB,
                                                       .max_open_files = 4,
                                                       .keeps_no_files = !keeps_files}));
}

static void look_up(struct history *history, int64_t offset, bool by_time)
{
    byte_vector bytes = {0};

    if (by_time)
        assert_true(harness_search(history->harness, history->log,
                                   (struct log_search){.timestamp = 10 * offset})
                        .found_offset >= 0);
    else
        assert_int_equal(
            harness_read(history->harness, history->log,
                         (struct log_read){.offset = offset, .max_bytes = 1, .at_least_one = true},
                         &bytes),
            READ_OK);
    VECTOR_FREE(&bytes);
}

static struct cost measure(int batches, int64_t segment_bytes, bool by_time, bool keeps_files)
{
    struct history history = {
        .id = {.topic_id = {{1}}}, .topic = "t", .config = history_config(segment_bytes, 4096)};
    struct rng rng = {1};
    struct media media;
    struct harness harness;

    media_init(&media);
    start(&harness, &rng, media, &history, keeps_files);
    for (int i = 0; i < batches; i++)
        assert_null(history_append(&history, BATCH_BYTES));
    start(&harness, &rng, harness_stop(&harness), &history, keeps_files);
    /* The first pass includes each index's one check against its checksum. */
    for (int pass = 0; pass < 2; pass++) {
        harness.machine.reads = harness.machine.read_bytes = 0;
        for (int i = 0; i < LOOKUPS; i++)
            look_up(&history, log_offsets(history.log).end * i / LOOKUPS, by_time);
    }

    struct cost cost = {.reads = harness.machine.reads, .bytes = harness.machine.read_bytes};

    media = harness_stop(&harness);
    media_free(&media);
    history_free(&history);
    return cost;
}

static void assert_same_cost(int64_t segment_bytes, int64_t extra_reads)
{
    for (int by_time = 0; by_time < 2; by_time++) {
        struct cost shorter = measure(BATCHES, segment_bytes, by_time, false);
        struct cost longer = measure(10 * BATCHES, segment_bytes, by_time, false);

        assert_true(shorter.reads > LOOKUPS);
        assert_in_range(longer.bytes, 1, shorter.bytes * 11 / 10);
        assert_in_range(longer.reads, 1, shorter.reads + LOOKUPS * extra_reads);
    }
}

static void ten_times_the_segments_cost_the_same(void **state)
{
    (void)state;
    assert_same_cost(256 * KIB, 1);
}

static void a_segment_ten_times_as_long_costs_a_few_index_entries_more(void **state)
{
    (void)state;
    assert_same_cost(GIB, 16); /* a lookup by time makes four bisections, each four steps longer */
}

static void a_small_segment_keeps_its_indexes_and_costs_one_read(void **state)
{
    (void)state;
    for (int by_time = 0; by_time < 2; by_time++)
        assert_in_range(measure(BATCHES, GIB, by_time, true).reads, LOOKUPS, LOOKUPS * 11 / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ten_times_the_segments_cost_the_same),
        cmocka_unit_test(a_segment_ten_times_as_long_costs_a_few_index_entries_more),
        cmocka_unit_test(a_small_segment_keeps_its_indexes_and_costs_one_read),
    };

    logger_set_level(LOGGER_SILENT);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
