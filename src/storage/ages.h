/*
 * When a log's recent records were appended, roughly, without reading it. Records of the same
 * second form a span, and spans merge as they age, so precision is in proportion to age.
 */
#pragma once

#include "millrace/base/vector.h"

struct age_span {
    int64_t first_offset;
    int64_t first_ms;
    int64_t last_ms;
};

typedef VECTOR(struct age_span) age_vector;

void ages_add(age_vector *ages, int64_t base_offset, int64_t now_ms);

/* As if a span's records had come evenly. The offset lies in it. */
int64_t age_span_find(struct age_span span, int64_t end_offset, int64_t offset);
/* For an offset from the first span's up to the log's end. */
int64_t ages_find(const age_vector *ages, int64_t end_offset, int64_t offset);
