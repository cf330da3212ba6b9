/*
 * What the broker reports about itself, for metrics and `millrace top`.
 *
 *   snapshot.c  collects a snapshot from all shards, for whichever thread asks
 *   walk.c      goes from shard to shard, and gives the snapshot's tables their items
 *   table.c     keeps each of those tables within metrics.max.series
 *   lag_*.c     keep the groups' committed offsets beside the partitions; see lag.h
 *   state.c     creates and frees what each shard keeps for these
 */
#pragma once

#include "broker/shard_private.h"
#include "broker/stats.h"
#include "lag.h"

/* Only its shard may use it. */
struct stats_state {
    struct lag_table lag_table;
    struct lag_poller *lag_poller; /* NULL except on the first shard */
    LIST_HEAD(, stats_walk) walks; /* those that are on this shard now */
    struct time_share share; /* of the shard's time, for the lag table and the walks together */
};

static inline struct stats_state *stats_of(const struct shard *shard)
{
    return shard_private(shard)->stats;
}

static inline struct lag_table *lag_table_of(const struct shard *shard)
{
    return &stats_of(shard)->lag_table;
}
