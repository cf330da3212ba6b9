/*
 * A copy of what the shards know, for metrics and `millrace top`. Its size follows
 * metrics.max.series, however many partitions and groups there are.
 */
#pragma once

#include "millrace/broker/account.h"
#include "millrace/broker/census_table.h"
#include "millrace/net/server.h"

enum census_subject {
    CENSUS_REPLICAS, /* on this broker, ranked by their traffic */
    CENSUS_STATES,   /* of all partitions if this is the controller, ranked by their trouble */
    CENSUS_GROUPS,   /* that this broker coordinates, ranked by their members */
    CENSUS_OFFSETS,  /* of groups in the partitions that this broker leads, ranked by their lag */
    CENSUS_SUBJECTS,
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

struct shard_census {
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
    struct census *census;
    struct shard *shard;
    struct job job;
    struct arena arena;
};

/* With none of these, a census has only the counters, and shows that every shard answers. */
enum census_part {
    CENSUS_PARTITIONS = 1 << 0, /* replicas and offsets */
    CENSUS_CLIENTS = 1 << 1,
    CENSUS_CLUSTER = 1 << 2, /* states and groups */
    CENSUS_SUMS = 1 << 3,    /* no row is for a single partition, even if they would fit */
};

struct census {
    const struct node *node;
    struct shard_census *items;
    size_t count;
    struct census_table tables[CENSUS_SUBJECTS];

    struct disk_space *spaces; /* one for each log folder */
    int64_t budget_bytes;      /* -1: none */
    int64_t used_bytes;
    bool is_over_budget;
    bool store_works;
    bool is_controller;
    int64_t live_brokers;
};

/* Any loop may call it, until the broker is told to stop. `done` gets one to free, on that loop. */
void census_take(const struct node *node, struct loop *from, unsigned parts,
                 void (*done)(struct census *census, void *argument), void *argument);
/* Takes NULL too. */
void census_free(struct census *census);

/* Clients may have only two under way in the whole broker. This takes a place, if one is free. */
MUST_CHECK bool census_reserve(const struct shard *shard);
void census_release(const struct shard *shard);
