/*
 * The state of a TCP stack, which only its own thread touches. Where a field is one of the RFCs'
 * variables, its name or its comment says which.
 *
 * 32-bit sequence numbers exist only in headers. Inside, each direction counts 64-bit positions, so
 * nothing wraps. The first byte is at 0, the SYN at -1, and the FIN after the last byte.
 *
 * A segment, a timer or a user's call only changes state and marks the connection as wanting
 * output. Packets are built later, when the device has room for them. A closed connection is freed
 * by tcp_run_timers, so it never disappears while a frame is being processed.
 */
#pragma once

#include "headers.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/base/timers.h"

#include <sys/queue.h>

#define NEVER INT64_MAX

/*
 * RFC 9293 §3.3.2, but for LISTEN, which is a struct tcp_listener. The order matters: states are
 * compared to ask whether a connection is still opening, or has ended its output.
 */
enum tcp_state {
    SYN_SENT,
    SYN_RECEIVED,
    ESTABLISHED,
    CLOSE_WAIT,
    FIN_WAIT_1,
    CLOSING,
    LAST_ACK,
    FIN_WAIT_2,
    TIME_WAIT,
    CLOSED,
};

/* The positions from `start` up to, but not including, `end`. */
struct tcp_range {
    int64_t start, end;
};

/* Contiguous bytes that arrived out of order, and that are reported in a SACK block. */
struct out_of_order_block {
    struct tcp_range range;
    int64_t stamp; /* the block that grew most recently has the highest */
};

/* The receiving half of a connection. Always: read <= next <= right_edge. */
struct tcp_receiver {
    int64_t read;           /* the user has read all before this */
    int64_t next;           /* all before this has arrived */
    int64_t right_edge;     /* of the window; it never moves back */
    int64_t fin;            /* the FIN's position, or NEVER */
    int64_t capacity_bytes; /* the buffer's size, which grows up to the limit */
    int64_t limit_bytes;
    int scale;

    /* The bytes from position `pages_start` on. A page in which nothing has arrived is NULL. */
    VECTOR(uint8_t *) pages;
    int64_t pages_start;
    VECTOR(struct out_of_order_block) blocks; /* sorted, with a gap before each */
    int64_t stamps;
    struct tcp_range duplicate; /* for the next D-SACK block (RFC 2883), or empty */

    /* The user's memory from tcp_fill, or NULL. */
    uint8_t *fill;
    size_t fill_capacity;
    size_t filled_bytes;
};

/* One piece from tcp_send, and the position of its first byte. */
struct send_chunk {
    struct piece piece;
    int64_t start;
};

/* What the user has given and the peer has not acknowledged. */
struct send_buffer {
    VECTOR(struct send_chunk) chunks;
    size_t first; /* the chunks before this index have been released */
    int64_t end;
};

enum transmission_state { IN_FLIGHT, SACKED, LOST };

/* Contiguous bytes that were last sent at the same moment, or that have all been SACKed. */
struct tcp_transmission {
    struct tcp_range range;
    int64_t sent_ns;
    enum transmission_state state;
    bool is_resent;
};

/* RFC 6675 §3. The items cover exactly the positions from snd_una to snd_nxt, in order. */
struct tcp_scoreboard {
    VECTOR(struct tcp_transmission) items;
    int64_t sacked_bytes;
    int64_t lost_bytes;
};

/* What one acknowledgement has newly reported as delivered. */
struct tcp_delivery {
    int64_t size_bytes;
    int64_t earliest_sent_ns;
    bool has_resent;
};

/* RFC 8985 §5.3: the latest transmission that is known to have arrived. */
struct rack {
    int64_t sent_ns;
    int64_t end;
    int64_t rtt_ns;
    int64_t highest_end; /* RACK.fack */
    bool has_seen_reordering;
    int widenings;         /* RACK.reo_wnd_mult, less one */
    int recoveries_left;   /* RACK.reo_wnd_persist */
    int64_t next_widening; /* RACK.dsack_round: snd_una must reach it first */
};

/* RFC 6298 §2. */
struct rtt_estimate {
    int64_t srtt_ns; /* 0 until the first measurement */
    int64_t rttvar_ns;
    int64_t min_rtt_ns;
};

/* RFC 9438 §4.1.2, in bytes. */
struct cubic {
    int64_t cwnd;
    int64_t ssthresh;
    double cwnd_prior;
    double w_max;
    double w_est;
    double seconds_to_w_max; /* K */
    double owed_growth;      /* the fraction of a byte that is not yet in cwnd */
    int64_t epoch_ns;        /* when congestion avoidance began, or 0 */
};

enum recovery_phase { NO_RECOVERY, FAST_RECOVERY, RTO_RECOVERY };

struct tcp_recovery {
    enum recovery_phase phase;
    int64_t point; /* the phase ends when this is acknowledged */
    int duplicate_acks;
    int backoffs;           /* how often the RTO has been doubled */
    int64_t stalled_ns;     /* since when nothing has been acknowledged */
    bool may_exceed_window; /* one segment may go although cwnd is full */
    int64_t probe_end;      /* the end of the tail loss probe in flight, or 0 */
    bool probe_was_resent;
    /* These restore cwnd if the retransmission proves to have been spurious (RFC 3522). */
    bool can_undo;
    uint32_t undo_timestamp;
    struct cubic undo;
};

/*
 * The sending half of a connection. Always: snd_una <= snd_nxt <= send_buffer.end + 1, where the
 * extra position is the FIN's.
 */
struct tcp_sender {
    int64_t snd_una;         /* the oldest unacknowledged position */
    int64_t snd_nxt;         /* the first position that has never been sent */
    int64_t window_end;      /* SND.UNA + SND.WND */
    int64_t largest_window;  /* MAX.SND.WND */
    int64_t window_sequence; /* SND.WL1 */
    int scale;
    int64_t limit_bytes;
    int64_t limited_until; /* cwnd held back the bytes from here on */
    int64_t sent_ns;
    int peer_mss;
    int mss;             /* the payload of a full segment */
    int probes;          /* zero-window probes since data was last sent */
    bool may_send_small; /* overrides the avoidance of silly windows */

    struct send_buffer send_buffer;
    struct tcp_scoreboard scoreboard;
    struct rack rack;
    struct rtt_estimate rtt;
    struct cubic cubic;
    struct tcp_recovery recovery;
};

enum tcp_deadline {
    DEADLINE_ACK,
    DEADLINE_REORDERING,
    DEADLINE_LOSS_PROBE,
    DEADLINE_RETRANSMIT,
    DEADLINE_WINDOW_PROBE,
    DEADLINE_PATH_MTU,
    DEADLINE_KEEP_ALIVE,
    DEADLINE_END, /* the time limit of a handshake, of TIME-WAIT, or of an orphan */
    DEADLINE_COUNT,
};

TAILQ_HEAD(connection_list, tcp_connection);

/* A counted list. A connection is in at most one, and points to it. */
struct connection_queue {
    struct connection_list connections;
    int count;
};

/* The transmission control block (TCB) of RFC 9293 §3.3.1. */
struct tcp_connection {
    struct tcp_flow flow;
    struct tcp_stack *stack;
    enum tcp_state state;
    int failure;
    void *user;
    bool is_held;    /* the user has it, and will close it */
    bool was_closed; /* the user has called tcp_close */

    uint32_t send_base; /* the sequence number of position 0 */
    uint32_t receive_base;
    bool has_sack;
    bool has_scale;
    bool has_timestamps;
    uint32_t timestamp_base;
    uint32_t recent_timestamp;
    int64_t recent_timestamp_ns;

    bool owes_syn;
    bool owes_ack;
    bool owes_probe;       /* a zero-window probe or a keep-alive */
    int quick_acks;        /* so many more segments are acknowledged without delay */
    int64_t last_ack_sent; /* Last.ACK.sent of RFC 7323 §4.3 */
    int64_t heard_ns;      /* when the last acceptable ACK arrived */
    int64_t challenge_ns;  /* limits the rate of challenge ACKs */
    int unanswered_keep_alives;

    struct tcp_receiver receiver;
    struct tcp_sender sender;

    struct timer timer; /* no later than the first of the deadlines */
    int64_t deadlines_ns[DEADLINE_COUNT];

    struct tcp_listener *listener; /* until it is accepted */
    struct neighbour *neighbour;
    struct connection_queue *queue;
    bool has_event;
    bool wants_output;
    TAILQ_ENTRY(tcp_connection) queue_link, neighbour_link, event_link, output_link;
    UT_hash_handle hh;
};

struct tcp_listener {
    struct tcp_stack *stack;
    uint16_t port;
    struct tcp_limits limits;
    struct connection_queue half_open;
    struct connection_queue ready;
    int64_t cookies_end_ns; /* until then, a SYN cookie that it sent may come back */
    LIST_ENTRY(tcp_listener) link;
};

/* An entry in the ARP cache. It lasts as long as a connection uses it. */
struct neighbour {
    uint32_t address;
    uint8_t mac[TCP_MAC_BYTES];
    bool is_known;
    int64_t ask_ns; /* when the next ARP request may be sent */
    int64_t asked_ns;
    struct connection_list users;
    UT_hash_handle hh;
};

/* A complete frame that is never retransmitted: a reset, a SYN cookie, ARP or ICMP. */
struct control_frame {
    STAILQ_ENTRY(control_frame) link;
    size_t size_bytes;
    uint8_t bytes[];
};

struct tcp_stack {
    struct tcp_options options;
    struct tcp_counters counters;
    int64_t now_ns;
    timer_heap timers;

    struct tcp_connection *connections;
    struct tcp_connection *last_found;
    LIST_HEAD(, tcp_listener) listeners;
    struct neighbour *neighbours;
    struct connection_queue orphans; /* closed by the user but not yet over, oldest first */
    struct connection_queue to_free; /* for tcp_run_timers to free */
    struct connection_list events;
    uint32_t ports_tried;

    /* The connections that want output. They take turns, in this order. */
    struct connection_list senders;
    int64_t turn_bytes; /* what the first of them has sent in this turn */
    STAILQ_HEAD(, control_frame) control_frames;
    size_t control_frame_bytes;
    struct control_frame *lent_control_frame; /* the last tcp_output points into it */
    uint8_t head[HEADERS_MAX_BYTES];

    int64_t unacknowledged_bytes;
    int64_t held_bytes; /* in the pages of all receive buffers */
    VECTOR(uint8_t *) spare_pages;

    struct timer announcement;
    int announcements;
};

/* The position with this sequence number that is nearest to a known one (RFC 9293 §3.4). */
static inline int64_t position_near(int64_t known, uint32_t base, uint32_t sequence)
{
    return known + (int32_t)(sequence - (base + (uint32_t)known));
}

static inline bool is_opening(const struct tcp_connection *connection)
{
    return connection->state <= SYN_RECEIVED;
}

static inline bool output_has_ended(const struct tcp_connection *connection)
{
    return connection->state >= FIN_WAIT_1;
}

/* RCV.NXT, which counts the FIN. */
static inline int64_t receiver_rcv_nxt(const struct tcp_receiver *receiver)
{
    return receiver->next + (receiver->next == receiver->fin);
}

/*
 * The timestamp clock, in milliseconds. A secret offset hides the host's uptime (RFC 7323 §5.4,
 * §7.1).
 */
static inline uint32_t timestamp_now(const struct tcp_stack *stack, uint32_t base)
{
    return base + (uint32_t)(stack->now_ns / NS_PER_MS);
}

/* stack.c */
enum hash_purpose { FOR_SEQUENCE, FOR_TIMESTAMP, FOR_PORT, FOR_COOKIE };
/* A keyed hash of the flow. Each purpose gets an unrelated value. */
uint32_t stack_hash(const struct tcp_stack *stack, enum hash_purpose purpose, struct tcp_flow flow,
                    uint64_t extra);
struct tcp_connection *stack_find(struct tcp_stack *stack, struct tcp_flow flow);
int stack_owner(const struct tcp_stack *stack, struct tcp_flow flow);
/*
 * Queues a zeroed frame for the caller to fill in. Returns NULL, and counts the drop, if too many
 * are waiting.
 */
uint8_t *stack_add_control_frame(struct tcp_stack *stack, size_t size_bytes);
void stack_send_segment(struct tcp_stack *stack, const struct tcp_segment *segment,
                        const uint8_t *mac);
/* Answers a segment with a reset, unless it is one itself. */
void stack_send_reset(struct tcp_stack *stack, const struct tcp_segment *segment);

/* arp.c */
int arp_input(struct tcp_stack *stack, const struct tcp_frame *frame);
void arp_announce(struct timer *timer);
/* Gives a connection its next hop. `likely_mac` may be NULL, or else goes to arp_assume. */
void arp_attach(struct tcp_connection *connection, const uint8_t *likely_mac);
/*
 * If the neighbour's MAC address is unknown, assumes this one until ARP answers. Callers pass the
 * source of a segment from the peer, so an open connection never has to wait for ARP.
 */
void arp_assume(struct neighbour *neighbour, const uint8_t *mac);
void arp_detach(struct tcp_connection *connection);
/*
 * Returns the next hop's MAC address, and sends an ARP request if one is due. Returns NULL while
 * the address is unknown; the reply then puts the connection back in line for output.
 */
const uint8_t *arp_next_hop(struct tcp_connection *connection);
void arp_refresh_soon(struct tcp_connection *connection);

/* icmp.c */
int icmp_input(struct tcp_stack *stack, const struct datagram *datagram);
void icmp_forget_path_mtu(struct tcp_connection *connection);

/* tcb.c */
struct tcp_connection *tcb_create(struct tcp_stack *stack, struct tcp_flow flow,
                                  enum tcp_state state, struct tcp_limits limits);
void tcb_set_limits(struct tcp_connection *connection, struct tcp_limits limits);
/* Moves the connection from its present queue to another, or to none if that is NULL. */
void tcb_move(struct tcp_connection *connection, struct connection_queue *queue);
/* These put the connection in line for tcp_next_event and for tcp_output. */
void tcb_notify_user(struct tcp_connection *connection);
void tcb_request_output(struct tcp_connection *connection);
/* A deadline of NEVER cancels the one that was set. */
void tcb_set_deadline(struct tcp_connection *connection, enum tcp_deadline which,
                      int64_t deadline_ns);
void tcb_establish(struct tcp_connection *connection);
void tcb_note_fin(struct tcp_connection *connection);
void tcb_note_fin_acknowledged(struct tcp_connection *connection);
/* Both move to CLOSED, and tcb_abort first resets the peer. `failure` is what the user will see. */
void tcb_end(struct tcp_connection *connection, int failure);
void tcb_abort(struct tcp_connection *connection, int failure);
void tcb_free(struct tcp_connection *connection);

/* handshake.c */
void handshake_without_connection(struct tcp_stack *stack, const struct tcp_segment *segment);
void handshake_in_syn_sent(struct tcp_connection *connection, const struct tcp_segment *segment);
/* Processes the ACK that ends the handshake. Returns false if the segment must be dropped. */
MUST_CHECK bool handshake_complete(struct tcp_connection *connection,
                                   const struct tcp_segment *segment);
void handshake_retry(struct tcp_connection *connection);

/* cookie.c */
/* Fills in the sequence number and the timestamp of the answer to a SYN. */
void cookie_make(const struct tcp_stack *stack, const struct tcp_segment *syn,
                 struct tcp_segment *answer);
/* If `ack` acknowledges a valid cookie, reconstructs the original SYN and returns true. */
MUST_CHECK bool cookie_check(const struct tcp_stack *stack, const struct tcp_segment *ack,
                             struct tcp_segment *syn);
extern const int64_t COOKIE_LIFE_NS;

/* input.c */
/* Processes a segment in SYN-RECEIVED or a later state. Returns whether it needs an ACK at once. */
bool input_segment(struct tcp_connection *connection, const struct tcp_segment *segment);

/* receiver.c */
void receiver_init(struct tcp_receiver *receiver, int64_t limit_bytes);
/* Stores bytes that lie between `next` and the window's right edge. False if there is no room. */
bool receiver_store(struct tcp_connection *connection, int64_t start, struct payload payload);
void receiver_clear(struct tcp_connection *connection);
/* Opens the window if that is worthwhile, and returns the value for the header's window field. */
uint16_t receiver_advertise(struct tcp_connection *connection);
void receiver_list_sacks(struct tcp_connection *connection, struct tcp_segment *segment);
void receiver_trim_spares(struct tcp_stack *stack, size_t kept);

/* send_buffer.c */
void send_buffer_add(struct send_buffer *send_buffer, struct piece piece);
void send_buffer_drop_before(struct send_buffer *send_buffer, int64_t position);
void send_buffer_drop_from(struct send_buffer *send_buffer, int64_t position);
/*
 * Points the packet's parts at as much of the range as fits in `max_parts`. Returns where that
 * ends.
 */
int64_t send_buffer_lend(const struct send_buffer *send_buffer, struct tcp_range range,
                         int max_parts, struct tcp_packet *packet);
void send_buffer_free(struct send_buffer *send_buffer);

/* scoreboard.c */
void scoreboard_add(struct tcp_scoreboard *scoreboard, struct tcp_range range, int64_t now_ns);
void scoreboard_resend(struct tcp_scoreboard *scoreboard, struct tcp_range range, int64_t now_ns);
/* Both pass each newly delivered transmission to recovery_note_delivery. */
void scoreboard_acknowledge(struct tcp_connection *connection, int64_t end,
                            struct tcp_delivery *delivery);
void scoreboard_sack(struct tcp_connection *connection, struct tcp_range range,
                     struct tcp_delivery *delivery);
/* Marks the bytes as lost, even if they had been SACKed. */
void scoreboard_mark_lost(struct tcp_scoreboard *scoreboard, struct tcp_range range);
/* Merges equal neighbours and recounts the totals. Call it after changing any item's state. */
void scoreboard_normalise(struct tcp_scoreboard *scoreboard);
/* The first run of lost bytes, which is empty if none is lost. */
struct tcp_range scoreboard_first_lost(const struct tcp_scoreboard *scoreboard);

/* recovery.c */
/* How long data may go unacknowledged before the connection is aborted: R2 of RFC 9293 §3.8.3. */
extern const int64_t GIVE_UP_NS;
void recovery_add_rtt_sample(struct rtt_estimate *rtt, int64_t rtt_ns);
int64_t recovery_rto_ns(const struct tcp_sender *sender, int backoffs);
/* The bytes that are thought to be in the network. */
int64_t recovery_pipe_bytes(const struct tcp_connection *connection);
void recovery_note_sent(struct tcp_connection *connection, struct tcp_range range);
void recovery_note_delivery(struct tcp_connection *connection,
                            const struct tcp_transmission *transmission,
                            struct tcp_delivery *delivery);
void recovery_take_ack(struct tcp_connection *connection, const struct tcp_segment *segment,
                       int64_t acknowledged, bool is_duplicate);
void recovery_detect_loss(struct tcp_connection *connection);
void recovery_probe_tail(struct tcp_connection *connection);
void recovery_time_out(struct tcp_connection *connection);

/* cubic.c */
void cubic_init(struct tcp_sender *sender);
void cubic_restart(struct tcp_sender *sender);
void cubic_grow(struct tcp_sender *sender, int64_t delivered_bytes, int64_t now_ns);
void cubic_reduce(struct tcp_sender *sender);

/* output.c */
/* The fields that every segment of the connection has. */
struct tcp_segment output_header(const struct tcp_connection *connection, int64_t position,
                                 int flags);
struct tcp_segment output_syn(const struct tcp_connection *connection);
void output_set_mss(struct tcp_connection *connection, int path_mtu);
void output_acknowledge(struct tcp_connection *connection);
void output_probe_window(struct tcp_connection *connection);
