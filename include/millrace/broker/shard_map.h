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

struct replica_assignment {
    int32_t shard;  /* NO_SHARD if this broker has no open replica of the partition. */
    int32_t weight; /* How much of that shard's load the replica counts for. */
};

/* Successive maps share this for as long as their images share the topic. */
struct topic_assignment {
    const struct topic *topic;
    struct replica_assignment partitions[];
};

/* It is indexed by the topics' slots, so that finding an owner takes no search. */
struct shard_map {
    size_t slot_count;
    struct topic_assignment *by_slot[]; /* NULL where no topic has the slot. */
};

/* The topic must be of the map's image, and must have the partition. */
static inline int32_t shard_map_owner(const struct shard_map *map, const struct topic *topic,
                                      int32_t partition)
{
    const struct topic_assignment *assignment = map->by_slot[topic->slot];

    CHECK(assignment->topic == topic);
    return assignment->partitions[partition].shard;
}
