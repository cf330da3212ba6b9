#include "calls.h"

enum {
    /* A produce or a fetch of up to so many of an owner's partitions is served as it arrives. */
    SMALL_CALL_PARTITIONS = 64,
    /* A guess that errs high, since some calls list a whole group. */
    PARTITION_CALL_NS = 5000,
};

enum kafka_error calls_add(struct calls *calls, struct partition_call *call,
                           const struct topic *topic, int32_t partition)
{
    progress_report_item();
    if (!topic_has_partition(topic, partition))
        return KAFKA_UNKNOWN_TOPIC_OR_PARTITION;
    if (topic->partitions[partition].shard == NO_SHARD)
        return KAFKA_NOT_LEADER_OR_FOLLOWER;
    *call = (struct partition_call){{topic->id, partition}, topic->partitions[partition].shard};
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
    struct shard_call **by_shard = request->shard->calls_by_shard;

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
    }
    calls->last = NULL;
    for (const struct shard_call *group = calls->groups; group != NULL; group = group->next)
        by_shard[group->first->owner] = NULL;
}

static void on_returned(struct message *message, struct loop *loop)
{
    struct shard_call *call = CONTAINER_OF(message, struct shard_call, message);

    (void)loop;
    if (call->returned != NULL)
        call->returned(call);
    request_resume(call->request);
}

void shard_call_finish(struct shard_call *call)
{
    call->message.run = on_returned;
    loop_send(call->owner->loop, call->request->shard->loop, &call->message);
}

static void on_arrived(struct message *message, struct loop *loop)
{
    struct shard_call *call = CONTAINER_OF(message, struct shard_call, message);

    (void)loop;
    call->serve(call);
}

void shard_call_send(struct shard_call *call, void (*serve)(struct shard_call *call))
{
    call->serve = serve;
    call->message.run = on_arrived;
    call->request->pending++;
    loop_send(call->request->shard->loop, call->owner->loop, &call->message);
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

static void serve_next(struct shard_call *call)
{
    struct partition_call *next = call->unserved;

    call->unserved = next->next;
    call->unfinished++;
    call->serve_partition(next, call->owner);
}

static void on_all_begun(struct message *message, struct loop *loop)
{
    (void)loop;
    finish_one(CONTAINER_OF(message, struct shard_call, message));
}

static void serve_slice(struct sliced_task *task)
{
    struct shard_call *call = CONTAINER_OF(task, struct shard_call, task);
    struct loop *loop = call->owner->loop;

    do {
        serve_next(call);
    } while (call->unserved != NULL &&
             !scheduler_slice_is_over(loop_scheduler(loop), PARTITION_CALL_NS));
    if (call->unserved != NULL) {
        scheduler_queue_first(loop_scheduler(loop), task);
        return;
    }
    /* The call may not leave yet: its connection could close before its share has been charged. */
    call->message.run = on_all_begun;
    loop_send(loop, loop, &call->message);
}

static bool is_small(const struct shard_call *call)
{
    int16_t api_key = call->request->header.api_key;

    return call->count <= SMALL_CALL_PARTITIONS && (api_key == API_PRODUCE || api_key == API_FETCH);
}

static void serve_each(struct shard_call *call)
{
    struct scheduler *scheduler = loop_scheduler(call->owner->loop);
    const struct time_share *share = call->task.share;

    /* One more than there are partitions, so that it cannot leave before the last has begun. */
    call->unfinished = 1;
    call->unserved = call->first;
    /* A small produce must not overtake a large one from its connection. */
    if (share != NULL && (!is_small(call) || time_share_has_tasks(share))) {
        scheduler_submit(scheduler, &call->task);
        return;
    }
    scheduler_note_small_work(scheduler);
    while (call->unserved != NULL)
        serve_next(call);
    finish_one(call);
}

void shard_call_send_each(struct shard_call *call,
                          void (*serve)(struct partition_call *call, struct shard *owner))
{
    struct client_state *client = call->request->client;

    if (client->owner_shares == NULL && !is_small(call))
        client->owner_shares =
            NEW_ARRAY(struct time_share, call->request->shard->node->config->shard_count);
    if (client->owner_shares != NULL)
        call->task = (struct sliced_task){.run = serve_slice,
                                          .share = &client->owner_shares[call->first->owner]};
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
