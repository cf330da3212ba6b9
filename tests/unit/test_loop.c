/* Tests the event loop's timers, and the order and wake-ups of its mailbox. */
#include "machine.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { TIMERS = 300, SENDERS = 3, MESSAGES = 20000 };

struct probe {
    struct timer timer;
    struct loop *loop;
    int64_t wanted_ns; /* 0: it must not fire */
    int64_t fired_ns;
};

struct numbered {
    struct message message;
    int sender;
    int number;
};

static struct mailbox mailbox;
static struct numbered numbered[SENDERS][MESSAGES];

static void note_firing(struct timer *timer)
{
    struct probe *probe = CONTAINER_OF(timer, struct probe, timer);

    assert_int_equal(probe->fired_ns, 0);
    probe->fired_ns = loop_now_ns(probe->loop);
}

static void timers_fire_on_time_however_they_were_moved(void **state)
{
    static struct probe probes[TIMERS];
    struct rng rng = {1};
    struct machine machine;
    struct media media;

    (void)state;
    media_init(&media);
    machine_init(&machine, &rng, media, (struct faults){0}, 0);

    struct loop *loop = machine_add_loop(&machine, 1000);

    for (int i = 0; i < 5 * TIMERS; i++) {
        struct probe *probe = &probes[rng_between(&rng, 0, TIMERS - 1)];

        probe->timer.fire = note_firing;
        probe->loop = loop;
        probe->wanted_ns = rng_one_in(&rng, 4) ? 0 : rng_between(&rng, 1, 100) * NS_PER_MS;
        if (probe->wanted_ns > 0)
            timer_start_at(loop, &probe->timer, probe->wanted_ns);
        else
            timer_stop(loop, &probe->timer);
    }
    while (loop_next_work_ns(loop) != INT64_MAX)
        machine_step(&machine, INT64_MAX);
    for (int i = 0; i < TIMERS; i++)
        assert_int_equal(probes[i].fired_ns, probes[i].wanted_ns);
    media = machine_finish(&machine);
    media_free(&media);
}

/* A clock that moves on at every reading. */
struct restless {
    struct io io;
    int64_t now_ns;
    int64_t timeout_ns;
};

static int64_t read_restless(struct io *io)
{
    return CONTAINER_OF(io, struct restless, io)->now_ns += 10;
}

static void note_timeout(struct io *io, int64_t timeout_ns, void (*woke)(void *), void *argument)
{
    (void)woke, (void)argument;
    CONTAINER_OF(io, struct restless, io)->timeout_ns = timeout_ns;
}

static void a_deadline_that_passes_while_falling_asleep_is_not_slept_through(void **state)
{
    (void)state;
    for (int64_t delay_ns = 1; delay_ns < 100; delay_ns++) {
        struct restless clock = {
            .io = {.monotonic_ns = read_restless, .wall_ms = read_restless, .wait = note_timeout}};
        struct loop *loop = loop_create(&clock.io);
        struct timer timer = {0};

        timer_start_at(loop, &timer, loop_now_ns(loop) + delay_ns);
        loop_turn(loop, true);
        assert_in_range(clock.timeout_ns, 0, delay_ns); /* negative means for ever */
        loop_destroy(loop);
    }
}

static void *send_all(void *argument)
{
    struct numbered *messages = argument;

    for (int i = 0; i < MESSAGES; i++) {
        messages[i] =
            (struct numbered){.sender = (int)((messages - numbered[0]) / MESSAGES), .number = i};
        CHECK(!mailbox_put(&mailbox, &messages[i].message));
    }
    return NULL;
}

static void each_senders_messages_keep_their_order(void **state)
{
    pthread_t senders[SENDERS];
    int expected[SENDERS] = {0};

    (void)state;
    for (int i = 0; i < SENDERS; i++)
        assert_int_equal(pthread_create(&senders[i], NULL, send_all, numbered[i]), 0);
    for (int left = SENDERS * MESSAGES; left > 0;) {
        for (const struct message *message = mailbox_take(&mailbox); message != NULL;
             message = message->next, left--) {
            const struct numbered *got = CONTAINER_OF(message, struct numbered, message);

            assert_int_equal(got->number, expected[got->sender]++);
        }
    }
    for (int i = 0; i < SENDERS; i++)
        pthread_join(senders[i], NULL);
}

static void a_sleeper_is_woken_once_and_never_sleeps_on_mail(void **state)
{
    static struct mailbox own;
    struct message first, second;

    (void)state;
    assert_true(mailbox_fall_asleep(&own));
    assert_true(mailbox_put(&own, &first));
    assert_false(mailbox_put(&own, &second));
    assert_false(mailbox_fall_asleep(&own));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_fire_on_time_however_they_were_moved),
        cmocka_unit_test(a_deadline_that_passes_while_falling_asleep_is_not_slept_through),
        cmocka_unit_test(each_senders_messages_keep_their_order),
        cmocka_unit_test(a_sleeper_is_woken_once_and_never_sleeps_on_mail),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
