/* What is wrong with a broker, if anything. Any thread may call these. */
#pragma once

#include "millrace/base/error.h"
#include "millrace/broker/shard.h"

struct health_report {
    /* False if clients would be better served by another broker, or by none. */
    bool is_ready;
    enum disk_condition disk_condition;
    bool is_sick;               /* it has asked the controller to move leadership away from it */
    bool lacks_lease;           /* so its view of the cluster may be out of date */
    int64_t offline_partitions; /* whose replica on this broker cannot be used */
    char problems[4 * sizeof(struct error)]; /* a line for each, so empty if there is none */
};

void health_report(const struct node *node, int64_t now_ms, struct health_report *report);

/* What a broker with no lease has seen of the cluster going on without it. */
enum cut_off {
    CUT_OFF_NO,
    /* The only follower of a partition has stopped fetching, but that may just have died. */
    CUT_OFF_MAYBE,
    /* Several have stopped, or a leader has said that this broker's epoch is an old one. */
    CUT_OFF_SURELY,
};

enum cut_off health_cut_off(const struct node *node, int64_t now_ms);
