/* Writes a group's membership to the log, and rebuilds a group from its records. */
#include "internal.h"

int64_t membership_record_bytes(const struct group *group)
{
    size_t size_bytes = group->id.size + group->protocol_type.size + group->protocol.size;

    TABLE_EACH(member, group->members) {
        struct member_record record = member->stored;

        record.subscription = member_subscription(group, member);
        size_bytes += member_record_bytes(&record);
    }
    return (int64_t)size_bytes;
}

void membership_store(struct group *group, struct group_context *context)
{
    struct member_record *stored = NEW_ARRAY(struct member_record, HASH_COUNT(group->members));
    struct group_record record = {
        .group_id = group->id,
        .kind = RECORD_MEMBERSHIP,
        .membership =
            {
                .protocol_type = group->protocol_type,
                .generation = group->generation,
                .protocol = group->protocol,
                .leader = group->leader ? group->leader->stored.id : slice_of(NULL, 0),
                .changed_ms = group->changed_ms,
                .members.items = stored,
            },
    };

    TABLE_EACH(member, group->members) {
        *stored = member->stored;
        stored++->subscription = member_subscription(group, member);
        record.membership.members.count++;
    }
    group_record_add(context->records, &record, context->wall_ms);
    free(record.membership.members.items);
    group->is_stored = true;
}

void group_erase(struct group *group, struct group_context *context)
{
    CHECK(group->state == GROUP_EMPTY);
    offsets_clear(group, context);
    if (group->is_stored)
        group_record_add(context->records,
                         &(struct group_record){
                             .group_id = group->id, .kind = RECORD_MEMBERSHIP, .removed = true},
                         context->wall_ms);
    group->state = GROUP_DEAD;
}

static void restore_membership(struct group *group, const struct membership_record *stored)
{
    members_clear(group);
    group->generation = stored->generation;
    group->changed_ms = stored->changed_ms;
    owned_set(&group->protocol_type, stored->protocol_type, &group->member_bytes);
    owned_set(&group->protocol, stored->protocol, &group->member_bytes);
    VECTOR_EACH(record, &stored->members) {
        /* Only the selected protocol is stored. The member's others are known once it rejoins. */
        struct join_group_request_protocol protocol = {.name = stored->protocol,
                                                       .metadata = record->subscription};
        struct group_member *member = member_add(group, record);

        member_set_protocols(
            group, member,
            (struct join_group_request_protocol_array){.items = &protocol, .count = 1});
        if (slice_equal(record->id, stored->leader))
            group->leader = member;
    }
}

static void restore_offset(struct group *group, const struct group_record *record)
{
    struct committed_topic *topic = offsets_of_topic(group, record->offset.topic);
    struct committed_offset *committed = offsets_find(topic, record->offset.partition);

    if (!record->removed)
        offsets_set(group, &record->offset);
    else if (committed != NULL)
        offsets_remove(group, topic, committed, NULL);
    else
        pending_offsets_remove(group, &record->offset);
}

void group_restore(struct group *group, const struct group_record *record, int64_t producer_id)
{
    if (record->kind == RECORD_OFFSET && producer_id >= 0 && !record->removed) {
        pending_offsets_add(group, producer_id, &record->offset);
    } else if (record->kind == RECORD_OFFSET) {
        restore_offset(group, record);
    } else {
        restore_membership(
            group, record->removed ? &(struct membership_record){.protocol_type = slice_of_text("")}
                                   : &record->membership);
        group->is_stored = !record->removed;
    }
    /* Membership is stored only when a group is Stable or Empty, so no other state is restored. */
    if (group->members != NULL)
        group->state = GROUP_STABLE;
    else if (group->is_stored || group->topics != NULL || group->pending_offset_count > 0)
        group->state = GROUP_EMPTY;
    else
        group->state = GROUP_DEAD;
}
