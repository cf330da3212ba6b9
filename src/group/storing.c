/* Between a group and its records in the log. */
#include "internal.h"

void membership_store(struct group *group, struct group_turn *turn)
{
    struct group_record record = {
        group->id, RECORD_MEMBERSHIP,
        .membership = {group->protocol_type,
                       group->generation,
                       group->protocol,
                       group->leader ? group->leader->stored.id : slice_of(NULL, 0),
                       group->changed_ms,
                       {NEW_ARRAY(struct member_record, HASH_COUNT(group->members))}}};
    struct member_record *stored = record.membership.members.items;

    TABLE_EACH(member, group->members) {
        *stored = member->stored;
        stored++->subscription = member_subscription(group, member);
        record.membership.members.count++;
    }
    group_record_add(turn->records, &record, turn->wall_ms);
    free(record.membership.members.items);
    group->is_stored = true;
}

void group_erase(struct group *group, struct group_turn *turn)
{
    offsets_clear(group, turn);
    if (group->is_stored)
        group_record_add(turn->records,
                         &(struct group_record){group->id, RECORD_MEMBERSHIP, .removed = true},
                         turn->wall_ms);
    group->state = GROUP_DEAD;
}

static void restore_membership(struct group *group, const struct membership_record *stored)
{
    members_clear(group);
    group->generation = stored->generation;
    group->changed_ms = stored->changed_ms;
    text_set(&group->protocol_type, stored->protocol_type, &group->member_bytes);
    text_set(&group->protocol, stored->protocol, &group->member_bytes);
    VECTOR_EACH(record, &stored->members) {
        struct join_group_request_protocol offer = {stored->protocol, record->subscription};
        struct member *member = member_add(group, record);

        member_offer(group, member, (struct join_group_request_protocol_array){&offer, 1});
        if (slice_equal(record->id, stored->leader))
            group->leader = member;
    }
}

static void restore_offset(struct group *group, const struct group_record *record)
{
    struct committed_topic *topic = offsets_of_topic(group, record->offset.topic);
    struct committed *committed = offsets_find(topic, record->offset.partition);

    if (!record->removed)
        offsets_set(group, &record->offset);
    else if (committed != NULL)
        offsets_remove(group, topic, committed, NULL);
    else
        pending_remove(group, &record->offset);
}

void group_restore(struct group *group, const struct group_record *record, int64_t producer_id)
{
    if (record->kind == RECORD_OFFSET && producer_id >= 0 && !record->removed) {
        pending_add(group, producer_id, &record->offset);
    } else if (record->kind == RECORD_OFFSET) {
        restore_offset(group, record);
    } else {
        restore_membership(group, record->removed ? &(struct membership_record){slice_of_text("")}
                                                  : &record->membership);
        group->is_stored = !record->removed;
    }
    if (group->members != NULL)
        group->state = GROUP_STABLE;
    else
        group->state = group->is_stored || group->topics != NULL || group->pending.count > 0
                           ? GROUP_EMPTY
                           : GROUP_DEAD;
}
