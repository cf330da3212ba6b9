/*
 * What the groups that this broker coordinates have committed, for one broker's replicas. Packed:
 *
 *   each partition of the offsets topic that could answer:  its number 4, its size 4, and
 *     each group:                                           id's size 2, id, count 4, and
 *       each offset:                                        topic id 16, partition 4, offset 8
 */
#pragma once

#include "millrace/broker/coordinator.h"

/* Zero it, and set the first three. */
struct commits {
    struct shard *home;
    int32_t broker_id;
    void (*done)(struct commits *commits); /* from the home shard's loop */
    byte_vector packed;                    /* the caller's to free */

    /* Private. */
    struct log_id id;
    struct shard *owner;
    struct message message;
    struct coordinator_call call;
    size_t start;
};

void commits_collect(struct commits *commits);
