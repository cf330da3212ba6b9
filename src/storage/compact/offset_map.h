/*
 * The latest offset of each key in a range of a log, in a fixed amount of memory, like Kafka's
 * OffsetMap. In place of each key it holds a 128-bit SipHash, under a secret, so that no client can
 * make two keys collide. It belongs to the cleaner's helper.
 */
#pragma once

#include "millrace/base/slice.h"

enum { OFFSET_MAP_SECRET_BYTES = 16 };

/* All zeroes is a map with no keys and no room. */
struct offset_map {
    uint8_t secret[OFFSET_MAP_SECRET_BYTES];
    int64_t base_offset;
    struct offset_map_slot *slots;
    size_t slot_count;
    size_t room; /* for new keys */
};

/* Takes no more memory than the offsets can need. It always has room for one key. */
void offset_map_init(struct offset_map *map, const uint8_t secret[OFFSET_MAP_SECRET_BYTES],
                     int64_t base_offset, int64_t end_offset, int64_t limit_bytes);
void offset_map_free(struct offset_map *map);

/* Offsets must rise. False, with nothing changed, if there is no room for the key or the offset. */
MUST_CHECK bool offset_map_put(struct offset_map *map, struct slice key, int64_t offset);
/* -1 if the key is not there. */
int64_t offset_map_get(const struct offset_map *map, struct slice key);
