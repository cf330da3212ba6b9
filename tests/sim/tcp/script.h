/*
 * One stack, and a peer whose every segment the test writes. Sequence numbers in a script count
 * from each side's first byte, so a SYN is at -1. The peer's real ones wrap within 3,000 bytes.
 */
#pragma once

#include "packets.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <errno.h>

#define HOST(last) (0x0a000000U + (last))
#define MS NS_PER_MS
#define SECONDS NS_PER_SECOND

enum { OURS = HOST(1), PEER = HOST(2), ROUTER = HOST(254), PORT = 9092, MSS = 1000, SHUT = -1 };

struct script {
    struct tcp_options options;
    struct tcp_stack *stack;
    struct tcp_listener *listener;
    struct tcp_connection *connection;
    int64_t now_ns;
    byte_vector frame; /* the last that went either way */

    uint32_t peer;
    uint16_t peer_port, our_port;
    uint32_t peer_base, our_base;
    bool has_timestamps;
    uint32_t our_timestamp;
    int64_t given_bytes, read_bytes;
};

extern struct script script;

int script_begin(void **state);
int script_end(void **state);
#define SCRIPT(name) cmocka_unit_test_setup_teardown(name, script_begin, script_end)

/* Starts again, with whatever the test has changed in script.options. */
void restart(struct tcp_limits limits);
const struct tcp_counters *counters(void);

void pass(int64_t time_ns);
/* Passes time until the stack has a segment to send, and returns that and how long it took. */
struct packet await_segment(int64_t *waited_ns);

/*
 * Gives the stack a segment, and returns what tcp_input does. A window of 0 stands for a large one,
 * and SHUT for a zero window.
 */
int arrive(struct packet packet);
#define IN(...) arrive((struct packet){__VA_ARGS__})
int arrive_frame(void);

bool next_frame(void);
/* Both skip frames that are not TCP, such as ARP. */
bool next_segment(struct packet *packet);
int count_segments(void);
/* Asserts what the stack sends next. SILENCE asserts that it sends nothing. */
#define OUT(flags, sequence, ack, size) \
    expect_segment(flags, sequence, ack, size, __FILE__, __LINE__)
struct packet expect_segment(int flags, uint32_t sequence, uint32_t ack, size_t size,
                             const char *file, int line);
#define SILENCE() assert_int_equal(count_segments(), 0)

/* A handshake of 10 ms, with segments of MSS bytes. */
enum { PLAIN = 0, WITH_SACK = 1, WITH_TIMESTAMPS = 2, WITH_SCALE = 4, WITH_ALL = 7 };
void establish(int options);

/* Queues the next bytes of the pattern for sending. */
void give(int64_t size_bytes);
/* Reads all there is, checks it, and returns its size. */
int64_t read_all(void);
void close_connection(void);
#define STATUS tcp_status(script.connection)
