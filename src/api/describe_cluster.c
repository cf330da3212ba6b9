/*
 * DescribeCluster gives the cluster's id, its brokers and its controller (KIP-700). Millrace adds
 * tagged fields about the health of the broker that answers. There are no separate controller
 * nodes, so a request for their endpoints is refused.
 */
#include "api/support/access.h"
#include "handlers.h"
#include "millrace/broker/health.h"

enum { ENDPOINT_BROKERS = 1, ENDPOINT_CONTROLLERS };

struct describe_cluster {
    struct describe_cluster_request in;
    struct describe_cluster_response out;
};

/* The problems name paths and hosts, so only a client that may describe the cluster sees them. */
static void describe_health(struct request *request, struct describe_cluster_response *out)
{
    struct health_report health;

    health_report(request->shard->node, loop_now_ms(request->shard->loop), &health);
    out->lacks_lease = health.lacks_lease;
    out->refuses_writes = health.disk_condition != DISK_HEALTHY;
    if (health.problems[0] != '\0')
        out->problems = arena_copy(&request->arena,
                                   slice_of_text(request_may_on_cluster(request, OPERATION_DESCRIBE)
                                                     ? health.problems
                                                     : "it has a problem, which only a user with "
                                                       "Describe on the cluster may see\n"));
}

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
        bool is_fenced = endpoint == NULL;

        /* A broker that is registered but has no lease is what Kafka calls fenced. */
        if (is_fenced && describe->in.include_fenced_brokers)
            endpoint = member_endpoint(
                member, request_endpoint(request, request->shard->node->id)->listener);
        if (endpoint != NULL)
            brokers->items[brokers->count++] =
                (struct describe_cluster_response_broker){.broker_id = member->id,
                                                          .host = endpoint->host,
                                                          .port = endpoint->port,
                                                          .rack = member->rack,
                                                          .is_fenced = is_fenced};
    }
    describe->out.cluster_id = slice_of_text(request->shard->node->cluster_id.text);
    describe->out.controller_id = request_controller_id(request);
    if (describe->in.include_cluster_authorized_operations)
        describe->out.cluster_authorized_operations = request_cluster_operations(request);
    describe_health(request, &describe->out);
    return STEP_REPLY;
}

const struct handler describe_cluster_handler = {HANDLER(describe_cluster, answer)};
