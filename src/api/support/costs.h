/*
 * The most memory that a request can take, worked out once it is decoded and before its first step.
 * It covers the decoded form, what its handler allocates on any thread, and the encoded reply.
 */
#pragma once

#include "request.h"

struct cost {
    int64_t size_bytes;
    /* Only other shards know the size of its answer, so it needs an allowance besides. */
    bool needs_allowance;
    bool waits_for_group;
};

/* The reader is the one that has decoded the request. */
struct cost cost_of(const struct request *request, const struct wire_reader *reader);

/* What one partition of a fetch takes, without its records. */
enum { FETCH_ITEM_BYTES = 640 };
