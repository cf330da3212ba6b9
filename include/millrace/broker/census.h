/* A copy of what every shard knows at about one moment, for metrics and `millrace top`. */
#pragma once

#include "millrace/broker/account.h"
#include "millrace/net/server.h"

/* A replica on this broker. */
struct counted_partition {
    struct slice topic;
    int32_t index;
    bool is_led;
    int64_t start_offset;
    int64_t high_watermark;
    int64_t size_bytes;
    struct partition_counters counters;
};

/* A group's place in a partition that this broker leads. */
struct counted_reader {
    struct slice group;
    struct slice topic;
    int32_t index;
    int64_t offset;
    int64_t lag_records;
    int64_t lag_ms;
    int64_t expired_records;
};

/* A group that this broker coordinates. */
struct counted_group {
    struct slice id;
    int64_t members;
};

/* Any partition of the cluster. */
struct counted_state {
    struct slice topic;
    int32_t index;
    int32_t topic_partitions;
    int32_t leader;
    int32_t replicas;
    int32_t in_sync;
    bool has_preferred_leader;
    bool is_below_minimum;
};

struct shard_census {
    int64_t cpu_ns;
    int64_t connections;
    int64_t refused_connections;
    struct shard_counters counters;
    struct server_counters server;
    struct storage_counters storage;
    network_counters network;
    VECTOR(struct counted_partition) partitions;
    VECTOR(struct counted_reader) readers;
    VECTOR(struct counted_group) groups;
    VECTOR(struct account_facts) clients;

    /* Private. */
    struct census *census;
    struct shard *shard;
    struct job job;
    struct arena arena;
};

enum census_part {
    CENSUS_PARTITIONS = 1 << 0, /* with their readers, and the groups */
    CENSUS_CLIENTS = 1 << 1,
    CENSUS_CLUSTER = 1 << 2,
};

struct census {
    const struct node *node;
    struct shard_census *items;
    size_t count;

    struct disk_space *spaces; /* one for each log folder */
    int64_t budget_bytes;      /* -1: none */
    int64_t used_bytes;
    bool is_over_budget;
    bool store_works;
    bool is_controller;
    /* Only the controller gives these two. */
    int64_t live_brokers;
    VECTOR(struct counted_state) states;
};

/* Any loop may call it, until the broker is told to stop. `done` gets one to free, on that loop. */
void census_take(const struct node *node, struct loop *from, unsigned parts,
                 void (*done)(struct census *census, void *argument), void *argument);
/* Takes NULL too. */
void census_free(struct census *census);
