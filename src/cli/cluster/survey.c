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
