/*
 * The cluster at one moment. The control thread makes images and shards only read them.
 * A shard's image may be replaced whenever it returns to its loop, so keep ids, not pointers.
 */
#pragma once

#include "millrace/base/vector.h"
#include "millrace/config/live.h"
#include "millrace/metadata/partition_state.h"
#include "millrace/security/rules.h"

#define OFFSETS_TOPIC "__consumer_offsets"
#define TRANSACTIONS_TOPIC "__transaction_state"

enum { TOPIC_NAME_MAX_BYTES = 249, TOPIC_MAX_PARTITIONS = 100000 };

struct topic_partition {
    struct partition_state *state; /* NULL until the controller has placed it */
};

/* Where a topic's new partitions are to go. */
struct placement {
    int32_t factor;
    bool grows; /* it makes do with fewer brokers, until more join */
    /* Chosen by hand: `factor` ids for each partition from `first` on. */
    int32_t first;
    int32_t *ids;
    size_t id_count;
};

/* What the store says of a topic. */
struct topic_definition {
    struct slice name;
    struct uuid id;
    int32_t partition_count;
    struct overrides overrides;
    struct placement placement;
    int64_t revision;
    /* A topic of this name may have been deleted before, so producers may come in mid-sequence. */
    bool is_recreated;
};

/* Never changed once it is in an image. */
struct topic {
    struct slice name; /* terminated too */
    struct uuid id;
    int64_t revision; /* of its entry in the store */
    struct overrides overrides;
    struct placement placement;
    struct topic_config config; /* the live defaults, and then its overrides */
    bool is_recreated;
    int32_t slot;
    int32_t partition_count;
    struct topic_partition partitions[];
};

typedef VECTOR(struct topic *) topic_vector;

/* It owns none of the topics, the settings, the roster and the rules, which successive images
 * share. */
struct image {
    const struct live_settings *settings;
    const struct roster *roster;
    const struct rules *rules;
    size_t topic_count;
    size_t slot_count;
    const struct topic **by_name;
    const struct topic **by_id;
    const struct topic **by_folded_name; /* with '.' and '_' as one character */
};

/*
 * Copies the definition, and shares the partitions of an older self, if there is one. NULL if the
 * overrides cannot be served.
 */
struct topic *topic_create(const struct topic_definition *definition,
                           const struct topic_config *defaults, const struct topic *older,
                           struct error *error);
void topic_destroy(struct topic *topic);
struct topic_definition topic_definition(const struct topic *topic);
/* Takes the state, which has one reference. */
void topic_set_state(struct topic *topic, int32_t partition, struct partition_state *state);

/* Whether that broker flushes this topic's records before it acknowledges them. */
bool topic_is_synced_on(const struct topic *topic, const struct cluster_member *member);

static inline bool topic_name_is_internal(struct slice name)
{
    return slice_equal(name, slice_of_text(OFFSETS_TOPIC)) ||
           slice_equal(name, slice_of_text(TRANSACTIONS_TOPIC));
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
