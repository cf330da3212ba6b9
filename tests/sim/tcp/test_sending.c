/* Windows, loss, and the timers that stand behind them. */
#include "script.h"

#include <math.h>

#define SACKED(ack, ...)                                                                    \
    IN(A, 0, ack, .sack_count = sizeof((struct sack[]){__VA_ARGS__}) / sizeof(struct sack), \
       .sacks = {__VA_ARGS__})

static void send_first_window(int options)
{
    establish(options);
    give(900 * MSS);
    assert_int_equal(count_segments(), 10);
    pass(10 * MS);
}

static void slow_start_doubles_and_starts_again_after_a_silence(void **state)
{
    (void)state;
    establish(WITH_ALL);
    give(70 * MSS);
    for (int window = 10, sent = 0; window <= 40; window *= 2) {
        assert_int_equal(count_segments(), window);
        pass(10 * MS);
        IN(A, 0, (sent += window) * MSS);
    }
    pass(SECONDS);
    give(70 * MSS);
    assert_int_equal(count_segments(), 10);
}

static void a_buffer_is_held_until_its_last_byte_is_acknowledged(void **state)
{
    (void)state;
    establish(PLAIN);
    give(300);
    give(300);
    assert_true(OUT(A, 0, 0, 600).flags & P);
    assert_int_equal(STATUS.unsent_bytes, 0);
    IN(A, 0, 599);
    assert_int_equal(pattern()->references, 2);
    IN(A, 0, 600);
    assert_int_equal(pattern()->references, 1);
}

static void a_device_that_cuts_gets_whole_segments_in_few_parts(void **state)
{
    struct tcp_packet packet;

    (void)state;
    script.options.device.max_tso_bytes = 4500;
    script.options.device.max_parts = 2;
    restart((struct tcp_limits){.send_bytes = -1, .receive_bytes = -1});
    establish(PLAIN);
    give(4100);
    give(100);
    give(100);
    assert_true(tcp_output(script.stack, &packet));
    assert_true(packet.segment_bytes == MSS && packet.parts[0].size_bytes == 4000);
    OUT(A, 4000, 0, 200);
    OUT(A, 4200, 0, 100);
}

static void three_segments_past_a_gap_resend_only_the_gap(void **state)
{
    (void)state;
    send_first_window(WITH_ALL);
    SACKED(0, {1000, 3000});
    OUT(A, 10000, 0, MSS);
    OUT(A, 11000, 0, MSS);
    SACKED(0, {1000, 4000});
    OUT(A, 0, 0, MSS);
    SILENCE();
    pass(10 * MS);
    IN(A, 0, 12000);
    assert_int_equal(count_segments(), 7);
    assert_true(counters()->fast_recoveries == 1 && counters()->retransmissions == 1);
}

static void one_segment_past_a_gap_waits_for_reordering(void **state)
{
    int64_t waited_ns;

    (void)state;
    establish(WITH_ALL);
    give(2 * MSS);
    assert_int_equal(count_segments(), 2);
    pass(10 * MS);
    SACKED(0, {1000, 2000});
    assert_int_equal(await_segment(&waited_ns).sequence, 0);
    assert_int_equal(waited_ns, 10 * MS / 4);
}

static void a_lost_retransmission_needs_no_timeout(void **state)
{
    (void)state;
    send_first_window(WITH_ALL);
    SACKED(0, {1000, 10000});
    OUT(A, 0, 0, MSS);
    assert_int_equal(count_segments(), 6);
    pass(10 * MS);
    SACKED(0, {1000, 11000});
    OUT(A, 0, 0, MSS);
    assert_true(counters()->timeouts == 0 && counters()->fast_recoveries == 1);
}

static void a_lost_tail_is_probed_for(void **state)
{
    int64_t waited_ns;

    (void)state;
    establish(WITH_ALL);
    give(3 * MSS);
    assert_int_equal(count_segments(), 3);
    assert_int_equal(await_segment(&waited_ns).sequence, 2000);
    assert_int_equal(waited_ns, 22 * MS);
    pass(10 * MS);
    SACKED(0, {2000, 3000});
    OUT(A, 0, 0, MSS);
    OUT(A, 1000, 0, MSS);
    assert_int_equal(counters()->timeouts, 0);
}

static void without_sack_duplicates_and_partial_acknowledgements_resend(void **state)
{
    (void)state;
    send_first_window(PLAIN);
    IN(A, 0, 0);
    IN(A, 0, 0);
    OUT(A, 10000, 0, MSS);
    OUT(A, 11000, 0, MSS);
    IN(A, 0, 0);
    OUT(A, 0, 0, MSS);
    SILENCE();
    IN(A, 0, 4000);
    OUT(A, 4000, 0, MSS);
    assert_int_equal(counters()->fast_recoveries, 1);
}

static void the_timer_backs_off_forgets_sacks_and_at_last_gives_up(void **state)
{
    int64_t waited_ns, total_ns = 0;
    struct packet packet;

    (void)state;
    send_first_window(WITH_SACK);
    SACKED(0, {1000, 10000});
    count_segments();
    assert_int_equal(await_segment(&waited_ns).sequence, 0);
    assert_int_equal(waited_ns, 200 * MS);
    SILENCE();
    IN(A, 0, 1000);
    OUT(A, 1000, 0, MSS);
    OUT(A, 2000, 0, MSS);
    for (int64_t expected_ns = 420 * MS; !((packet = await_segment(&waited_ns)).flags & R);
         expected_ns *= 2, total_ns += waited_ns)
        assert_true(packet.sequence == 1000 && waited_ns == MIN(expected_ns, 60 * SECONDS));
    assert_in_range(total_ns + waited_ns, 100 * SECONDS, 180 * SECONDS);
    assert_int_equal(STATUS.failure, -ETIMEDOUT);
    assert_int_equal(pattern()->references, 1);
}

static void a_needless_timeout_is_undone(void **state)
{
    (void)state;
    send_first_window(WITH_TIMESTAMPS);

    uint32_t first_timestamp = script.our_timestamp;

    pass(250 * MS);
    OUT(A, 0, 0, MSS);
    IN(A, 0, 2000, .echo = first_timestamp);
    OUT(A, 10000, 0, MSS);
}

static void a_shut_window_is_probed_for_as_long_as_the_peer_answers(void **state)
{
    int64_t waited_ns;

    (void)state;
    establish(PLAIN);
    IN(A, .window = SHUT);
    give(100);
    for (int i = 0; i < 30; i++) {
        struct packet probe = await_segment(&waited_ns);

        assert_true(probe.sequence == -1U && probe.size == 0);
        assert_int_equal(waited_ns, MIN(210 * MS << MIN(i, 10), 60 * SECONDS));
        IN(A, .window = SHUT);
    }
    IN(A, .window = 60);
    assert_int_equal(await_segment(&waited_ns).size, 60);
    IN(A, 0, 60, .window = SHUT);
    while (!(await_segment(&waited_ns).flags & R))
        continue;
    assert_int_equal(STATUS.failure, -ETIMEDOUT);
}

static void an_overtaken_window_is_ignored(void **state)
{
    (void)state;
    establish(PLAIN);
    IN(A, 10, 0, 10, .window = 1000);
    IN(A, 0, 0, 10, .window = 5000);
    give(5000);
    OUT(A, 0, 20, MSS);
    SILENCE();
}

/* Acknowledges what is sent a window at a time, and returns the size of the last. */
static int run_rounds(uint32_t *acknowledged, int rounds, int64_t rtt_ns)
{
    int window = 0;

    for (; rounds > 0; rounds--) {
        while (STATUS.unsent_bytes < MIB)
            give(PATTERN_PERIOD / MSS * MSS);
        window = count_segments();
        pass(rtt_ns);
        IN(A, 0, *acknowledged += window * MSS);
    }
    return window;
}

static void past_the_budget_little_may_be_in_flight(void **state)
{
    uint32_t acknowledged = 0;

    (void)state;
    script.options.send_budget_bytes = 100 * MSS;
    restart((struct tcp_limits){.send_bytes = -1, .receive_bytes = -1});
    establish(WITH_SCALE);
    assert_int_equal(run_rounds(&acknowledged, 8, 10 * MS), 100);
}

static void separate_losses_do_not_add_up_to_one_long_wait(void **state)
{
    int64_t waited_ns;

    (void)state;
    send_first_window(PLAIN);
    for (uint32_t repaired = 1; repaired < 10; repaired++) {
        await_segment(&waited_ns);
        assert_true(waited_ns < 2 * SECONDS);
        IN(A, 0, repaired * MSS, .window = (10 - repaired) * MSS);
        count_segments();
    }
}

static void after_a_loss_the_window_follows_the_cubic_curve(void **state)
{
    uint32_t acknowledged = 0;
    (void)state;
    /* From 640 segments to 448, and back in this many seconds (RFC 9438 §4.2). */
    int rounds = (int)(cbrt(640 * 0.3 / 0.4) * 10);

    establish(WITH_SACK | WITH_SCALE);
    assert_int_equal(run_rounds(&acknowledged, 6, 100 * MS), 320);
    assert_int_equal(count_segments(), 640);
    pass(100 * MS);
    SACKED(acknowledged, {acknowledged + MSS, acknowledged + 640 * MSS});
    OUT(A, acknowledged, 0, MSS);
    pass(100 * MS);
    IN(A, 0, acknowledged += 640 * MSS);
    assert_int_equal(run_rounds(&acknowledged, 1, 100 * MS), 448);
    assert_in_range(run_rounds(&acknowledged, rounds / 2, 100 * MS), 610, 622);
    assert_in_range(run_rounds(&acknowledged, rounds / 2, 100 * MS), 638, 641);
    assert_in_range(run_rounds(&acknowledged, rounds / 2, 100 * MS), 658, 670);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPT(slow_start_doubles_and_starts_again_after_a_silence),
        SCRIPT(a_buffer_is_held_until_its_last_byte_is_acknowledged),
        SCRIPT(a_device_that_cuts_gets_whole_segments_in_few_parts),
        SCRIPT(three_segments_past_a_gap_resend_only_the_gap),
        SCRIPT(one_segment_past_a_gap_waits_for_reordering),
        SCRIPT(a_lost_retransmission_needs_no_timeout),
        SCRIPT(a_lost_tail_is_probed_for),
        SCRIPT(without_sack_duplicates_and_partial_acknowledgements_resend),
        SCRIPT(the_timer_backs_off_forgets_sacks_and_at_last_gives_up),
        SCRIPT(a_needless_timeout_is_undone),
        SCRIPT(a_shut_window_is_probed_for_as_long_as_the_peer_answers),
        SCRIPT(an_overtaken_window_is_ignored),
        SCRIPT(past_the_budget_little_may_be_in_flight),
        SCRIPT(separate_losses_do_not_add_up_to_one_long_wait),
        SCRIPT(after_a_loss_the_window_follows_the_cubic_curve),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
