/* AddPartitionsToTxn adds all of its partitions to the transaction, or none. */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_FENCED = 2 };

struct add_partitions {
    struct add_partitions_to_txn_request in;
    struct add_partitions_to_txn_response out;
    struct txn_partition_array partitions;
};

/* Lists the topic's partitions in the call and in the response. False if any cannot be added. */
static bool list_topic(struct request *request,
                       const struct add_partitions_to_txn_request_topic *in,
                       struct add_partitions_to_txn_response_topic *out)
{
    struct add_partitions *add = request_state(request);
    const struct topic *topic = image_find(request->shard->image, in->name);
    enum kafka_error denial = topic_name_is_internal(in->name)
                                  ? KAFKA_TOPIC_AUTHORIZATION_FAILED
                                  : check_topic(request, OPERATION_WRITE, in->name);
    bool ok = true;

    out->name = in->name;
    out->partitions = add_partitions_to_txn_response_partition_array_create(&request->arena,
                                                                            in->partitions.count);
    for (size_t i = 0; i < in->partitions.count; i++) {
        int32_t index = in->partitions.items[i];
        enum kafka_error error = denial;

        if (error == KAFKA_NONE && !topic_has_partition(topic, index))
            error = KAFKA_UNKNOWN_TOPIC_OR_PARTITION;
        out->partitions.items[i] = (struct add_partitions_to_txn_response_partition){
            .partition_index = index, .error_code = (int16_t)error};
        add->partitions.items[add->partitions.count++] =
            (struct txn_partition){.topic = in->name, .index = index};
        progress_report_item();
        ok = ok && error == KAFKA_NONE;
    }
    return ok;
}

static enum step ask_coordinator(struct request *request)
{
    struct add_partitions *add = request_state(request);
    enum kafka_error error = KAFKA_NONE;
    size_t count = 0;

    VECTOR_EACH(topic, &add->in.topics)
        count += topic->partitions.count;
    add->partitions.items = ARENA_NEW(&request->arena, struct txn_partition, count);
    add->out.topics =
        add_partitions_to_txn_response_topic_array_create(&request->arena, add->in.topics.count);
    for (size_t i = 0; i < add->in.topics.count; i++)
        if (!list_topic(request, &add->in.topics.items[i], &add->out.topics.items[i]))
            error = KAFKA_OPERATION_NOT_ATTEMPTED;
    request_call_txn(request, OPERATION_WRITE, error,
                     (struct txn_call){.kind = TXN_ADD_PARTITIONS,
                                       .transactional_id = add->in.transactional_id,
                                       .producer_id = add->in.producer_id,
                                       .epoch = add->in.producer_epoch,
                                       .connected_ns = request->client->connected_ns,
                                       .add = add->partitions});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    const struct add_partitions *add = request_state(request);
    int16_t error = request_txn_error(request, FIRST_VERSION_WITH_FENCED);

    /* With OPERATION_NOT_ATTEMPTED, the partitions that caused it keep their own errors. */
    VECTOR_EACH(topic, &add->out.topics)
        VECTOR_EACH(partition, &topic->partitions)
            if (partition->error_code == KAFKA_NONE || error != KAFKA_OPERATION_NOT_ATTEMPTED)
                partition->error_code = error;
    return STEP_REPLY;
}

const struct handler add_partitions_to_txn_handler = {
    COORDINATOR_HANDLER(add_partitions, answer, ask_coordinator)};
