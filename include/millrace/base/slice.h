/* A borrowed run of bytes. A null slice (data == NULL) differs from an empty one, as in Kafka. */
#pragma once

#include "millrace/base/common.h"

#include <string.h>

struct slice {
    const uint8_t *data;
    size_t size;
};

/* The arguments for a "%.*s" conversion. */
#define SLICE_PRINT(slice) (int)(slice).size, (slice).data ? (const char *)(slice).data : ""

static inline struct slice slice_of(const void *data, size_t size)
{
    return (struct slice){data, size};
}

/* NULL gives the null slice. */
static inline struct slice slice_of_text(const char *text)
{
    return slice_of(text, text ? strlen(text) : 0);
}

static inline struct slice slice_skip(struct slice slice, size_t size)
{
    CHECK(size <= slice.size);
    return slice_of(slice.data + size, slice.size - size);
}

/* Orders as strcmp does. Null and empty compare equal. */
static inline int slice_compare(struct slice a, struct slice b)
{
    size_t common = MIN(a.size, b.size);
    int order = common ? memcmp(a.data, b.data, common) : 0;

    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.size == b.size && slice_compare(a, b) == 0;
}
