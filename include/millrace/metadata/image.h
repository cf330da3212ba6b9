/*
 * The cluster's topics at one moment. The control thread makes images and shards only read them.
 * A shard's image may be replaced whenever it returns to its loop, so keep ids, not pointers.
 */
#pragma once

#include "millrace/base/uuid.h"
#include "millrace/config/live.h"

#define OFFSETS_TOPIC "__consumer_offsets"

enum { TOPIC_NAME_MAX_BYTES = 249, TOPIC_MAX_PARTITIONS = 100000 };

struct topic_partition {
    int32_t leader_epoch;
    int32_t shard; /* in memory only, so the shard count can change between starts */
};

/* Never changed once it is in an image. Release it with free(). */
struct topic {
    struct slice name; /* terminated too */
    struct uuid id;
    int64_t revision; /* of its entry in the store */
    struct overrides overrides;
    struct topic_config config; /* the live defaults, and then its overrides */
    int32_t partition_count;
    struct topic_partition partitions[];
};

/* It owns neither the topics nor the settings, which successive images share. */
struct image {
    const struct live_settings *settings;
    size_t topic_count;
    const struct topic **by_name;
    const struct topic **by_id;
    const struct topic **by_folded_name; /* with '.' and '_' as one character */
};

/* Copies the name and the overrides. NULL if those cannot be served. */
struct topic *topic_create(struct slice name, struct uuid id, int32_t partition_count,
                           const struct topic_config *defaults, struct overrides overrides,
                           struct error *error);

/* The same, with the rest from an older self. Partitions that it adds are yet to be placed. */
struct topic *topic_revise(const struct topic *topic, int32_t partition_count,
                           const struct topic_config *defaults, struct overrides overrides,
                           struct error *error);

static inline bool topic_name_is_internal(struct slice name)
{
    return slice_equal(name, slice_of_text(OFFSETS_TOPIC));
}

/* Takes NULL too. */
static inline bool topic_has_partition(const struct topic *topic, int32_t partition)
{
    return topic != NULL && partition >= 0 && partition < topic->partition_count;
}

/* Why Kafka would refuse the name, or NULL. */
const char *topic_name_problem(struct slice name);

/* Each makes a new image. `image` may be NULL, for one with no topics. */
struct image *image_with(const struct image *image, struct topic *const *added, size_t count);
struct image *image_without(const struct image *image, struct topic *const *removed, size_t count);
void image_free(struct image *image);

const struct topic *image_find(const struct image *image, struct slice name);
/* A topic whose name is this one, or differs only as "a.b" does from "a_b". */
const struct topic *image_find_alike(const struct image *image, struct slice name);
const struct topic *image_find_id(const struct image *image, struct uuid id);
