#include "handlers.h"
#include "operations.h"

enum { ENDPOINT_BROKERS = 1, ENDPOINT_CONTROLLERS };

struct describe_cluster {
    struct describe_cluster_request in;
    struct describe_cluster_response out;
    struct describe_cluster_response_broker broker;
};

static enum step answer(struct request *request)
{
    struct describe_cluster *describe = request_state(request);
    const struct node *node = request->shard->node;
    struct endpoint endpoint = request_endpoint(request);

    if (describe->in.endpoint_type != ENDPOINT_BROKERS) {
        describe->out.error_code = describe->in.endpoint_type == ENDPOINT_CONTROLLERS
                                       ? KAFKA_MISMATCHED_ENDPOINT_TYPE
                                       : KAFKA_UNSUPPORTED_ENDPOINT_TYPE;
        describe->out.error_message = slice_of_text("this is a broker; use --bootstrap-server");
        return STEP_REPLY;
    }
    describe->broker = (struct describe_cluster_response_broker){
        node->id, endpoint.host, endpoint.port, slice_of_text(node->config->rack)};
    describe->out.brokers = (struct describe_cluster_response_broker_array){&describe->broker, 1};
    describe->out.cluster_id = slice_of_text(node->cluster_id.text);
    describe->out.controller_id = node->id;
    if (describe->in.include_cluster_authorized_operations)
        describe->out.cluster_authorized_operations = ALL_CLUSTER_OPERATIONS;
    return STEP_REPLY;
}

const struct handler describe_cluster_handler = {HANDLER(describe_cluster, answer)};
