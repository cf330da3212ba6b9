/*
 * Runs seeds of the simulated cluster. MILLRACE_SEEDS says how many, and MILLRACE_FIRST_SEED from
 * which. MILLRACE_SEED runs one seed alone, and prints what happens in it.
 */
#include "world.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { DEFAULT_SEEDS = 300, ENOUGH_SEEDS = 100, FAILURES_SHOWN = 5 };

static int kind_of(uint64_t seed)
{
    return (seed >= FIRST_SEED_WITH_TRANSACTIONS) + (seed >= FIRST_SEED_WITH_SINGLE_FAULTS);
}

/* Returns how many it ran, which is none if the seeds that were asked for are of another kind. */
static uint64_t run_seeds(uint64_t usual_first, uint64_t usual_count)
{
    uint64_t first = number_from("MILLRACE_SEED", number_from("MILLRACE_FIRST_SEED", usual_first));
    uint64_t count = is_verbose ? 1 : number_from("MILLRACE_SEEDS", usual_count);
    int failures = 0;
    char problem[512];

    tally = (struct tally){0};
    if (kind_of(first) != kind_of(usual_first))
        return 0;
    for (uint64_t seed = first; seed < first + count && failures < FAILURES_SHOWN; seed++) {
        (seed >= FIRST_SEED_WITH_SINGLE_FAULTS ? single_faults_run : world_run)(seed, problem);
        if (problem[0] != '\0')
            print_message("MILLRACE_SEED=%" PRIu64 ": %s\n", seed, problem);
        failures += problem[0] != '\0';
    }
    print_message(
        "%" PRId64 " records, %" PRId64 " elections (%" PRId64 " by the longest log), %" PRId64
        " power losses, %" PRId64 " wiped disks, %" PRId64 " flipped bits, %" PRId64
        " moves, %" PRId64 " commits that landed late\n",
        tally.acknowledged, tally.elections, tally.longest_log_elections, tally.power_losses,
        tally.wipes, tally.flipped_bits, tally.moves, tally.late_commits);
    assert_int_equal(failures, 0);
    return count;
}

static void no_acknowledged_record_is_lost_and_the_cluster_heals(void **state)
{
    (void)state;
    assert_true(run_seeds(1, DEFAULT_SEEDS) < ENOUGH_SEEDS ||
                (tally.longest_log_elections > 0 && tally.wipes > 0 && tally.flipped_bits > 0 &&
                 tally.moves > 0 && tally.late_commits > 0));
}

static void transactions_show_whole_or_not_at_all(void **state)
{
    uint64_t count = run_seeds(FIRST_SEED_WITH_TRANSACTIONS, DEFAULT_SEEDS / 2);

    (void)state;
    print_message("%" PRId64 " transactions committed, %" PRId64 " aborted, %" PRId64
                  " late requests refused\n",
                  tally.committed, tally.aborted, tally.late_refusals);
    assert_true(count < ENOUGH_SEEDS || (tally.committed > 0 && tally.aborted > 0 &&
                                         tally.late_refusals > 0 && tally.wipes > 0));
}

static void sick_brokers_step_aside_and_planned_changes_lose_nothing(void **state)
{
    uint64_t count = run_seeds(FIRST_SEED_WITH_SINGLE_FAULTS, DEFAULT_SEEDS / 3);

    (void)state;
    print_message("%" PRId64 " handovers, and %" PRId64
                  " times that writes resumed during a fault\n",
                  tally.handovers, tally.resumptions);
    for (int fault = 0; fault < HEALTH_FAULT_COUNT; fault++)
        assert_true(count < ENOUGH_SEEDS || tally.health_faults[fault] > 0);
    assert_true(count < ENOUGH_SEEDS || (tally.handovers > 0 && tally.resumptions > 0));
}

static void a_seed_replays_exactly(void **state)
{
    char problem[512];

    (void)state;
    for (uint64_t seed = 1; seed <= 4 && !is_verbose; seed++) {
        uint64_t trace = world_run(seed, problem);

        assert_int_not_equal(trace, world_run(seed + 1, problem));
        assert_int_equal(trace, world_run(seed, problem));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sick_brokers_step_aside_and_planned_changes_lose_nothing),
        cmocka_unit_test(transactions_show_whole_or_not_at_all),
        cmocka_unit_test(no_acknowledged_record_is_lost_and_the_cluster_heals),
        cmocka_unit_test(a_seed_replays_exactly),
    };

    worlds_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
