/*
 * What coordinator/ offers the rest of the broker, beyond millrace/broker/coordinator.h. Only the
 * shard that hosts the coordinators may call these.
 */
#pragma once

#include "millrace/broker/partition.h"
#include "millrace/group/offset_changes.h"

/* This broker has begun, or is about to stop, leading a partition of an internal topic. */
void coordinator_open(struct partition *partition);
void coordinator_close(struct partition *partition);

/* Has every group drop its offsets for the topics that are no longer in the shard's image. */
void coordinators_forget_deleted_topics(struct shard *shard);

struct shard_coordinators *coordinators_create(void);
/*
 * For a shard that is quiescing. It fails the transaction RPCs that are bound for other brokers.
 * Call it until it returns true, which means that every coordinator has been freed.
 */
bool coordinators_stop(struct shard *shard);
void coordinators_destroy(struct shard *shard);

/*
 * The rest is a read-only view of the groups, for stats/. `index` is a partition of the offsets
 * topic. NULL is returned unless this shard is its coordinator, and is able to answer.
 */

/*
 * Returns the committed offsets in the order of their last changes. Versions in that list can be
 * compared only while `series` stays the same. It is never 0, and it changes whenever the
 * coordinator loads its groups or forgets removals.
 */
const struct offset_changes *coordinator_offset_changes(const struct shard *shard, int32_t index,
                                                        uint64_t *series);

/* A pointer to a group is valid until stats_note_removal is called with it. */
const struct group_entry *coordinator_first_group(const struct shard *shard, int32_t index);

struct group_entry_stats {
    struct slice id;
    int64_t member_count;
    const struct group_entry *next; /* of the same coordinator, or NULL */
};

struct group_entry_stats group_entry_stats(const struct group_entry *entry);
