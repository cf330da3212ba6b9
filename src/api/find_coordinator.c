#include "access.h"
#include "group_calls.h"
#include "handlers.h"

enum { KEY_GROUP, KEY_TRANSACTION };
enum { FIRST_VERSION_WITH_KEYS = 4 };

struct find_coordinator {
    struct find_coordinator_request in;
    struct find_coordinator_response out;
};

static int32_t find_group_coordinator(const struct request *request, struct slice group_id)
{
    const struct topic *topic = image_find(request->shard->image, slice_of_text(OFFSETS_TOPIC));
    const struct partition_state *state =
        topic != NULL ? topic->partitions[group_partition(group_id, topic->partition_count)].state
                      : NULL;

    return state != NULL ? state->leader : NO_BROKER;
}

static struct find_coordinator_response_coordinator locate(const struct request *request,
                                                           int key_type, struct slice key)
{
    struct find_coordinator_response_coordinator out = {
        .key = key, .node_id = NO_BROKER, .port = -1};
    /* This broker will itself tell a producer that it serves no transactions. */
    int32_t id =
        key_type == KEY_GROUP ? find_group_coordinator(request, key) : request->shard->node->id;
    const struct endpoint *endpoint = request_endpoint(request, id);

    if (key_type != KEY_GROUP && key_type != KEY_TRANSACTION) {
        out.error_code = KAFKA_INVALID_REQUEST;
        out.error_message = slice_of_text("the key's type is unknown");
    } else if (key_type == KEY_GROUP &&
               check_group(request, OPERATION_DESCRIBE, key) != KAFKA_NONE) {
        out.error_code = KAFKA_GROUP_AUTHORIZATION_FAILED;
    } else if (endpoint == NULL) {
        out.error_code = KAFKA_COORDINATOR_NOT_AVAILABLE;
        out.error_message =
            slice_of_text(request->proposal != NULL && request->proposal->changes.items[0].message
                              ? request->proposal->changes.items[0].message
                              : "its partition of " OFFSETS_TOPIC " has no leader");
    } else {
        out.node_id = id;
        out.host = endpoint->host;
        out.port = endpoint->port;
    }
    return out;
}

static enum step create_topic(struct request *request)
{
    const struct find_coordinator *find = request_state(request);

    return find->in.key_type == KEY_GROUP ? groups_create_topic(request) : STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct find_coordinator *find = request_state(request);
    struct find_coordinator_response_coordinator one = {0};

    if (request_version(request) < FIRST_VERSION_WITH_KEYS)
        one = locate(request, find->in.key_type, find->in.key);
    find->out.error_code = one.error_code;
    find->out.error_message = one.error_message;
    find->out.node_id = one.node_id;
    find->out.host = one.host;
    find->out.port = one.port;
    find->out.coordinators = find_coordinator_response_coordinator_array_create(
        &request->arena, find->in.coordinator_keys.count);
    for (size_t i = 0; i < find->in.coordinator_keys.count; i++)
        find->out.coordinators.items[i] =
            locate(request, find->in.key_type, find->in.coordinator_keys.items[i]);
    return STEP_REPLY;
}

const struct handler find_coordinator_handler = {HANDLER(find_coordinator, create_topic, answer)};
