/*
 * What each shard does to take a new image. The control thread (control/image_publisher.c)
 * broadcasts the three steps below in order, and every shard finishes one before any starts the
 * next.
 *
 * So a replica is open before any shard routes a request to it, and no shard routes requests to it
 * by the time that it is removed.
 */
#pragma once

#include "broadcast.h"
#include "millrace/metadata/catalog.h"

/* The replicas of one topic whose files one shard is to remove. */
struct shard_removal {
    /* The control thread sets these. */
    struct replica_removal *whole; /* Only for the control thread to follow. */
    struct uuid topic_id;
    bool topic_is_deleted; /* Otherwise the replicas were reassigned, and may come back. */
    VECTOR(int32_t) partitions;
    /*
     * The shard sends this to the control thread when the last file has gone, which may be long
     * after the broadcast has ended. It does so even if it has no partitions.
     */
    struct message done;

    /* The shard's own, until it sends `done`. */
    struct shard *shard;
    struct log_removal logs;
    int64_t unfinished;
    bool has_failed;
};

/* The argument of all three steps. Shards only read it. */
struct image_update {
    struct image_change change;
    const struct shard_map *old_map;
    const struct shard_map *map;
    VECTOR(struct shard_removal *) removals; /* For each topic, an array with one for each shard. */
    bool deletes_a_topic;
};

/* Sliced. Opens the shard's new replicas, and gives the others their new state and settings. */
void image_update_apply_partitions(struct broadcast_call *call);
/* Makes the new image and map the ones that the shard's requests see. */
void image_update_switch(struct broadcast_call *call);
/* Sliced. Closes the replicas that are to go, and starts to remove their files. */
void image_update_remove_partitions(struct broadcast_call *call);
