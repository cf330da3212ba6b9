/*
 * A stack's state. Sequence numbers exist only in headers: inside, each direction counts 64-bit
 * positions, so nothing wraps. The first byte is at 0, the SYN at -1, and a FIN after the last
 * byte.
 *
 * Events change state and ask for output; packets are made only when the device has room for them.
 * A connection is freed by tcp_run_timers, never while something may still point at it.
 */
#pragma once

#include "headers.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/base/timers.h"

#include <sys/queue.h>

#define NEVER INT64_MAX

/* RFC 9293 §3.3.2. Listening is a struct of its own. */
enum state {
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

struct range {
    int64_t start, end;
};

/* Bytes that arrived beyond a gap. */
struct island {
    struct range range;
    int64_t stamp; /* the highest is the one that grew last */
};

/* Always: read <= next <= edge. Pages are kept only where bytes have arrived. */
struct inbox {
    int64_t read;
    int64_t next;
    int64_t edge; /* the furthest that the window has reached */
    int64_t end;  /* where the FIN is, or NEVER */
    int64_t capacity_bytes;
    int64_t limit_bytes;
    int scale;

    VECTOR(uint8_t *) pages;
    int64_t pages_start;
    VECTOR(struct island) islands; /* in order, and apart */
    int64_t stamps;
    struct range duplicate; /* to report, unless it is empty */

    uint8_t *fill;
    size_t fill_capacity;
    size_t filled_bytes;
};

struct parcel {
    struct piece piece;
    int64_t start;
};

/* What the user has given and the peer has not acknowledged. */
struct backlog {
    VECTOR(struct parcel) parcels;
    size_t first; /* those before it are spent */
    int64_t end;
};

enum fate { FLYING, ARRIVED, LOST };

/* Bytes that were last sent at one moment, or that have since shared a fate. */
struct flight {
    struct range range;
    int64_t sent_ns;
    enum fate fate;
    bool is_resent;
};

/* The items cover exactly what is unacknowledged, in order. */
struct flights {
    VECTOR(struct flight) items;
    int64_t arrived_bytes;
    int64_t lost_bytes;
};

/* What one acknowledgement has newly reported as delivered. */
struct delivery {
    int64_t size_bytes;
    int64_t earliest_sent_ns;
    bool has_resent;
};

/* RFC 8985 §5.3: the latest transmission that is known to have arrived. */
struct rack {
    int64_t sent_ns;
    int64_t end;
    int64_t rtt_ns;
    int64_t highest_end;
    bool has_seen_reordering;
    int widenings;         /* of the reordering window */
    int recoveries_left;   /* until the window narrows again */
    int64_t next_widening; /* no sooner than this is acknowledged */
};

struct round_trips {
    int64_t smoothed_ns; /* 0 until the first */
    int64_t variation_ns;
    int64_t least_ns;
};

/* RFC 9438 §4.1.2, in bytes. */
struct cubic {
    int64_t window;
    int64_t threshold;
    double prior_window;
    double peak;
    double reno_window;
    double seconds_to_peak;
    double owed_growth;
    int64_t epoch_ns; /* 0: none has begun */
};

enum phase { STEADY, RECOVERING, TIMED_OUT };

struct recovery {
    enum phase phase;
    int64_t end; /* of the phase */
    int duplicate_acks;
    int backoffs;
    int64_t stalled_ns; /* since when nothing has been acknowledged */
    bool may_exceed_window;
    int64_t probe_end; /* of a loss probe that is out, or 0 */
    bool probe_was_resent;
    bool can_undo;
    uint32_t undo_timestamp;
    struct cubic undo;
};

/* Always: acknowledged <= sent <= backlog.end + 1. */
struct sender {
    int64_t acknowledged;
    int64_t sent;
    int64_t window_end;
    int64_t largest_window;
    int64_t window_sequence; /* of the segment that last set the window */
    int scale;
    int64_t limit_bytes;
    int64_t limited_until; /* the congestion window held back what follows this */
    int64_t sent_ns;
    int peer_mss;
    int mss; /* the payload of a full segment */
    int probes;
    bool may_send_small;

    struct backlog backlog;
    struct flights flights;
    struct rack rack;
    struct round_trips round_trips;
    struct cubic cubic;
    struct recovery recovery;
};

enum deadline {
    DEADLINE_ACK,
    DEADLINE_REORDERING,
    DEADLINE_LOSS_PROBE,
    DEADLINE_RETRANSMIT,
    DEADLINE_WINDOW_PROBE,
    DEADLINE_PATH_MTU,
    DEADLINE_KEEP_ALIVE,
    DEADLINE_END,
    DEADLINE_COUNT,
};

TAILQ_HEAD(connection_list, tcp_connection);

/* A list that knows its length, and that a connection can leave without being told which. */
struct queue {
    struct connection_list connections;
    int count;
};

struct tcp_connection {
    struct tcp_flow flow;
    struct tcp_stack *stack;
    enum state state;
    int failure;
    void *user;
    bool is_held; /* the user has it, and will close it */
    bool was_closed;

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
    bool owes_probe;
    int prompt_acks;
    int64_t acknowledged_input;
    int64_t heard_ns;
    int64_t challenge_ns;
    int unanswered_keep_alives;

    struct inbox inbox;
    struct sender sender;

    struct timer timer; /* no later than the first of the deadlines */
    int64_t deadlines_ns[DEADLINE_COUNT];

    struct tcp_listener *listener; /* until it is accepted */
    struct neighbour *neighbour;
    struct queue *queue;
    bool has_news;
    bool wants_output;
    TAILQ_ENTRY(tcp_connection) queue_link, neighbour_link, news_link, output_link;
    UT_hash_handle hh;
};

struct tcp_listener {
    struct tcp_stack *stack;
    uint16_t port;
    struct tcp_limits limits;
    struct queue half_open;
    struct queue ready;
    int64_t cookies_end_ns; /* until then, one that it gave out may come back */
    LIST_ENTRY(tcp_listener) link;
};

/* A next hop. It lasts as long as a connection uses it. */
struct neighbour {
    uint32_t address;
    uint8_t mac[TCP_MAC_BYTES];
    bool is_known;
    int64_t ask_ns; /* from when it is to be asked for again */
    int64_t asked_ns;
    struct connection_list users;
    UT_hash_handle hh;
};

/* A frame that no connection will send again: a reset, a cookie, ARP or ICMP. */
struct notice {
    STAILQ_ENTRY(notice) link;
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
    struct queue orphans; /* closed by the user but not yet over, oldest first */
    struct queue dead;
    struct connection_list news;
    uint32_t ports_tried;

    struct connection_list senders;
    int64_t turn_bytes; /* that the first of them has sent */
    STAILQ_HEAD(, notice) notices;
    size_t notice_bytes;
    struct notice *lent_notice;
    uint8_t head[HEADERS_MAX_BYTES];

    int64_t unacknowledged_bytes;
    int64_t held_bytes; /* in inboxes */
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
static inline int64_t inbox_expected(const struct inbox *inbox)
{
    return inbox->next + (inbox->next == inbox->end);
}

/* Milliseconds, from a start that tells nothing of this host (RFC 7323 §5.4, §7.1). */
static inline uint32_t timestamp_now(const struct tcp_stack *stack, uint32_t base)
{
    return base + (uint32_t)(stack->now_ns / NS_PER_MS);
}

/* stack.c */
enum purpose { FOR_SEQUENCE, FOR_TIMESTAMP, FOR_PORT, FOR_COOKIE };
uint32_t stack_hash(const struct tcp_stack *stack, enum purpose purpose, struct tcp_flow flow,
                    uint64_t extra);
struct tcp_connection *stack_find(struct tcp_stack *stack, struct tcp_flow flow);
int stack_owner(const struct tcp_stack *stack, struct tcp_flow flow);
/* Room for a frame, zeroed, that goes out as it is. NULL, and counted, if too many are waiting. */
uint8_t *stack_add_notice(struct tcp_stack *stack, size_t size_bytes);
void stack_send_segment(struct tcp_stack *stack, const struct segment *segment, const uint8_t *mac);
/* Answers a segment that belongs to no connection. */
void stack_refuse(struct tcp_stack *stack, const struct segment *segment);

/* arp.c */
int arp_input(struct tcp_stack *stack, const struct tcp_frame *frame);
void arp_announce(struct timer *timer);
/* `likely_mac`, unless NULL, serves until the next hop has answered. */
void arp_attach(struct tcp_connection *connection, const uint8_t *likely_mac);
/* The same later on. Only a connection that is opening has a timer to ask again, so none other
 * waits. */
void arp_suppose(struct neighbour *neighbour, const uint8_t *mac);
void arp_detach(struct tcp_connection *connection);
/* NULL while it is being asked for. The answer wakes the connection. */
const uint8_t *arp_next_hop(struct tcp_connection *connection);
void arp_doubt(struct tcp_connection *connection);

/* icmp.c */
int icmp_input(struct tcp_stack *stack, const struct datagram *datagram);
void icmp_forget_path_mtu(struct tcp_connection *connection);

/* tcb.c */
struct tcp_connection *tcb_create(struct tcp_stack *stack, struct tcp_flow flow, enum state state,
                                  struct tcp_limits limits);
void tcb_set_limits(struct tcp_connection *connection, struct tcp_limits limits);
void tcb_move(struct tcp_connection *connection, struct queue *queue);
void tcb_tell(struct tcp_connection *connection);
void tcb_wake(struct tcp_connection *connection);
void tcb_set_deadline(struct tcp_connection *connection, enum deadline which, int64_t deadline_ns);
void tcb_establish(struct tcp_connection *connection);
void tcb_note_fin(struct tcp_connection *connection);
void tcb_note_fin_acknowledged(struct tcp_connection *connection);
/* Both go to CLOSED, and the second resets the peer first. */
void tcb_end(struct tcp_connection *connection, int failure);
void tcb_abort(struct tcp_connection *connection, int failure);
void tcb_free(struct tcp_connection *connection);

/* opening.c */
void opening_without_connection(struct tcp_stack *stack, const struct segment *segment);
void opening_in_syn_sent(struct tcp_connection *connection, const struct segment *segment);
/* Takes the handshake's last acknowledgement. False if the segment must go no further. */
MUST_CHECK bool opening_complete(struct tcp_connection *connection, const struct segment *segment);
void opening_retry(struct tcp_connection *connection);

/* cookie.c */
/* Fills in the sequence number and the timestamp of the answer to a SYN. */
void cookie_make(const struct tcp_stack *stack, const struct segment *syn, struct segment *answer);
/* Works out the SYN that an acknowledgement of a cookie stands for. */
MUST_CHECK bool cookie_check(const struct tcp_stack *stack, const struct segment *ack,
                             struct segment *syn);
extern const int64_t COOKIE_LIFE_NS;

/* arrival.c */
/* Returns whether the answer is urgent. */
bool arrival_process(struct tcp_connection *connection, const struct segment *segment);

/* inbox.c */
void inbox_init(struct inbox *inbox, int64_t limit_bytes);
/* The bytes must be new or beyond a gap, and within the window. False if there is no room. */
bool inbox_store(struct tcp_connection *connection, int64_t start, struct payload payload);
void inbox_clear(struct tcp_connection *connection);
/* Moves the window's edge if that is worth it, and returns the header's field. */
uint16_t inbox_advertise(struct tcp_connection *connection);
void inbox_list_sacks(struct tcp_connection *connection, struct segment *segment);
void inbox_trim_spares(struct tcp_stack *stack, size_t kept);

/* backlog.c */
void backlog_add(struct backlog *backlog, struct piece piece);
void backlog_drop_before(struct backlog *backlog, int64_t position);
void backlog_drop_from(struct backlog *backlog, int64_t position);
/* Lists as much of the range as fits in so many parts, and returns where that ends. */
int64_t backlog_lend(const struct backlog *backlog, struct range range, int max_parts,
                     struct tcp_packet *packet);
void backlog_free(struct backlog *backlog);

/* flights.c */
void flights_add(struct flights *flights, struct range range, int64_t now_ns);
void flights_resend(struct flights *flights, struct range range, int64_t now_ns);
/* Both report each newly delivered flight to recovery_note_delivery. */
void flights_acknowledge(struct tcp_connection *connection, int64_t end, struct delivery *delivery);
void flights_sack(struct tcp_connection *connection, struct range range, struct delivery *delivery);
/* Forgets any report of these bytes' arrival. */
void flights_lose(struct flights *flights, struct range range);
/* After a change of fates: joins like neighbours, and counts again. */
void flights_tidy(struct flights *flights);
/* Empty if there is none. */
struct range flights_first_lost(const struct flights *flights);

/* recovery.c */
/* How long a peer may be silent while it owes an answer: R2 of RFC 9293 §3.8.3. */
extern const int64_t GIVE_UP_NS;
void recovery_measure(struct round_trips *round_trips, int64_t rtt_ns);
int64_t recovery_timeout_ns(const struct sender *sender, int backoffs);
/* The bytes that are thought to be in the network. */
int64_t recovery_pipe_bytes(const struct tcp_connection *connection);
void recovery_note_sent(struct tcp_connection *connection, struct range range);
void recovery_note_delivery(struct tcp_connection *connection, const struct flight *flight,
                            struct delivery *delivery);
void recovery_take_ack(struct tcp_connection *connection, const struct segment *segment,
                       int64_t acknowledged, bool is_duplicate);
void recovery_detect_loss(struct tcp_connection *connection);
void recovery_probe_tail(struct tcp_connection *connection);
void recovery_time_out(struct tcp_connection *connection);

/* cubic.c */
void cubic_init(struct sender *sender);
void cubic_restart(struct sender *sender);
void cubic_grow(struct sender *sender, int64_t delivered_bytes, int64_t now_ns);
void cubic_reduce(struct sender *sender);

/* output.c */
/* The fields that every segment of the connection has. */
struct segment output_header(const struct tcp_connection *connection, int64_t position, int flags);
struct segment output_syn(const struct tcp_connection *connection);
void output_set_mss(struct tcp_connection *connection, int path_mtu);
void output_acknowledge(struct tcp_connection *connection);
void output_probe_window(struct tcp_connection *connection);
