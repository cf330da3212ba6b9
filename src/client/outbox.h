/* Requests gathered for one send. All zeroes is an empty one. */
#pragma once

#include "millrace/io/stream.h"
#include "millrace/protocol/wire.h"

struct outbox {
    struct buffer *copied; /* everything but large runs of records, which go by reference */
    size_t copied_bytes;
    VECTOR(struct piece) pieces;
};

/* Each gap's source is a struct stamped_batch, whose `whole` must outlive the send. */
void outbox_add(struct outbox *outbox, const struct wire_writer *writer);

/* Readies `pieces` for a stream. Nothing more may be added until it is cleared. */
void outbox_seal(struct outbox *outbox);
void outbox_clear(struct outbox *outbox);
void outbox_free(struct outbox *outbox);
