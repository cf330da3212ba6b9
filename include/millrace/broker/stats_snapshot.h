/*
 * A copy of what the shards know, for metrics and `millrace top`. Its size follows
 * metrics.max.series, however many partitions and groups there are.
 */
#pragma once

#include "millrace/broker/account.h"
#include "millrace/broker/stats_table.h"
#include "millrace/net/server.h"

enum stats_subject {
    STATS_REPLICAS, /* on this broker, ranked by their traffic */
    STATS_STATES,   /* of all partitions if this is the controller, ranked by their trouble */
    STATS_GROUPS,   /* that this broker coordinates, ranked by their members */
    STATS_OFFSETS,  /* of groups in the partitions that this broker leads, ranked by their lag */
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
    STATES_TOPIC_PARTITIONS, /* not summed */
};

enum { GROUPS_MEMBERS };

enum {
    OFFSETS_COMMITTED,
    OFFSETS_LAG_RECORDS,
    OFFSETS_LAG_MS, /* the greatest */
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
    VECTOR(struct account_facts) clients;

    /* Private. */
    struct stats_snapshot *snapshot;
    struct shard *shard;
    struct job job;
    struct arena arena;
};

/* With none of these, a census has only the counters, and shows that every shard answers. */
enum stats_part {
    STATS_PARTITIONS = 1 << 0, /* replicas and offsets */
    STATS_CLIENTS = 1 << 1,
    STATS_CLUSTER = 1 << 2, /* states and groups */
    STATS_SUMS = 1 << 3,    /* no row is for a single partition, even if they would fit */
};

struct stats_snapshot {
    const struct node *node;
    struct shard_stats *items;
    size_t count;
    struct stats_table tables[STATS_SUBJECTS];

    struct disk_space *spaces; /* one for each log folder */
    int64_t budget_bytes;      /* -1: none */
    int64_t used_bytes;
    bool is_over_budget;
    bool store_works;
    bool is_controller;
    int64_t live_brokers;
};

/* Any loop may call it, until the broker is told to stop. `done` gets one to free, on that loop. */
void stats_snapshot_take(const struct node *node, struct loop *from, unsigned parts,
                         void (*done)(struct stats_snapshot *snapshot, void *argument),
                         void *argument);
/* Takes NULL too. */
void stats_snapshot_free(struct stats_snapshot *snapshot);

/* Clients may have only two under way in the whole broker. This takes a place, if one is free. */
MUST_CHECK bool stats_snapshot_reserve(const struct shard *shard);
void stats_snapshot_release(const struct shard *shard);
