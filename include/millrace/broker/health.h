/* What is wrong with a broker, if anything. Any thread may call these. */
#pragma once

#include "millrace/base/error.h"
#include "millrace/broker/shard.h"

struct health_report {
    /* False if clients would be better served by another broker, or by none. */
    bool is_ready;
    enum disk_condition disk_condition;
    /* It has a full or hung disk, or has had one lately, and has asked that other brokers lead. */
    bool is_sick;
    /* It is in a cluster and its lease may have expired, so its metadata may be out of date. */
    bool lacks_lease;
    /* The replicas on this broker that cannot be used. */
    int64_t offline_partitions;
    /* One line for each problem. It is empty if there is none. */
    char problems[4 * sizeof(struct error)];
};

void health_report(const struct node *node, int64_t now_ms, struct health_report *report);

/* How sure a broker without a lease is that the cluster has gone on without it. */
enum cut_off {
    CUT_OFF_NO,
    /* The only follower of a partition has stopped fetching, but it may simply have died. */
    CUT_OFF_MAYBE,
    /* Several followers have stopped, or a leader has said that this broker's epoch is old. */
    CUT_OFF_SURELY,
};

/* It is always CUT_OFF_NO while the broker has a lease. */
enum cut_off health_cut_off(const struct node *node, int64_t now_ms);
