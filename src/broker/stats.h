/*
 * What stats/ offers the rest of the broker, beyond millrace/broker/stats_snapshot.h. Only the
 * shard in question may call these.
 */
#pragma once

#include "millrace/broker/partition.h"

struct stats_state *stats_create(struct shard *shard);
/* For a shard that is quiescing. Call it until it returns true: then nothing is in flight. */
bool stats_stop(struct shard *shard);
void stats_destroy(struct shard *shard);

/*
 * Call it before removing an item from a table that a snapshot walks, such as a coordinator's
 * groups. A walk that was to resume at `item` resumes at `next` instead.
 */
void stats_note_removal(struct shard *shard, const void *item, const void *next);

/* Call it for a replica that has just been opened, so that its groups' offsets are fetched. */
void lag_table_note_opening(const struct partition *partition);
/*
 * Returns the lowest offset that any of a comma-separated list of groups has committed in the
 * partition, or INT64_MAX for an empty list. A group with no known offset counts as being at 0.
 */
int64_t lag_table_lowest_offset(const struct partition *partition, struct slice groups);
