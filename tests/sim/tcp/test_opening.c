/* Handshakes, and floods of them. */
#include "script.h"

static void connect_to_peer(void)
{
    uint8_t mac[TCP_MAC_BYTES];

    script.connection = tcp_connect(script.stack, PEER, script.peer_port);
    tcp_set_user(script.connection, &script);
    mac_of(PEER, mac);
    arp_encode(2, PEER, mac, OURS, &script.frame);
    arrive_frame();
}

static void flood(int count)
{
    struct packet syn = {.flags = S, .from = HOST(9), .to = OURS, .to_port = PORT};

    for (syn.from_port = 1; syn.from_port <= count; syn.from_port++) {
        packet_encode(&syn, &script.frame);

        struct slice whole = packed(&script.frame);

        tcp_input(script.stack, &(struct tcp_frame){.parts = &whole, .part_count = 1});
    }
    for (struct tcp_packet unsent; tcp_output(script.stack, &unsent);)
        continue;
}

static void only_options_that_were_offered_are_answered(void **state)
{
    (void)state;
    IN(S, -1U, .timestamp = 77, .mss = 1460, .has_scale = true, .allows_sack = true);

    struct packet rich = OUT(S | A, -1, 0, 0);

    assert_true(rich.mss == 1460 && rich.scale == 7 && rich.allows_sack && rich.echo == 77);
    script.peer_port++;
    IN(S, -1U);

    struct packet plain = OUT(S | A, -1, 0, 0);

    assert_false(plain.has_scale || plain.allows_sack || plain.timestamp != 0);
    IN(A);
    script.connection = tcp_accept(script.listener);
    give(600);
    OUT(A, 0, 0, 536);
}

static void sequence_numbers_follow_the_flow_the_secret_and_the_clock(void **state)
{
    uint32_t bases[4];

    (void)state;
    for (int i = 0; i < 4; i++) {
        script.peer_port += i == 1;
        script.options.secret[0] += i == 2;
        restart((struct tcp_limits){.send_bytes = -1, .receive_bytes = -1});
        pass(i == 3 ? 4 * MS : 0);
        IN(S, -1U);
        OUT(S | A, -1, 0, 0);
        bases[i] = script.our_base;
    }
    assert_true(abs((int32_t)(bases[1] - bases[0])) > MIB &&
                abs((int32_t)(bases[2] - bases[1])) > MIB);
    assert_int_equal(bases[3] - bases[2], 1000);
}

static void a_port_with_no_listener_resets_all_but_resets(void **state)
{
    (void)state;
    script.our_port++;
    IN(S, -1U, .size = 5);
    OUT(R | A, 0, 5, 0);
    IN(A, 0, 77);
    OUT(R, 77, 0, 0);
    IN(R);
    SILENCE();
}

static void an_unanswered_syn_ack_is_repeated_ever_more_slowly_and_then_forgotten(void **state)
{
    int64_t waited_ns;

    (void)state;
    IN(S, -1U);
    OUT(S | A, -1, 0, 0);
    for (int64_t expected_ns = SECONDS; expected_ns <= 16 * SECONDS; expected_ns *= 2) {
        assert_int_equal(await_segment(&waited_ns).flags, S | A);
        assert_int_equal(waited_ns, expected_ns);
    }
    pass(30 * SECONDS);
    SILENCE();
    IN(A);
    OUT(R, 0, 0, 0);
}

static void a_wrong_last_step_is_reset_and_the_right_one_still_works(void **state)
{
    (void)state;
    IN(S, -1U);
    OUT(S | A, -1, 0, 0);
    IN(A, 0, 1);
    OUT(R, 1, 0, 0);
    assert_null(tcp_accept(script.listener));
    IN(S, -1U);
    OUT(S | A, -1, 0, 0);
    IN(A, 0, 0, 100);
    script.connection = tcp_accept(script.listener);
    assert_int_equal(read_all(), 100);
}

static void a_connect_opens_and_ignores_what_does_not_answer_it(void **state)
{
    (void)state;
    connect_to_peer();

    struct packet syn = OUT(S, -1, 0, 0);

    assert_true(syn.mss == 1460 && syn.has_scale && syn.allows_sack && syn.timestamp != 0);
    IN(R, -1U);
    IN(R | A, -1U, 5);
    IN(S | A, -1U, 5);
    OUT(R, 5, 0, 0);
    assert_true(STATUS.is_opening);
    IN(S | A, -1U, .mss = MSS);
    assert_int_equal(OUT(A, 0, 0, 0).timestamp, 0);
    assert_true(!STATUS.is_opening && STATUS.failure == 0);
}

static void a_connect_is_refused_or_times_out(void **state)
{
    (void)state;
    connect_to_peer();
    OUT(S, -1, 0, 0);
    IN(R | A);
    assert_int_equal(STATUS.failure, -ECONNREFUSED);
    close_connection();
    connect_to_peer();
    pass(4 * SECONDS);
    assert_int_equal(STATUS.failure, -ETIMEDOUT);
    assert_ptr_equal(tcp_next_event(script.stack), &script);
}

static void both_sides_may_open_at_once(void **state)
{
    (void)state;
    connect_to_peer();
    OUT(S, -1, 0, 0);
    IN(S, -1U);
    OUT(S | A, -1, 0, 0);
    IN(S | A, -1U);
    OUT(A, 0, 0, 0);
    assert_false(STATUS.is_opening);
}

static void under_a_flood_a_cookie_keeps_the_options(void **state)
{
    (void)state;
    flood(3000);
    assert_int_equal(counters()->cookies_sent, 3000 - 1024);
    script.has_timestamps = true;
    IN(S, -1U, .mss = 1300, .has_scale = true, .scale = 9, .allows_sack = true);
    assert_true(OUT(S | A, -1, 0, 0).has_scale);
    IN(A, 0, 1);
    IN(A, 1, 0);
    IN(A, .echo = script.our_timestamp ^ 1);
    SILENCE();
    assert_null(tcp_accept(script.listener));
    IN(A, .window = 4);
    script.connection = tcp_accept(script.listener);
    give(5000);
    OUT(A, 0, 0, 1188);
    SILENCE();
    IN(A, 100, 0, 100, .window = 4);
    assert_int_equal(OUT(A, 1188, 0, 0).sack_count, 1);
}

static void a_cookie_without_timestamps_offers_no_options_and_expires(void **state)
{
    (void)state;
    flood(1024);
    IN(S, -1U, .mss = 1460, .has_scale = true, .allows_sack = true);

    struct packet cookie = OUT(S | A, -1, 0, 0);
    uint32_t base = script.our_base;

    assert_false(cookie.has_scale || cookie.allows_sack);
    pass(129 * SECONDS);
    flood(1025);
    script.our_base = base;
    IN(A);
    assert_null(tcp_accept(script.listener));
}

static void stopping_a_listener_resets_those_who_wait(void **state)
{
    (void)state;
    IN(S, -1U);
    OUT(S | A, -1, 0, 0);
    IN(A);
    tcp_stop_listening(script.listener);
    script.listener = NULL;
    OUT(R | A, 0, 0, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPT(only_options_that_were_offered_are_answered),
        SCRIPT(sequence_numbers_follow_the_flow_the_secret_and_the_clock),
        SCRIPT(a_port_with_no_listener_resets_all_but_resets),
        SCRIPT(an_unanswered_syn_ack_is_repeated_ever_more_slowly_and_then_forgotten),
        SCRIPT(a_wrong_last_step_is_reset_and_the_right_one_still_works),
        SCRIPT(a_connect_opens_and_ignores_what_does_not_answer_it),
        SCRIPT(a_connect_is_refused_or_times_out),
        SCRIPT(both_sides_may_open_at_once),
        SCRIPT(under_a_flood_a_cookie_keeps_the_options),
        SCRIPT(a_cookie_without_timestamps_offers_no_options_and_expires),
        SCRIPT(stopping_a_listener_resets_those_who_wait),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
