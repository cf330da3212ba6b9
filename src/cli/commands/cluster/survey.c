#include "cluster.h"

#include <stdlib.h>

static int compare_brokers(const void *a, const void *b)
{
    int32_t left = ((const struct metadata_response_broker *)a)->node_id;
    int32_t right = ((const struct metadata_response_broker *)b)->node_id;

    return (left > right) - (left < right);
}

bool survey_take(struct survey *survey, struct error *error)
{
    struct metadata_request every_topic = {0};
    struct metadata_response_broker_array *brokers = &survey->metadata.brokers;

    arena_free(&survey->session->caller.arena);
    if (!session_describe(survey->session, &every_topic, &survey->metadata, error))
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

bool survey_ask_broker(struct survey *survey, struct slice host, int32_t port,
                       struct remote *remote, struct describe_cluster_response *response,
                       struct error *error)
{
    struct caller *caller = &survey->session->caller;
    struct describe_cluster_request request = every_broker();

    return remote_resolve((const char *)arena_copy(&caller->arena, host).data, port, remote,
                          error) &&
           caller_ask(caller, remote, API_DESCRIBE_CLUSTER, &request, response, error);
}

static void turn_to_leaseholder(struct survey *survey)
{
    struct session *session = survey->session;
    int64_t timeout_ms = session->caller.links.timeout_ms;
    struct describe_cluster_response other;
    struct remote remote;
    struct error ignored;

    session->caller.links.timeout_ms = FENCED_TIMEOUT_MS;
    VECTOR_EACH(broker, &survey->registered.brokers) {
        if (survey_ask_broker(survey, broker->host, broker->port, &remote, &other, &ignored) &&
            !other.lacks_lease) {
            session->servers.items[0] = remote;
            break;
        }
    }
    session->caller.links.timeout_ms = timeout_ms;
}

static bool list_registered(struct survey *survey, struct error *error)
{
    struct describe_cluster_request request = every_broker();

    return survey_take(survey, error) &&
           session_ask(survey->session, API_DESCRIBE_CLUSTER, &request, &survey->registered, error);
}

bool survey_begin(struct survey *survey, struct error *error)
{
    if (!list_registered(survey, error))
        return false;
    if (!survey->registered.lacks_lease)
        return true;
    turn_to_leaseholder(survey);
    return list_registered(survey, error);
}

int survey_find_broker(const struct survey *survey, int32_t id)
{
    const struct metadata_response_broker_array *brokers = &survey->metadata.brokers;
    const struct metadata_response_broker *found =
        bsearch(&(struct metadata_response_broker){id}, brokers->items, brokers->count,
                sizeof(*found), compare_brokers);

    return found != NULL ? (int)(found - brokers->items) : -1;
}

int64_t *survey_counters(struct survey *survey)
{
    return ARENA_NEW(&survey->session->caller.arena, int64_t, survey->metadata.brokers.count);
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
