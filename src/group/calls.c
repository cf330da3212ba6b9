/* How a call passes through a group: its dispatch, its wait, its limits and its answer. */
#include "internal.h"

/* Looking up or writing one partition or member takes about as long as copying so many bytes. */
enum { ITEM_WORK_BYTES = 256, COUNTED_PARTITIONS_MAX = 4096 };

static group_service *const services[] = {
    [GROUP_JOIN] = serve_join,
    [GROUP_SYNC] = serve_sync,
    [GROUP_HEARTBEAT] = serve_heartbeat,
    [GROUP_LEAVE] = serve_leave,
    [GROUP_COMMIT_OFFSETS] = serve_commit,
    [GROUP_FETCH_OFFSETS] = serve_fetch_offsets,
    [GROUP_DELETE_OFFSETS] = serve_delete_offsets,
    [GROUP_DESCRIBE] = serve_describe,
    [GROUP_LIST] = serve_list,
    [GROUP_DELETE] = serve_delete,
};

void group_serve(struct group *group, struct group_call *call, struct group_context *context)
{
    CHECK(call->slot == NULL);

    enum kafka_error error = services[call->kind](group, call, context);

    /* A call that was left waiting may have been answered since, in this same event. */
    if (!call->has_waited)
        call_answer(&call, error, context);
    CHECK(group->joined_count <= HASH_COUNT(group->members));
    CHECK((group->leader == NULL) == (group->members == NULL));
}

void call_answer(struct group_call **slot, enum kafka_error error, struct group_context *context)
{
    struct group_call *call = *slot;

    if (call == NULL)
        return;
    group_withdraw(call);
    call->error = error;
    TAILQ_INSERT_TAIL(&context->answered, call, link);
}

void call_wait(struct group_call *call, struct group_call **slot, struct group_context *context)
{
    call_answer(slot, KAFKA_REBALANCE_IN_PROGRESS, context);
    *slot = call;
    call->slot = slot;
    call->has_waited = true;
}

bool group_withdraw(struct group_call *call)
{
    if (call->slot == NULL)
        return false;
    CHECK(*call->slot == call);
    *call->slot = NULL;
    call->slot = NULL;
    return true;
}

static void withdraw_into(struct group_call *call, struct group_call_list *calls)
{
    if (call != NULL && group_withdraw(call))
        TAILQ_INSERT_TAIL(calls, call, link);
}

void group_withdraw_all(struct group *group, struct group_call_list *calls)
{
    TABLE_EACH(member, group->members) {
        withdraw_into(member->join, calls);
        withdraw_into(member->sync, calls);
    }
}

enum kafka_error call_refuse(struct group_call *call, enum kafka_error error, const char *problem)
{
    call->problem = problem;
    return error;
}

enum kafka_error call_check_reserved_room(struct group_call *call,
                                          const struct group_context *context, int64_t growth_bytes)
{
    if (growth_bytes <= MAX(context->room_bytes, 0))
        return KAFKA_NONE;
    return call_refuse(call, KAFKA_COORDINATOR_NOT_AVAILABLE,
                       "groups have all of group.max.memory.bytes; delete some, or raise it");
}

enum kafka_error call_check_room(const struct group *group, struct group_call *call,
                                 const struct group_context *context, int64_t growth_bytes)
{
    /* A Dead group is not counted yet, and will be if the call brings it to life. */
    if (group->state == GROUP_DEAD)
        growth_bytes += group_size_bytes(group);
    return call_check_reserved_room(call, context,
                                    growth_bytes > 0 ? growth_bytes + context->reserved_bytes : 0);
}

bool call_may_allocate(struct group_call *call, size_t size_bytes)
{
    if ((int64_t)(call->arena->heap_bytes + size_bytes) + call->omitted_bytes <=
        call->allowance_bytes)
        return true;
    call->omitted_bytes += (int64_t)size_bytes;
    return false;
}

struct slice call_copy(struct group_call *call, struct slice bytes)
{
    if (bytes.data == NULL)
        return bytes;
    if (bytes.size == 0 || !call_may_allocate(call, bytes.size))
        return slice_of_text("");
    return slice_of(
        progress_copy(arena_allocate(call->arena, bytes.size + 1), bytes.data, bytes.size),
        bytes.size);
}

bool call_charge_record(struct group_call *call, int64_t size_bytes)
{
    call->record_bytes = size_bytes;
    return size_bytes <= call->allowance_bytes;
}

static size_t commit_work_bytes(const struct offset_commit_request *request)
{
    size_t size_bytes = 0, count = 0;

    VECTOR_EACH(topic, &request->topics) {
        count += topic->partitions.count;
        size_bytes +=
            ITEM_WORK_BYTES +
            topic->partitions.count * (ITEM_WORK_BYTES + request->group_id.size + topic->name.size);
        /* A wider commit is long whatever its metadata, and reading all of it would be slow. */
        if (count > COUNTED_PARTITIONS_MAX)
            break;
        VECTOR_EACH(partition, &topic->partitions)
            size_bytes += partition->committed_metadata.size;
    }
    return size_bytes;
}

static size_t fetch_work_bytes(const struct group *group, const struct group_offset_fetch *fetch)
{
    size_t count = fetch->topics->count;

    if (fetch->topics->items == NULL)
        return (size_t)group->offset_bytes;
    VECTOR_EACH(topic, fetch->topics)
        count += topic->partitions.count;

    /* The metadata that is copied can be no more than the group has, or than strings can hold. */
    size_t metadata_bytes = MIN((size_t)group->offset_bytes, count * INT16_MAX);

    if (fetch->requires_stable)
        count += group->pending_offset_count;
    return count * ITEM_WORK_BYTES + metadata_bytes;
}

int64_t group_call_work_bytes(const struct group *group, const struct group_call *call)
{
    static const struct group absent;

    if (group == NULL)
        group = &absent;

    /* Most calls may visit every member, or start a rebalance that does. */
    size_t size_bytes = (size_t)group->member_bytes;

    switch (call->kind) {
    case GROUP_HEARTBEAT:
    case GROUP_LIST:
        return ITEM_WORK_BYTES;
    case GROUP_COMMIT_OFFSETS:
        return (int64_t)commit_work_bytes(call->commit.request);
    case GROUP_FETCH_OFFSETS:
        return (int64_t)fetch_work_bytes(group, &call->fetch_offsets);
    case GROUP_JOIN:
        VECTOR_EACH(protocol, &call->join->request->protocols)
            size_bytes += ITEM_WORK_BYTES + protocol->name.size + protocol->metadata.size;
        break;
    case GROUP_SYNC:
        VECTOR_EACH(each, &call->sync.request->assignments)
            size_bytes += ITEM_WORK_BYTES + each->member_id.size + each->assignment.size;
        break;
    case GROUP_LEAVE:
        VECTOR_EACH(member, &call->leave)
            size_bytes += ITEM_WORK_BYTES + member->member_id.size + member->group_instance_id.size;
        break;
    case GROUP_DELETE_OFFSETS:
        /* Each removal also searches the pending offsets. */
        VECTOR_EACH(topic, &call->delete_offsets)
            size_bytes +=
                topic->name.size +
                (1 + topic->partitions.count) *
                    (ITEM_WORK_BYTES * (1 + group->pending_offset_count) + group->id.size);
        break;
    case GROUP_DELETE:
        return group->offset_bytes;
    case GROUP_DESCRIBE:
        break;
    }
    return (int64_t)size_bytes;
}

int64_t group_marker_work_bytes(const struct group *group)
{
    return (int64_t)(group->pending_offset_count + HASH_COUNT(group->topics)) * ITEM_WORK_BYTES;
}
