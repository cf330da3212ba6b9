/* AddOffsetsToTxn adds the group's partition of the offsets topic to the transaction. */
#include "api/support/access.h"
#include "api/support/coordinator_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_FENCED = 2 };

struct add_offsets {
    struct add_offsets_to_txn_request in;
    struct add_offsets_to_txn_response out;
    struct txn_partition partition;
};

static enum step ask_coordinator(struct request *request)
{
    struct add_offsets *add = request_state(request);
    struct internal_partition location =
        request_locate_id(request, OFFSETS_TOPIC, add->in.group_id);
    enum kafka_error refusal = check_group(request, OPERATION_READ, add->in.group_id);

    if (refusal == KAFKA_NONE && location.topic == NULL)
        refusal = KAFKA_COORDINATOR_NOT_AVAILABLE;
    add->partition =
        (struct txn_partition){.topic = slice_of_text(OFFSETS_TOPIC), .index = location.index};
    request_call_txn(request, OPERATION_WRITE, refusal,
                     (struct txn_call){.kind = TXN_ADD_PARTITIONS,
                                       .transactional_id = add->in.transactional_id,
                                       .producer_id = add->in.producer_id,
                                       .epoch = add->in.producer_epoch,
                                       .connected_ns = request->client->connected_ns,
                                       .add = {.items = &add->partition, .count = 1}});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct add_offsets *add = request_state(request);

    add->out.error_code = request_txn_error(request, FIRST_VERSION_WITH_FENCED);
    return STEP_REPLY;
}

const struct handler add_offsets_to_txn_handler = {
    COORDINATOR_HANDLER(add_offsets, answer, step_create_offsets_topic, ask_coordinator)};
