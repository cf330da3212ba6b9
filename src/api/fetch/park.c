#include "park.h"

/* All that a survey needs of a consumer's partition. */
struct parked_partition {
    union {
        struct log_id id; /* until it is watched */
        struct partition_watch watch;
    };
    struct parked_group *group;
    int64_t fetch_offset;
    int32_t leader_epoch;
    int32_t max_bytes;
    int32_t likely_bytes;
};

/* One owner's partitions. It lasts until it is back from the owner, and so is any recall. */
struct parked_group {
    /* For the request's shard. */
    struct request *request; /* NULL once that has woken */
    struct parked_group *next;
    int away;
    struct job recall;

    /* For the owner. */
    struct loop *home;
    struct shard *owner;
    struct fetch_reader reader;
    struct message message;
    struct task leave;
    bool is_watching;
    int64_t missing_bytes;
    size_t open_count; /* of partitions that are not yet at their limit */
    size_t count;
    struct parked_partition items[];
};

int64_t fetch_park_bytes(const struct fetch_wait *wait, size_t item_count)
{
    return (int64_t)(wait->calls.group_count * sizeof(struct parked_group) +
                     item_count * sizeof(struct parked_partition));
}

static void release(struct parked_group *group)
{
    if (--group->away == 0)
        free(group);
}

static void on_back(struct message *message, struct loop *loop)
{
    struct parked_group *group = CONTAINER_OF(message, struct parked_group, message);

    (void)loop;
    if (group->request != NULL)
        request_wake(group->request);
    release(group);
}

static void leave_owner(struct task *task)
{
    struct parked_group *group = CONTAINER_OF(task, struct parked_group, leave);

    VECTOR_EACH(item, group)
        partition_unwatch(&item->watch);
    group->is_watching = false;
    group->message.run = on_back;
    loop_send(group->owner->loop, group->home, &group->message);
}

static void survey(struct parked_partition *parked, const struct partition *partition)
{
    struct parked_group *group = parked->group;
    struct fetch_request_partition in = {.fetch_offset = parked->fetch_offset,
                                         .current_leader_epoch = parked->leader_epoch,
                                         .partition_max_bytes = parked->max_bytes};
    struct fetch_response_partition out;
    struct fetch_item item = {.reader = &group->reader, .in = &in, .out = &out};
    bool was_open = !fetch_is_at_limit(parked->likely_bytes, parked->max_bytes);

    fetch_survey(&item, partition);
    group->missing_bytes -= item.backlog.likely_bytes - parked->likely_bytes;
    parked->likely_bytes = (int32_t)item.backlog.likely_bytes;

    bool has_filled = was_open && fetch_is_at_limit(parked->likely_bytes, parked->max_bytes);

    if (item.is_urgent || group->missing_bytes <= 0 || (has_filled && --group->open_count == 0))
        loop_defer(group->owner->loop, &group->leave);
}

static void on_changed(struct partition_watch *watch)
{
    survey(CONTAINER_OF(watch, struct parked_partition, watch), watch->partition);
}

static void watch_on_owner(struct message *message, struct loop *loop)
{
    struct parked_group *group = CONTAINER_OF(message, struct parked_group, message);

    (void)loop;
    group->is_watching = true;
    VECTOR_EACH(item, group) {
        struct partition *partition = partition_find(group->owner, item->id);

        item->watch = (struct partition_watch){.changed = on_changed};
        if (partition != NULL)
            partition_watch(partition, &item->watch);
        survey(item, partition);
    }
}

static struct parked_group *create_group(const struct shard_call *call)
{
    size_t count = 0;

    for (const struct partition_call *each = call->first; each != NULL; each = each->next)
        count++;

    struct parked_group *group = memory_allocate(sizeof(*group) + count * sizeof(group->items[0]));

    *group = (struct parked_group){
        .request = call->request,
        .away = 2, /* the request's own reference, and the journey to the owner */
        .home = call->request->shard->loop,
        .owner = call->owner,
        .message.run = watch_on_owner,
        .leave.run = leave_owner,
    };
    for (struct partition_call *each = call->first; each != NULL; each = each->next) {
        const struct fetch_item *item = CONTAINER_OF(each, struct fetch_item, call);

        group->items[group->count++] = (struct parked_partition){
            .id = each->id,
            .group = group,
            .fetch_offset = item->in->fetch_offset,
            .leader_epoch = item->in->current_leader_epoch,
            .max_bytes = item->in->partition_max_bytes,
            .likely_bytes = (int32_t)item->backlog.likely_bytes,
        };
        group->open_count +=
            !fetch_is_at_limit(item->backlog.likely_bytes, item->in->partition_max_bytes);
    }
    return group;
}

void fetch_park(const struct fetch_wait *wait, const struct fetch_reader *reader,
                int64_t missing_bytes)
{
    struct request *request = wait->request;

    for (const struct shard_call *call = wait->calls.groups; call != NULL; call = call->next) {
        struct parked_group *group = create_group(call);

        group->reader = *reader;
        group->missing_bytes = howmany(missing_bytes, wait->calls.group_count);
        group->next = request->parked;
        request->parked = group;
        loop_send(group->home, group->owner->loop, &group->message);
    }
}

static void recall_on_owner(struct job *job, struct loop *loop)
{
    struct parked_group *group = CONTAINER_OF(job, struct parked_group, recall);

    if (!group->is_watching)
        return;
    loop_cancel(loop, &group->leave);
    leave_owner(&group->leave);
}

static void on_recalled(struct job *job)
{
    release(CONTAINER_OF(job, struct parked_group, recall));
}

void fetch_unpark(struct request *request)
{
    while (request->parked != NULL) {
        struct parked_group *group = request->parked;

        request->parked = group->next;
        group->request = NULL;
        group->recall = (struct job){.work = recall_on_owner, .done = on_recalled};
        loop_start_job(group->home, group->owner->loop, &group->recall);
    }
    exchange_release(&request->exchange);
}
