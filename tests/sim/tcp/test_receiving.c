/* Acknowledgements, reassembly, the window, and what a blind attacker can send. */
#include "script.h"

static void assert_sacks(struct packet packet, int count, const struct sack *sacks)
{
    assert_int_equal(packet.sack_count, count);
    assert_memory_equal(packet.sacks, sacks, count * sizeof(*sacks));
}

/* The first few segments are acknowledged at once. */
static uint32_t warm_up(void)
{
    for (uint32_t at = 0; at < 4; at++) {
        IN(A, at, 0, 1);
        OUT(A, 0, at + 1, 0);
    }
    return 4;
}

static void an_acknowledgement_waits_for_a_reply_a_second_segment_or_its_time(void **state)
{
    int64_t waited_ns;

    (void)state;
    establish(WITH_ALL);

    uint32_t at = warm_up();

    IN(A, at, 0, MSS);
    SILENCE();
    IN(A, at + MSS, 0, 1);
    OUT(A, 0, at += MSS + 1, 0);
    IN(A, at, 0, 10);
    assert_int_equal(await_segment(&waited_ns).ack, at += 10);
    assert_int_equal(waited_ns, 10 * MS);
    IN(A, at, 0, 10);
    give(5);
    OUT(A, 0, at + 10, 5);
    IN(A, at + 10, 5);
    pass(SECONDS);
    SILENCE();
}

static void gaps_are_reported_latest_first_and_then_filled(void **state)
{
    (void)state;
    establish(WITH_ALL);
    for (uint32_t at = 1000; at <= 7000; at += 2000)
        assert_int_equal(IN(A, at, 0, MSS), TCP_NEEDS_ACK);
    assert_sacks(OUT(A, 0, 0, 0), 3, (struct sack[]){{7000, 8000}, {5000, 6000}, {3000, 4000}});
    IN(A, 1900, 0, 1200);
    assert_sacks(OUT(A, 0, 0, 0), 3, (struct sack[]){{1000, 4000}, {7000, 8000}, {5000, 6000}});
    assert_int_equal(read_all(), 0);
    IN(A, 0, 0, MSS);
    assert_sacks(OUT(A, 0, 4000, 0), 2, (struct sack[]){{7000, 8000}, {5000, 6000}});
    IN(A, 5000, 0, 100);
    assert_sacks(OUT(A, 0, 4000, 0), 3, (struct sack[]){{5000, 5100}, {5000, 6000}, {7000, 8000}});
    IN(A, 0, 0, 100);
    assert_int_equal(OUT(A, 0, 4000, 0).sacks[0].end, 100);
    IN(A, 3500, 0, 4000);
    assert_sacks(OUT(A, 0, 8000, 0), 1, (struct sack[]){{3500, 4000}});
    assert_int_equal(read_all(), 8000);
}

static void a_waiting_reader_gets_bytes_in_place_and_the_rest_is_kept(void **state)
{
    uint8_t into[2500];

    (void)state;
    establish(WITH_ALL);
    IN(A, 0, 0, 300);
    tcp_fill(script.connection, into, sizeof(into));
    IN(A, 1300, 0, MSS);
    IN(A, 300, 0, MSS);
    IN(A, 2300, 0, MSS);
    assert_int_equal(script.read_bytes = (int64_t)tcp_end_fill(script.connection), sizeof(into));
    assert_memory_equal(into, pattern()->data, sizeof(into));
    assert_int_equal(read_all(), 800);
}

static void a_full_window_shuts_and_reading_opens_it(void **state)
{
    (void)state;
    restart((struct tcp_limits){.send_bytes = -1, .receive_bytes = 5000});
    establish(PLAIN);
    IN(A, 0, 0, 6000);
    assert_int_equal(OUT(A, 0, 5000, 0).window, 0);
    IN(A, 5000, 0, 1);
    assert_int_equal(OUT(A, 0, 5000, 0).window, 0);
    give(10);
    OUT(A, 0, 5000, 10);
    IN(A, 5000, 10);
    assert_int_equal(pattern()->references, 1);

    /* So little room is not worth offering. */
    tcp_fill(script.connection, (uint8_t[100]){0}, 100);
    script.read_bytes = (int64_t)tcp_end_fill(script.connection);
    IN(A, 4999, 10);
    assert_int_equal(OUT(A, 10, 5000, 0).window, 0);
    assert_int_equal(read_all(), 4900);
    assert_int_equal(OUT(A, 10, 5000, 0).window, 5000);
}

static void the_window_grows_with_reading_up_to_its_limit(void **state)
{
    struct packet ack = {0};

    (void)state;
    establish(WITH_ALL);
    for (uint32_t at = 0; at < 6000000; at += 60000) {
        IN(A, at, 0, 60000);
        read_all();
        ack = OUT(A, 0, at + 60000, 0);
    }
    assert_int_equal(ack.window << 7, 4 * MIB);
}

static void past_the_budget_only_what_the_reader_needs_is_kept(void **state)
{
    (void)state;
    script.options.receive_budget_bytes = 32 * KIB;
    restart((struct tcp_limits){.send_bytes = -1, .receive_bytes = -1});
    establish(WITH_SACK);
    IN(A, 20000, 0, 20000);
    IN(A, 50000, 0, MSS);
    assert_sacks(OUT(A, 0, 0, 0), 1, (struct sack[]){{20000, 40000}});
    assert_int_equal(counters()->dropped_no_room, 1);
    IN(A, 0, 0, 20000);
    OUT(A, 0, 40000, 0);
    assert_int_equal(read_all(), 40000);
}

static void the_number_of_gaps_is_bounded(void **state)
{
    (void)state;
    establish(WITH_SACK);
    for (uint32_t at = 1; at < 2000; at += 2)
        IN(A, at, 0, 1);
    assert_int_equal(counters()->dropped_no_room, 1000 - 256);
}

static void only_an_exact_reset_is_believed(void **state)
{
    (void)state;
    establish(PLAIN);
    IN(R, 70000);
    IN(R, -1U);
    SILENCE();
    IN(R, 1);
    OUT(A, 0, 0, 0);
    assert_int_equal(STATUS.failure, 0);
    IN(R, 0);
    assert_int_equal(STATUS.failure, -ECONNRESET);
    SILENCE();
}

static void a_syn_is_only_challenged_and_challenges_are_few(void **state)
{
    int answers = 0;

    (void)state;
    establish(PLAIN);
    for (uint32_t i = 0; i < 100; i++) {
        IN(S, i * 1000);
        answers += count_segments();
    }
    assert_int_equal(answers, 10);
    pass(100 * MS);
    IN(S, 0);
    OUT(A, 0, 0, 0);
    assert_int_equal(STATUS.failure, 0);
}

static void bytes_with_an_impossible_acknowledgement_are_dropped(void **state)
{
    (void)state;
    establish(PLAIN);
    IN(A, 0, 1, 10);
    OUT(A, 0, 0, 0);
    IN(A, 0, -1U, 10);
    OUT(A, 0, 0, 0);
    IN(0, 0, 0, 10);
    IN(A, 70000, 0, 10);
    assert_int_equal(read_all(), 0);
}

static void an_old_timestamp_marks_an_old_segment_and_the_first_unanswered_is_echoed(void **state)
{
    (void)state;
    establish(WITH_ALL);

    uint32_t at = warm_up(), now = script.now_ns / MS;

    IN(A, at, 0, MSS, .timestamp = now - 1);
    OUT(A, 0, at, 0);
    IN(A, at, 0, MSS, .timestamp = now + 1);
    IN(A, at + MSS, 0, MSS, .timestamp = now + 2);
    assert_int_equal(OUT(A, 0, at + 2 * MSS, 0).echo, now + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPT(an_acknowledgement_waits_for_a_reply_a_second_segment_or_its_time),
        SCRIPT(gaps_are_reported_latest_first_and_then_filled),
        SCRIPT(a_waiting_reader_gets_bytes_in_place_and_the_rest_is_kept),
        SCRIPT(a_full_window_shuts_and_reading_opens_it),
        SCRIPT(the_window_grows_with_reading_up_to_its_limit),
        SCRIPT(past_the_budget_only_what_the_reader_needs_is_kept),
        SCRIPT(the_number_of_gaps_is_bounded),
        SCRIPT(only_an_exact_reset_is_believed),
        SCRIPT(a_syn_is_only_challenged_and_challenges_are_few),
        SCRIPT(bytes_with_an_impossible_acknowledgement_are_dropped),
        SCRIPT(an_old_timestamp_marks_an_old_segment_and_the_first_unanswered_is_echoed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
