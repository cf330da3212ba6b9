/*
 * The calls that need not come from a member: OffsetFetch, OffsetDelete, DeleteGroups,
 * DescribeGroups and ListGroups.
 */
#include "internal.h"

#include <ctype.h>
#include <strings.h>

static const char *const state_names[] = {
    [GROUP_DEAD] = "Dead",
    [GROUP_EMPTY] = "Empty",
    [GROUP_PREPARING] = "PreparingRebalance",
    [GROUP_COMPLETING] = "CompletingRebalance",
    [GROUP_STABLE] = "Stable",
};

static struct offset_fetch_response_partition
report_offset(const struct committed_offset *committed, struct group_call *call)
{
    const struct offset_record *stored = &committed->stored;

    return (struct offset_fetch_response_partition){.partition_index = stored->partition,
                                                    .committed_offset = stored->offset,
                                                    .committed_leader_epoch = stored->leader_epoch,
                                                    .metadata = call_copy(call, stored->metadata)};
}

static void fetch_all(const struct group *group, struct group_call *call)
{
    struct offset_fetch_response_topic_array *out = call->fetch_offsets.topics;

    if (!call_may_allocate(call, HASH_COUNT(group->topics) * sizeof(*out->items)))
        return;
    *out = offset_fetch_response_topic_array_create(call->arena, HASH_COUNT(group->topics));
    out->count = 0;
    TABLE_EACH(topic, group->topics) {
        struct offset_fetch_response_topic *each = &out->items[out->count++];
        size_t count = HASH_COUNT(topic->partitions), next = 0;

        each->name = call_copy(call, topic->name);
        if (!call_may_allocate(call, count * sizeof(*each->partitions.items)))
            continue;
        each->partitions = offset_fetch_response_partition_array_create(call->arena, count);
        TABLE_EACH(committed, topic->partitions)
            each->partitions.items[next++] = report_offset(committed, call);
    }
}

static enum kafka_error fetch_named(const struct group *group, struct group_call *call)
{
    VECTOR_EACH(asked, call->fetch_offsets.topics) {
        const struct committed_topic *topic = offsets_of_topic(group, asked->name);

        progress_report(100 + (int64_t)asked->name.size);
        VECTOR_EACH(partition, &asked->partitions) {
            const struct committed_offset *committed =
                offsets_find(topic, partition->partition_index);

            progress_report_item();
            if (committed != NULL)
                *partition = report_offset(committed, call);
            /* An answer can outgrow the group only if the request names a partition many times. */
            if (group_call_needed_bytes(call) > 2 * group->offset_bytes + MIB)
                return call_refuse(call, KAFKA_INVALID_REQUEST,
                                   "the request repeats its partitions");
        }
    }
    return KAFKA_NONE;
}

enum kafka_error serve_fetch_offsets(struct group *group, struct group_call *call,
                                     struct group_context *context)
{
    enum kafka_error error = KAFKA_NONE;

    (void)context;
    if (call->fetch_offsets.topics->items == NULL)
        fetch_all(group, call);
    else
        error = fetch_named(group, call);
    if (call->fetch_offsets.requires_stable)
        pending_offsets_mark_unstable(group, call->fetch_offsets.topics);
    return error;
}

static void delete_topic_offsets(struct group *group,
                                 const struct offset_delete_response_topic *asked, bool subscribed,
                                 struct group_context *context)
{
    const struct topic *known = image_find(context->image, asked->name);
    struct committed_topic *topic = offsets_of_topic(group, asked->name);

    progress_report(200 + (int64_t)asked->name.size);
    VECTOR_EACH(partition, &asked->partitions) {
        struct committed_offset *committed = offsets_find(topic, partition->partition_index);

        progress_report_item();
        if (partition->error_code != KAFKA_NONE)
            continue; /* the caller has refused it */
        if (!topic_has_partition(known, partition->partition_index)) {
            partition->error_code = KAFKA_UNKNOWN_TOPIC_OR_PARTITION;
        } else if (subscribed) {
            partition->error_code = KAFKA_GROUP_SUBSCRIBED_TO_TOPIC;
        } else if (committed != NULL) {
            offsets_remove(group, topic, committed, context);
            topic = offsets_of_topic(group, asked->name); /* it is freed with its last offset */
        }
    }
}

enum kafka_error serve_delete_offsets(struct group *group, struct group_call *call,
                                      struct group_context *context)
{

    if (group->state == GROUP_DEAD)
        return KAFKA_GROUP_ID_NOT_FOUND;
    /* Which topics its members read is known only if they are consumers. */
    if (group->state != GROUP_EMPTY && !group_is_of_consumers(group))
        return KAFKA_NON_EMPTY_GROUP;

    struct subscriptions subscriptions = subscriptions_gather(group, context->image);

    VECTOR_EACH(topic, &call->delete_offsets)
        delete_topic_offsets(group, topic, subscriptions_have(&subscriptions, topic->name),
                             context);
    subscriptions_free(&subscriptions);
    return KAFKA_NONE;
}

enum kafka_error serve_delete(struct group *group, struct group_call *call,
                              struct group_context *context)
{
    (void)call;
    if (group->state != GROUP_EMPTY || group->pending_offset_count > 0)
        return group->state == GROUP_DEAD ? KAFKA_GROUP_ID_NOT_FOUND : KAFKA_NON_EMPTY_GROUP;
    group_erase(group, context);
    return KAFKA_NONE;
}

static void describe_member(const struct group *group, const struct group_member *member,
                            struct group_call *call, struct describe_groups_response_member *out)
{
    out->member_id = call_copy(call, member->stored.id);
    out->group_instance_id = call_copy(call, member->stored.instance_id);
    out->client_id = call_copy(call, member->stored.client_id);
    out->client_host = call_copy(call, member->stored.client_host);
    if (group->state == GROUP_STABLE) {
        out->member_metadata = call_copy(call, member_subscription(group, member));
        out->member_assignment = call_copy(call, member->stored.assignment);
    }
}

enum kafka_error serve_describe(struct group *group, struct group_call *call,
                                struct group_context *context)
{
    struct describe_groups_response_group *out = call->describe;
    size_t count = 0;

    (void)context;
    out->group_state = slice_of_text(state_names[group->state]);
    out->protocol_type = call_copy(call, group->protocol_type);
    if (group->state == GROUP_STABLE)
        out->protocol_data = call_copy(call, group->protocol);
    if (!call_may_allocate(call, HASH_COUNT(group->members) * sizeof(*out->members.items)))
        return KAFKA_NONE;
    out->members =
        describe_groups_response_member_array_create(call->arena, HASH_COUNT(group->members));
    TABLE_EACH(member, group->members)
        describe_member(group, member, call, &out->members.items[count++]);
    return KAFKA_NONE;
}

/* As in Kafka, a filter may be in any case and have spaces around it. */
static bool names_state(struct slice text, const char *name)
{
    while (text.size > 0 && isspace(text.data[0]))
        text = slice_skip(text, 1);
    while (text.size > 0 && isspace(text.data[text.size - 1]))
        text.size--;
    return text.size == strlen(name) && strncasecmp((const char *)text.data, name, text.size) == 0;
}

unsigned group_parse_state_filter(struct wire_string_array names)
{
    unsigned states = names.count == 0 ? ~0U : 0;

    VECTOR_EACH(name, &names) {
        for (size_t state = 0; state < COUNT_OF(state_names); state++)
            states |= (unsigned)names_state(*name, state_names[state]) << state;
        progress_report_item();
    }
    return states;
}

enum kafka_error serve_list(struct group *group, struct group_call *call,
                            struct group_context *context)
{
    (void)context;
    progress_report(200);
    if (!(call->list.states & 1U << group->state) ||
        !call_may_allocate(call, sizeof(struct listed_group)))
        return KAFKA_NONE;

    struct listed_group *listed = ARENA_NEW(call->arena, struct listed_group, 1);

    *listed =
        (struct listed_group){.group = {.group_id = call_copy(call, group->id),
                                        .protocol_type = call_copy(call, group->protocol_type),
                                        .group_state = slice_of_text(state_names[group->state])},
                              .next = call->list.first};
    call->list.first = listed;
    return KAFKA_NONE;
}
