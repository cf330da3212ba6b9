/* `millrace cluster`. */
#pragma once

#include "cli/common/admin_client.h"

struct cluster_options {
    struct common_options common;
    const char *topic;
    bool partitions, rebalance, dry_run, allow_fewer_replicas;
    struct optional_number decommission, throttle;
};

/* A cluster, as one of its brokers last described it. */
struct cluster_snapshot {
    struct admin_client *admin;
    struct metadata_response metadata;           /* lasts until the next survey_take */
    struct describe_cluster_response registered; /* from survey_begin, and it lasts as long */
};

/* A broker with no lease is most often dead, so it is not waited for as long as the others. */
enum { FENCED_TIMEOUT_MS = 1000 };

/* Asks one broker about itself, and for every registered broker. */
MUST_CHECK bool cluster_snapshot_ask_broker(struct cluster_snapshot *snapshot, struct slice host,
                                            int32_t port, struct remote *remote,
                                            struct describe_cluster_response *response,
                                            struct error *error);
/* Call it first. If the broker that answers has no lease, it turns to one that has, if there is
 * one. */
MUST_CHECK bool cluster_snapshot_open(struct cluster_snapshot *snapshot, struct error *error);
MUST_CHECK bool cluster_snapshot_refresh(struct cluster_snapshot *snapshot, struct error *error);
/* The broker's place in the metadata, or -1 if it is not up. */
int cluster_snapshot_find_broker(const struct cluster_snapshot *snapshot, int32_t id);
/* Zeroes, one for each broker that is up. They last as the metadata does. */
int64_t *cluster_snapshot_counters(struct cluster_snapshot *snapshot);

bool ids_contain(const struct wire_int32_array *ids, int32_t id);
json_t *ids_to_json(const struct wire_int32_array *ids);

MUST_CHECK bool cluster_describe(struct cluster_snapshot *snapshot,
                                 const struct cluster_options *options, struct error *error);
MUST_CHECK bool cluster_rebalance(struct cluster_snapshot *snapshot,
                                  const struct cluster_options *options, struct error *error);
MUST_CHECK bool cluster_decommission(struct cluster_snapshot *snapshot,
                                     const struct cluster_options *options, struct error *error);

/* Rewrites the metadata's lists of replicas into even ones. Those on brokers that are down stay. */
void balance_replicas(struct cluster_snapshot *snapshot);
