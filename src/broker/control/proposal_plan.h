/*
 * The functions that turn one change of a proposal into changes to the store, on the control
 * thread. Each validates its change against the latest image, and then either refuses it or adds to
 * the batch. If the commit meets a conflict, the change is planned again from a newer image.
 */
#pragma once

#include "internal.h"

/* The names of deleted topics are remembered by a hash with this many values. */
enum { DELETED_NAME_HASHES = 4096 };

/* One batch that is being planned for one proposal. */
struct plan_context {
    struct control *control;
    struct proposal *proposal;
    struct store_batch *batch;

    /* The effects of the changes that are in the batch so far, which the image does not show. */
    int64_t added_partitions;
    int64_t added_rules;
    uint8_t added_deleted_names[DELETED_NAME_HASHES / NBBY]; /* A bit for each hash. */
    struct live_settings *settings;                          /* NULL if they are unchanged. */
};

/*
 * The topic with the change's id. If it has been deleted, this refuses the change and returns NULL.
 */
const struct topic *plan_find_topic(const struct plan_context *context,
                                    struct metadata_change *change);

/* topic_admin.c */
void plan_create_topic(struct plan_context *context, struct metadata_change *change);
void plan_create_partitions(struct plan_context *context, struct metadata_change *change);
void plan_topic_configs(struct plan_context *context, struct metadata_change *change);
void plan_broker_configs(struct plan_context *context, struct metadata_change *change);
void plan_rule(struct plan_context *context, struct metadata_change *change);

/* topic_deletion.c */
void plan_delete_topic(struct plan_context *context, struct metadata_change *change);
/* It is true of every name that has been deleted, and of the others that have the same hash. */
bool name_may_have_been_deleted(const struct catalog *catalog, struct slice name);

/* reassignment.c */
void plan_reassignment(struct plan_context *context, struct metadata_change *change);
void plan_election(struct plan_context *context, struct metadata_change *change);

/* decommission.c */
void plan_decommission(struct plan_context *context, struct metadata_change *change);
