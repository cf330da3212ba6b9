/* A group's tables of members. */
#include "internal.h"

static const struct slice none;

struct member *member_find(struct member *table, struct slice id)
{
    struct member *member;

    HASH_FIND(hh, table, id.data, id.size, member);
    return member;
}

struct member *member_find_static(const struct group *group, struct slice instance_id)
{
    struct member *member = NULL;

    if (instance_id.data != NULL)
        HASH_FIND(by_instance, group->instances, instance_id.data, instance_id.size, member);
    return member;
}

enum kafka_error member_identify(const struct group *group, struct slice id,
                                 struct slice instance_id, struct member **member)
{
    *member =
        instance_id.data ? member_find_static(group, instance_id) : member_find(group->members, id);
    if (*member == NULL)
        return KAFKA_UNKNOWN_MEMBER_ID;
    return slice_equal((*member)->stored.id, id) ? KAFKA_NONE : KAFKA_FENCED_INSTANCE_ID;
}

static void copy_record(struct group *group, struct member *member,
                        const struct member_record *record)
{
    struct member_record *stored = &member->stored;

    text_set(&stored->id, record->id, &group->member_bytes);
    text_set(&stored->instance_id, record->instance_id, &group->member_bytes);
    text_set(&stored->client_id, record->client_id, &group->member_bytes);
    text_set(&stored->client_host, record->client_host, &group->member_bytes);
    text_set(&stored->assignment, record->assignment, &group->member_bytes);
    stored->session_timeout_ms = record->session_timeout_ms;
    stored->rebalance_timeout_ms = record->rebalance_timeout_ms;
}

static struct member *add_to(struct group *group, struct member **table,
                             const struct member_record *record)
{
    struct member *member = NEW(struct member);

    group->member_bytes += (int64_t)sizeof(*member);
    copy_record(group, member, record);
    HASH_ADD_KEYPTR(hh, *table, member->stored.id.data, member->stored.id.size, member);
    return member;
}

static void remove_from(struct group *group, struct member **table, struct member *member)
{
    CHECK(*table != NULL && member->join == NULL && member->sync == NULL);
    HASH_DELETE(hh, *table, member);
    copy_record(group, member, &(struct member_record){none});
    group->member_bytes -= (int64_t)sizeof(*member);
    free(member);
}

struct member *member_add(struct group *group, const struct member_record *record)
{
    struct member *member = add_to(group, &group->members, record);
    struct slice instance_id = member->stored.instance_id;

    if (instance_id.data != NULL)
        HASH_ADD_KEYPTR(by_instance, group->instances, instance_id.data, instance_id.size, member);
    if (group->leader == NULL)
        group->leader = member;
    return member;
}

void member_rename(struct group *group, struct member *member, struct slice id)
{
    HASH_DELETE(hh, group->members, member);
    text_set(&member->stored.id, id, &group->member_bytes);
    HASH_ADD_KEYPTR(hh, group->members, member->stored.id.data, id.size, member);
}

void member_remove(struct group *group, struct member *member)
{
    bool led = member == group->leader;

    member_set_joined(group, member, false);
    member_offer(group, member, (struct join_group_request_protocol_array){0});
    if (member->stored.instance_id.data != NULL) {
        CHECK(group->instances != NULL);
        HASH_DELETE(by_instance, group->instances, member);
    }
    remove_from(group, &group->members, member);
    if (led)
        group->leader = group->members;
}

struct member *member_invite(struct group *group, struct slice id)
{
    return add_to(group, &group->invited, &(struct member_record){id});
}

void member_uninvite(struct group *group, struct member *invited)
{
    remove_from(group, &group->invited, invited);
}

void members_clear(struct group *group)
{
    TABLE_EACH(member, group->members)
        member_remove(group, member);
    TABLE_EACH(invited, group->invited)
        member_uninvite(group, invited);
}

void member_renew_session(struct group *group, struct member *member, const struct group_turn *turn)
{
    member->deadline_ms = group_wake_by(group, turn->now_ms + member->stored.session_timeout_ms);
}

void member_set_joined(struct group *group, struct member *member, bool joined)
{
    group->joined_count = group->joined_count + joined - member->joined;
    member->joined = joined;
}
