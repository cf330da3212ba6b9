/* Fetches the cluster's metadata and its registered brokers. The brokers are sorted by id. */
#include "cluster.h"

#include <stdlib.h>

static int compare_brokers(const void *a, const void *b)
{
    int32_t left = ((const struct metadata_response_broker *)a)->node_id;
    int32_t right = ((const struct metadata_response_broker *)b)->node_id;

    return (left > right) - (left < right);
}

bool cluster_snapshot_refresh(struct cluster_snapshot *snapshot, struct error *error)
{
    struct metadata_request every_topic = {0};
    struct metadata_response_broker_array *brokers = &snapshot->metadata.brokers;

    arena_free(&snapshot->admin->client.arena);
    if (!admin_client_fetch_metadata(snapshot->admin, &every_topic, &snapshot->metadata, error))
        return false;
    qsort(brokers->items, brokers->count, sizeof(*brokers->items), compare_brokers);
    return true;
}

static struct describe_cluster_request every_broker(void)
{
    struct describe_cluster_request request = describe_cluster_request_defaults();

    request.include_fenced_brokers = true;
    return request;
}

bool cluster_snapshot_ask_broker(struct cluster_snapshot *snapshot, struct slice host, int32_t port,
                                 struct remote *remote, struct describe_cluster_response *response,
                                 struct error *error)
{
    struct sync_client *client = &snapshot->admin->client;
    struct describe_cluster_request request = every_broker();

    return sync_client_resolve(client, host, port, remote, error) &&
           sync_client_request(client, remote, API_DESCRIBE_CLUSTER, &request, response, error);
}

static void switch_to_unfenced_broker(struct cluster_snapshot *snapshot)
{
    struct admin_client *admin = snapshot->admin;
    int64_t timeout_ms = admin->client.context.timeout_ms;
    struct describe_cluster_response other;
    struct remote remote;
    struct error ignored;

    admin->client.context.timeout_ms = FENCED_TIMEOUT_MS;
    VECTOR_EACH(broker, &snapshot->registered.brokers) {
        if (cluster_snapshot_ask_broker(snapshot, broker->host, broker->port, &remote, &other,
                                        &ignored) &&
            !other.lacks_lease) {
            admin->servers.items[0] = remote;
            break;
        }
    }
    admin->client.context.timeout_ms = timeout_ms;
}

static bool list_registered(struct cluster_snapshot *snapshot, struct error *error)
{
    struct describe_cluster_request request = every_broker();

    return cluster_snapshot_refresh(snapshot, error) &&
           admin_client_request(snapshot->admin, API_DESCRIBE_CLUSTER, &request,
                                &snapshot->registered, error);
}

bool cluster_snapshot_open(struct cluster_snapshot *snapshot, struct error *error)
{
    if (!list_registered(snapshot, error))
        return false;
    if (!snapshot->registered.lacks_lease)
        return true;
    switch_to_unfenced_broker(snapshot);
    return list_registered(snapshot, error);
}

int cluster_snapshot_find_broker(const struct cluster_snapshot *snapshot, int32_t id)
{
    const struct metadata_response_broker_array *brokers = &snapshot->metadata.brokers;
    const struct metadata_response_broker *found =
        bsearch(&(struct metadata_response_broker){.node_id = id}, brokers->items, brokers->count,
                sizeof(*found), compare_brokers);

    return found != NULL ? (int)(found - brokers->items) : -1;
}

int64_t *cluster_snapshot_counters(struct cluster_snapshot *snapshot)
{
    return ARENA_NEW(&snapshot->admin->client.arena, int64_t, snapshot->metadata.brokers.count);
}

bool ids_contain(const struct wire_int32_array *ids, int32_t id)
{
    VECTOR_EACH(each, ids)
        if (*each == id)
            return true;
    return false;
}

json_t *ids_to_json(const struct wire_int32_array *ids)
{
    json_t *array = json_array();

    VECTOR_EACH(id, ids)
        json_array_append_new(array, json_integer(*id));
    return array;
}
