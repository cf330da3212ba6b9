/*
 * FindCoordinator names the leader of the internal topic's partition that holds a group or a
 * transactional id. It creates that topic on first use.
 */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
#include "api/support/leader_hint.h"
#include "handlers.h"

enum { KEY_GROUP, KEY_TRANSACTION };
enum { FIRST_VERSION_WITH_KEYS = 4 };

struct find_coordinator {
    struct find_coordinator_request in;
    struct find_coordinator_response out;
};

static int32_t find_leader(const struct request *request, int key_type, struct slice key)
{
    struct internal_partition location =
        request_locate_id(request, key_type == KEY_GROUP ? OFFSETS_TOPIC : TRANSACTIONS_TOPIC, key);
    const struct partition_state *state =
        location.topic != NULL ? location.topic->partitions[location.index].state : NULL;

    return leader_hint(request, state);
}

static struct find_coordinator_response_coordinator locate(const struct request *request,
                                                           int key_type, struct slice key)
{
    struct find_coordinator_response_coordinator out = {
        .key = key, .node_id = NO_BROKER, .port = -1};
    int32_t id = find_leader(request, key_type, key);
    const struct endpoint *endpoint = request_endpoint(request, id);

    if (key_type != KEY_GROUP && key_type != KEY_TRANSACTION) {
        out.error_code = KAFKA_INVALID_REQUEST;
        out.error_message = slice_of_text("the key's type is unknown");
        return out;
    }
    out.error_code = (int16_t)(key_type == KEY_GROUP ? check_group
                                                     : check_txn)(request, OPERATION_DESCRIBE, key);
    if (out.error_code != KAFKA_NONE)
        return out;
    if (endpoint == NULL) {
        /* If this request has failed to create the topic, the reason for that is more useful. */
        out.error_code = KAFKA_COORDINATOR_NOT_AVAILABLE;
        out.error_message =
            slice_of_text(request->proposal != NULL && request->proposal->changes.items[0].message
                              ? request->proposal->changes.items[0].message
                              : "the partition that stores it has no leader");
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

    if (leader_hint_is_refused(request))
        return STEP_CLOSE;
    if (find->in.key_type == KEY_GROUP)
        request_create_internal_topic(request, OFFSETS_TOPIC);
    else if (find->in.key_type == KEY_TRANSACTION)
        request_create_internal_topic(request, TRANSACTIONS_TOPIC);
    return STEP_NEXT;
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
