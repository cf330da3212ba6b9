/*
 * FindCoordinator and OffsetFetch became batched in later versions. The version is not known when a
 * request is built, so both forms are filled in, and the encoder picks one.
 */
#include "millrace/client/coordinator.h"

bool client_init_producer_id(struct sync_client *client, const struct remote *broker,
                             struct batch_producer *producer, struct error *error)
{
    struct init_producer_id_request request = init_producer_id_request_defaults();
    struct init_producer_id_response response;

    request.transactional_id = (struct slice){0};
    if (!sync_client_request(client, broker, API_INIT_PRODUCER_ID, &request, &response, error))
        return false;
    *producer =
        (struct batch_producer){.id = response.producer_id, .epoch = response.producer_epoch};
    return sync_client_check_code(client, response.error_code, (struct slice){0}, error);
}

bool client_find_coordinator(struct sync_client *client, const struct remote *broker,
                             struct slice group_id,
                             struct find_coordinator_response_coordinator *found,
                             struct error *error)
{
    struct find_coordinator_request request = {.key = group_id, .coordinator_keys = {&group_id, 1}};
    struct find_coordinator_response response;

    if (!sync_client_request(client, broker, API_FIND_COORDINATOR, &request, &response, error))
        return false;
    if (response.coordinators.count > 0) {
        *found = response.coordinators.items[0];
    } else {
        /* Up to version 3, the one answer is not in a list. */
        *found = (struct find_coordinator_response_coordinator){
            .node_id = response.node_id,
            .host = response.host,
            .port = response.port,
            .error_code = response.error_code,
            .error_message = response.error_message,
        };
    }
    return sync_client_check_code(client, found->error_code, found->error_message, error);
}

bool client_fetch_offsets(struct sync_client *client, const struct remote *coordinator,
                          struct slice group_id, struct offset_fetch_request_topic topic,
                          struct offset_fetch_response_topic_array *found, struct error *error)
{
    struct offset_fetch_request_group asked = {.group_id = group_id, .topics = {&topic, 1}};
    struct offset_fetch_request request = {
        .group_id = group_id, .topics = asked.topics, .groups = {&asked, 1}};
    struct offset_fetch_response response;

    if (!sync_client_request(client, coordinator, API_OFFSET_FETCH, &request, &response, error))
        return false;

    /* Up to version 7, the one answer is not in a list. */
    struct offset_fetch_response_group answer = {
        .group_id = group_id, .topics = response.topics, .error_code = response.error_code};

    if (response.groups.count > 0)
        answer = response.groups.items[0];
    *found = answer.topics;
    return sync_client_check_code(client, answer.error_code, (struct slice){0}, error);
}

bool client_delete_groups(struct sync_client *client, const struct remote *coordinator,
                          struct slice *group_ids, size_t count, struct error *error)
{
    struct delete_groups_request request = {.groups_names = {group_ids, count}};
    struct delete_groups_response response;

    if (!sync_client_request(client, coordinator, API_DELETE_GROUPS, &request, &response, error))
        return false;
    VECTOR_EACH(result, &response.results)
        if (result->error_code != KAFKA_GROUP_ID_NOT_FOUND &&
            !sync_client_check_code(client, result->error_code, (struct slice){0}, error))
            return false;
    return true;
}
