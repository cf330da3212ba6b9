/*
 * The latest offset of each key in a stretch of a log, in a fixed amount of memory. It holds a
 * 128-bit SipHash of each key, under a secret, so that no client can make two keys collide.
 */
#pragma once

#include "millrace/base/slice.h"

enum { KEYMAP_SECRET_BYTES = 16 };

/* All zeroes is a map with no keys and no room. */
struct keymap {
    uint8_t secret[KEYMAP_SECRET_BYTES];
    int64_t base_offset;
    struct keymap_slot *slots;
    size_t slot_count;
    size_t room; /* for new keys */
};

/* Takes no more memory than the offsets can need. It always has room for one key. */
void keymap_init(struct keymap *map, const uint8_t secret[KEYMAP_SECRET_BYTES], int64_t base_offset,
                 int64_t end_offset, int64_t limit_bytes);
void keymap_free(struct keymap *map);

/* Offsets must rise. False, with nothing changed, if there is no room for the key or the offset. */
MUST_CHECK bool keymap_put(struct keymap *map, struct slice key, int64_t offset);
/* -1 if the key is not there. */
int64_t keymap_get(const struct keymap *map, struct slice key);
