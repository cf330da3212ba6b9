#include "api/support/access.h"
#include "api/support/group_calls.h"
#include "handlers.h"

enum { FIRST_VERSION_WITH_FENCED = 2 };

struct add_offsets {
    struct add_offsets_to_txn_request in;
    struct add_offsets_to_txn_response out;
    struct txn_partition partition;
    struct txn_request asked;
};

static enum step ask_coordinator(struct request *request)
{
    struct add_offsets *add = request_state(request);
    struct topic_place place = state_place(request, OFFSETS_TOPIC, add->in.group_id);
    enum kafka_error error = check_group(request, OPERATION_READ, add->in.group_id)
                                 ?: place.topic == NULL ? KAFKA_COORDINATOR_NOT_AVAILABLE
                                                        : KAFKA_NONE;

    add->partition = (struct txn_partition){slice_of_text(OFFSETS_TOPIC), place.index};
    add->asked = (struct txn_request){add->in.producer_id,
                                      add->in.producer_epoch,
                                      {&add->partition, 1},
                                      .connected_ns = request->client->connected_ns};
    txns_call(request, OPERATION_WRITE, txn_add,
              (struct group_call){NULL, add->in.transactional_id, &add->asked, .error = error});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    ((struct add_offsets *)request_state(request))->out.error_code =
        txn_item_error(request, FIRST_VERSION_WITH_FENCED);
    return STEP_REPLY;
}

const struct handler add_offsets_to_txn_handler = {
    HANDLER(add_offsets, groups_begin, groups_create_topic, txns_begin, ask_coordinator,
            groups_send, groups_collect, answer),
    .hurry = groups_hurry};
