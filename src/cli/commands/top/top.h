/* What `millrace top` shows: the difference between two questions to every broker. */
#pragma once

#include "cli/common/admin_client.h"

struct sampled_broker;

struct top_sampler {
    struct admin_client *admin;
    VECTOR(struct sampled_broker *) brokers;
};

/*
 * An object of the arrays shards, topics, groups and clients, the busiest first, and problems.
 * Rates are since the last call, and 0 on the first.
 */
json_t *top_sample(struct top_sampler *sampler);
void top_sampler_free(struct top_sampler *sampler);
