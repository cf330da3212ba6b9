/*
 * Storage on the simulated disk. MILLRACE_SEEDS sets how many seeds run (400), from
 * MILLRACE_FIRST_SEED (1). A single seed runs with the broker's log on.
 */
#include "millrace/base/logger.h"
#include "scenario.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { SEEDS_TO_NOTICE = 300, SEEDS_TO_REACH_EVERYTHING = 50 };

static uint64_t from_environment(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);

    return text != NULL ? strtoull(text, NULL, 10) : otherwise;
}

static void no_acknowledged_record_is_lost(void **state)
{
    uint64_t first = from_environment("MILLRACE_FIRST_SEED", 1),
             count = from_environment("MILLRACE_SEEDS", 400);
    struct tally tally = {0};

    (void)state;
    logger_set_level(count == 1 ? LOGGER_INFO : LOGGER_SILENT);
    for (uint64_t seed = first; seed < first + count; seed++) {
        const char *problem = scenario_run(seed, (struct faults){0}, &tally);

        if (problem != NULL)
            fail_msg("seed %" PRIu64 ": %s", seed, problem);
    }
    logger_set_level(LOGGER_SILENT);
    print_message("%" PRIu64 " seeds: %" PRId64 " batches, %" PRId64 " power losses, %" PRId64
                  " kills, %" PRId64 " failed flushes, %" PRId64 " writes to a full disk, %" PRId64
                  " crashes while compacting\n",
                  count, tally.acknowledged_batches, tally.power_losses, tally.kills,
                  tally.failed_flushes, tally.refused_writes, tally.crashes_while_cleaning);
    if (count >= SEEDS_TO_REACH_EVERYTHING)
        assert_true(tally.power_losses && tally.kills && tally.crashes_in_recovery &&
                    tally.failed_flushes && tally.refused_writes && tally.refused_appends &&
                    tally.expired_logs && tally.logs_with_deleted_records &&
                    tally.logs_without_tombstones && tally.crashes_while_cleaning &&
                    tally.deleted_logs);
}

static void assert_noticed(struct faults sabotage)
{
    struct tally tally = {0};

    for (uint64_t seed = 1; seed <= SEEDS_TO_NOTICE; seed++)
        if (scenario_run(seed, sabotage, &tally) != NULL)
            return;
    fail_msg("no seed noticed");
}

static void without_the_flush_it_fails(void **state)
{
    (void)state;
    assert_noticed((struct faults){.ignore_flushes = true});
    assert_noticed((struct faults){.ignore_durable_writes = true});
}

static void without_folder_syncs_it_fails(void **state)
{
    (void)state;
    assert_noticed((struct faults){.ignore_folder_syncs = true});
}

static void without_file_locks_it_fails(void **state)
{
    (void)state;
    assert_noticed((struct faults){.ignore_locks = true});
}

static void without_the_flush_before_a_swap_it_fails(void **state)
{
    (void)state;
    assert_noticed((struct faults){.ignore_draft_flushes = true});
}

static void a_seed_replays_exactly(void **state)
{
    struct tally first = {0}, second = {0};

    (void)state;
    assert_null(scenario_run(3, (struct faults){0}, &first));
    assert_null(scenario_run(3, (struct faults){0}, &second));
    assert_memory_equal(&first, &second, sizeof(first));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_acknowledged_record_is_lost),
        cmocka_unit_test(without_the_flush_it_fails),
        cmocka_unit_test(without_folder_syncs_it_fails),
        cmocka_unit_test(without_file_locks_it_fails),
        cmocka_unit_test(without_the_flush_before_a_swap_it_fails),
        cmocka_unit_test(a_seed_replays_exactly),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
