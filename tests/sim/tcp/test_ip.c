/* Checksums, ARP, ICMP, and what is dropped before TCP sees it. */
#include "millrace/base/bytes.h"
#include "rng.h"
#include "script.h"
#include "tcp/inet_sum.h"

enum { REQUEST = 1, REPLY = 2, AT_OPERATION = 20, AT_TARGET = 38, AT_ICMP = 34 };

static const uint8_t other_mac[] = {2, 9, 9, 9, 9, 9};

static int arrive_arp(int operation, uint32_t from, const uint8_t *mac, uint32_t to)
{
    arp_encode(operation, from, mac, to, &script.frame);
    return arrive_frame();
}

static void expect_arp(int operation, uint32_t target)
{
    assert_true(next_frame() && frame_is_arp(packed(&script.frame)));
    assert_int_equal(load_i16(script.frame.items + AT_OPERATION), operation);
    assert_int_equal(load_i32(script.frame.items + AT_TARGET), target);
}

/* Sends an ICMP error that quotes the stack's last frame, with its sequence number shifted. */
static int arrive_icmp_error(int code, int mtu, uint32_t shift)
{
    uint8_t quoted[28];

    memcpy(quoted, script.frame.items + 14, sizeof(quoted));
    store_i32(quoted + 24, (int32_t)(load_i32(quoted + 24) + shift));
    icmp_encode(ROUTER, OURS, 3, code, mtu, slice_of(quoted, sizeof(quoted)), &script.frame);
    return arrive_frame();
}

static void the_checksum_is_right_in_any_pieces(void **state)
{
    static const uint8_t example[] = {0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7};
    static uint8_t ones[UINT16_MAX];
    struct rng rng = {1};

    (void)state;
    assert_int_equal(inet_sum_of(slice_of(example, sizeof(example))),
                     (uint16_t)~0xddf2); /* RFC 1071 §3 */
    for (int round = 0; round < 2000; round++) {
        const uint8_t *bytes =
            round % 8 ? pattern()->data + round : memset(ones, 0xff, sizeof(ones));
        struct slice whole = slice_of(bytes, rng_scaled(&rng, 1, UINT16_MAX));
        struct inet_sum sum = {0};

        for (size_t done = 0, size; done < whole.size; done += size) {
            size = rng_between(&rng, 1, (int64_t)(whole.size - done));
            inet_sum_add(&sum, slice_of(bytes + done, size));
        }
        assert_int_equal(inet_sum_finish(sum), plain_checksum(whole, 0));
    }
}

static void it_announces_itself_and_answers_only_for_itself(void **state)
{
    (void)state;
    pass(10 * SECONDS);
    expect_arp(REQUEST, OURS);
    expect_arp(REQUEST, OURS);
    assert_int_equal(arrive_arp(REQUEST, PEER, other_mac, OURS), TCP_SHARED);
    expect_arp(REPLY, PEER);
    assert_memory_equal(script.frame.items, other_mac, TCP_MAC_BYTES);
    arrive_arp(REQUEST, PEER, other_mac, HOST(3));
    arrive_arp(REPLY, OURS, other_mac, PEER);
    assert_false(next_frame());
    assert_int_equal(counters()->address_conflicts, 1);
}

static void another_subnet_is_reached_through_the_gateway(void **state)
{
    (void)state;
    script.connection = tcp_connect(script.stack, 0x0b000001, PORT);
    expect_arp(REQUEST, ROUTER);
    assert_false(next_frame());
    arrive_arp(REPLY, ROUTER, other_mac, OURS);
    OUT(S, -1, 0, 0);
    assert_memory_equal(script.frame.items, other_mac, TCP_MAC_BYTES);
    arrive_icmp_error(1, 0, 0);
    assert_int_equal(STATUS.failure, -EHOSTUNREACH);
}

static void without_a_gateway_it_is_not_reached(void **state)
{
    (void)state;
    script.options.gateway = 0;
    restart((struct tcp_limits){.send_bytes = -1, .receive_bytes = -1});
    script.peer = 0x0b000001;
    script.connection = tcp_connect(script.stack, script.peer, PORT);
    assert_int_equal(STATUS.failure, -ENETUNREACH);
    IN(S, -1U);
    SILENCE();
    assert_int_equal(counters()->dropped_no_route, 1);
}

static void a_host_that_never_answers_is_asked_once_a_second(void **state)
{
    int requests = 0;

    (void)state;
    script.connection = tcp_connect(script.stack, PEER, PORT);
    for (int i = 0; i < 400; i++, pass(10 * MS))
        while (next_frame())
            requests += load_i32(script.frame.items + AT_TARGET) == PEER;
    assert_in_range(requests, 2, 4);
    assert_int_equal(STATUS.failure, -EHOSTUNREACH);
}

static void a_neighbour_that_has_moved_is_followed(void **state)
{
    (void)state;
    establish(PLAIN);
    arrive_arp(REQUEST, PEER, other_mac, PEER);
    give(1);
    OUT(A, 0, 0, 1);
    assert_memory_equal(script.frame.items, other_mac, TCP_MAC_BYTES);
}

static void a_client_is_answered_while_a_connect_to_its_host_waits_for_arp(void **state)
{
    (void)state;
    script.connection = tcp_connect(script.stack, PEER, PORT);
    SILENCE();
    IN(S, -1U);
    assert_int_equal(count_segments(), 2);
}

static void a_ping_comes_back(void **state)
{
    (void)state;
    icmp_encode(PEER, OURS, 8, 0, 0x12345678, slice_of(pattern()->data, 1001), &script.frame);
    arrive_frame();
    assert_true(next_frame());
    assert_int_equal(script.frame.count, AT_ICMP + 8 + 1001);
    assert_int_equal(script.frame.items[AT_ICMP], 0);
    assert_int_equal(load_i32(script.frame.items + AT_ICMP + 4), 0x12345678);
    assert_memory_equal(script.frame.items + AT_ICMP + 8, pattern()->data, 1001);
}

static void a_narrow_path_gets_smaller_segments_for_ten_minutes(void **state)
{
    (void)state;
    establish(WITH_SACK);
    give(MSS);
    OUT(A, 0, 0, MSS);
    arrive_icmp_error(4, 840, 0);
    OUT(A, 0, 0, 800);
    OUT(A, 800, 0, 200);
    arrive_icmp_error(4, 68, 0);
    OUT(A, 0, 0, 536);
    OUT(A, 536, 0, 464);
    arrive_icmp_error(4, 1400, 0);
    SILENCE();
    assert_int_equal(counters()->fast_recoveries, 0);
    IN(A, 0, MSS);
    pass(601 * SECONDS);
    give(MSS);
    OUT(A, MSS, 0, MSS);
}

static void a_complaint_that_quotes_nothing_in_flight_is_ignored(void **state)
{
    (void)state;
    establish(PLAIN);
    give(MSS);
    OUT(A, 0, 0, MSS);
    arrive_icmp_error(4, 840, MSS);
    SILENCE();
    give(MSS);
    OUT(A, MSS, 0, MSS);
    arrive_icmp_error(3, 0, 0);
    assert_int_equal(STATUS.failure, 0);
}

static int owner_by_port(const void *context, struct tcp_flow flow)
{
    (void)context;
    return (flow.remote_port + flow.local_port) % 3;
}

static void a_flow_goes_to_the_stack_that_owns_it(void **state)
{
    (void)state;
    script.options.owner_of = owner_by_port;
    restart((struct tcp_limits){.send_bytes = -1, .receive_bytes = -1});
    script.peer_port = 40001;
    assert_int_equal(IN(S, -1U), (40001 + PORT) % 3);
    SILENCE();
    packet_encode(
        &(struct packet){.flags = A, .from = OURS, .to = PEER, .from_port = PORT, .to_port = 40002},
        &script.frame);
    assert_int_equal(arrive_icmp_error(4, 840, 0), (40002 + PORT) % 3);
    for (int i = 0; i < 20; i++) {
        struct tcp_connection *connection = tcp_connect(script.stack, PEER, PORT);

        assert_int_equal(owner_by_port(NULL, tcp_status(connection).flow), 0);
        tcp_close(connection);
    }
}

static void no_damaged_frame_is_answered(void **state)
{
    struct packet syn = {.flags = S,
                         .size = 3,
                         .mss = MSS,
                         .from = PEER,
                         .to = OURS,
                         .to_port = 1,
                         .bytes = other_mac};

    (void)state;
    packet_encode(&syn, &script.frame);
    for (size_t size = script.frame.count, at = 0; at < size; at++) {
        packet_encode(&syn, &script.frame);
        script.frame.count = at;
        arrive_frame();
        script.frame.count = size;
        /* Nothing checks the sender's MAC address, but that it is not a group's. */
        script.frame.items[at > 6 && at < 12 ? 6 : at] ^= 1;
        arrive_frame();
    }
    assert_false(next_frame());
    assert_true(counters()->dropped_checksum > 0 && counters()->dropped_malformed > 0);
    packet_encode(&syn, &script.frame);
    arrive_frame();
    assert_int_equal(count_segments(), 1);
}

static void no_host_has_these_addresses(void **state)
{
    static const uint32_t sources[] = {0, HOST(255), 0x7f000001, 0xe0000001, UINT32_MAX, OURS};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        script.peer = sources[i];
        IN(S, -1U);
    }
    assert_false(next_frame());
    assert_int_equal(counters()->dropped_malformed, COUNT_OF(sources));
}

static void answers_that_wait_for_the_device_are_bounded(void **state)
{
    (void)state;
    script.our_port = 1;
    for (int i = 0; i < 30000; i++)
        IN(S, -1U);
    assert_int_equal(count_segments(), MIB / 54);
    assert_int_equal(counters()->dropped_no_room, 30000 - MIB / 54);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPT(the_checksum_is_right_in_any_pieces),
        SCRIPT(it_announces_itself_and_answers_only_for_itself),
        SCRIPT(another_subnet_is_reached_through_the_gateway),
        SCRIPT(without_a_gateway_it_is_not_reached),
        SCRIPT(a_host_that_never_answers_is_asked_once_a_second),
        SCRIPT(a_neighbour_that_has_moved_is_followed),
        SCRIPT(a_client_is_answered_while_a_connect_to_its_host_waits_for_arp),
        SCRIPT(a_ping_comes_back),
        SCRIPT(a_narrow_path_gets_smaller_segments_for_ten_minutes),
        SCRIPT(a_complaint_that_quotes_nothing_in_flight_is_ignored),
        SCRIPT(a_flow_goes_to_the_stack_that_owns_it),
        SCRIPT(no_damaged_frame_is_answered),
        SCRIPT(no_host_has_these_addresses),
        SCRIPT(answers_that_wait_for_the_device_are_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
