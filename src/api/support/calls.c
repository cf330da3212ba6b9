/*
 * An owner serves a small produce or fetch as soon as its message arrives. Any other call is queued
 * with the owner's scheduler, and charged to its connection's share of that shard's time.
 */
#include "calls.h"

enum {
    /* A call is small if it has at most so many partitions, and its request so many bytes. */
    SMALL_CALL_PARTITIONS = 64,
    SMALL_CALL_BYTES = 2 * MIB,
    /* The estimate for one partition is high, since some calls list a whole consumer group. */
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
    *call = (struct partition_call){.id = {topic->id, partition}, .owner = owner};
    *(calls->last ? &calls->last->next : &calls->first) = call;
    calls->last = call;
    return KAFKA_NONE;
}

static struct shard_call *add_shard_call(struct calls *calls, struct request *request,
                                         int32_t owner, size_t call_bytes)
{
    struct shard_call *call = arena_allocate(&request->arena, call_bytes);

    call->request = request;
    call->owner = request->shard->node->shards[owner];
    call->end = &call->first;
    call->next = calls->shard_calls;
    calls->shard_calls = call;
    calls->shard_call_count++;
    return call;
}

void calls_split_by_shard(struct calls *calls, struct request *request, size_t call_bytes)
{
    struct shard_call *by_shard[CONFIG_MAX_SHARDS];

    memset(by_shard, 0, request->shard->node->config->shard_count * sizeof(struct shard_call *));
    while (calls->first != NULL) {
        struct partition_call *call = calls->first;

        calls->first = call->next;
        if (by_shard[call->owner] == NULL)
            by_shard[call->owner] = add_shard_call(calls, request, call->owner, call_bytes);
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
    call->may_recall = false;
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

    CHECK(loop_is_current(loop));
    if (!call->is_in_slice) {
        send_back(&call->message, loop);
        return;
    }
    /*
     * The scheduler charges the connection's share when this slice ends. If the call left now, the
     * connection could close and free that share first, so it leaves by a message to this loop.
     */
    call->message.run = send_back;
    loop_send(loop, loop, &call->message);
}

struct partition_call *shard_call_next(struct shard_call *call)
{
    struct partition_call *next = call->unserved;
    struct scheduler *scheduler = loop_scheduler(call->owner->loop);

    if (next == NULL)
        return NULL;
    /* Each slice serves at least one partition, so that the call always makes progress. */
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

    CHECK(loop_is_current(request->shard->loop));
    /* Most connections make only small calls, and never need shares on the owners. */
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
    call->may_recall = true;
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
    /* serve_each drops the extra count, so the call cannot leave while that is still using it. */
    call->unfinished = call->count + 1;
    call->serve_partition = serve;
    shard_call_send(call, serve_each);
}

void calls_send_each(struct calls *calls, struct request *request,
                     void (*serve)(struct partition_call *call, struct shard *owner))
{
    calls_split_by_shard(calls, request, sizeof(struct shard_call));
    for (struct shard_call *call = calls->shard_calls; call != NULL; call = call->next)
        shard_call_send_each(call, serve);
}

static void recall_on_owner(struct job *job, struct loop *loop)
{
    struct recallable_call *recallable = CONTAINER_OF(job, struct recallable_call, recall);

    (void)loop;
    recallable->withdraw(&recallable->call);
}

static void on_recalled(struct job *job)
{
    request_resume(CONTAINER_OF(job, struct recallable_call, recall)->call.request);
}

void calls_recall(struct calls *calls, void (*withdraw)(struct shard_call *call))
{
    for (struct shard_call *call = calls->shard_calls; call != NULL; call = call->next) {
        struct recallable_call *recallable = CONTAINER_OF(call, struct recallable_call, call);

        if (!call->may_recall)
            continue;
        call->may_recall = false;
        recallable->withdraw = withdraw;
        recallable->recall = (struct job){.work = recall_on_owner, .done = on_recalled};
        call->request->pending++;
        loop_start_job(call->request->shard->loop, call->owner->loop, &recallable->recall);
    }
}
