/*
 * A copy of what the shards know, for metrics and `millrace top`. Its tables are limited by
 * metrics.max.series, however many partitions and groups there are.
 */
#pragma once

#include "millrace/broker/quota.h"
#include "millrace/broker/stats_table.h"
#include "millrace/net/server.h"

/* A snapshot has a table for each of these. A table that is full keeps the highest ranks. */
enum stats_subject {
    STATS_REPLICAS, /* this broker's replicas, ranked by their traffic */
    STATS_STATES,   /* on the controller, every partition's state, the least healthy first */
    STATS_GROUPS,   /* the groups that it coordinates, ranked by their members */
    STATS_OFFSETS,  /* committed offsets in the partitions that it leads, ranked by lag */
    STATS_SUBJECTS,
};

/* The values in each subject's rows. */
enum {
    REPLICAS_LED,
    REPLICAS_HIGH_WATERMARK, /* this and the next are 0 on a follower */
    REPLICAS_START_OFFSET,
    REPLICAS_SIZE_BYTES,
    REPLICAS_PRODUCED_BYTES,
    REPLICAS_PRODUCED_RECORDS,
    REPLICAS_FETCHED_BYTES,
};

enum {
    STATES_LEADER,
    STATES_OFFLINE,
    STATES_PREFERRED_LEADER,
    STATES_REPLICAS,
    STATES_IN_SYNC,
    STATES_UNDER_REPLICATED,
    STATES_UNDER_MIN_ISR,
    STATES_TOPIC_PARTITIONS, /* a row has the maximum, and not the sum */
};

enum { GROUPS_MEMBERS };

enum {
    OFFSETS_COMMITTED,
    OFFSETS_LAG_RECORDS,
    OFFSETS_LAG_MS, /* a row has the maximum, and not the sum */
    OFFSETS_EXPIRED_RECORDS,
};

struct shard_stats {
    int64_t cpu_ns;
    int64_t connections;
    int64_t refused_connections;
    int64_t partition_count;
    struct shard_counters counters;
    struct server_counters server;
    struct storage_counters storage;
    network_counters network;
    client_stats_vector clients;

    /* Private. */
    struct stats_snapshot *snapshot;
    struct shard *shard;
    struct job job;
    struct arena arena;
};

/*
 * What a snapshot is to include. With none of these, it has only the counters, which is enough
 * to show that every shard answers.
 */
enum stats_part {
    STATS_PARTITIONS = 1 << 0, /* the tables of replicas and offsets */
    STATS_CLIENTS = 1 << 1,
    STATS_CLUSTER = 1 << 2, /* with STATS_PARTITIONS, the tables of states and groups too */
    STATS_SUMS = 1 << 3,    /* the tables sum each topic, even if its partitions would fit */
};

struct stats_snapshot {
    const struct node *node;
    struct shard_stats *items; /* one for each shard */
    size_t count;
    struct stats_table tables[STATS_SUBJECTS];

    struct disk_space *spaces; /* one for each log folder */
    int64_t budget_bytes;      /* -1 if there is no disk budget */
    int64_t used_bytes;
    bool is_over_budget;
    bool store_works;
    bool is_controller;
    int64_t live_brokers;
};

/*
 * Any loop may call it until the broker is told to stop. `parts` is a set of stats_part. `done`
 * is called on the same loop, and must free the snapshot.
 */
void stats_snapshot_take(const struct node *node, struct loop *from, unsigned parts,
                         void (*done)(struct stats_snapshot *snapshot, void *argument),
                         void *argument);
/* The snapshot may be NULL. */
void stats_snapshot_free(struct stats_snapshot *snapshot);

/*
 * Snapshots take memory and time, so only two may be in progress for Kafka clients in the whole
 * broker. This takes one of those places, and returns false if none is free.
 */
MUST_CHECK bool stats_snapshot_reserve(const struct shard *shard);
void stats_snapshot_release(const struct shard *shard);
