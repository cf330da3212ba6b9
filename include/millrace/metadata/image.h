/*
 * An image is the cluster's metadata at one moment: its topics, brokers, settings and rules. The
 * control thread makes images, and never changes one that it has published, so shards read them
 * without a lock. Successive images share whatever has not changed.
 *
 * A shard's image may be replaced, and the old one freed, whenever the shard returns to its loop.
 * So keep ids across a wait, and not pointers.
 */
#pragma once

#include "millrace/base/vector.h"
#include "millrace/config/live.h"
#include "millrace/metadata/partition_state.h"
#include "millrace/security/rules.h"

#include <stdatomic.h>

#define OFFSETS_TOPIC "__consumer_offsets"
#define TRANSACTIONS_TOPIC "__transaction_state"

enum { TOPIC_NAME_MAX_BYTES = 249, TOPIC_MAX_PARTITIONS = 100000 };

struct topic_partition {
    struct partition_state *state; /* NULL until the controller has placed it */
};

/* How the controller is to choose the replicas of a topic's new partitions. */
struct placement {
    /* The replication factor. */
    int32_t factor;
    /* A partition may start with fewer replicas than that, and gains the rest as brokers join. */
    bool grows;
    /*
     * Replicas that a client has assigned: `factor` broker ids for each partition from `first` on.
     */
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

/*
 * A topic is one allocation, but for its partitions' states. It never changes once it is published.
 */
struct topic {
    struct slice name; /* NUL-terminated too. */
    struct uuid id;
    int64_t revision; /* Of its entry in the store. */
    struct overrides overrides;
    struct placement placement;
    /* The settings in force: the live defaults, with the overrides applied. */
    struct topic_config config;
    bool is_recreated;
    /*
     * A small number, below the image's slot_count, that no other topic in the image has. It stays
     * the same while the topic exists, so per-topic data can be kept in an array beside the image.
     * It is local to this process, and may be reused after the topic's deletion.
     */
    int32_t slot;
    int32_t partition_count;
    struct topic_partition partitions[];
};

typedef VECTOR(struct topic *) topic_vector;

/* It owns only its three sorted lists, and its hints. Successive images share everything else. */
struct image {
    const struct live_settings *settings;
    const struct roster *roster;
    const struct rules *rules;
    size_t topic_count;
    /* It never falls from one image to the next. */
    size_t slot_count;
    const struct topic **by_name;
    const struct topic **by_id;
    /* Sorted as if '.' and '_' were one character. */
    const struct topic **by_folded_name;
    /*
     * Positions in `by_name`, by a hash of the name. Any thread's lookup may fill one in, and every
     * lookup checks what it reads there, so they change no result.
     */
    atomic_uint *name_hints;
};

/*
 * Copies the definition. `older` is the topic as the previous image has it, or NULL, and gives the
 * slot and the partitions' states. Returns NULL if the overrides are not valid.
 */
struct topic *topic_create(const struct topic_definition *definition,
                           const struct topic_config *defaults, const struct topic *older,
                           struct error *error);
/* Frees it, and the states that no other topic shares. It takes NULL too. */
void topic_destroy(struct topic *topic);
struct topic_definition topic_definition(const struct topic *topic);
/* Takes over a state from partition_state_copy. The topic must not be published yet. */
void topic_set_state(struct topic *topic, int32_t partition, struct partition_state *state);

/* Whether that broker flushes this topic's records before it acknowledges them. */
bool topic_is_synced_on(const struct topic *topic, const struct cluster_member *member);

static inline bool topic_name_is_internal(struct slice name)
{
    return slice_equal(name, slice_of_text(OFFSETS_TOPIC)) ||
           slice_equal(name, slice_of_text(TRANSACTIONS_TOPIC));
}

/* False if the topic is NULL. */
static inline bool topic_has_partition(const struct topic *topic, int32_t partition)
{
    return topic != NULL && partition >= 0 && partition < topic->partition_count;
}

/* Why Kafka would refuse the name, or NULL. */
const char *topic_name_problem(struct slice name);

/*
 * Each makes a new image. `image` may be NULL, for one with no topics. Added topics must not be in
 * it, and removed ones must be.
 */
struct image *image_with(const struct image *image, struct topic *const *added, size_t count);
struct image *image_without(const struct image *image, struct topic *const *removed, size_t count);
/* Frees only the image and its lists. */
void image_free(struct image *image);

/* Each returns NULL if there is no such topic. */
const struct topic *image_find(const struct image *image, struct slice name);
/* A topic whose name is this one, or differs only as "a.b" does from "a_b". */
const struct topic *image_find_alike(const struct image *image, struct slice name);
const struct topic *image_find_id(const struct image *image, struct uuid id);
