/*
 * Producers of several kinds send to a model of a busy shard, which gathers their requests whenever
 * pace.c allows it.
 */
#include "../sim/rng.h"
#include "millrace/base/common.h"
#include "net/pace.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { STEP_US = 20, PERIOD_US = 2480, COMMIT_US = 300, THREADS_MAX = 8, SECOND_US = 1000000 };
enum { RUN_SECONDS = 30 };

struct producer {
    /* It has either threads that each wait for their reply and then pause, or a pace of its own. */
    int threads;
    int64_t pause_us;
    int64_t interval_us;
    bool is_random;
    int64_t in_flight_limit; /* 0 means 5 */
    int64_t size_bytes;
};

struct world {
    struct pace pace;
    struct rng rng;
    bool never_gathers;
    int64_t now_us, replied_us, commit_end_us;
    /* The number of requests at each stage. */
    int64_t unsent, unread, uncommitted, committing;
};

struct outcome {
    int64_t answered;
    int64_t gathered;
    int64_t most_unsent;
};

static bool is_gathered(const struct world *world)
{
    return !world->never_gathers && pace_allows_gathering(&world->pace, PERIOD_US * NS_PER_US);
}

static void note(struct world *world, bool is_produce, int64_t size_bytes)
{
    pace_note(&world->pace,
              (struct paced_request){.is_produce = is_produce,
                                     .size_bytes = size_bytes,
                                     .arrived_ns = world->now_us * NS_PER_US,
                                     .replied_ns = world->replied_us * NS_PER_US,
                                     .in_flight = world->uncommitted + world->committing + 1},
              PERIOD_US * NS_PER_US);
}

/* Returns how many requests the shard answers in this step. A commit sometimes stalls. */
static int64_t serve(struct world *world, const struct producer *producer, struct outcome *outcome)
{
    int64_t answered = 0;

    if (!is_gathered(world) || world->now_us % PERIOD_US == 0) {
        outcome->gathered += is_gathered(world) ? world->unread : 0;
        for (; world->unread > 0; world->unread--, world->uncommitted++)
            note(world, true, producer->size_bytes);
    }
    if (world->committing > 0 && world->now_us >= world->commit_end_us) {
        answered = world->committing;
        world->committing = 0;
        world->replied_us = world->now_us;
    }
    if (world->committing == 0 && world->uncommitted > 0) {
        world->committing = world->uncommitted;
        world->uncommitted = 0;
        world->commit_end_us = world->now_us + (rng_one_in(&world->rng, 500) ? 15 : 1) * COMMIT_US;
    }
    return answered;
}

static bool is_due(struct world *world, const struct producer *producer)
{
    if (producer->is_random)
        return rng_one_in(&world->rng, producer->interval_us / STEP_US);
    return world->now_us % producer->interval_us == 0;
}

static struct outcome run(struct world *world, struct producer producer, int64_t seconds)
{
    struct outcome outcome = {0};
    int64_t wakes_us[THREADS_MAX] = {0}; /* 0 while a thread waits for its reply */

    world->unread = world->uncommitted = world->committing = 0;
    world->unsent = producer.threads;
    for (int64_t end_us = world->now_us + seconds * SECOND_US; world->now_us < end_us;
         world->now_us += STEP_US) {
        int64_t answered = serve(world, &producer, &outcome);

        outcome.answered += answered;
        for (int i = 0; i < producer.threads; i++) {
            if (wakes_us[i] == 0 && answered-- > 0)
                wakes_us[i] = world->now_us + producer.pause_us;
            if (wakes_us[i] != 0 && wakes_us[i] <= world->now_us) {
                wakes_us[i] = 0;
                world->unsent++;
            }
        }
        world->unsent += producer.threads == 0 && is_due(world, &producer);
        while (world->unsent > 0 && world->unread + world->uncommitted + world->committing <
                                        (producer.in_flight_limit ?: 5)) {
            world->unsent--;
            world->unread++;
        }
        outcome.most_unsent = MAX(outcome.most_unsent, world->unsent);
    }
    return outcome;
}

static struct outcome run_alone(struct producer producer)
{
    struct world world = {.rng = {1}};

    return run(&world, producer, RUN_SECONDS);
}

static int64_t gathered_percent(struct outcome outcome)
{
    return 100 * outcome.gathered / outcome.answered;
}

static void a_producer_with_its_own_pace_is_gathered(void **state)
{
    static const int64_t intervals_us[] = {1120, 2000, 3000, 5500, 10000, 50000};

    (void)state;
    for (size_t i = 0; i < 2 * COUNT_OF(intervals_us); i++) {
        struct producer producer = {.interval_us = intervals_us[i / 2], .is_random = i % 2};

        assert_in_range(gathered_percent(run_alone(producer)), 70, 100);
    }
}

static void a_producer_that_waits_for_each_reply_is_never_gathered(void **state)
{
    (void)state;
    for (int64_t pause_us = 0; pause_us <= PERIOD_US * 3 / 2 - STEP_US; pause_us += 460)
        assert_int_equal(run_alone((struct producer){.threads = 1, .pause_us = pause_us}).gathered,
                         0);
}

static void a_producer_that_gathering_would_slow_keeps_its_rate(void **state)
{
    (void)state;
    for (int threads = 1; threads <= THREADS_MAX; threads *= 2) {
        for (int64_t pause_us = 0; pause_us <= 6000; pause_us += 1000) {
            struct producer producer = {.threads = threads, .pause_us = pause_us};
            struct world ungathered = {.rng = {1}, .never_gathers = true};

            /* More threads than the limit send in bursts, which can hide a small loss. */
            assert_in_range(100 * run_alone(producer).answered /
                                run(&ungathered, producer, RUN_SECONDS).answered,
                            threads <= 5 ? 97 : 80, 110);
        }
    }
}

static void a_producer_with_little_room_in_flight_does_not_fall_behind(void **state)
{
    (void)state;
    for (int64_t limit = 1; limit <= 5; limit++)
        for (int64_t interval_us = 500; interval_us <= 2500; interval_us += 200)
            assert_in_range(
                run_alone((struct producer){.interval_us = interval_us, .in_flight_limit = limit})
                    .most_unsent,
                0, 20);
}

static void large_requests_are_gathered_only_between_pauses(void **state)
{
    struct producer producer = {.interval_us = 1500, .size_bytes = 16 * KIB};

    (void)state;
    assert_int_equal(run_alone(producer).gathered, 0);
    producer.interval_us = 5500;
    assert_in_range(gathered_percent(run_alone(producer)), 90, 100);
}

static void a_producer_that_begins_to_wait_is_soon_read_at_once(void **state)
{
    static const struct {
        struct producer before;
        int threads;
        int64_t most_gathered;
    } cases[] = {
        {{.interval_us = 50000}, 1, 8},
        {{.interval_us = 1120}, 1, 32},
        {{.interval_us = 1120}, 5, 64},
        {{.interval_us = 10000, .is_random = true}, 1, 64},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct world world = {.rng = {1}};

        run(&world, cases[i].before, 5);
        assert_true(is_gathered(&world));
        assert_in_range(run(&world, (struct producer){.threads = cases[i].threads}, 5).gathered, 1,
                        cases[i].most_gathered);
    }
}

static void any_other_request_ends_gathering(void **state)
{
    struct world world = {.rng = {1}};

    (void)state;
    run(&world, (struct producer){.interval_us = 20000}, 5);
    assert_true(is_gathered(&world));
    note(&world, false, 0);
    assert_false(is_gathered(&world));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_producer_with_its_own_pace_is_gathered),
        cmocka_unit_test(a_producer_that_waits_for_each_reply_is_never_gathered),
        cmocka_unit_test(a_producer_that_gathering_would_slow_keeps_its_rate),
        cmocka_unit_test(a_producer_with_little_room_in_flight_does_not_fall_behind),
        cmocka_unit_test(large_requests_are_gathered_only_between_pauses),
        cmocka_unit_test(a_producer_that_begins_to_wait_is_soon_read_at_once),
        cmocka_unit_test(any_other_request_ends_gathering),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
