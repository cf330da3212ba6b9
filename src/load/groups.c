#include "groups.h"

#include "millrace/net/address.h"

enum { NO_OFFSET = -1 };

/* What an attempt is about: a group or a coordinator. */
struct group_call {
    struct groups *groups;
    size_t index;
};

static int64_t offset_of(const struct groups *groups, const struct group *group, int64_t commit,
                         int32_t partition)
{
    int64_t serial = commit * (int64_t)groups->all.count + (group - groups->all.items);

    return commit < 0 ? NO_OFFSET : serial * GROUP_MAX_PARTITIONS + partition;
}

struct offset_commit_request groups_next_commit(const struct groups *groups,
                                                const struct group *group, struct arena *arena)
{
    struct offset_commit_request request = offset_commit_request_defaults();

    request.group_id = group->id;
    request.topics = offset_commit_request_topic_array_create(arena, 1);

    struct offset_commit_request_topic *topic = request.topics.items;

    topic->name = groups->topic->name;
    topic->partitions =
        offset_commit_request_partition_array_create(arena, groups_partition_count(groups));
    for (int32_t i = 0; i < (int32_t)topic->partitions.count; i++) {
        topic->partitions.items[i].partition_index = i;
        topic->partitions.items[i].committed_offset =
            offset_of(groups, group, group->commit_count, i);
    }
    return request;
}

static bool note_coordinator(struct groups *groups, struct group *group,
                             const struct find_coordinator_response_coordinator *found,
                             struct error *error)
{
    struct leader coordinator = {found->node_id};

    for (group->coordinator = 0; group->coordinator < groups->coordinators.count;
         group->coordinator++)
        if (groups->coordinators.items[group->coordinator].node_id == found->node_id)
            return true;

    struct slice host = arena_copy(&groups->topic->caller->arena, found->host);

    if (!remote_resolve((const char *)host.data, found->port, &coordinator.remote, error))
        return error_wrap(error, "the address that broker %d advertises", found->node_id);
    VECTOR_PUSH(&groups->coordinators, coordinator);
    return true;
}

static bool find_coordinator(void *argument, struct error *error)
{
    const struct group_call *call = argument;
    const struct topic *topic = call->groups->topic;
    struct group *group = &call->groups->all.items[call->index];
    struct find_coordinator_request request = {.key = group->id,
                                               .coordinator_keys = {&group->id, 1}};
    struct find_coordinator_response response;

    if (!caller_ask(topic->caller, &topic->bootstrap, API_FIND_COORDINATOR, &request, &response,
                    error))
        return false;

    /* Up to version 3, the one answer is not in a list. */
    struct find_coordinator_response_coordinator found = {.node_id = response.node_id,
                                                          .host = response.host,
                                                          .port = response.port,
                                                          .error_code = response.error_code,
                                                          .error_message = response.error_message};

    if (response.coordinators.count > 0)
        found = response.coordinators.items[0];
    return caller_accept(topic->caller, found.error_code, found.error_message, error) &&
           note_coordinator(call->groups, group, &found, error);
}

static bool compare_offsets(const struct groups *groups, const struct group *group,
                            struct offset_fetch_response_topic_array topics, struct error *error)
{
    int32_t count = (int32_t)groups_partition_count(groups);

    if (topics.count != 1 || topics.items->partitions.count != (size_t)count)
        return error_set(error, "the broker did not answer for the %d partitions asked", count);
    VECTOR_EACH(found, &topics.items->partitions) {
        int64_t due = offset_of(groups, group, group->commit_count - 1, found->partition_index);

        if (!caller_accept(groups->topic->caller, found->error_code, (struct slice){0}, error))
            return false;
        if (found->committed_offset != due)
            return error_set(error, "partition %d's committed offset is %" PRId64 ", not %" PRId64,
                             found->partition_index, found->committed_offset, due);
    }
    return true;
}

static bool check_group(void *argument, struct error *error)
{
    const struct group_call *call = argument;
    const struct groups *groups = call->groups;
    const struct group *group = &groups->all.items[call->index];
    struct caller *caller = groups->topic->caller;
    int32_t indexes[GROUP_MAX_PARTITIONS];
    struct offset_fetch_request_topic topic = {groups->topic->name,
                                               {indexes, groups_partition_count(groups)}};
    struct offset_fetch_request_group asked = {group->id, {&topic, 1}};
    struct offset_fetch_request request = {group->id, asked.topics, {&asked, 1}};
    struct offset_fetch_response response;

    for (int32_t i = 0; i < GROUP_MAX_PARTITIONS; i++)
        indexes[i] = i;
    if (!caller_ask(caller, &groups->coordinators.items[group->coordinator].remote,
                    API_OFFSET_FETCH, &request, &response, error))
        return false;

    /* Up to version 7, the one answer is not in a list. */
    struct offset_fetch_response_group found = {group->id, response.topics, response.error_code};

    if (response.groups.count > 0)
        found = response.groups.items[0];
    return caller_accept(caller, found.error_code, (struct slice){0}, error) &&
           compare_offsets(groups, group, found.topics, error);
}

bool groups_check(struct groups *groups, struct error *error)
{
    /* One coordinator at a time, since the caller keeps one connection. */
    for (size_t coordinator = 0; coordinator < groups->coordinators.count; coordinator++)
        for (struct group_call call = {groups}; call.index < groups->all.count; call.index++) {
            const struct group *group = &groups->all.items[call.index];

            if (group->coordinator == coordinator &&
                !caller_persist(groups->topic->caller, check_group, &call, error))
                return error_wrap(error, "group %.*s", SLICE_PRINT(group->id));
        }
    return true;
}

bool groups_open(struct groups *groups, const char *prefix, struct error *error)
{
    for (size_t i = 0; i < (size_t)groups->topic->plan->groups; i++) {
        struct group_call call = {groups, i};

        VECTOR_PUSH(&groups->all, (struct group){arena_format(&groups->ids, "%s-%zu", prefix, i)});
        if (!caller_persist(groups->topic->caller, find_coordinator, &call, error))
            return error_wrap(error, "cannot find a group's coordinator");
    }
    /* A coordinator is named before it has loaded its groups. */
    return groups_check(groups, error);
}

static bool delete_from_coordinator(void *argument, struct error *error)
{
    const struct group_call *call = argument;
    const struct groups *groups = call->groups;
    struct caller *caller = groups->topic->caller;
    struct delete_groups_request request = {
        {ARENA_NEW(&caller->arena, struct slice, groups->all.count)}};
    struct delete_groups_response response;

    VECTOR_EACH(group, &groups->all)
        if (group->coordinator == call->index)
            request.groups_names.items[request.groups_names.count++] = group->id;
    if (!caller_ask(caller, &groups->coordinators.items[call->index].remote, API_DELETE_GROUPS,
                    &request, &response, error))
        return false;
    /* A group exists only once it has committed. */
    VECTOR_EACH(result, &response.results)
        if (result->error_code != KAFKA_GROUP_ID_NOT_FOUND &&
            !caller_accept(caller, result->error_code, (struct slice){0}, error))
            return false;
    return true;
}

bool groups_delete(struct groups *groups, struct error *error)
{
    for (struct group_call call = {groups}; call.index < groups->coordinators.count; call.index++)
        if (!caller_persist(groups->topic->caller, delete_from_coordinator, &call, error))
            return false;
    return true;
}

void groups_free(struct groups *groups)
{
    VECTOR_FREE(&groups->all);
    VECTOR_FREE(&groups->coordinators);
    arena_free(&groups->ids);
}
