/*
 * A connection's state. Events only note what happened and defer `advance`, which then does all
 * that can be done: takes frames (intake.c), starts and answers them (connection.c), or closes.
 */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/net/server.h"

enum { SIZE_PREFIX_BYTES = 4, SMALL_FRAME_BYTES = 16 * KIB };

/* The frame that is arriving. */
struct intake {
    uint8_t prefix[SIZE_PREFIX_BYTES];
    size_t prefix_bytes;
    uint8_t *frame;
    int64_t frame_bytes; /* 0 until the prefix is whole */
    int64_t capacity_bytes;
    int64_t arrived_bytes;
    int64_t arriving_ms; /* how long the client has taken over it, by the tick */
    byte_vector unread;  /* received when there was no room to take it; one buffer at most */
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
    bool trusted;
    bool awaits_login;
    struct timer pause;
    TAILQ_ENTRY(connection) arriving_link;
    TAILQ_ENTRY(connection) starved_link;
    bool starved; /* waiting for room in a budget */

    /* In order: replies being sent, finished or running, then those yet to start. */
    STAILQ_HEAD(, exchange) exchanges;
    size_t exchange_count;
    struct exchange *unstarted;
    struct exchange *turn;
    bool starting;
    bool refused; /* start no more */

    struct stream_send send;
    piece_vector pieces;
    size_t sending_count;
    struct timer linger;
    bool has_lingered;
    bool broken; /* send no more */

    /* Kept by the tick. */
    int64_t last_sent_bytes;
    int64_t sending_ms;
    int64_t stalled_ms;
    int64_t idle_ms;
    int64_t turn_ms;
    int64_t age_ms;
};

struct server {
    /* Other shards read it, so it shares its cache line only with what never changes. */
    _Alignas(64) atomic_int_least64_t connection_count;
    struct server_options options;
    struct loop *loop;
    TAILQ_HEAD(connection_list, connection) connections;
    struct connection_list arriving; /* oldest frame first */
    struct connection_list starved;
    int64_t pipelined_count; /* of exchanges, until their replies have left */
    int64_t request_bytes;
    int64_t arriving_bytes; /* the part of that in unfinished frames */
    int64_t state_bytes;    /* and the part that the service holds beside frames */
    int64_t reply_bytes;
    struct server_counters counters;
    bool replies_rationed; /* since the last tick */
    struct task feed;
    struct timer tick;
    struct task *stopped;
    int64_t stopping_ms;
};

static inline const struct guard *connection_guard(const struct connection *connection)
{
    return &connection->server->options.guards[connection->listener];
}

/* server.c */
void server_remove(struct connection *connection);
/* Changes what the budgets hold. Giving back wakes those who wait. */
void server_charge(struct server *server, int64_t request_bytes, int64_t reply_bytes);
void server_starve(struct connection *connection);

/* connection.c */
void connection_advance(struct task *task);
void connection_wake(struct connection *connection);
void connection_queue(struct connection *connection, uint8_t *frame, int64_t frame_bytes);
/* Reads no more, and starts nothing more. */
void connection_refuse(struct connection *connection);
/* That, and gives up on the replies too. */
void connection_break(struct connection *connection);

/* intake.c */
void intake_advance(struct connection *connection);
void intake_end(struct connection *connection);
/* Frees the unfinished frame. No receive may be in flight. */
void intake_clear(struct connection *connection);
