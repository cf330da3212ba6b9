/* Big-endian integers at any alignment: the byte order of the wire and of every file. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define DEFINE_BIG_ENDIAN(bits)                                      \
    static inline int##bits##_t load_i##bits(const void *from)       \
    {                                                                \
        uint##bits##_t value;                                        \
        memcpy(&value, from, sizeof(value));                         \
        return (int##bits##_t)be##bits##toh(value);                  \
    }                                                                \
    static inline void store_i##bits(void *to, int##bits##_t value)  \
    {                                                                \
        uint##bits##_t swapped = htobe##bits((uint##bits##_t)value); \
        memcpy(to, &swapped, sizeof(swapped));                       \
    }

/* load_i16, store_i16, load_i32, store_i32, load_i64 and store_i64 */
DEFINE_BIG_ENDIAN(16)
DEFINE_BIG_ENDIAN(32)
DEFINE_BIG_ENDIAN(64)
