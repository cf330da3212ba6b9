/* The encoded requests that a connection has gathered for one send. All zeroes is an empty one. */
#pragma once

#include "millrace/io/stream.h"
#include "millrace/protocol/wire.h"

struct request_buffer {
    struct buffer *copied; /* everything but large runs of records, which go by reference */
    size_t copied_bytes;
    VECTOR(struct piece) pieces;
};

/*
 * Appends an encoded request. The source of each of the writer's gaps is a struct stamped_batch,
 * whose `whole` must outlive the send.
 */
void request_buffer_add(struct request_buffer *requests, const struct wire_writer *writer);

/* Makes `pieces` ready for a stream. Nothing more may be added until the buffer is cleared. */
void request_buffer_seal(struct request_buffer *requests);
void request_buffer_clear(struct request_buffer *requests);
void request_buffer_free(struct request_buffer *requests);
