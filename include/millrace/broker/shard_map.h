/*
 * Which shard owns each of this broker's replicas. This is local to the broker and only in memory,
 * so the number of shards can change between starts.
 *
 * The control thread makes one map for each image, and publishes the two together. A published map
 * never changes, so any thread may read it for as long as it may read the image.
 */
#pragma once

#include "millrace/metadata/image.h"

enum { NO_SHARD = -1 };

static inline int32_t shard_map_owner(const void *map, const struct topic *topic, int32_t partition)
{
    (void)map;
    return topic->partitions[partition].shard;
}
