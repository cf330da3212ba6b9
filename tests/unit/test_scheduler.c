/* The order in which a loop serves sliced work, on a clock that moves only as the work says. */
#include "millrace/loop/loop.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { DEAR_COUNT = 100, PIECE_NS = 10 * 1000, DEAR_NS = 20 * NS_PER_MS };

static struct {
    struct io io;
    struct loop *loop;
    int64_t now_ns;
    int64_t preempted_ns;
    bool stands_still;
    int64_t readings;
    int64_t turns;
    int64_t work_ns; /* done by all workers */
} world;

enum manner { YIELDS, INTERLEAVES, NEVER_STOPS };

struct worker {
    struct sliced_task task;
    struct time_share share;
    enum manner manner;
    int64_t left_ns;
    int64_t began_at_ns; /* by the world's work */
};

static int64_t read_clock(struct io *io)
{
    (void)io;
    world.readings++;
    return world.now_ns;
}

static int64_t read_cpu(struct io *io)
{
    return read_clock(io) - world.preempted_ns;
}

static void wait_out(struct io *io, int64_t timeout_ns, void (*woke)(void *), void *argument)
{
    (void)io;
    assert_true(timeout_ns >= 0);
    world.now_ns += timeout_ns;
    world.turns++;
    woke(argument);
}

static int set_up(void **state)
{
    (void)state;
    world = (typeof(world)){
        .io = {.monotonic_ns = read_clock,
               .wall_ms = read_clock,
               .cpu_ns = read_cpu,
               .wait = wait_out},
        .now_ns = NS_PER_SECOND,
    };
    world.loop = loop_create(&world.io);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    loop_destroy(world.loop);
    return 0;
}

static struct scheduler *scheduler(void)
{
    return loop_scheduler(world.loop);
}

static void work(struct sliced_task *task)
{
    struct worker *worker = CONTAINER_OF(task, struct worker, task);

    worker->began_at_ns = world.work_ns;
    while (worker->left_ns > 0) {
        worker->left_ns -= PIECE_NS;
        world.work_ns += PIECE_NS;
        world.now_ns += world.stands_still ? 0 : PIECE_NS;
        if (worker->manner == INTERLEAVES)
            loop_interleave(world.loop, PIECE_NS);
        if (worker->manner == YIELDS && worker->left_ns > 0 &&
            scheduler_slice_is_over(scheduler(), PIECE_NS)) {
            scheduler_queue(scheduler(), task);
            return;
        }
    }
}

static void give(struct worker *worker, enum manner manner, int64_t work_ns)
{
    worker->task.run = work;
    worker->task.share = &worker->share;
    worker->manner = manner;
    worker->left_ns = work_ns;
}

static void queue(struct worker *worker, enum manner manner, int64_t work_ns)
{
    give(worker, manner, work_ns);
    scheduler_queue(scheduler(), &worker->task);
}

static void finish(const struct worker *worker)
{
    while (worker->left_ns > 0)
        loop_turn(world.loop, true);
}

static void check_that_a_cheap_one_goes_first(void)
{
    struct worker dear[DEAR_COUNT] = {0}, cheap = {0};

    for (int i = 0; i < DEAR_COUNT; i++)
        queue(&dear[i], YIELDS, DEAR_NS);
    for (int turn = 0; turn < 20 * DEAR_COUNT; turn++) {
        int64_t before_ns = world.work_ns;
        bool asks = turn >= DEAR_COUNT && turn % 7 == 0;

        if (asks)
            queue(&cheap, YIELDS, PIECE_NS);
        loop_turn(world.loop, true);
        assert_in_range(world.work_ns - before_ns, PIECE_NS, 2 * TIME_SLICE_NS);
        assert_int_equal(cheap.left_ns, 0);
        assert_true(!asks || cheap.began_at_ns == before_ns);
    }
    for (int i = 0; i < DEAR_COUNT; i++)
        assert_true(llabs(dear[i].left_ns - dear[0].left_ns) <= 2 * TIME_SLICE_NS);
    for (int i = 0; i < DEAR_COUNT; i++)
        finish(&dear[i]);
}

static void a_cheap_one_goes_before_a_hundred_dear_ones(void **state)
{
    (void)state;
    check_that_a_cheap_one_goes_first();
}

static void so_it_does_where_the_clock_stands_still(void **state)
{
    (void)state;
    world.stands_still = true;
    check_that_a_cheap_one_goes_first();
}

static void an_idle_share_saves_nothing_up_and_weights_count(void **state)
{
    struct worker early = {0}, late = {.share.weight = 4};

    (void)state;
    queue(&early, YIELDS, 10 * (int64_t)DEAR_NS);
    while (early.left_ns > DEAR_NS)
        loop_turn(world.loop, true);
    queue(&late, YIELDS, DEAR_NS);
    finish(&late);
    assert_in_range(DEAR_NS - early.left_ns, DEAR_NS / 5, DEAR_NS / 3);
    finish(&early);
}

static void start_transfer(struct sliced_task *task)
{
    CONTAINER_OF(task, struct worker, task)->left_ns = 0;
    scheduler_charge(scheduler(), TIME_SLICE_NS, 1);
}

static void work_that_is_left_to_the_kernel_counts_against_the_turn(void **state)
{
    struct worker movers[DEAR_COUNT] = {0};

    (void)state;
    for (int i = 0; i < DEAR_COUNT; i++) {
        give(&movers[i], YIELDS, 1);
        movers[i].task.run = start_transfer;
        scheduler_submit(scheduler(), &movers[i].task);
    }
    for (int started = 1; started <= DEAR_COUNT; started++) {
        int left = 0;

        for (int i = 0; i < DEAR_COUNT; i++)
            left += movers[i].left_ns > 0;
        assert_int_equal(left, DEAR_COUNT - started);
        if (left > 0)
            loop_turn(world.loop, true);
    }
}

struct mover {
    struct sliced_task task;
    struct time_share share;
    int penalty;
    int transfers;
};

static void keep_transferring(struct sliced_task *task)
{
    struct mover *mover = CONTAINER_OF(task, struct mover, task);

    mover->transfers++;
    scheduler_charge(scheduler(), TIME_SLICE_NS, mover->penalty);
    scheduler_queue(scheduler(), task);
}

static void a_penalty_divides_a_share(void **state)
{
    struct mover movers[] = {{.penalty = 1}, {.penalty = 4}};

    (void)state;
    for (size_t i = 0; i < 2; i++) {
        movers[i].task = (struct sliced_task){.run = keep_transferring, .share = &movers[i].share};
        scheduler_queue(scheduler(), &movers[i].task);
    }
    while (movers[0].transfers < 400)
        loop_turn(world.loop, true);
    assert_in_range(movers[1].transfers, 99, 101);
    for (size_t i = 0; i < 2; i++)
        scheduler_cancel(scheduler(), &movers[i].task);
}

static void small_work_reads_no_clock_and_long_work_is_stopped(void **state)
{
    struct worker dear = {0}, small = {0};

    (void)state;
    queue(&dear, YIELDS, DEAR_NS);
    give(&small, YIELDS, PIECE_NS);
    world.readings = 0;
    scheduler_run_small(scheduler(), &small.task);
    assert_int_equal(small.left_ns, 0);
    assert_int_equal(world.readings, 0);

    give(&small, YIELDS, DEAR_NS);
    scheduler_run_small(scheduler(), &small.task);
    assert_int_equal(small.left_ns, DEAR_NS - TIME_CHECK_NS);
    finish(&small);
    finish(&dear);
}

/* Returns how long the loop was idle between two runs that never stop. */
static int64_t idle_ns_between_overruns(void)
{
    struct worker dear = {0};

    queue(&dear, NEVER_STOPS, DEAR_NS);
    finish(&dear);

    int64_t ended_ns = world.now_ns;

    queue(&dear, NEVER_STOPS, DEAR_NS);
    finish(&dear);
    return world.now_ns - ended_ns - DEAR_NS;
}

static void an_overrun_is_paid_for_only_while_others_are_served(void **state)
{
    (void)state;
    assert_int_equal(idle_ns_between_overruns(), 0);
    scheduler_note_small_work(scheduler());
    assert_in_range(idle_ns_between_overruns(), DEAR_NS * 3 / 2, 2 * DEAR_NS);
    world.now_ns += 2 * NS_PER_SECOND;
    assert_int_equal(idle_ns_between_overruns(), 0);
}

static void be_preempted(struct sliced_task *task)
{
    (void)task;
    world.now_ns += DEAR_NS;
    world.preempted_ns += DEAR_NS;
}

static void time_taken_by_the_kernel_is_no_overrun(void **state)
{
    struct time_share share = {0};
    struct sliced_task task = {.run = be_preempted, .share = &share};

    (void)state;
    scheduler_note_small_work(scheduler());
    scheduler_queue(scheduler(), &task);
    loop_turn(world.loop, true);
    scheduler_queue(scheduler(), &task);
    assert_int_equal(loop_next_work_ns(world.loop), 0);
    scheduler_cancel(scheduler(), &task);
    assert_int_equal(loop_next_work_ns(world.loop), INT64_MAX);
}

static void only_short_work_runs_inside_a_task_that_interleaves(void **state)
{
    struct worker first = {0}, second = {.task.expected_ns = DEAR_NS}, sliced = {0};

    (void)state;
    queue(&first, INTERLEAVES, DEAR_NS);
    give(&sliced, YIELDS, NS_PER_MS);
    sliced.task.expected_ns = PIECE_NS;
    scheduler_queue(scheduler(), &sliced.task);
    queue(&second, INTERLEAVES, DEAR_NS);
    loop_turn(world.loop, true);
    assert_int_equal(first.left_ns, 0);
    assert_int_equal(sliced.left_ns, 0);
    assert_in_range(sliced.began_at_ns, TIME_SLICE_NS, 3 * NS_PER_MS);
    assert_int_equal(second.left_ns, DEAR_NS);
    assert_true(world.turns >= DEAR_NS / TIME_SLICE_NS - 1);
    finish(&second);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_cheap_one_goes_before_a_hundred_dear_ones),
        TEST(so_it_does_where_the_clock_stands_still),
        TEST(an_idle_share_saves_nothing_up_and_weights_count),
        TEST(work_that_is_left_to_the_kernel_counts_against_the_turn),
        TEST(a_penalty_divides_a_share),
        TEST(small_work_reads_no_clock_and_long_work_is_stopped),
        TEST(an_overrun_is_paid_for_only_while_others_are_served),
        TEST(time_taken_by_the_kernel_is_no_overrun),
        TEST(only_short_work_runs_inside_a_task_that_interleaves),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
