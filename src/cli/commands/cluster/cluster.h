/* The parts of `millrace cluster`. */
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
    struct metadata_response metadata; /* lasts until the next cluster_snapshot_refresh */
    /*
     * Every registered broker, fenced ones too. cluster_snapshot_open sets it, and it also lasts
     * only until the next cluster_snapshot_refresh.
     */
    struct describe_cluster_response registered;
};

/* A fenced broker is most often dead, so it gets a shorter timeout than the others. */
enum { FENCED_TIMEOUT_MS = 1000 };

/*
 * Sends DescribeCluster to one broker, which answers with its own problems and with every
 * registered broker. Sets `remote` to its address.
 */
MUST_CHECK bool cluster_snapshot_ask_broker(struct cluster_snapshot *snapshot, struct slice host,
                                            int32_t port, struct remote *remote,
                                            struct describe_cluster_response *response,
                                            struct error *error);
/*
 * Fills in a snapshot whose `admin` is set. If the broker that answers has lost its lease, its
 * metadata may be stale, so later requests go to one that has a lease, if any does.
 */
MUST_CHECK bool cluster_snapshot_open(struct cluster_snapshot *snapshot, struct error *error);
/* Fetches the metadata again. It first frees the client's arena, and so every earlier response. */
MUST_CHECK bool cluster_snapshot_refresh(struct cluster_snapshot *snapshot, struct error *error);
/* The broker's index in the metadata, or -1 if it is not up. */
int cluster_snapshot_find_broker(const struct cluster_snapshot *snapshot, int32_t id);
/* Allocates a zeroed counter for each broker that is up. They last as long as the metadata. */
int64_t *cluster_snapshot_counters(struct cluster_snapshot *snapshot);

bool ids_contain(const struct wire_int32_array *ids, int32_t id);
json_t *ids_to_json(const struct wire_int32_array *ids);

MUST_CHECK bool cluster_describe(struct cluster_snapshot *snapshot,
                                 const struct cluster_options *options, struct error *error);
MUST_CHECK bool cluster_rebalance(struct cluster_snapshot *snapshot,
                                  const struct cluster_options *options, struct error *error);
MUST_CHECK bool cluster_decommission(struct cluster_snapshot *snapshot,
                                     const struct cluster_options *options, struct error *error);

/*
 * Rewrites the lists of replicas in the snapshot's metadata so that they are balanced. Replicas on
 * brokers that are down stay where they are.
 */
void balance_replicas(struct cluster_snapshot *snapshot);
