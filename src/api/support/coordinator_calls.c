/*
 * Each item travels as a partition call to the owner of its partition of the internal topic. The
 * owner serves it with the coordinator, and the items of one owner come back together.
 */
#include "coordinator_calls.h"

#include "access.h"
#include "admission.h"
#include "topic_rules.h"

enum {
    IDS_MAX = 100000,
    /* A waiting request up to this size is not sent away when memory for requests is short. */
    SMALL_FRAME_BYTES = 16 * KIB,
};

struct coordinator_calls {
    struct calls calls;
    struct coordinator_item *first;
    struct coordinator_item *last;
    bool is_hurried;
};

struct coordinator_shard_call {
    struct recallable_call base;
    bool is_recalled; /* the owner's own, for the items that it has yet to serve */
};

static struct coordinator_calls *calls_of(struct request *request)
{
    if (request->coordinator_calls == NULL)
        request->coordinator_calls = ARENA_NEW(&request->arena, struct coordinator_calls, 1);
    return request->coordinator_calls;
}

void request_create_internal_topic(struct request *request, const char *name)
{
    if (image_find(request->shard->image, slice_of_text(name)) != NULL)
        return;

    struct metadata_change *change = ARENA_NEW(&request->arena, struct metadata_change, 1);

    *change = change_for_internal_topic(request->shard, slice_of_text(name), &request->arena);
    request_propose(request, (struct proposal){.kind = PROPOSE_CREATE_TOPICS,
                                               .changes = {.items = change, .count = 1}});
}

enum step step_create_offsets_topic(struct request *request)
{
    request_create_internal_topic(request, OFFSETS_TOPIC);
    return STEP_NEXT;
}

struct internal_partition request_locate_id(const struct request *request, const char *topic_name,
                                            struct slice id)
{
    const struct topic *topic = image_find(request->shard->image, slice_of_text(topic_name));

    progress_report(100 + 4 * (int64_t)id.size); /* for hashing the id */
    return (struct internal_partition){
        .topic = topic, .index = topic != NULL ? group_partition(id, topic->partition_count) : 0};
}

static void add_item(struct request *request, const struct coordinator_call *call,
                     struct internal_partition to)
{
    struct coordinator_calls *calls = calls_of(request);
    struct coordinator_item *item = ARENA_NEW(&request->arena, struct coordinator_item, 1);

    item->call = *call;
    if (request->allowance_bytes > 0)
        item->call.allowance_bytes = &request->allowance_left_bytes;
    arena_init(&item->call.arena, item->memory, sizeof(item->memory));
    if (call->error == KAFKA_NONE && calls_add(request->shard, &calls->calls, &item->partition,
                                               to.topic, to.index) != KAFKA_NONE)
        item->call.error =
            to.topic != NULL ? KAFKA_NOT_COORDINATOR : KAFKA_COORDINATOR_NOT_AVAILABLE;
    *(calls->last ? &calls->last->next : &calls->first) = item;
    calls->last = item;
}

void request_call_group(struct request *request, enum operation operation, enum kafka_error refusal,
                        struct group_call call)
{
    enum kafka_error error = check_group(request, operation, call.group_id) ?: refusal;

    add_item(
        request,
        &(struct coordinator_call){.kind = COORDINATOR_CALL_GROUP, .error = error, .group = call},
        request_locate_id(request, OFFSETS_TOPIC, call.group_id));
}

void request_call_txn(struct request *request, enum operation operation, enum kafka_error refusal,
                      struct txn_call call)
{
    enum kafka_error error = check_txn(request, operation, call.transactional_id) ?: refusal;

    if (error == KAFKA_NONE && call.transactional_id.size == 0)
        error = KAFKA_INVALID_REQUEST;
    add_item(request,
             &(struct coordinator_call){.kind = COORDINATOR_CALL_TXN, .error = error, .txn = call},
             request_locate_id(request, TRANSACTIONS_TOPIC, call.transactional_id));
}

void request_call_each_coordinator(struct request *request, const struct coordinator_call *call)
{
    const char *name = call->kind == COORDINATOR_CALL_TXN ? TRANSACTIONS_TOPIC : OFFSETS_TOPIC;
    const struct topic *topic = image_find(request->shard->image, slice_of_text(name));

    for (int32_t i = 0; topic != NULL && i < topic->partition_count; i++)
        add_item(request, call, (struct internal_partition){.topic = topic, .index = i});
}

bool request_check_id_count(const struct request *request, size_t count)
{
    if (count > IDS_MAX)
        request_warn(request, "it names more than %d groups", IDS_MAX);
    return count <= IDS_MAX;
}

struct coordinator_item *request_first_item(const struct request *request)
{
    return request->coordinator_calls != NULL ? request->coordinator_calls->first : NULL;
}

int16_t request_txn_error(const struct request *request, int first_version_with_fenced)
{
    int16_t error = request_call_error(request);

    if (error == KAFKA_PRODUCER_FENCED && request_version(request) < first_version_with_fenced)
        return KAFKA_INVALID_PRODUCER_EPOCH;
    return error;
}

static void on_answered(struct coordinator_call *call)
{
    partition_call_finish(&CONTAINER_OF(call, struct coordinator_item, call)->partition);
}

static void serve_on_owner(struct partition_call *partition, struct shard *owner)
{
    struct coordinator_item *item = CONTAINER_OF(partition, struct coordinator_item, partition);

    item->call.done = on_answered;
    coordinator_serve(owner, partition->id, &item->call);
    if (CONTAINER_OF(partition->shard_call, struct coordinator_shard_call, base.call)->is_recalled)
        coordinator_withdraw(&item->call);
}

static void withdraw_on_owner(struct shard_call *all)
{
    CONTAINER_OF(all, struct coordinator_shard_call, base.call)->is_recalled = true;
    for (struct partition_call *each = all->first; each != all->unserved; each = each->next)
        coordinator_withdraw(&CONTAINER_OF(each, struct coordinator_item, partition)->call);
}

void coordinator_calls_hurry(struct request *request)
{
    /* Sending a small join away would free little memory, and would disturb its group. */
    if (!exchange_input_has_ended(&request->exchange) &&
        request->exchange.frame_bytes <= SMALL_FRAME_BYTES)
        return;
    calls_of(request)->is_hurried = true;
    calls_recall(&calls_of(request)->calls, withdraw_on_owner);
}

enum step coordinator_calls_send(struct request *request)
{
    struct coordinator_calls *calls = calls_of(request);

    calls_split_by_shard(&calls->calls, request, sizeof(struct coordinator_shard_call));
    for (struct shard_call *call = calls->calls.shard_calls; call != NULL; call = call->next)
        shard_call_send_each(call, serve_on_owner);
    if (calls->is_hurried)
        calls_recall(&calls->calls, withdraw_on_owner);
    return STEP_NEXT;
}

enum step coordinator_calls_collect(struct request *request)
{
    bool must_close = false;

    for (struct coordinator_item *item = request_first_item(request); item != NULL;
         item = item->next) {
        struct coordinator_call *call = &item->call;
        bool is_txn = call->kind == COORDINATOR_CALL_TXN;

        progress_report_item();
        arena_adopt(&request->arena, &call->arena);
        if (call->problem != NULL) {
            struct slice id = is_txn ? call->txn.transactional_id : call->group.group_id;

            request_warn(request, "%s: %s, in %s \"%.*s\"", kafka_error_name(call->error),
                         call->problem, is_txn ? "transactional id" : "group", SLICE_PRINT(id));
        }
        /* See txn_serve. */
        must_close = must_close || call->error == KAFKA_NETWORK_EXCEPTION;
    }
    return must_close ? STEP_CLOSE : admission_check_allowance(request);
}
