/* A group's tables of members: by member id, by instance id, and those that are pending. */
#include "internal.h"

struct group_member *member_find(struct group_member *table, struct slice id)
{
    struct group_member *member;

    HASH_FIND(hh, table, id.data, id.size, member);
    return member;
}

struct group_member *member_find_static(const struct group *group, struct slice instance_id)
{
    struct group_member *member = NULL;

    if (instance_id.data != NULL)
        HASH_FIND(by_instance, group->static_members, instance_id.data, instance_id.size, member);
    return member;
}

enum kafka_error member_identify(const struct group *group, struct slice id,
                                 struct slice instance_id, struct group_member **member)
{
    *member =
        instance_id.data ? member_find_static(group, instance_id) : member_find(group->members, id);
    if (*member == NULL)
        return KAFKA_UNKNOWN_MEMBER_ID;
    return slice_equal((*member)->stored.id, id) ? KAFKA_NONE : KAFKA_FENCED_INSTANCE_ID;
}

static void copy_record(struct group *group, struct group_member *member,
                        const struct member_record *record)
{
    struct member_record *stored = &member->stored;

    owned_set(&stored->id, record->id, &group->member_bytes);
    owned_set(&stored->instance_id, record->instance_id, &group->member_bytes);
    owned_set(&stored->client_id, record->client_id, &group->member_bytes);
    owned_set(&stored->client_host, record->client_host, &group->member_bytes);
    owned_set(&stored->assignment, record->assignment, &group->member_bytes);
    stored->session_timeout_ms = record->session_timeout_ms;
    stored->rebalance_timeout_ms = record->rebalance_timeout_ms;
}

static struct group_member *add_to(struct group *group, struct group_member **table,
                                   const struct member_record *record)
{
    struct group_member *member = NEW(struct group_member);

    group->member_bytes += (int64_t)sizeof(*member);
    copy_record(group, member, record);
    HASH_ADD_KEYPTR(hh, *table, member->stored.id.data, member->stored.id.size, member);
    return member;
}

static void remove_from(struct group *group, struct group_member **table,
                        struct group_member *member)
{
    CHECK(*table != NULL && member->join == NULL && member->sync == NULL);
    HASH_DELETE(hh, *table, member);
    copy_record(group, member, &(struct member_record){0});
    group->member_bytes -= (int64_t)sizeof(*member);
    free(member);
}

struct group_member *member_add(struct group *group, const struct member_record *record)
{
    struct group_member *member = add_to(group, &group->members, record);
    struct slice instance_id = member->stored.instance_id;

    if (instance_id.data != NULL)
        HASH_ADD_KEYPTR(by_instance, group->static_members, instance_id.data, instance_id.size,
                        member);
    if (group->leader == NULL)
        group->leader = member;
    return member;
}

void member_rename(struct group *group, struct group_member *member, struct slice id)
{
    HASH_DELETE(hh, group->members, member);
    owned_set(&member->stored.id, id, &group->member_bytes);
    HASH_ADD_KEYPTR(hh, group->members, member->stored.id.data, id.size, member);
}

void member_remove(struct group *group, struct group_member *member)
{
    bool was_leader = member == group->leader;

    member_set_awaits_join(group, member, false);
    member_set_protocols(group, member, (struct join_group_request_protocol_array){0});
    if (member->stored.instance_id.data != NULL) {
        CHECK(group->static_members != NULL);
        HASH_DELETE(by_instance, group->static_members, member);
    }
    remove_from(group, &group->members, member);
    if (was_leader)
        group->leader = group->members;
}

struct group_member *member_add_pending(struct group *group, struct slice id)
{
    return add_to(group, &group->pending_members, &(struct member_record){.id = id});
}

void member_remove_pending(struct group *group, struct group_member *pending)
{
    remove_from(group, &group->pending_members, pending);
}

void members_clear(struct group *group)
{
    TABLE_EACH(member, group->members)
        member_remove(group, member);
    TABLE_EACH(pending, group->pending_members)
        member_remove_pending(group, pending);
}

void member_renew_session(struct group *group, struct group_member *member,
                          const struct group_context *context)
{
    member->deadline_ms = group_wake_by(group, context->now_ms + member->stored.session_timeout_ms);
}

void member_set_awaits_join(struct group *group, struct group_member *member, bool awaits_join)
{
    group->joined_count = group->joined_count + awaits_join - member->awaits_join;
    member->awaits_join = awaits_join;
}
