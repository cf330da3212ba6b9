/* A suspended fetch has one remote watch for each owner, which covers all its partitions there. */
#include "suspend.h"

#include "api/fetch.h"
#include "remote_watch.h"

/* The few fields of a fetch_item from which a consumer's status can be worked out again. */
struct suspended_partition {
    union {
        struct log_id id; /* until the owner starts the watch */
        struct partition_watch watch;
    };
    struct suspended_call *call;
    int64_t fetch_offset;
    int32_t leader_epoch;
    int32_t max_bytes;
    int32_t likely_bytes;
};

/* What remains of one shard call while its fetch is suspended. */
struct suspended_call {
    struct remote_watch remote;

    /* The request's shard uses these. */
    struct request *request;
    struct suspended_call *next;

    /* The owner uses these. */
    struct fetch_reader reader;
    struct task fire;
    int64_t missing_bytes; /* this owner's share */
    size_t unfilled_count; /* of partitions that have not yet reached their partition_max_bytes */
    size_t count;
    struct suspended_partition items[];
};

static struct suspended_call *call_of(struct remote_watch *remote)
{
    return CONTAINER_OF(remote, struct suspended_call, remote);
}

int64_t fetch_suspension_bytes(const struct fetch_wait *wait, size_t item_count)
{
    return (int64_t)(wait->calls.shard_call_count * sizeof(struct suspended_call) +
                     item_count * sizeof(struct suspended_partition));
}

static void fire(struct task *task)
{
    remote_watch_fire(&CONTAINER_OF(task, struct suspended_call, fire)->remote);
}

/* Applies the same rules as an ordinary wait, through a temporary item. */
static void update_status(struct suspended_partition *suspended, const struct partition *partition)
{
    struct suspended_call *call = suspended->call;
    struct fetch_request_partition in = {.fetch_offset = suspended->fetch_offset,
                                         .current_leader_epoch = suspended->leader_epoch,
                                         .partition_max_bytes = suspended->max_bytes};
    struct fetch_response_partition out;
    struct fetch_item item = {.reader = &call->reader, .in = &in, .out = &out};
    bool was_full = fetch_is_at_limit(suspended->likely_bytes, suspended->max_bytes);

    fetch_item_update_status(&item, partition);
    call->missing_bytes -= item.backlog.likely_bytes - suspended->likely_bytes;
    suspended->likely_bytes = (int32_t)item.backlog.likely_bytes;

    bool has_filled = !was_full && fetch_is_at_limit(suspended->likely_bytes, suspended->max_bytes);

    /* Firing is deferred because it ends every watch, and a watch's callback may end only its own.
     */
    if (item.is_urgent || call->missing_bytes <= 0 || (has_filled && --call->unfilled_count == 0))
        loop_defer(call->remote.owner->loop, &call->fire);
}

static void on_changed(struct partition_watch *watch)
{
    update_status(CONTAINER_OF(watch, struct suspended_partition, watch), watch->partition);
}

static void start_watching(struct remote_watch *remote)
{
    VECTOR_EACH(item, call_of(remote)) {
        struct partition *partition = partition_find(remote->owner, item->id);

        item->watch = (struct partition_watch){.changed = on_changed};
        if (partition != NULL)
            partition_watch(partition, &item->watch);
        /* Records may have arrived since the request last looked. */
        update_status(item, partition);
    }
}

static void stop_watching(struct remote_watch *remote)
{
    struct suspended_call *call = call_of(remote);

    loop_cancel(remote->owner->loop, &call->fire);
    VECTOR_EACH(item, call)
        partition_unwatch(&item->watch);
}

static void on_fired(struct remote_watch *remote)
{
    request_wake(call_of(remote)->request);
}

static const struct remote_watch_ops watch_ops = {
    .start = start_watching,
    .stop = stop_watching,
    .fired = on_fired,
};

void fetch_suspend(const struct fetch_wait *wait, const struct fetch_reader *reader,
                   int64_t missing_bytes)
{
    struct request *request = wait->request;

    CHECK(wait->state == WAIT_OVER && reader->kind != READER_FOLLOWER);
    for (const struct shard_call *from = wait->calls.shard_calls; from != NULL; from = from->next) {
        struct suspended_call *call =
            memory_allocate(sizeof(*call) + from->count * sizeof(call->items[0]));

        *call = (struct suspended_call){
            .request = request,
            .next = request->suspended_calls,
            .reader = *reader,
            .fire.run = fire,
            .missing_bytes = howmany(missing_bytes, wait->calls.shard_call_count),
        };
        for (struct partition_call *each = from->first; each != NULL; each = each->next) {
            const struct fetch_item *item = CONTAINER_OF(each, struct fetch_item, call);

            call->items[call->count++] = (struct suspended_partition){
                .id = each->id,
                .call = call,
                .fetch_offset = item->in->fetch_offset,
                .leader_epoch = item->in->current_leader_epoch,
                .max_bytes = item->in->partition_max_bytes,
                .likely_bytes = (int32_t)item->backlog.likely_bytes,
            };
            call->unfilled_count +=
                !fetch_is_at_limit(item->backlog.likely_bytes, item->in->partition_max_bytes);
        }
        request->suspended_calls = call;
        remote_watch_send(&call->remote, &watch_ops, request->shard, from->owner);
    }
}

void fetch_end_suspension(struct request *request)
{
    while (request->suspended_calls != NULL) {
        struct suspended_call *call = request->suspended_calls;

        request->suspended_calls = call->next;
        remote_watch_release(&call->remote);
    }
    exchange_release(&request->exchange);
}
