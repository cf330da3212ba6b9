/* What `millrace top` shows: the difference between two questions to every broker. */
#pragma once

#include "cli/common/session.h"

struct watched_broker;

struct watch {
    struct session *session;
    VECTOR(struct watched_broker *) brokers;
};

/*
 * An object of the arrays shards, topics, groups and clients, the busiest first, and problems.
 * Rates are since the last call, and 0 on the first.
 */
json_t *watch_sample(struct watch *watch);
void watch_free(struct watch *watch);
