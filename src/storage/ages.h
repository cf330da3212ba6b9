/*
 * Remembers roughly when a log's recent records were appended, so that nothing need be read to find
 * out. Records appended within a second of each other form a span. Only a fixed number of spans is
 * kept, and old neighbours merge, so the error grows in proportion to a record's age. The spans are
 * kept only in memory, by the owning shard.
 */
#pragma once

#include "millrace/base/vector.h"

/* A run of offsets. It ends where the next span begins, and the last one ends with the log. */
struct age_span {
    int64_t first_offset;
    int64_t first_ms;
    int64_t last_ms;
};

typedef VECTOR(struct age_span) age_vector;

/* Notes a batch that was appended at about `first_ms`, and no later than `last_ms`. */
void ages_add(age_vector *ages, struct age_span batch, int64_t now_ms);
