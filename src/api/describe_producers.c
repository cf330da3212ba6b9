/*
 * DescribeProducers lists the producers that each partition knows, with their open transactions
 * (KIP-664). Any replica answers. Only the owners know how many there are, so the request has a
 * memory allowance, and starts over with a larger one if that runs out (see support/admission.h).
 * The field for the coordinator's epoch holds the transaction's serial number.
 */
#include "api/support/access.h"
#include "api/support/admission.h"
#include "api/support/calls.h"
#include "handlers.h"
#include "millrace/storage/transactions.h"

/* What a producer takes of the allowance: once in the owner's list, and once in the reply. */
enum { PRODUCER_BYTES = 2 * sizeof(struct active_producer) };

struct producers_item {
    struct partition_call call;
    struct describe_producers_response_partition *out;
    active_producer_vector found;
    struct producers_item *next;
};

struct describe_producers {
    struct describe_producers_request in;
    struct describe_producers_response out;
    struct calls calls;
    struct producers_item *items;
};

static void list_on_owner(struct partition_call *call, struct shard *owner)
{
    struct producers_item *item = CONTAINER_OF(call, struct producers_item, call);
    atomic_llong *allowance_bytes = &call->shard_call->request->allowance_left_bytes;
    const struct partition *partition = partition_find(owner, call->id);

    item->out->error_code = (int16_t)partition_check_replica(partition, -1);
    if (item->out->error_code == KAFKA_NONE && atomic_load(allowance_bytes) >= 0)
        log_list_producers(partition->log, &item->found);

    int64_t size_bytes = (int64_t)item->found.count * PRODUCER_BYTES;

    if (size_bytes > 0 && atomic_fetch_sub(allowance_bytes, size_bytes) < size_bytes)
        VECTOR_FREE(&item->found);
    partition_call_finish(call);
}

static void prepare_topic(struct request *request,
                          const struct describe_producers_request_topic *in,
                          struct describe_producers_response_topic *out)
{
    struct describe_producers *describe = request_state(request);
    const struct topic *topic = image_find(request->shard->image, in->name);
    enum kafka_error denial = check_topic(request, OPERATION_READ, in->name);

    *out = (struct describe_producers_response_topic){
        .name = in->name,
        .partitions = describe_producers_response_partition_array_create(
            &request->arena, in->partition_indexes.count)};
    for (size_t i = 0; i < in->partition_indexes.count; i++) {
        struct producers_item *item = ARENA_NEW(&request->arena, struct producers_item, 1);

        *item = (struct producers_item){.out = &out->partitions.items[i], .next = describe->items};
        describe->items = item;
        item->out->partition_index = in->partition_indexes.items[i];
        item->out->error_code =
            (int16_t)(denial
                          ?: calls_add(request->shard, &describe->calls, &item->call, topic,
                                       item->out->partition_index));
    }
}

static enum step ask_owners(struct request *request)
{
    struct describe_producers *describe = request_state(request);

    describe->out.topics =
        describe_producers_response_topic_array_create(&request->arena, describe->in.topics.count);
    for (size_t i = 0; i < describe->in.topics.count; i++)
        prepare_topic(request, &describe->in.topics.items[i], &describe->out.topics.items[i]);
    calls_send_each(&describe->calls, request, list_on_owner);
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    const struct describe_producers *describe = request_state(request);

    for (struct producers_item *item = describe->items; item != NULL; item = item->next) {
        item->out->active_producers =
            describe_producers_response_producer_array_create(&request->arena, item->found.count);
        VECTOR_EACH(each, &item->found)
            item->out->active_producers.items[each - item->found.items] =
                (struct describe_producers_response_producer){
                    .producer_id = each->id,
                    .producer_epoch = each->epoch,
                    .last_sequence = each->last_sequence,
                    .last_timestamp = each->last_ms,
                    .coordinator_epoch = each->last_serial,
                    .current_txn_start_offset = each->open_offset};
        progress_report_item();
    }
    return STEP_REPLY;
}

static void clean_up(struct request *request)
{
    const struct describe_producers *describe = request_state(request);

    for (struct producers_item *item = describe->items; item != NULL; item = item->next)
        VECTOR_FREE(&item->found);
}

const struct handler describe_producers_handler = {
    HANDLER(describe_producers, ask_owners, admission_check_allowance, answer),
    .clean_up = clean_up};
