#include "calls.h"

enum {
    /* A produce or a fetch of up to so many of an owner's partitions is served as it arrives. */
    SMALL_CALL_PARTITIONS = 64,
    SMALL_CALL_BYTES = 2 * MIB,
    /* A guess that errs high, since some calls list a whole group. */
    PARTITION_CALL_NS = 5000,
    BYTES_PER_NS = 2,
};

enum kafka_error calls_add(const struct shard *shard, struct calls *calls,
                           struct partition_call *call, const struct topic *topic,
                           int32_t partition)
{
    progress_report_item();
    if (!topic_has_partition(topic, partition))
        return KAFKA_UNKNOWN_TOPIC_OR_PARTITION;

    int32_t owner = shard_owner_of(shard, topic, partition);

    if (owner == NO_SHARD)
        return KAFKA_NOT_LEADER_OR_FOLLOWER;
    *call = (struct partition_call){{topic->id, partition}, owner};
    *(calls->last ? &calls->last->next : &calls->first) = call;
    calls->last = call;
    return KAFKA_NONE;
}

static struct shard_call *add_group(struct calls *calls, struct request *request, int32_t owner,
                                    size_t group_bytes)
{
    struct shard_call *group = arena_allocate(&request->arena, group_bytes);

    group->request = request;
    group->owner = request->shard->node->shards[owner];
    group->end = &group->first;
    group->next = calls->groups;
    calls->groups = group;
    calls->group_count++;
    return group;
}

void calls_group(struct calls *calls, struct request *request, size_t group_bytes)
{
    struct shard_call *by_shard[CONFIG_MAX_SHARDS];

    memset(by_shard, 0, request->shard->node->config->shard_count * sizeof(struct shard_call *));
    while (calls->first != NULL) {
        struct partition_call *call = calls->first;

        calls->first = call->next;
        if (by_shard[call->owner] == NULL)
            by_shard[call->owner] = add_group(calls, request, call->owner, group_bytes);
        call->shard_call = by_shard[call->owner];
        call->next = NULL;
        *call->shard_call->end = call;
        call->shard_call->end = &call->next;
        call->shard_call->count++;
        progress_report_item();
    }
    calls->last = NULL;
}

static void on_returned(struct message *message, struct loop *loop)
{
    struct shard_call *call = CONTAINER_OF(message, struct shard_call, message);

    (void)loop;
    if (call->returned != NULL)
        call->returned(call);
    request_resume(call->request);
}

static void send_back(struct message *message, struct loop *loop)
{
    message->run = on_returned;
    loop_send(loop, CONTAINER_OF(message, struct shard_call, message)->request->shard->loop,
              message);
}

void shard_call_finish(struct shard_call *call)
{
    struct loop *loop = call->owner->loop;

    if (!call->is_in_slice) {
        send_back(&call->message, loop);
        return;
    }
    /* It may not leave yet: its connection could close before its share has been charged. */
    call->message.run = send_back;
    loop_send(loop, loop, &call->message);
}

struct partition_call *shard_call_next(struct shard_call *call)
{
    struct partition_call *next = call->unserved;
    struct scheduler *scheduler = loop_scheduler(call->owner->loop);

    if (next == NULL)
        return NULL;
    if (call->is_in_slice && next != call->slice_first &&
        scheduler_slice_is_over(scheduler, call->partition_ns)) {
        scheduler_queue_first(scheduler, &call->task);
        return NULL;
    }
    call->unserved = next->next;
    return next;
}

static void serve_slice(struct sliced_task *task)
{
    struct shard_call *call = CONTAINER_OF(task, struct shard_call, task);

    call->is_in_slice = true;
    call->slice_first = call->unserved;
    call->serve(call);
    call->is_in_slice = false;
}

/* Every acknowledgement waits for followers, so their fetches count as small at any size. */
static bool is_small(const struct shard_call *call)
{
    const struct request *request = call->request;

    return (request->header.api_key == API_PRODUCE || request->header.api_key == API_FETCH) &&
           (request->exchange.urgent || (call->count <= SMALL_CALL_PARTITIONS &&
                                         request->exchange.frame_bytes <= SMALL_CALL_BYTES));
}

static void on_arrived(struct message *message, struct loop *loop)
{
    struct shard_call *call = CONTAINER_OF(message, struct shard_call, message);
    const struct time_share *share = call->task.share;

    call->unserved = call->first;
    /* A small produce must not overtake a large one from its connection. */
    if (share != NULL && (!is_small(call) || time_share_has_tasks(share))) {
        scheduler_submit(loop_scheduler(loop), &call->task);
    } else {
        scheduler_note_small_work(loop_scheduler(loop));
        call->serve(call);
    }
}

void shard_call_send(struct shard_call *call, void (*serve)(struct shard_call *call))
{
    struct request *request = call->request;
    struct client_state *client = request->client;

    if (client->owner_shares == NULL && !is_small(call))
        client->owner_shares =
            NEW_ARRAY(struct time_share, request->shard->node->config->shard_count);
    if (client->owner_shares != NULL) {
        call->task = (struct sliced_task){.run = serve_slice,
                                          .share = &client->owner_shares[call->first->owner]};
        call->partition_ns =
            PARTITION_CALL_NS + (int64_t)request->exchange.frame_bytes / call->count / BYTES_PER_NS;
    }
    call->serve = serve;
    call->message.run = on_arrived;
    request->pending++;
    loop_send(request->shard->loop, call->owner->loop, &call->message);
}

static void finish_one(struct shard_call *call)
{
    if (--call->unfinished == 0)
        shard_call_finish(call);
}

void partition_call_finish(struct partition_call *call)
{
    finish_one(call->shard_call);
}

static void serve_each(struct shard_call *call)
{
    for (struct partition_call *each; (each = shard_call_next(call)) != NULL;)
        call->serve_partition(each, call->owner);
    if (call->unserved == NULL)
        finish_one(call);
}

void shard_call_send_each(struct shard_call *call,
                          void (*serve)(struct partition_call *call, struct shard *owner))
{
    /* One more than there are partitions, so that it cannot leave before the last has begun. */
    call->unfinished = call->count + 1;
    call->serve_partition = serve;
    shard_call_send(call, serve_each);
}

void calls_send_each(struct calls *calls, struct request *request,
                     void (*serve)(struct partition_call *call, struct shard *owner))
{
    calls_group(calls, request, sizeof(struct shard_call));
    for (struct shard_call *group = calls->groups; group != NULL; group = group->next)
        shard_call_send_each(group, serve);
}
