/*
 * The interface to the network, as ordered byte streams. Code above it does not know whether the
 * kernel, DPDK, TLS or a simulator carries them.
 *
 * A stream belongs to one thread, and has at most one receive and one send in flight. Failures are
 * negative errno values.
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
     * Where to put the bytes. If it is NULL, the stream lends a small buffer that is valid only
     * during `done`, so that an idle stream holds no memory.
     */
    uint8_t *into;
    size_t capacity;
    /* The result is the number of bytes, or 0 once the peer has closed. */
    void (*done)(struct stream_receive *receive, const uint8_t *bytes, int64_t result);
    /*
     * A shard's stream may take this long to notice that bytes have come, if the shard can then
     * wake once for many streams. It is 0, or the same for all of the shard's receives.
     */
    int64_t may_wait_ns;
};

struct stream_send {
    /*
     * The caller keeps the pieces until `done`. A stream that needs a buffer for longer takes its
     * own reference.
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

    bool sends_only_buffers; /* it cannot send a piece of a file */
    const char *problem;     /* why it has failed, where an errno value cannot say */
};

/* An accept or a connect. `done` gets a stream that it must later close, or NULL and a failure. */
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
     * True if the device spreads the address's connections over several threads, as RSS does. This
     * listener then accepts only those that arrive on its own thread, and they cannot be moved to
     * another. So every thread that the device serves needs a listener of its own.
     */
    bool is_per_thread;
};

struct network_counter {
    const char *name; /* a string constant */
    int64_t value;
};

typedef VECTOR(struct network_counter) network_counters;

struct network {
    /* A buffer size of -1 leaves it to the transport. Returns NULL on failure. */
    struct listener *(*listen)(struct network *network, union address address,
                               int send_buffer_bytes, int receive_buffer_bytes,
                               struct error *error);
    /* A connect cannot be cancelled, but it succeeds or fails within a few seconds. */
    void (*connect)(struct network *network, union address address, struct stream_open *open);
    /* Takes over an idle stream from another thread's network. */
    void (*adopt)(struct network *network, struct stream *stream);
    /* Appends the transport's counters. It is NULL where the kernel's own tools show them. */
    void (*count)(struct network *network, network_counters *counters);
};
