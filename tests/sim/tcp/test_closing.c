/* Every way that a connection ends. */
#include "script.h"

static void assert_forgotten(uint32_t sequence, uint32_t ack)
{
    IN(A, sequence, ack);
    OUT(R, ack, 0, 0);
}

static void close_first(void)
{
    close_connection();
    OUT(F | A, 0, 0, 0);
    assert_true(tcp_is_lingering(script.stack));
    IN(A, 0, 1);
    IN(F | A, 0, 1);
    OUT(A, 1, 1, 0);
    assert_false(tcp_is_lingering(script.stack));
}

static void whoever_closes_first_waits_a_minute_and_no_reset_shortens_it(void **state)
{
    (void)state;
    establish(PLAIN);
    close_first();
    IN(R, 1);
    pass(59 * SECONDS);
    IN(F | A, 0, 1);
    OUT(A, 1, 1, 0);
    pass(59 * SECONDS);
    IN(A, 1, 1);
    SILENCE();
    pass(2 * SECONDS);
    assert_forgotten(1, 1);
}

static void a_later_syn_may_reuse_the_flow(void **state)
{
    (void)state;
    establish(WITH_ALL);
    close_first();
    IN(S, 5000, .timestamp = script.now_ns / MS - 1);
    OUT(A, 1, 1, 0);
    pass(MS);
    IN(S, -5001U);
    OUT(S | A, -1, -5000, 0);
}

static void after_the_peers_fin_it_can_still_be_answered(void **state)
{
    (void)state;
    establish(PLAIN);
    IN(F | A, 0, 0, 100);
    OUT(A, 0, 101, 0);
    assert_false(STATUS.input_has_ended);
    assert_int_equal(read_all(), 100);
    assert_true(STATUS.input_has_ended);
    give(50);
    OUT(A, 0, 101, 50);
    close_connection();
    OUT(F | A, 50, 101, 0);
    IN(A, 101, 51);
    assert_forgotten(101, 51);
}

static void both_may_close_at_once(void **state)
{
    (void)state;
    establish(PLAIN);
    close_connection();
    OUT(F | A, 0, 0, 0);
    IN(F | A, 0, 0);
    OUT(A, 1, 1, 0);
    assert_true(tcp_is_lingering(script.stack));
    IN(A, 1, 1);
    assert_false(tcp_is_lingering(script.stack));
    pass(61 * SECONDS);
    assert_forgotten(1, 1);
}

static void a_fin_waits_for_the_bytes_before_it(void **state)
{
    (void)state;
    establish(PLAIN);
    IN(A, 100, 0, 100);
    IN(F | A, 50);
    IN(F | A, 200);
    OUT(A, 0, 0, 0);
    IN(A, 0, 0, 300);
    OUT(A, 0, 201, 0);
    assert_int_equal(read_all(), 200);
    assert_true(STATUS.input_has_ended);
}

static void what_was_sent_is_repeated_after_the_close_and_the_rest_is_dropped(void **state)
{
    int64_t waited_ns;

    (void)state;
    establish(PLAIN);
    IN(A, .window = MSS);
    give(5000);
    OUT(A, 0, 0, MSS);
    close_connection();
    OUT(F | A, MSS, 0, 0);
    assert_int_equal(await_segment(&waited_ns).size, MSS);
    IN(A, 0, MSS);
    OUT(F | A, MSS, 0, 0);
}

static void a_fin_that_waited_behind_a_repair_follows_it(void **state)
{
    int64_t waited_ns;

    (void)state;
    establish(PLAIN);
    give(3 * MSS);
    assert_int_equal(count_segments(), 3);
    assert_int_equal(await_segment(&waited_ns).sequence, 0);
    close_connection();
    SILENCE();
    IN(A, 0, 3 * MSS);
    OUT(F | A, 3 * MSS, 0, 0);
}

static void unread_or_later_bytes_are_answered_by_a_reset(void **state)
{
    (void)state;
    establish(PLAIN);
    IN(A, 0, 0, 10);
    close_connection();
    OUT(R | A, 0, 10, 0);
    establish(PLAIN);
    close_connection();
    OUT(F | A, 0, 0, 0);
    IN(A, 0, 0, 10);
    OUT(R | A, 1, 0, 0);
}

static void bytes_that_came_before_a_reset_can_be_read_even_before_the_accept(void **state)
{
    (void)state;
    IN(S, -1U);
    OUT(S | A, -1, 0, 0);
    IN(A, 0, 0, 10);
    IN(R, 10);
    pass(SECONDS);
    script.connection = tcp_accept(script.listener);
    assert_int_equal(STATUS.failure, -ECONNRESET);
    assert_int_equal(read_all(), 10);
}

static void a_peer_that_never_closes_is_reset_after_a_minute(void **state)
{
    int64_t waited_ns;

    (void)state;
    establish(PLAIN);
    close_connection();
    OUT(F | A, 0, 0, 0);
    IN(A, 0, 1);
    assert_int_equal(await_segment(&waited_ns).flags, R | A);
    assert_int_equal(waited_ns, 60 * SECONDS);
}

static void keep_alives_find_a_peer_that_has_vanished(void **state)
{
    int64_t waited_ns;
    int probes = 0;

    (void)state;
    establish(PLAIN);
    for (int i = 0; i < 12; i++) {
        assert_int_equal(await_segment(&waited_ns).sequence, -1U);
        assert_int_equal(waited_ns, 7200 * SECONDS);
        IN(A);
    }
    while (!(await_segment(&waited_ns).flags & R))
        probes++;
    assert_int_equal(probes, 9);
    assert_int_equal(STATUS.failure, -ETIMEDOUT);
}

static void a_stop_resets_those_that_linger(void **state)
{
    (void)state;
    establish(PLAIN);
    close_connection();
    OUT(F | A, 0, 0, 0);
    tcp_stop_lingering(script.stack);
    OUT(R | A, 1, 0, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPT(whoever_closes_first_waits_a_minute_and_no_reset_shortens_it),
        SCRIPT(a_later_syn_may_reuse_the_flow),
        SCRIPT(after_the_peers_fin_it_can_still_be_answered),
        SCRIPT(both_may_close_at_once),
        SCRIPT(a_fin_waits_for_the_bytes_before_it),
        SCRIPT(what_was_sent_is_repeated_after_the_close_and_the_rest_is_dropped),
        SCRIPT(a_fin_that_waited_behind_a_repair_follows_it),
        SCRIPT(unread_or_later_bytes_are_answered_by_a_reset),
        SCRIPT(bytes_that_came_before_a_reset_can_be_read_even_before_the_accept),
        SCRIPT(a_peer_that_never_closes_is_reset_after_a_minute),
        SCRIPT(keep_alives_find_a_peer_that_has_vanished),
        SCRIPT(a_stop_resets_those_that_linger),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
