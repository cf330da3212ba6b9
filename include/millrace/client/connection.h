/*
 * A Kafka client's connection to one broker. It negotiates API versions, gathers the requests of
 * one turn of the loop into one send, and fails if the broker makes no progress for the timeout. It
 * never reconnects or retries.
 *
 * Requests may be pipelined, but those that are in flight together must be of one API. Only the
 * thread of the context's loop may call these functions.
 */
#pragma once

#include "millrace/net/dial.h"
#include "millrace/protocol/api.h"

/* What the connections of one loop share. Set the first four fields, and zero the rest. */
struct client_context {
    struct loop *loop;
    int64_t timeout_ms;
    const struct client_credentials *credentials;
    const char *client_id;

    /* A closed connection counts until its I/O has ended. Keep the context until this is 0. */
    size_t open_count;
    struct wire_writer scratch; /* requests are encoded here; the context's owner frees it */
};

struct client_connection;

/* How a connection reports to its user. No callback may close the connection. */
struct client_connection_owner {
    /* The versions have been negotiated, so requests may now be sent. */
    void (*opened)(struct client_connection_owner *owner);
    /* Replies come in order. The frame lasts for the call. Returning false fails the connection. */
    bool (*replied)(struct client_connection_owner *owner, struct slice frame, struct error *error);
    /* Optional. Every request so far has been written to the stream. */
    void (*drained)(struct client_connection_owner *owner);
    /*
     * No callback follows this one, which may come from within client_connection_send. The owner
     * must still close the connection.
     */
    void (*failed)(struct client_connection_owner *owner, const struct error *error);
};

/* Starts to connect. The owner then gets `opened` or `failed`. */
struct client_connection *client_connection_open(struct client_context *context,
                                                 const struct remote *remote,
                                                 struct client_connection_owner *owner);

/*
 * Encodes the request in the newest version that both sides speak, and queues it. The source of
 * each `records` field must be a struct stamped_batch. A connection that has failed drops the
 * request.
 */
void client_connection_send(struct client_connection *connection, enum api_key key,
                            const void *request, bool expects_reply);

/* Decodes a frame that `replied` was given. The response points into the frame and the arena. */
MUST_CHECK bool client_connection_decode(const struct client_connection *connection,
                                         struct slice frame, struct arena *arena, void *response,
                                         struct error *error);

/* Whether it is connecting or sending, or a reply is due. */
bool client_connection_is_waiting(const struct client_connection *connection);
/* Whether it has failed because the broker made no progress for the timeout. */
bool client_connection_has_timed_out(const struct client_connection *connection);

/* No callback follows. The memory is freed once the connection's I/O has ended. NULL is allowed. */
void client_connection_close(struct client_connection *connection);

/* Describes a broker's error code, with its message if it gave one. Always returns false. */
bool broker_refused(struct error *error, int code, struct slice message);
