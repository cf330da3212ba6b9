/*
 * No offset is remembered for the check. offset_of computes each from the group, the number of the
 * commit and the partition.
 */
#include "groups.h"

#include "millrace/client/coordinator.h"

enum { NO_OFFSET = -1 };

/* The argument of an attempt under sync_client_retry. `index` is of a group or of a coordinator. */
struct group_attempt {
    struct load_groups *groups;
    size_t index;
    bool has_failed;
};

static int64_t offset_of(const struct load_groups *groups, const struct load_group *group,
                         int64_t commit, int32_t partition)
{
    int64_t serial = commit * (int64_t)groups->all.count + (group - groups->all.items);

    return commit < 0 ? NO_OFFSET : serial * GROUP_MAX_PARTITIONS + partition;
}

struct offset_commit_request groups_next_commit(const struct load_groups *groups,
                                                const struct load_group *group, struct arena *arena)
{
    struct offset_commit_request request = offset_commit_request_defaults();

    request.group_id = group->id;
    request.topics = offset_commit_request_topic_array_create(arena, 1);

    struct offset_commit_request_topic *topic = request.topics.items;

    topic->name = groups->topic->name;
    topic->partitions =
        offset_commit_request_partition_array_create(arena, groups->partition_count);
    for (int32_t i = 0; i < (int32_t)topic->partitions.count; i++) {
        topic->partitions.items[i].partition_index = i;
        topic->partitions.items[i].committed_offset =
            offset_of(groups, group, group->commit_count, i);
    }
    return request;
}

static bool note_coordinator(struct load_groups *groups, struct load_group *group,
                             const struct find_coordinator_response_coordinator *found,
                             struct error *error)
{
    struct client_leader coordinator = {.node_id = found->node_id};

    for (group->coordinator = 0; group->coordinator < groups->coordinators.count;
         group->coordinator++)
        if (groups->coordinators.items[group->coordinator].node_id == found->node_id)
            return true;

    if (!sync_client_resolve(groups->topic->client, found->host, found->port, &coordinator.remote,
                             error))
        return error_wrap(error, "the address that broker %d advertises", found->node_id);
    VECTOR_PUSH(&groups->coordinators, coordinator);
    return true;
}

static bool find_coordinator(void *argument, struct error *error)
{
    const struct group_attempt *call = argument;
    const struct client_topic *topic = call->groups->topic;
    struct load_group *group = &call->groups->all.items[call->index];
    struct find_coordinator_response_coordinator found;

    return client_find_coordinator(topic->client, &topic->bootstrap, group->id, &found, error) &&
           note_coordinator(call->groups, group, &found, error);
}

bool groups_find_coordinators(struct load_groups *groups, struct error *error)
{
    for (struct group_attempt call = {.groups = groups}; call.index < groups->all.count;
         call.index++)
        if (!find_coordinator(&call, error))
            return false;
    return true;
}

static bool compare_offsets(const struct load_groups *groups, const struct load_group *group,
                            struct offset_fetch_response_topic_array topics, struct error *error)
{
    int32_t count = (int32_t)groups->partition_count;

    if (topics.count != 1 || topics.items->partitions.count != (size_t)count)
        return error_set(error, "the broker did not answer for the %d partitions asked", count);
    VECTOR_EACH(found, &topics.items->partitions) {
        int64_t due = offset_of(groups, group, group->commit_count - 1, found->partition_index);
        /* A commit whose reply was lost just before the run ended may have been stored. */
        int64_t sent = offset_of(groups, group, group->sent_count - 1, found->partition_index);

        if (!sync_client_check_code(groups->topic->client, found->error_code, (struct slice){0},
                                    error))
            return false;
        if (found->committed_offset != due && found->committed_offset != sent)
            return error_set(error, "partition %d's committed offset is %" PRId64 ", not %" PRId64,
                             found->partition_index, found->committed_offset, due);
    }
    return true;
}

static bool check_group(void *argument, struct error *error)
{
    struct group_attempt *call = argument;
    const struct load_groups *groups = call->groups;
    const struct load_group *group = &groups->all.items[call->index];
    int32_t indexes[GROUP_MAX_PARTITIONS];
    struct offset_fetch_request_topic topic = {
        .name = groups->topic->name, .partition_indexes = {indexes, groups->partition_count}};
    struct offset_fetch_response_topic_array found;

    for (int32_t i = 0; i < GROUP_MAX_PARTITIONS; i++)
        indexes[i] = i;
    /* The failure may have been that of a coordinator which has since been replaced. */
    if (call->has_failed && !find_coordinator(call, error))
        return false;
    call->has_failed = !client_fetch_offsets(groups->topic->client,
                                             &groups->coordinators.items[group->coordinator].remote,
                                             group->id, topic, &found, error) ||
                       !compare_offsets(groups, group, found, error);
    return !call->has_failed;
}

bool groups_check(struct load_groups *groups, struct error *error)
{
    /* The client keeps only one connection, so this takes one coordinator at a time. */
    for (size_t coordinator = 0; coordinator < groups->coordinators.count; coordinator++)
        for (struct group_attempt call = {.groups = groups}; call.index < groups->all.count;
             call.index++) {
            const struct load_group *group = &groups->all.items[call.index];

            if (group->coordinator == coordinator &&
                !sync_client_retry(groups->topic->client, check_group, &call, error))
                return error_wrap(error, "group %.*s", SLICE_PRINT(group->id));
        }
    return true;
}

bool groups_open(struct load_groups *groups, const char *prefix, size_t count, struct error *error)
{
    groups->partition_count = MIN(groups->topic->partitions.count, (size_t)GROUP_MAX_PARTITIONS);
    for (size_t i = 0; i < count; i++) {
        struct group_attempt call = {.groups = groups, .index = i};

        VECTOR_PUSH(&groups->all,
                    (struct load_group){.id = arena_format(&groups->ids, "%s-%zu", prefix, i)});
        if (!sync_client_retry(groups->topic->client, find_coordinator, &call, error))
            return error_wrap(error, "cannot find a group's coordinator");
    }
    /*
     * FindCoordinator may name a broker that is still loading its groups. The check retries until
     * each one answers.
     */
    return groups_check(groups, error);
}

static bool delete_from_coordinator(const struct load_groups *groups, size_t coordinator,
                                    struct error *error)
{
    struct sync_client *client = groups->topic->client;
    struct slice *ids = ARENA_NEW(&client->arena, struct slice, groups->all.count);
    size_t count = 0;

    VECTOR_EACH(group, &groups->all)
        if (group->coordinator == coordinator)
            ids[count++] = group->id;
    return count == 0 ||
           client_delete_groups(client, &groups->coordinators.items[coordinator].remote, ids, count,
                                error);
}

static bool delete_all(void *argument, struct error *error)
{
    struct group_attempt *call = argument;
    struct metadata_response metadata;

    /* A coordinator may have died. Fetching the metadata finds a live broker to ask. */
    if (call->has_failed && !(client_topic_fetch_metadata(call->groups->topic, &metadata, error) &&
                              groups_find_coordinators(call->groups, error)))
        return false;
    call->has_failed = false;
    for (size_t i = 0; !call->has_failed && i < call->groups->coordinators.count; i++)
        call->has_failed = !delete_from_coordinator(call->groups, i, error);
    return !call->has_failed;
}

bool groups_delete(struct load_groups *groups, struct error *error)
{
    return sync_client_retry(groups->topic->client, delete_all,
                             &(struct group_attempt){.groups = groups}, error);
}

void groups_free(struct load_groups *groups)
{
    VECTOR_FREE(&groups->all);
    VECTOR_FREE(&groups->coordinators);
    arena_free(&groups->ids);
}
