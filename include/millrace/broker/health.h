/* What is wrong with a broker, if anything. Any thread may call these. */
#pragma once

#include "millrace/base/error.h"
#include "millrace/broker/shard.h"

struct health_report {
    /* False if clients would be better served by another broker, or by none. */
    bool is_ready;
    enum disk_condition disk_condition;
    bool is_sick; /* it has asked the controller to move leadership away from it */
    char problems[4 * sizeof(struct error)]; /* a line for each, so empty if there is none */
};

void health_report(const struct node *node, int64_t now_ms, struct health_report *report);

/*
 * Whether it has lost its lease and has seen signs that the cluster has gone on without it. Its
 * metadata is then out of date, and its clients need to ask another broker.
 */
bool health_is_cut_off(const struct node *node, int64_t now_ms);
