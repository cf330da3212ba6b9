/*
 * The state of a shard's server and of its connections. Only that shard touches it.
 *
 * An event only notes what happened and defers the connection's `advance` task. That task then does
 * all that can be done: it takes frames in (intake.c), starts them and sends their replies
 * (connection.c), or closes the connection.
 */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/net/server.h"
#include "pace.h"
#include "shard_budget.h"

enum { SIZE_PREFIX_BYTES = 4 };

/* The frame that is arriving. */
struct intake {
    uint8_t prefix[SIZE_PREFIX_BYTES];
    size_t prefix_bytes;
    uint8_t *frame;
    int64_t frame_bytes; /* 0 until the prefix is whole */
    int64_t capacity_bytes;
    int64_t arrived_bytes;
    struct charge charge; /* for the whole frame, once enough of it has come */
    int64_t arriving_ms;  /* how long it has been arriving, counted in the server's ticks */
    int64_t slow_ms;      /* and for how much of that it sent little */
    int64_t last_arrived_bytes;
    /* bytes that came when there was no memory for them; at most one receive's */
    byte_vector unread;
};

/* The receive and the send that a connection has under way, or queued. See transfer.c. */
struct transfers {
    struct time_share share;
    struct sliced_task receive_task;
    int64_t recent_receive_bytes;

    struct sliced_task send_task;
    struct stream_send send; /* one part of the connection's pieces */
    int64_t part_bytes;
    int64_t earlier_parts_bytes;
    struct piece rest; /* of the part's last piece, if that has been cut */
};

struct connection {
    struct server *server;
    struct stream *stream;
    size_t listener;
    void *attachment;
    struct message handed_over;
    TAILQ_ENTRY(connection) link;
    struct task advance;

    struct intake intake;
    struct stream_receive receive;
    bool receiving;
    bool input_ended;
    bool was_reset; /* a receive has failed */
    bool trusted;
    bool awaits_login;
    int64_t replied_ns;
    struct pace pace;
    struct timer pause;
    struct budget_wait frame_wait;
    struct budget_wait work_wait; /* of the current exchange */

    /*
     * The exchanges in the order received: first those whose replies are being sent, then those
     * that are finished or running, and last those that have yet to start.
     */
    STAILQ_HEAD(, exchange) exchanges;
    size_t exchange_count;
    struct exchange *unstarted;
    struct exchange *current;
    bool starting;
    bool refused; /* no more exchanges start */

    struct transfers transfers;
    piece_vector pieces;
    size_t sending_count;
    struct timer linger;
    bool has_lingered;
    bool broken; /* no more replies are sent */

    /* The server's tick keeps these, to find connections that are idle or too slow. */
    int64_t last_sent_bytes;
    int64_t sending_ms;
    int64_t stalled_ms;
    int64_t idle_ms;
    int64_t current_ms;
    int64_t age_ms;
};

struct server {
    /* Other shards read it, so it shares its cache line only with what never changes. */
    _Alignas(64) atomic_int_least64_t connection_count;
    struct server_options options;
    struct loop *loop;
    TAILQ_HEAD(connection_list, connection) connections;
    int64_t pipelined_count; /* of exchanges, until their replies have left */
    int queued_receives;     /* large ones that wait for the scheduler */
    int queued_sends;
    struct shard_budget budget;
    struct server_counters counters;
    struct timer tick;
    struct task *stopped;
    int64_t stopping_ms;
};

static inline const struct listener_security *
connection_security(const struct connection *connection)
{
    return &connection->server->options.security[connection->listener];
}

/* server.c */
void server_remove(struct connection *connection);

/* reservation.c */
/* The memory that TLS needs for a frame or a reply of that size, or 0 without TLS. */
int64_t connection_tls_bytes(const struct connection *connection, int64_t size_bytes);
/* The pools of which the connection holds any part, with a bit for each. */
unsigned connection_held_pools(const struct connection *connection);
/*
 * For a connection whose current exchange waits for memory. It ends the wait if the client has
 * gone, and moves it to another pool's queue if the exchange has become the connection's first.
 */
void reservation_review(struct connection *connection);
/* The exchange has finished. This releases all but what its reply holds until it is sent. */
void reservation_keep_reply(struct exchange *exchange, int64_t held_bytes);
void reservation_end(struct exchange *exchange);

/* connection.c */
void connection_advance(struct task *task);
void connection_wake(struct connection *connection);
/* Makes an exchange of the frame that has arrived, which takes over the frame and its charge. */
void connection_queue(struct connection *connection);
/* Reads no more, and starts nothing more. */
void connection_refuse(struct connection *connection);
/* Does the same, and also drops the replies that have not been sent. */
void connection_break(struct connection *connection);

/* Every reply that was being sent has gone, or the send has failed with a negative errno value. */
void connection_take_send_result(struct connection *connection, int result);

/* transfer.c */
void transfers_init(struct transfers *transfers);
/* Starts the connection's `receive`, perhaps in a later turn and with a smaller capacity. */
void transfer_receive(struct connection *connection);
/* Reports the size of each receive into the caller's own buffer. */
void transfer_note_received(struct connection *connection, int64_t size_bytes);
/* Sends all of the connection's `pieces`, and may change them. */
void transfer_send(struct connection *connection);
/* How much of them has gone so far. */
int64_t transfer_sent_bytes(const struct connection *connection);

/* intake.c */
void intake_advance(struct connection *connection);
void intake_end(struct connection *connection);
/* Frees the unfinished frame. No receive may be in flight. */
void intake_clear(struct connection *connection);
