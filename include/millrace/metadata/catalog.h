/* What the broker keeps in the store, as typed reads and changes. Calls block. */
#pragma once

#include "millrace/base/vector.h"
#include "millrace/metadata/image.h"
#include "millrace/metadata/store.h"

typedef VECTOR(struct topic *) topic_vector;

struct known_folder {
    struct uuid id;
    char *path;
    int64_t revision;
};

struct catalog {
    struct store *store;
    struct uuid cluster_id; /* zero in a new store */
    int32_t node_id;
    int64_t next_producer_id;
    int64_t producer_ids_revision;
    int64_t settings_revision;

    /* As they were at start-up. Whoever takes the settings or a topic out of these owns it. */
    struct live_settings *settings;
    VECTOR(struct known_folder) folders;
    topic_vector topics;
    topic_vector deleted_topics; /* their files may remain */
};

MUST_CHECK bool catalog_load(struct catalog *catalog, struct store *store,
                             const struct config *config, struct error *error);
void catalog_free(struct catalog *catalog);

MUST_CHECK bool catalog_found_cluster(struct catalog *catalog, struct uuid cluster_id,
                                      int32_t node_id, struct error *error);
/* Records a folder under its id or, if its path is NULL, forgets it. */
MUST_CHECK bool catalog_set_folder(struct catalog *catalog, const struct known_folder *folder,
                                   struct error *error);
/* Gives out `count` ids that have never been given out, from `first` up. */
MUST_CHECK bool catalog_take_producer_ids(struct catalog *catalog, int64_t count, int64_t *first,
                                          struct error *error);

MUST_CHECK bool catalog_set_settings(struct catalog *catalog, const struct live_settings *settings,
                                     struct error *error);

/* A topic's life. Each is one transaction, and the first two set the topics' revisions. */
MUST_CHECK bool catalog_set_topics(struct catalog *catalog, const topic_vector *topics,
                                   struct error *error);
/* `tombstones` are copies of the topics, since those in an image never change. */
MUST_CHECK bool catalog_delete_topics(struct catalog *catalog, const topic_vector *tombstones,
                                      struct error *error);
MUST_CHECK bool catalog_forget_topics(struct catalog *catalog, const topic_vector *tombstones,
                                      struct error *error);
