/*
 * The data of `millrace top`. It polls every broker's counters, and turns their growth into rates.
 */
#pragma once

#include "cli/common/admin_client.h"

struct sampled_broker;

struct top_sampler {
    struct admin_client *admin;
    VECTOR(struct sampled_broker *) brokers;
};

/*
 * Returns a new object with the arrays shards, topics, groups and clients, each with the busiest
 * first, and the array problems. Rates cover the time since the previous call, and are 0 on the
 * first.
 */
json_t *top_sample(struct top_sampler *sampler);
void top_sampler_free(struct top_sampler *sampler);
