/* Counts the checkpoints that a shard starts of its own accord, under different streams of writes.
 */
#include "history.h"
#include "storage/write_path.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { WRITING_MS = 25 * 1000, IDLE_MS = 3000, BATCH_BYTES = 200 };

struct counts {
    int64_t while_writing;
    int64_t afterwards;
};

static struct counts count_checkpoints(struct topic_config config, int64_t interval_ms)
{
    struct history history = {.id = {.topic_id = {{1}}}, .topic = "t", .config = config};
    struct harness_options options = {
        .shard_count = 1, .folder_count = 1, .cache_bytes = 256 * MIB, .max_open_files = 4};
    struct rng rng = {1};
    struct media media;
    struct harness harness;
    struct counts counts;

    media_init(&media);
    machine_init(&harness.machine, &rng, media, (struct faults){.capacity_bytes = 16 * GIB}, 0);
    assert_true(history_start(&history, 1, &harness, options));

    const struct shard_folder *shard_folder = history.log->shard_folder;
    int64_t first_lap = journal_lap(shard_folder);

    for (int64_t ms = 0; ms < WRITING_MS; ms += interval_ms) {
        harness_wait(&harness, interval_ms * NS_PER_MS);
        assert_null(history_append(&history, BATCH_BYTES));
    }
    counts.while_writing = journal_lap(shard_folder) - first_lap;
    harness_wait(&harness, IDLE_MS * NS_PER_MS);
    counts.afterwards = journal_lap(shard_folder) - first_lap - counts.while_writing;
    assert_false(checkpoint_has_changes(shard_folder));

    media = harness_stop(&harness);
    media_free(&media);
    history_free(&history);
    return counts;
}

static void steady_commits_put_checkpoints_off_until_they_stop(void **state)
{
    struct counts counts = count_checkpoints(history_config(GIB, 4096), 10);

    (void)state;
    assert_in_range(counts.while_writing, 2, 3);
    assert_int_equal(counts.afterwards, 1);
}

static void a_trickle_a_rolled_segment_or_unflushed_records_do_not(void **state)
{
    struct topic_config unflushed = history_config(GIB, 4096);

    (void)state;
    unflushed.durability = DURABILITY_WRITTEN;
    assert_in_range(count_checkpoints(history_config(GIB, 4096), 200).while_writing, 10, 25);
    assert_in_range(count_checkpoints(history_config(16 * KIB, 4096), 10).while_writing, 10, 25);
    assert_in_range(count_checkpoints(unflushed, 10).while_writing, 10, 25);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steady_commits_put_checkpoints_off_until_they_stop),
        cmocka_unit_test(a_trickle_a_rolled_segment_or_unflushed_records_do_not),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
