/* An open-addressing table with linear probing. A slot takes 20 bytes, and none is ever removed. */
#include "offset_map.h"

#include "millrace/base/memory.h"

#include <sodium/crypto_shorthash_siphash24.h>
#include <string.h>

/* One slot in so many stays empty, which keeps probes short. */
enum { SPARE_FRACTION = 5 };

struct offset_map_slot {
    uint32_t hash[crypto_shorthash_siphashx24_BYTES / sizeof(uint32_t)];
    uint32_t number; /* the offset less the base, plus one; 0 in an empty slot */
};

_Static_assert(OFFSET_MAP_SECRET_BYTES == crypto_shorthash_siphashx24_KEYBYTES, "SipHash's key");

void offset_map_init(struct offset_map *map, const uint8_t secret[OFFSET_MAP_SECRET_BYTES],
                     int64_t base_offset, int64_t end_offset, int64_t limit_bytes)
{
    int64_t most = clamp(limit_bytes / (int64_t)sizeof(struct offset_map_slot), 2, UINT32_MAX);

    *map = (struct offset_map){.base_offset = base_offset,
                               .slot_count = clamp(2 * (end_offset - base_offset), 2, most)};
    memcpy(map->secret, secret, OFFSET_MAP_SECRET_BYTES);
    map->slots = NEW_ARRAY(struct offset_map_slot, map->slot_count);
    map->room = map->slot_count - howmany(map->slot_count, SPARE_FRACTION);
}

void offset_map_free(struct offset_map *map)
{
    free(map->slots);
    *map = (struct offset_map){0};
}

/* The slot that has the key, or the empty one where it belongs. `wanted` gets its hash. */
static struct offset_map_slot *find(const struct offset_map *map, struct slice key,
                                    struct offset_map_slot *wanted)
{
    crypto_shorthash_siphashx24((uint8_t *)wanted->hash, key.data, key.size, map->secret);

    struct offset_map_slot *slot = &map->slots[(uint64_t)wanted->hash[0] * map->slot_count >> 32];

    while (slot->number != 0 && memcmp(slot->hash, wanted->hash, sizeof(slot->hash)) != 0)
        if (++slot == map->slots + map->slot_count)
            slot = map->slots;
    return slot;
}

bool offset_map_put(struct offset_map *map, struct slice key, int64_t offset)
{
    struct offset_map_slot wanted = {.number = (uint32_t)(offset - map->base_offset + 1)};
    struct offset_map_slot *slot = find(map, key, &wanted);

    if (offset - map->base_offset >= UINT32_MAX || (slot->number == 0 && map->room == 0))
        return false;
    map->room -= slot->number == 0;
    *slot = wanted;
    return true;
}

int64_t offset_map_get(const struct offset_map *map, struct slice key)
{
    struct offset_map_slot wanted;
    uint32_t number = map->slots != NULL ? find(map, key, &wanted)->number : 0;

    return number > 0 ? map->base_offset + number - 1 : -1;
}
