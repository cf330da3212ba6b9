/*
 * How far each group has read this broker's replicas. That gives consumer lag, lets retention wait
 * for retention.protected.groups, and shows when records expire unread. The committed offsets are
 * with the group coordinators, which may be on any broker, so each broker keeps a copy of those
 * that concern its own replicas.
 *
 *   lag_feed.c    packs the offsets that have changed at this broker's coordinators, for any broker
 *   lag_poller.c  on the first shard, polls every broker's feed and sends each change to its shard
 *   lag_table.c   on each shard, keeps the offsets for that shard's partitions
 */
#pragma once

#include "broker/partitions.h"

#include <uthash.h>

/* One group's committed offset in one partition, as its coordinator last reported it. */
struct lag_entry {
    struct lag_partition *partition;
    struct slice group;
    int32_t coordinator; /* a partition of the offsets topic */
    int64_t stamp;       /* of the last page that had it; see lag_progress */
    int64_t offset;
    /* Records that expired below it have been counted, or were another broker's to count. */
    int64_t counted_offset;
    int64_t expired_records;
    TAILQ_ENTRY(lag_entry) link;
    UT_hash_handle hh;
    uint8_t key[]; /* the partition's id, and then the group's */
};

/* The entries of one partition. If the partition is removed, the next sweep drops them. */
struct lag_partition {
    struct log_id id;
    /*
     * No entry has a lower counted_offset. So while this equals the log's start offset, a sweep has
     * no expired records to count here.
     */
    int64_t counted_offset;
    TAILQ_HEAD(, lag_entry) entries;
    UT_hash_handle hh;
};

/* A commit, or the removal of a committed offset. */
struct lag_change {
    struct log_id id;
    struct slice group;
    int32_t coordinator;
    bool is_removal;
    int64_t offset;
};

/* What a round of polling has found out about one coordinator. */
struct lag_progress {
    bool is_current; /* it has given all its changes in this round */
    /*
     * The stamp of the page with which it last began to list all its offsets. Once it is current,
     * an entry with a lower stamp was not in that listing, so its offset no longer exists.
     */
    int64_t first_stamp;
};

/* A replica that has just been moved here. Until then, its groups' offsets were ignored. */
struct gained_replica {
    bool exists;
    struct log_id id;
    int64_t old_revision; /* of the partition's state before the move */
};

struct lag_table {
    struct lag_entry *entries;
    struct lag_partition *partitions;
    struct gained_replica gained; /* the latest since the last sweep */
};

/* One shard's pass over its table at the end of a round. Zero it, and set the first five fields. */
struct lag_sweep {
    struct shard *shard;
    const struct lag_progress *coordinators;
    size_t coordinator_count;
    bool has_full_listing; /* some coordinator has just finished listing all its offsets */
    void (*done)(struct lag_sweep *sweep); /* called on that shard */
    struct gained_replica gained;          /* the outcome: what the table had noted */

    /* Private. */
    struct sliced_task task;
    struct lag_partition *partition;
    struct lag_entry *entry; /* the partition's next entry, or NULL before its first */
    int64_t counted_offset;  /* the lowest among the entries before that one */
};

/* Roughly the time that it takes to add, change or visit an entry. */
enum { LAG_ENTRY_WORK_NS = 300 };

/* lag_table.c; only the table's shard may call these. */

/* A commit for a partition that the shard does not own is ignored. */
void lag_table_apply(struct shard *shard, const struct lag_change *change, int64_t stamp);
/*
 * Drops the entries whose offsets or partitions are gone, and counts the records that have expired
 * unread. It works in time slices, and no change may be applied until it is done.
 */
void lag_table_sweep(struct lag_sweep *sweep);
void lag_table_free(struct lag_table *table);

struct lag {
    int64_t records; /* from the committed offset to the high watermark */
    int64_t ms;      /* since the first of those that is still stored was appended */
};

struct lag lag_measure(const struct lag_entry *entry, const struct partition *partition);

/* lag_poller.c; only the first shard may call these. */

struct lag_waiter {
    void (*done)(struct lag_waiter *waiter);
    TAILQ_ENTRY(lag_waiter) link;
};

struct lag_poller *lag_poller_create(struct shard *shard);
/*
 * Calls `done` when the shards' tables are fresh, or after a second at most. If they are fresh
 * already, it does so before it returns.
 */
void lag_poller_await(struct lag_poller *poller, struct lag_waiter *waiter);
/* Call it until it returns true, which means that no round is in progress. */
bool lag_poller_stop(struct lag_poller *poller);
void lag_poller_destroy(struct lag_poller *poller);
