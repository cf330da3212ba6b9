/*
 * Converts between a script's relative sequence numbers and real ones, and checks the stack's
 * invariants after every step.
 */
#include "script.h"

struct script script;

static void take_down(void)
{
    if (script.connection != NULL)
        close_connection();
    if (script.listener != NULL)
        tcp_stop_listening(script.listener);
    if (script.stack != NULL)
        tcp_destroy(script.stack);
    assert_int_equal(pattern()->references, 1);
}

void restart(struct tcp_limits limits)
{
    take_down();
    script.stack = tcp_create(&script.options, script.now_ns);
    script.listener = tcp_listen(script.stack, PORT, limits);
    script.given_bytes = script.read_bytes = 0;
}

int script_begin(void **state)
{
    (void)state;
    script = (struct script){
        .options = {{.mtu = 1500, .max_parts = TCP_PARTS_MAX},
                    OURS,
                    0xffffff00,
                    ROUTER,
                    64 * MIB,
                    64 * MIB},
        .now_ns = 1000 * SECONDS,
        .peer = PEER,
        .peer_port = 40000,
        .our_port = PORT,
        .peer_base = -2500U,
    };
    mac_of(OURS, script.options.device.mac);
    restart((struct tcp_limits){.send_bytes = -1, .receive_bytes = -1});
    return 0;
}

int script_end(void **state)
{
    (void)state;
    take_down();
    VECTOR_FREE(&script.frame);
    return 0;
}

const struct tcp_counters *counters(void)
{
    return tcp_counters(script.stack);
}

void pass(int64_t time_ns)
{
    for (int64_t end_ns = script.now_ns + time_ns; script.now_ns < end_ns;) {
        script.now_ns = clamp(tcp_next_timer_ns(script.stack), script.now_ns, end_ns);
        tcp_set_time(script.stack, script.now_ns);
        tcp_run_timers(script.stack);
        check_invariants(script.stack);
    }
}

struct packet await_segment(int64_t *waited_ns)
{
    int64_t start_ns = script.now_ns;
    struct packet packet;

    while (!next_segment(&packet)) {
        assert_true(tcp_next_timer_ns(script.stack) < INT64_MAX);
        pass(MAX(tcp_next_timer_ns(script.stack) - script.now_ns, 1));
    }
    *waited_ns = script.now_ns - start_ns;
    return packet;
}

int arrive_frame(void)
{
    struct slice whole = packed(&script.frame);
    int verdict = tcp_input(script.stack, &(struct tcp_frame){.parts = &whole, .part_count = 1});

    check_invariants(script.stack);
    return verdict;
}

int arrive(struct packet packet)
{
    packet.bytes = pattern()->data + packet.sequence % PATTERN_PERIOD;
    packet.sequence += script.peer_base;
    packet.ack += script.our_base;
    if (packet.window == SHUT)
        packet.window = 0;
    else if (packet.window == 0)
        packet.window = 60000;
    for (int i = 0; i < packet.sack_count; i++)
        packet.sacks[i] = (struct sack){packet.sacks[i].start + script.our_base,
                                        packet.sacks[i].end + script.our_base};
    if (script.has_timestamps) {
        packet.timestamp = packet.timestamp ?: (uint32_t)(script.now_ns / MS);
        packet.echo = packet.echo ?: script.our_timestamp;
    }
    packet.from = script.peer;
    packet.to = OURS;
    packet.from_port = script.peer_port;
    packet.to_port = script.our_port;
    packet_encode(&packet, &script.frame);
    return arrive_frame();
}

bool next_frame(void)
{
    struct tcp_packet packet;

    if (!tcp_output(script.stack, &packet))
        return false;
    frame_of(&packet, &script.frame);
    assert_true(packet.lacks_checksums || frame_is_intact(packed(&script.frame)));
    check_invariants(script.stack);
    return true;
}

bool next_segment(struct packet *packet)
{
    do {
        if (!next_frame())
            return false;
    } while (!packet_decode(packed(&script.frame), packet));
    if (packet->flags & S) {
        script.our_base = packet->sequence + 1;
        script.our_port = packet->from_port;
    }
    script.our_timestamp = packet->timestamp;
    packet->sequence -= script.our_base;
    packet->ack = packet->flags & A ? packet->ack - script.peer_base : 0;
    for (int i = 0; i < packet->sack_count; i++)
        packet->sacks[i] = (struct sack){packet->sacks[i].start - script.peer_base,
                                         packet->sacks[i].end - script.peer_base};
    if (packet->size > 0)
        assert_memory_equal(packet->bytes, pattern()->data + packet->sequence % PATTERN_PERIOD,
                            packet->size);
    return true;
}

int count_segments(void)
{
    int count = 0;

    for (struct packet packet; next_segment(&packet);)
        count++;
    return count;
}

struct packet expect_segment(int flags, uint32_t sequence, uint32_t ack, size_t size,
                             const char *file, int line)
{
    struct packet packet = {0};

    if (!next_segment(&packet) || (packet.flags & ~P) != flags || packet.sequence != sequence ||
        packet.ack != ack || packet.size != size) {
        print_error("it sent flags %#x at %d, acknowledging %d, with %zu bytes\n", packet.flags,
                    (int)packet.sequence, (int)packet.ack, packet.size);
        _fail(file, line);
    }
    return packet;
}

void establish(int options)
{
    script.has_timestamps = options & WITH_TIMESTAMPS;
    IN(S, -1U, .mss = MSS + 12 * script.has_timestamps, .has_scale = options & WITH_SCALE,
       .scale = 7, .allows_sack = options & WITH_SACK);
    OUT(S | A, -1, 0, 0);
    pass(10 * MS);
    IN(A);
    script.connection = tcp_accept(script.listener);
    assert_non_null(script.connection);
    tcp_set_user(script.connection, &script);
    assert_ptr_equal(tcp_next_event(script.stack), &script);
    SILENCE();
}

void give(int64_t size_bytes)
{
    tcp_send(script.connection, (struct piece){.buffer = pattern(),
                                               .file = -1,
                                               .position = script.given_bytes % PATTERN_PERIOD,
                                               .size_bytes = size_bytes});
    script.given_bytes += size_bytes;
}

int64_t read_all(void)
{
    int64_t before = script.read_bytes;

    for (struct slice run; (run = tcp_read(script.connection)).size > 0;
         script.read_bytes += (int64_t)run.size)
        assert_memory_equal(run.data, pattern()->data + script.read_bytes % PATTERN_PERIOD,
                            run.size);
    return script.read_bytes - before;
}

void close_connection(void)
{
    tcp_close(script.connection);
    script.connection = NULL;
}
