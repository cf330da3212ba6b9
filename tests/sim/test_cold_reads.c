/* Reads that miss the page cache: how many are at the disk at once, and what they wait for. */
#include "fixture.h"
#include "millrace/base/logger.h"

enum { BATCH_BYTES = 64 * KIB, SEGMENT_BYTES = 24 * MIB, MAX_READS = 100 };

struct test_read {
    struct log_read read;
    bool is_done;
};

struct test {
    struct fixture fixture;
    struct machine *machine;
    struct test_read reads[MAX_READS];
    int64_t most_reads; /* that were at the disk at once */
    int64_t most_loads;
};

/* A log of one sealed segment and one active one, of which nothing is in memory. */
static int set_up(void **state)
{
    struct test *test = *state = NEW(struct test);
    struct fixture *fixture = &test->fixture;

    fixture_init(fixture, SEGMENT_BYTES, 0);
    fixture->options.cache_bytes = 64 * MIB;
    fixture->options.max_open_files = 100;
    fixture->faults.capacity_bytes = GIB;
    fixture->faults.page_cache = PAGE_CACHE_COLD;
    fixture_begin(fixture);
    fixture_append(fixture, (SEGMENT_BYTES + 4 * MIB) / BATCH_BYTES, BATCH_BYTES - KIB);
    fixture_start(fixture, harness_stop(&fixture->harness), 0);
    test->machine = &fixture->harness.machine;
    test->machine->waiting_reads = 0;
    return 0;
}

static int tear_down(void **state)
{
    struct test *test = *state;

    fixture_end(&test->fixture);
    free(test);
    return 0;
}

static void on_read(struct log_read *read)
{
    CONTAINER_OF(read, struct test_read, read)->is_done = true;
}

/* Starts a read from the batch whose number is `position / BATCH_BYTES`. */
static void start_read(struct test *test, int number, int64_t position, int64_t max_bytes)
{
    const struct history *history = &test->fixture.history;

    test->reads[number] = (struct test_read){
        .read = {.offset = history->batches.items[position / BATCH_BYTES].base_offset,
                 .max_bytes = max_bytes,
                 .at_least_one = true,
                 .done = on_read}};
    log_read_stored(history->log, &test->reads[number].read);
}

static int64_t count_at_disk(const struct test *test, enum disk_action action)
{
    int64_t count = 0;

    VECTOR_EACH(request, &test->machine->disk_requests)
        count += request->operation->action == action;
    return count;
}

static void step(struct test *test)
{
    assert_true(test->machine->now_ns < 100 * NS_PER_SECOND);
    machine_step(test->machine, test->machine->now_ns + NS_PER_SECOND);
    test->most_reads = MAX(test->most_reads, count_at_disk(test, DISK_ACTION_READ));
    test->most_loads = MAX(test->most_loads, count_at_disk(test, DISK_ACTION_LOAD));
}

/* Waits for a read, and compares its bytes with what was appended. */
static void finish_read(struct test *test, int number)
{
    const struct history *history = &test->fixture.history;
    struct disk *disk = test->fixture.harness.disk;
    struct log_read *read = &test->reads[number].read;

    while (!test->reads[number].is_done)
        step(test);
    assert_int_equal(read->status, READ_OK);
    assert_true(read->bytes.size_bytes > MAX(read->max_bytes - BATCH_BYTES, 0));

    struct piece piece = read->bytes.pieces.items[0];
    uint8_t *bytes = memory_allocate(piece.size_bytes);

    if (piece.buffer != NULL)
        memcpy(bytes, piece.buffer->data + piece.position, piece.size_bytes);
    else
        disk->read(disk, piece.file, bytes, piece.size_bytes, piece.position);
    assert_memory_equal(bytes,
                        history_batch(history, history_find_batch(history, read->offset)).data,
                        piece.size_bytes);
    free(bytes);
    log_bytes_release(&read->bytes, disk);
}

/* Starts a read, and makes the disk take that long over the first thing that it is asked for. */
static void start_slow_read(struct test *test, int number, int64_t duration_ms)
{
    start_read(test, number, 0, 1);
    while (count_at_disk(test, DISK_ACTION_READ) == 0)
        step(test);
    VECTOR_EACH(request, &test->machine->disk_requests)
        if (request->operation->action == DISK_ACTION_READ)
            request->due_ns = test->machine->now_ns + duration_ms * NS_PER_MS;
}

static void small_reads_are_at_the_disk_together_up_to_a_limit(void **state)
{
    struct test *test = *state;

    for (int i = 0; i < MAX_READS; i++)
        start_read(test, i, (int64_t)i * 4 * BATCH_BYTES, 1);
    for (int i = 0; i < MAX_READS; i++)
        finish_read(test, i);
    assert_int_equal(test->most_reads, 32);
    assert_int_equal(test->machine->waiting_reads, 0);
}

static void a_slow_read_holds_up_no_other(void **state)
{
    struct test *test = *state;

    start_slow_read(test, 0, 20000);
    start_read(test, 1, 10 * MIB, 1);
    start_read(test, 2, 20 * MIB, MIB);
    start_read(test, 3, SEGMENT_BYTES + MIB, MIB); /* which is read directly */
    for (int i = 1; i <= 3; i++)
        finish_read(test, i);
    assert_false(test->reads[0].is_done);
    finish_read(test, 0);
    assert_int_equal(test->machine->waiting_reads, 0);
}

static void a_drain_keeps_little_at_the_disk(void **state)
{
    struct test *test = *state;

    for (int i = 0; i < 10; i++)
        start_read(test, i, (int64_t)i * 2 * MIB, MIB);
    for (int i = 0; i < 10; i++)
        finish_read(test, i);
    assert_int_equal(test->most_loads, 3);
    assert_int_equal(test->machine->waiting_reads, 0);
}

static void a_large_read_is_followed_by_read_ahead(void **state)
{
    struct test *test = *state;

    start_read(test, 0, 0, MIB);
    finish_read(test, 0);
    for (int64_t position = MIB; position < 20 * MIB; position += MIB) {
        fixture_wait(&test->fixture, 200);
        /* A disk that completes nothing shows that the bytes were there already. */
        test->machine->faults.is_hung = true;
        start_read(test, 0, position, MIB);
        finish_read(test, 0);
        test->machine->faults.is_hung = false;
    }
    assert_int_equal(test->machine->waiting_reads, 0);
}

static void a_read_that_never_ends_is_a_hung_disk(void **state)
{
    struct test *test = *state;
    struct storage *storage = test->fixture.harness.shards[0].storage;
    const struct folder *folder;

    fixture_wait(&test->fixture, 5000);
    assert_int_equal(storage_check_condition(storage, &folder), DISK_HEALTHY);
    start_slow_read(test, 0, 20000);
    storage_check_condition(storage, &folder);
    assert_int_equal(storage_check_condition(storage, &folder), DISK_HUNG);
    finish_read(test, 0);
    assert_int_equal(storage_check_condition(storage, &folder), DISK_HEALTHY);
}

/* The read was given the old segment, so it must not come back to find the cleaned file. */
static void compaction_finishes_a_waiting_read_before_it_replaces_the_file(void **state)
{
    struct test *test = *state = NEW(struct test);
    struct fixture *fixture = &test->fixture;

    fixture_init(fixture, 64 * KIB, 4);
    fixture->options.max_open_files = 1;
    fixture->faults.page_cache = PAGE_CACHE_COLD;
    fixture_begin(fixture);
    fixture_append(fixture, 200, KIB);
    fixture_start(fixture, harness_stop(&fixture->harness), 0);
    test->machine = &fixture->harness.machine;
    /* Only one segment's file can be kept open, and this read of another takes that place. */
    start_read(test, 0, (int64_t)150 * BATCH_BYTES, 1);
    finish_read(test, 0);
    start_slow_read(test, 0, 20000);

    struct topic_config config = fixture->history.config;

    config.cleanup_policy = CLEANUP_COMPACT;
    config.max_compaction_lag_ms = 1;
    history_reconfigure(&fixture->history, config);
    fixture_wait(fixture, 15000);
    assert_true(log_usage(fixture->history.log).size_bytes < 100 * KIB);
    assert_false(test->reads[0].is_done);
    finish_read(test, 0);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(small_reads_are_at_the_disk_together_up_to_a_limit),
        TEST(a_slow_read_holds_up_no_other),
        TEST(a_drain_keeps_little_at_the_disk),
        TEST(a_large_read_is_followed_by_read_ahead),
        TEST(a_read_that_never_ends_is_a_hung_disk),
        cmocka_unit_test_teardown(compaction_finishes_a_waiting_read_before_it_replaces_the_file,
                                  tear_down),
    };

    logger_set_level(LOGGER_SILENT);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
