/*
 * When a log's recent records were appended, roughly, without reading it. Records of the same
 * second form a span, and spans merge as they age, so precision is in proportion to age. The spans
 * are kept only in memory, by the owning shard.
 */
#pragma once

#include "millrace/base/vector.h"

/* It ends where the next begins, and the last one ends with the log. */
struct age_span {
    int64_t first_offset;
    int64_t first_ms;
    int64_t last_ms;
};

typedef VECTOR(struct age_span) age_vector;

/* Notes a batch that was appended at about `first_ms`, and no later than `last_ms`. */
void ages_add(age_vector *ages, struct age_span batch, int64_t now_ms);
