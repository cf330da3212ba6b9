/*
 * Ordered byte streams. Nothing above this interface knows what carries them.
 * A stream belongs to one thread, and has at most one receive and one send in flight.
 * Failures are negative errno values.
 */
#pragma once

#include "millrace/base/buffer.h"
#include "millrace/base/error.h"
#include "millrace/base/vector.h"

#include <netinet/in.h>

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Bytes to send: part of a buffer or, when `buffer` is NULL, part of an open file. */
struct piece {
    struct buffer *buffer;
    int file;
    int64_t position; /* in the buffer or the file */
    int64_t size_bytes;
};

typedef VECTOR(struct piece) piece_vector;

struct stream_receive {
    /*
     * With `into` NULL the stream lends a small buffer, valid only during `done`, so that an idle
     * stream holds no memory.
     */
    uint8_t *into;
    size_t capacity;
    /* The result is the number of bytes, or 0 once the peer has closed. */
    void (*done)(struct stream_receive *receive, const uint8_t *bytes, int64_t result);
};

struct stream_send {
    /* The caller keeps these until `done`. The stream takes its own hold to keep a buffer longer.
     */
    const struct piece *pieces;
    size_t piece_count;
    int64_t sent_bytes; /* progress, kept by the stream */
    /* The result is 0 once everything is sent. */
    void (*done)(struct stream_send *send, int result);
};

struct stream {
    union address peer;

    void (*receive)(struct stream *stream, struct stream_receive *receive);
    void (*send)(struct stream *stream, struct stream_send *send);
    /* Ends both directions, so that whatever is in flight completes soon. */
    void (*shut_down)(struct stream *stream);
    /* Frees the stream. Nothing may be in flight. */
    void (*close)(struct stream *stream);

    bool sends_only_buffers; /* and no part of a file */
    const char *problem;     /* why it has failed, where an errno value cannot say */
};

/* The outcome of an accept or a connect: a stream for the callee to close, or NULL and a failure.
 */
struct stream_open {
    void (*done)(struct stream_open *open, struct stream *stream, int result);
};

struct listener {
    union address address; /* as bound, so port 0 has become a real port */

    void (*accept)(struct listener *listener, struct stream_open *open);
    /* Stops listening, which fails the accepts in flight. */
    void (*shut_down)(struct listener *listener);
    /* Frees the listener. No accept may be in flight. */
    void (*close)(struct listener *listener);

    /*
     * It gets only those of the address's streams that the device brings to its thread, and they
     * must stay there. So every thread that the device serves has to listen.
     */
    bool is_one_of_many;
};

struct network_counter {
    const char *name; /* static */
    int64_t value;
};

typedef VECTOR(struct network_counter) network_counters;

struct network {
    /* A buffer size of -1 leaves it to the transport. Returns NULL on failure. */
    struct listener *(*listen)(struct network *network, union address address,
                               int send_buffer_bytes, int receive_buffer_bytes,
                               struct error *error);
    /* It ends, one way or the other, within a few seconds. */
    void (*connect)(struct network *network, union address address, struct stream_open *open);
    /* Takes over an idle stream from another thread's network. */
    void (*adopt)(struct network *network, struct stream *stream);
    /* Optional. Adds what the kernel's tools cannot show. */
    void (*count)(struct network *network, network_counters *counters);
};
