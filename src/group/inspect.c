/* What anyone may ask of a group: its offsets, its description, and the deletion of either. */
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

static struct offset_fetch_response_partition report_offset(const struct committed *committed,
                                                            struct arena *arena)
{
    const struct offset_record *stored = &committed->stored;

    return (struct offset_fetch_response_partition){
        stored->partition, stored->offset, stored->leader_epoch,
        stored->metadata.size > 0 ? arena_copy(arena, stored->metadata) : slice_of_text("")};
}

static void fetch_all(const struct group *group, struct group_call *call)
{
    struct offset_fetch_response_topic_array *out = call->out;

    *out = offset_fetch_response_topic_array_create(&call->arena, HASH_COUNT(group->topics));
    out->count = 0;
    TABLE_EACH(topic, group->topics) {
        struct offset_fetch_response_topic *each = &out->items[out->count++];

        each->name = arena_copy(&call->arena, topic->name);
        each->partitions = offset_fetch_response_partition_array_create(
            &call->arena, HASH_COUNT(topic->partitions));
        each->partitions.count = 0;
        TABLE_EACH(committed, topic->partitions)
            each->partitions.items[each->partitions.count++] =
                report_offset(committed, &call->arena);
    }
}

enum kafka_error group_fetch_offsets(struct group *group, struct group_call *call,
                                     struct group_turn *turn)
{
    const struct offset_fetch_response_topic_array *out = call->out;

    (void)turn;
    if (out->items == NULL) {
        fetch_all(group, call);
        return KAFKA_NONE;
    }
    VECTOR_EACH(asked, out) {
        const struct committed_topic *topic = offsets_of_topic(group, asked->name);

        VECTOR_EACH(partition, &asked->partitions) {
            const struct committed *committed = offsets_find(topic, partition->partition_index);

            if (committed != NULL)
                *partition = report_offset(committed, &call->arena);
            /* Only by naming a partition many times could it come to this. */
            if ((int64_t)call->arena.heap_bytes > 2 * group->offset_bytes + MIB)
                return call_refuse(call, KAFKA_INVALID_REQUEST,
                                   "the request repeats its partitions");
        }
    }
    return KAFKA_NONE;
}

enum kafka_error group_fetch_stable(struct group *group, struct group_call *call,
                                    struct group_turn *turn)
{
    enum kafka_error error = group_fetch_offsets(group, call, turn);

    pending_hide(group, call->out);
    return error;
}

static void delete_topic_offsets(struct group *group,
                                 const struct offset_delete_response_topic *asked, bool subscribed,
                                 struct group_turn *turn)
{
    const struct topic *known = image_find(turn->image, asked->name);
    struct committed_topic *topic = offsets_of_topic(group, asked->name);

    VECTOR_EACH(partition, &asked->partitions) {
        struct committed *committed = offsets_find(topic, partition->partition_index);

        if (partition->error_code != KAFKA_NONE)
            continue; /* the caller has refused it */
        if (!topic_has_partition(known, partition->partition_index)) {
            partition->error_code = KAFKA_UNKNOWN_TOPIC_OR_PARTITION;
        } else if (subscribed) {
            partition->error_code = KAFKA_GROUP_SUBSCRIBED_TO_TOPIC;
        } else if (committed != NULL) {
            offsets_remove(group, topic, committed, turn);
            topic = offsets_of_topic(group, asked->name); /* it goes with its last offset */
        }
    }
}

enum kafka_error group_delete_offsets(struct group *group, struct group_call *call,
                                      struct group_turn *turn)
{
    const struct offset_delete_response *out = call->out;

    if (group->state == GROUP_DEAD)
        return KAFKA_GROUP_ID_NOT_FOUND;
    if (group->state != GROUP_EMPTY && !group_is_of_consumers(group))
        return KAFKA_NON_EMPTY_GROUP;

    struct subscriptions subscriptions = subscriptions_gather(group);

    VECTOR_EACH(topic, &out->topics)
        delete_topic_offsets(group, topic, subscriptions_have(&subscriptions, topic->name), turn);
    VECTOR_FREE(&subscriptions.topics);
    return KAFKA_NONE;
}

enum kafka_error group_delete(struct group *group, struct group_call *call, struct group_turn *turn)
{
    (void)call;
    if (group->state != GROUP_EMPTY || group->pending.count > 0)
        return group->state == GROUP_DEAD ? KAFKA_GROUP_ID_NOT_FOUND : KAFKA_NON_EMPTY_GROUP;
    group_erase(group, turn);
    return KAFKA_NONE;
}

static void describe_member(const struct group *group, const struct member *member,
                            struct arena *arena, struct describe_groups_response_member *out)
{
    out->member_id = arena_copy(arena, member->stored.id);
    out->group_instance_id = arena_copy(arena, member->stored.instance_id);
    out->client_id = arena_copy(arena, member->stored.client_id);
    out->client_host = arena_copy(arena, member->stored.client_host);
    if (group->state == GROUP_STABLE) {
        out->member_metadata = arena_copy(arena, member_subscription(group, member));
        out->member_assignment = arena_copy(arena, member->stored.assignment);
    }
}

enum kafka_error group_describe(struct group *group, struct group_call *call,
                                struct group_turn *turn)
{
    struct describe_groups_response_group *out = call->out;
    size_t count = 0;

    (void)turn;
    out->group_state = slice_of_text(state_names[group->state]);
    out->protocol_type = arena_copy(&call->arena, group->protocol_type);
    if (group->state == GROUP_STABLE)
        out->protocol_data = arena_copy(&call->arena, group->protocol);
    out->members =
        describe_groups_response_member_array_create(&call->arena, HASH_COUNT(group->members));
    TABLE_EACH(member, group->members)
        describe_member(group, member, &call->arena, &out->members.items[count++]);
    return KAFKA_NONE;
}

static bool names_state(struct slice text, const char *name)
{
    while (text.size > 0 && isspace(text.data[0]))
        text = slice_skip(text, 1);
    while (text.size > 0 && isspace(text.data[text.size - 1]))
        text.size--;
    return text.size == strlen(name) && strncasecmp((const char *)text.data, name, text.size) == 0;
}

unsigned group_states_named(struct wire_string_array names)
{
    unsigned states = names.count == 0 ? ~0U : 0;

    VECTOR_EACH(name, &names) {
        for (size_t state = 0; state < COUNT_OF(state_names); state++)
            states |= (unsigned)names_state(*name, state_names[state]) << state;
        progress_report_item();
    }
    return states;
}

enum kafka_error group_list(struct group *group, struct group_call *call, struct group_turn *turn)
{
    struct group_listing **list = call->out;

    (void)turn;
    if (!(*(const unsigned *)call->in & 1U << group->state))
        return KAFKA_NONE;

    struct group_listing *listing = ARENA_NEW(&call->arena, struct group_listing, 1);

    *listing = (struct group_listing){{arena_copy(&call->arena, group->id),
                                       arena_copy(&call->arena, group->protocol_type),
                                       slice_of_text(state_names[group->state])},
                                      *list};
    *list = listing;
    return KAFKA_NONE;
}

size_t group_member_count(const struct group *group)
{
    return HASH_COUNT(group->members);
}
