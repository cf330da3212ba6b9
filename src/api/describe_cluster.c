#include "access.h"
#include "handlers.h"

enum { ENDPOINT_BROKERS = 1, ENDPOINT_CONTROLLERS };

struct describe_cluster {
    struct describe_cluster_request in;
    struct describe_cluster_response out;
};

static enum step answer(struct request *request)
{
    struct describe_cluster *describe = request_state(request);
    const struct roster *roster = request->shard->image->roster;
    struct describe_cluster_response_broker_array *brokers = &describe->out.brokers;

    if (describe->in.endpoint_type != ENDPOINT_BROKERS) {
        describe->out.error_code = describe->in.endpoint_type == ENDPOINT_CONTROLLERS
                                       ? KAFKA_MISMATCHED_ENDPOINT_TYPE
                                       : KAFKA_UNSUPPORTED_ENDPOINT_TYPE;
        describe->out.error_message = slice_of_text("this is a broker; use --bootstrap-server");
        return STEP_REPLY;
    }
    brokers->items =
        ARENA_NEW(&request->arena, struct describe_cluster_response_broker, roster->count);
    VECTOR_EACH(member, roster) {
        const struct endpoint *endpoint = request_endpoint(request, member->id);

        if (endpoint != NULL)
            brokers->items[brokers->count++] = (struct describe_cluster_response_broker){
                member->id, endpoint->host, endpoint->port, member->rack};
    }
    describe->out.cluster_id = slice_of_text(request->shard->node->cluster_id.text);
    describe->out.controller_id = request_controller_id(request);
    if (describe->in.include_cluster_authorized_operations)
        describe->out.cluster_authorized_operations = request_cluster_operations(request);
    return STEP_REPLY;
}

const struct handler describe_cluster_handler = {HANDLER(describe_cluster, answer)};
