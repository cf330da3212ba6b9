/*
 * This broker's copy of the store, and the images that are made from it. It may lag, so whatever is
 * decided from it is committed by compare-and-swap. It belongs to the control thread.
 */
#pragma once

#include "millrace/metadata/store_batch.h"

#include <uthash.h>

struct catalog_entry {
    struct store_entry stored; /* a removed one stays until the next image is made */
    struct rule *rule;         /* what the latest image has of it, if it is one */
    bool changed;
    bool listed;
    UT_hash_handle hh;
};

struct catalog_deleted_topic {
    struct deleted_topic topic;
    struct arena arena;
    UT_hash_handle hh;
};

/* Zero it, and set the first two. */
struct catalog {
    const struct config *config;
    int32_t node_id;
    int64_t revision; /* it holds every change up to this one, unless a watch has lost some */
    struct catalog_entry *entries;
    VECTOR(struct catalog_entry *) changed;
    VECTOR(struct catalog_entry *) members;
    VECTOR(struct uuid) touched_topics;
    VECTOR(int32_t) free_slots;
    struct catalog_deleted_topic *deleted_topics; /* as of the last image */
    bool has_new_offers; /* see restoring.h; whoever answers them clears it */
};

/* Declares `entry`, each entry in turn that is not removed and whose key has the prefix. */
#define CATALOG_EACH(entry, catalog, prefix)                                              \
    for (const struct catalog_entry *entry = catalog_skip_to((catalog)->entries, prefix); \
         entry != NULL; entry = catalog_skip_to(entry->hh.next, prefix))

const struct catalog_entry *catalog_skip_to(const struct catalog_entry *from, const char *prefix);

void catalog_free(struct catalog *catalog);

/*
 * What a watch gave, or a list of everything. If that shows the store to have been emptied or set
 * back, or to be in the middle of a restore, none of it is taken and the error's code is ESTALE.
 */
MUST_CHECK bool catalog_take_changes(struct catalog *catalog, const struct store_entries *changes,
                                     struct error *error);
MUST_CHECK bool catalog_take_list(struct catalog *catalog, const struct store_entries *list,
                                  struct error *error);
/* Blocks. */
MUST_CHECK bool catalog_load(struct catalog *catalog, struct store *store, struct error *error);

/* Takes one entry or removal unchecked, for a catalog that does not follow the store. */
void catalog_set(struct catalog *catalog, const struct store_entry *entry);

/*
 * Whether a key's entry now is from before one that was known. A missing key proves that only if it
 * is never removed.
 */
bool entry_has_gone_back(const struct store_entry *known, const struct store_entry *now);

/* The broker that a key such as nodes/3 is about. */
int32_t key_node_id(const char *key);

/* A missing key has a null value and STORE_ABSENT. */
struct store_entry catalog_get(const struct catalog *catalog, const char *key);

/* Has the topic made anew in the next image, though nothing about it has changed in the store. */
void catalog_touch_topic(struct catalog *catalog, struct uuid id);

static inline bool catalog_has_changes(const struct catalog *catalog)
{
    return catalog->changed.count > 0 || catalog->touched_topics.count > 0;
}

/* A new image, and how it differs from the last. */
struct image_change {
    struct image *image;
    const struct image *old;
    topic_vector topics;  /* new or revised; they may be changed until a shard has seen them */
    topic_vector deleted; /* the old image's */
    VECTOR(struct rule *) dropped_rules;
};

/*
 * Makes the next image; `old` is NULL for the first. An entry that is damaged is left as it was,
 * and the first is described in the error. A topic leaves only by its deleted, or for a namesake.
 */
MUST_CHECK bool catalog_make_image(struct catalog *catalog, const struct image *old,
                                   struct image_change *change, struct error *error);

/* Frees what only the old image had, once no one reads it. */
void image_change_finish(struct image_change *change);
/* Frees an image and all that it points to. */
void image_free_whole(struct image *image);
