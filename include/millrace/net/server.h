/*
 * One shard's client connections. The server cuts each stream into frames, has the service (the
 * Kafka API) run them in order, and sends the replies in that order. Only that shard may call it,
 * except where noted.
 *
 * One exchange of a connection is its current one, and the next cannot start until that has
 * finished or has called exchange_start_next.
 *
 * Memory is charged to the broker's budgets (budgets.h) before it is used. When a pool is full,
 * those who need it wait, and connections that hold a part of it without making progress are
 * closed.
 */
#pragma once

#include "millrace/loop/loop.h"
#include "millrace/net/budgets.h"
#include "millrace/net/hosts.h"
#include "millrace/security/listener_security.h"

struct connection;
struct server;

/* One request and its reply. The service embeds it in its own state. */
struct exchange {
    uint8_t *frame; /* without the size prefix; the service may change it, until it finishes */
    size_t frame_bytes;
    /*
     * The service's `create` sets this if the exchange may start before earlier replies have been
     * sent, as a produce may. Any other exchange runs alone.
     */
    bool pipelined;
    /*
     * `create` sets this if the request claims to be a follower's fetch. If it is small, it then
     * never waits for memory, because the produces that hold the memory may be waiting for it.
     */
    bool urgent;

    /* Private. */
    struct connection *connection;
    STAILQ_ENTRY(exchange) link;
    struct charge frame_charge;
    struct charge work;
    struct charge records;
    const struct piece *pieces;
    size_t piece_count;
    bool finished;
    bool last;
    bool is_overdue; /* a tick has found it unfinished while memory was short */
};

struct service {
    void *context;
    struct exchange *(*create)(void *context, const uint8_t *frame, size_t frame_bytes);
    /* The exchange has become its connection's current one. */
    void (*start)(struct exchange *exchange);
    /* It now has the memory that exchange_reserve could not give it at once. */
    void (*proceed)(struct exchange *exchange);
    /*
     * Asks the current exchange to stop waiting for anything optional, such as the end of a long
     * poll, because its client has gone or its memory is needed. It may be called many times.
     */
    void (*hurry)(struct exchange *exchange);
    /* The reply has been sent or given up, or the exchange never started. */
    void (*destroy)(struct exchange *exchange);
    /* A connection that had an attachment is closing, and has no exchange left. */
    void (*detach)(void *attachment);
};

struct server_options {
    struct loop *loop;
    struct service service;
    int64_t max_frame_bytes;
    struct budgets *budgets;
    int64_t transfer_timeout_ms;
    int64_t idle_timeout_ms; /* A negative value means no limit. */
    int64_t gather_ns;       /* how long an unhurried producer's request may wait to be read */

    struct hosts *hosts;
    const struct listener_security *security; /* one for each listener */
    /* Until it has logged in, a connection gets one small request at a time, and not for long. */
    int64_t login_frame_bytes;
    int64_t login_timeout_ms;
};

struct server_counters {
    int64_t accepted;
    int64_t evicted; /* for being too slow, in logging in or later */
    int64_t tls_failures;
    int64_t request_bytes; /* held now */
    int64_t reply_bytes;
    int64_t waiting_bytes;
};

struct server *server_create(const struct server_options *options);
/* Takes no more requests, finishes those started, and defers `stopped` when no connection is left.
 */
void server_stop(struct server *server, struct task *stopped);
void server_destroy(struct server *server);

struct server_counters server_counters(const struct server *server);
/*
 * Estimates how long the shard needs for the produce requests that it has in hand, or returns 0
 * unless there are very many. Work may be put off for that long, to be done in a larger batch,
 * without delaying anyone by much.
 */
int64_t server_backlog_ns(const struct server *server);

/*
 * Any loop may call these two. The second gives the server a newly accepted stream, and `listener`
 * is the index of the configured listener that it came through.
 */
int64_t server_connection_count(const struct server *server);
void server_hand_over(struct server *server, struct loop *from, struct stream *stream,
                      size_t listener);

/*
 * Adds to a charge in the waiting pool, or takes from it, for memory that outlasts a request, such
 * as a fetch session. Growth fails if the pool is nearly full, unless `is_needed` is set.
 */
bool server_keep(struct server *server, struct charge *charge, int64_t added_bytes, bool is_needed);

struct server *exchange_server(const struct exchange *exchange);
size_t exchange_listener(const struct exchange *exchange);
const union address *exchange_peer(const struct exchange *exchange);
/* NULL without TLS. */
const SSL *exchange_tls_session(const struct exchange *exchange);
bool exchange_sends_only_buffers(const struct exchange *exchange);

/* Where the service may keep something from one of the connection's requests to the next. */
void **exchange_attachment(const struct exchange *exchange);

/*
 * Marks the connection as a follower's. Produces that wait for replication may fill the budgets,
 * and only a follower's fetches can complete them. So this connection never waits for memory, and
 * is bounded by having one request at a time. If it sends a second request, the first is hurried.
 */
void exchange_trust(struct exchange *exchange);

/* Lifts the limits that apply to a connection until it has logged in. */
void exchange_admit(struct exchange *exchange);
/*
 * Reads nothing more from the connection for the given time, so that a throttled client's requests
 * wait in its socket and not in the broker. Returns by how much that lengthens any earlier pause.
 */
int64_t exchange_pause_input(struct exchange *exchange, int64_t time_ns);
/* The connection closes once this one's reply is sent. */
void exchange_make_last(struct exchange *exchange);

/* Whether the client has gone, or the server is stopping. */
bool exchange_input_has_ended(const struct exchange *exchange);

enum room {
    ROOM_GRANTED,
    ROOM_LATER, /* the service must hold nothing but the frame until `proceed` is called */
    ROOM_NEVER, /* it is more than the whole pool */
};

/* Sets aside memory for all of the current exchange's work, and for its encoded reply. */
MUST_CHECK enum room exchange_reserve(struct exchange *exchange, int64_t size_bytes);
/* The most that could ever be granted. */
int64_t exchange_most_work_bytes(const struct exchange *exchange);
/* Raises the reservation to this size, if that needs no waiting. */
MUST_CHECK bool exchange_extend(struct exchange *exchange, int64_t size_bytes);
/* Reports what the service holds beside the frame, in case that has passed the reservation. */
void exchange_charge(struct exchange *exchange, int64_t size_bytes);
void exchange_release(struct exchange *exchange);
/* Sets aside room for up to so many bytes of records, and returns how much it got, perhaps none. */
int64_t exchange_reserve_records(struct exchange *exchange, int64_t wanted_bytes);

static inline int64_t exchange_reserved_bytes(const struct exchange *exchange)
{
    return exchange->work.size_bytes;
}

/*
 * For an exchange that is about to wait for something other than memory, such as records. It moves
 * the frame, and a reservation of the given size, to the waiting pool, so that running requests are
 * not kept from their memory. If they do not fit, it returns false and nothing changes.
 */
bool exchange_park(struct exchange *exchange, int64_t work_bytes, enum waiting_share share);

/* Lets the connection's next produce start, although this one has not finished. */
void exchange_start_next(struct exchange *exchange);
/*
 * Gives the reply, which may have no pieces, and frees the frame. The pieces are borrowed until
 * `destroy`, and `held_bytes` is the memory that they keep in use until then.
 */
void exchange_finish(struct exchange *exchange, const struct piece *pieces, size_t piece_count,
                     int64_t held_bytes);
/* Finishes with no reply, and closes the connection once the earlier replies are sent. */
void exchange_refuse(struct exchange *exchange);
