/*
 * The catalog is the store's keys and values in this broker's memory. Images are made from it, by
 * decoding the entries that have changed. It may lag behind the store, so whatever is decided from
 * it is committed by compare-and-swap. It is not thread-safe, and the broker's belongs to the
 * control thread.
 */
#pragma once

#include "millrace/metadata/store_batch.h"

#include <uthash.h>

struct catalog_entry {
    /* A removed key stays, with a null value, until the next image is made. */
    struct store_entry stored;
    /* For a rule's key: the decoded rule that the latest image points to. */
    struct rule *rule;
    /* It is in the catalog's list of changes. */
    bool changed;
    /* Scratch for catalog_take_list. */
    bool listed;
    UT_hash_handle hh;
};

struct catalog_deleted_topic {
    struct deleted_topic topic;
    struct arena arena;
    UT_hash_handle hh;
};

/* All zeroes is an empty catalog. Set `config` and `node_id` before making an image. */
struct catalog {
    const struct config *config;
    int32_t node_id;
    /* It holds every change up to this revision, unless a watch has missed some. */
    int64_t revision;
    /* A hash table, by key. */
    struct catalog_entry *entries;
    /* The entries that have changed since the last image. */
    VECTOR(struct catalog_entry *) changed;
    /* The brokers' registrations. */
    VECTOR(struct catalog_entry *) members;
    /* See catalog_touch_topic. */
    VECTOR(struct uuid) touched_topics;
    /* The slots of deleted topics, for new topics to take. */
    VECTOR(int32_t) free_slots;
    /* A hash table, by id, as of the last image. */
    struct catalog_deleted_topic *deleted_topics;
    /* A restore offer has changed (see restoring.h). Whoever answers the offers clears this. */
    bool has_new_offers;
};

/* Loops over the keys that exist and have the prefix, as `entry`. It visits the whole catalog. */
#define CATALOG_EACH(entry, catalog, prefix)                                              \
    for (const struct catalog_entry *entry = catalog_skip_to((catalog)->entries, prefix); \
         entry != NULL; entry = catalog_skip_to(entry->hh.next, prefix))

/* For CATALOG_EACH. */
const struct catalog_entry *catalog_skip_to(const struct catalog_entry *from, const char *prefix);

void catalog_free(struct catalog *catalog);

/*
 * These take the result of a watch, and of a list of the whole store. If that shows that the store
 * has been emptied or set back, or is being restored, they take nothing and fail with the code
 * ESTALE.
 */
MUST_CHECK bool catalog_take_changes(struct catalog *catalog, const struct store_entries *changes,
                                     struct error *error);
MUST_CHECK bool catalog_take_list(struct catalog *catalog, const struct store_entries *list,
                                  struct error *error);
/* Lists the store and takes the result. It blocks. */
MUST_CHECK bool catalog_load(struct catalog *catalog, struct store *store, struct error *error);

/* Takes one entry or removal unchecked, for a catalog that does not follow the store. */
void catalog_set(struct catalog *catalog, const struct store_entry *entry);

/*
 * Whether a key's entry `now` is older than one that was `known`. That a key is missing proves this
 * only for the keys that are never removed.
 */
bool entry_has_gone_back(const struct store_entry *known, const struct store_entry *now);

/* The broker that a key such as nodes/3 is about. */
int32_t key_node_id(const char *key);

/* A missing key has a null value and STORE_ABSENT. The value is valid until the catalog changes. */
struct store_entry catalog_get(const struct catalog *catalog, const char *key);

/* Has the topic count as changed in the next image, though nothing about it has in the store. */
void catalog_touch_topic(struct catalog *catalog, struct uuid id);

static inline bool catalog_has_changes(const struct catalog *catalog)
{
    return catalog->changed.count > 0 || catalog->touched_topics.count > 0;
}

/* A new image, and how it differs from the last. */
struct image_change {
    struct image *image;
    const struct image *old;
    /* The new image's topics that are new or have changed. */
    topic_vector topics;
    /* The old image's topics that the new one lacks. */
    topic_vector deleted;
    VECTOR(struct rule *) dropped_rules;
};

/*
 * Makes the next image, and clears the catalog's changes. `old` is the last image made from this
 * catalog, or NULL.
 *
 * It makes an image even when it returns false, which means that some entry is damaged. Such an
 * entry is ignored, and the error describes the first. A topic is dropped only for an entry under
 * deleted-topics/ or for a new topic with its name, and never just because its key is missing.
 */
MUST_CHECK bool catalog_make_image(struct catalog *catalog, const struct image *old,
                                   struct image_change *change, struct error *error);

/* Frees what only the old image had, and zeroes the change. No thread may still read that image. */
void image_change_finish(struct image_change *change);
/* Frees an image and all that it points to. */
void image_free_whole(struct image *image);
