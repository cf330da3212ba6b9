#include "calls.h"

enum kafka_error calls_add(struct calls *calls, struct partition_call *call,
                           const struct topic *topic, int32_t partition)
{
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

static void serve_each(struct shard_call *call)
{
    /* One more than there are partitions, so that it cannot leave before the last has begun. */
    call->unfinished = 1;
    for (struct partition_call *each = call->first; each != NULL; each = each->next) {
        call->unfinished++;
        call->serve_partition(each, call->owner);
    }
    finish_one(call);
}

void shard_call_send_each(struct shard_call *call,
                          void (*serve)(struct partition_call *call, struct shard *owner))
{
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
