#include "group_calls.h"

#include "access.h"
#include "admission.h"
#include "topic_rules.h"

enum {
    GROUPS_MAX = 100000,
    /* Waiting joins up to this size are not sent away when memory for requests is short. */
    SMALL_FRAME_BYTES = 16 * KIB,
};

struct group_calls {
    bool is_for_txns;
    struct calls calls;
    struct group_item *first;
    struct group_item *last;
    bool hurried;
};

struct coordinator_shard_call {
    struct recallable_call base;
    bool is_recalled; /* for the owner, which may not have served every item by then */
};

static struct slice topic_name(const struct request *request)
{
    return slice_of_text(request->group_calls->is_for_txns ? TRANSACTIONS_TOPIC : OFFSETS_TOPIC);
}

static const struct topic *state_topic(const struct request *request)
{
    return image_find(request->shard->image, topic_name(request));
}

enum step groups_begin(struct request *request)
{
    request->group_calls = ARENA_NEW(&request->arena, struct group_calls, 1);
    return STEP_NEXT;
}

enum step txns_begin(struct request *request)
{
    groups_begin(request);
    request->group_calls->is_for_txns = true;
    return STEP_NEXT;
}

enum step groups_create_topic(struct request *request)
{
    if (state_topic(request) != NULL)
        return STEP_NEXT;

    struct metadata_change *change = ARENA_NEW(&request->arena, struct metadata_change, 1);

    *change = change_for_internal_topic(request->shard, topic_name(request), &request->arena);
    request_propose(request, (struct proposal){PROPOSE_CREATE_TOPICS, {change, 1}});
    return STEP_NEXT;
}

static struct group_item *add_item(struct request *request, struct group_call call,
                                   int32_t partition)
{
    struct group_calls *calls = request->group_calls;
    struct group_item *item = ARENA_NEW(&request->arena, struct group_item, 1);

    item->work.call = call;
    if (request->allowance_bytes > 0)
        item->work.allowance_bytes = &request->allowance_left_bytes;
    arena_init(&item->work.call.arena, item->memory, sizeof(item->memory));
    if (call.error == KAFKA_NONE && calls_add(request->shard, &calls->calls, &item->call,
                                              state_topic(request), partition) != KAFKA_NONE)
        item->work.call.error =
            state_topic(request) != NULL ? KAFKA_NOT_COORDINATOR : KAFKA_COORDINATOR_NOT_AVAILABLE;
    *(calls->last ? &calls->last->next : &calls->first) = item;
    return calls->last = item;
}

struct topic_place state_place(const struct request *request, const char *topic_text,
                               struct slice id)
{
    const struct topic *topic = image_find(request->shard->image, slice_of_text(topic_text));

    progress_report(100 + 4 * (int64_t)id.size); /* for hashing the id */
    return (struct topic_place){topic,
                                topic != NULL ? group_partition(id, topic->partition_count) : 0};
}

struct group_item *groups_call(struct request *request, enum operation operation,
                               struct group_call call)
{
    call.error = check_group(request, operation, call.group_id) ?: call.error;
    return add_item(request, call, state_place(request, OFFSETS_TOPIC, call.group_id).index);
}

struct group_item *txns_call(struct request *request, enum operation operation, txn_service *serve,
                             struct group_call call)
{
    call.error = check_txn(request, operation, call.group_id) ?: call.error ?: call.group_id.size > 0 ? KAFKA_NONE : KAFKA_INVALID_REQUEST;

    struct group_item *item =
        add_item(request, call, state_place(request, TRANSACTIONS_TOPIC, call.group_id).index);

    item->work.serve_txn = serve;
    return item;
}

void groups_call_each(struct request *request, txn_service *serve_txn, struct group_call call)
{
    const struct topic *topic = state_topic(request);

    for (int32_t i = 0; topic != NULL && i < topic->partition_count; i++) {
        call.out = ARENA_NEW(&request->arena, void *, 1);
        add_item(request, call, i)->work.serve_txn = serve_txn;
    }
}

bool groups_check_count(const struct request *request, size_t count)
{
    if (count > GROUPS_MAX)
        request_warn(request, "it names more than %d groups", GROUPS_MAX);
    return count <= GROUPS_MAX;
}

struct group_item *groups_first(const struct request *request)
{
    return request->group_calls->first;
}

static void on_answered(struct coordinator_call *call)
{
    partition_call_finish(&CONTAINER_OF(call, struct group_item, work)->call);
}

static void serve_on_owner(struct partition_call *call, struct shard *owner)
{
    struct group_item *item = CONTAINER_OF(call, struct group_item, call);

    item->work.done = on_answered;
    coordinator_serve(owner, call->id, &item->work);
    if (CONTAINER_OF(call->shard_call, struct coordinator_shard_call, base.call)->is_recalled)
        coordinator_withdraw(&item->work);
}

static void withdraw_on_owner(struct shard_call *all)
{
    CONTAINER_OF(all, struct coordinator_shard_call, base.call)->is_recalled = true;
    for (struct partition_call *call = all->first; call != all->unserved; call = call->next)
        coordinator_withdraw(&CONTAINER_OF(call, struct group_item, call)->work);
}

void groups_hurry(struct request *request)
{
    if (!exchange_input_has_ended(&request->exchange) &&
        request->exchange.frame_bytes <= SMALL_FRAME_BYTES)
        return;
    request->group_calls->hurried = true;
    calls_recall(&request->group_calls->calls, withdraw_on_owner);
}

enum step groups_send(struct request *request)
{
    struct group_calls *calls = request->group_calls;

    calls_split_by_shard(&calls->calls, request, sizeof(struct coordinator_shard_call));
    for (struct shard_call *call = calls->calls.shard_calls; call != NULL; call = call->next)
        shard_call_send_each(call, serve_on_owner);
    if (calls->hurried)
        calls_recall(&calls->calls, withdraw_on_owner);
    return STEP_NEXT;
}

enum step groups_collect(struct request *request)
{
    enum step next = STEP_NEXT;

    for (struct group_item *item = groups_first(request); item != NULL; item = item->next) {
        const struct group_call *call = &item->work.call;

        progress_report_item();
        coordinator_collect(&item->work, &request->arena);
        if (call->problem != NULL)
            request_warn(request, "%s: %s, in %s \"%.*s\"", kafka_error_name(call->error),
                         call->problem,
                         request->group_calls->is_for_txns ? "transactional id" : "group",
                         SLICE_PRINT(call->group_id));
        if (call->error == KAFKA_NETWORK_EXCEPTION)
            next = STEP_CLOSE;
    }
    return next == STEP_NEXT ? admission_check_allowance(request) : next;
}
