/* A 128-bit id, shown as Kafka shows it: 22 characters of URL-safe base64. Zero means none. */
#pragma once

#include "millrace/base/slice.h"

struct uuid {
    uint8_t bytes[16];
};

struct uuid_text {
    char text[23];
};

static inline bool uuid_equal(struct uuid a, struct uuid b)
{
    return memcmp(a.bytes, b.bytes, sizeof(a.bytes)) == 0;
}

static inline bool uuid_is_zero(struct uuid uuid)
{
    return uuid_equal(uuid, (struct uuid){0});
}

struct uuid_text uuid_format(struct uuid uuid);
MUST_CHECK bool uuid_parse(struct slice text, struct uuid *uuid);
