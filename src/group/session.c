/* What a member does once it has joined: sync, heartbeat and leave. */
#include "internal.h"

static enum kafka_error check_generation(const struct group *group, int32_t generation,
                                         enum kafka_error identity)
{
    return identity == KAFKA_NONE && generation != group->generation ? KAFKA_ILLEGAL_GENERATION
                                                                     : identity;
}

static void tell_assignment(const struct group *group, const struct member *member,
                            struct group_call *call)
{
    struct sync_group_response *out = call->out;

    out->protocol_type = arena_copy(&call->arena, group->protocol_type);
    out->protocol_name = arena_copy(&call->arena, group->protocol);
    out->assignment = arena_copy(&call->arena, member->stored.assignment);
}

static enum kafka_error check_assignments(const struct group *group, struct group_call *call,
                                          const struct group_turn *turn)
{
    const struct sync_group_request *in = call->in;
    int64_t growth_bytes = 0;

    VECTOR_EACH(assignment, &in->assignments)
        growth_bytes += (int64_t)assignment->assignment.size;
    TABLE_EACH(member, group->members)
        growth_bytes -= (int64_t)member->stored.assignment.size;
    if (growth_bytes > 0 && group->member_bytes + growth_bytes > GROUP_MAX_BYTES)
        return call_refuse(call, KAFKA_GROUP_MAX_SIZE_REACHED, "its members would pass 64 MiB");
    return call_check_slack(call, turn, growth_bytes);
}

/* A member that the leader leaves out gets nothing. */
static void assign(struct group *group, const struct sync_group_request *in,
                   struct group_turn *turn)
{
    TABLE_EACH(member, group->members)
        text_set(&member->stored.assignment, slice_of(NULL, 0), &group->member_bytes);
    VECTOR_EACH(assignment, &in->assignments) {
        struct member *member = member_find(group->members, assignment->member_id);

        if (member != NULL)
            text_set(&member->stored.assignment, assignment->assignment, &group->member_bytes);
    }
    group_enter(group, GROUP_STABLE, turn);
    membership_store(group, turn);
    TABLE_EACH(member, group->members) {
        if (member->sync != NULL)
            tell_assignment(group, member, member->sync);
        if (member->syncing)
            member_renew_session(group, member, turn);
        call_answer(&member->sync, KAFKA_NONE, turn);
        member->syncing = false;
    }
}

static bool contradicts(struct slice claimed, struct slice actual)
{
    return claimed.data != NULL && actual.data != NULL && !slice_equal(claimed, actual);
}

enum kafka_error group_sync(struct group *group, struct group_call *call, struct group_turn *turn)
{
    const struct sync_group_request *in = call->in;
    struct member *member;
    enum kafka_error error =
        check_generation(group, in->generation_id,
                         member_identify(group, in->member_id, in->group_instance_id, &member));

    if (error != KAFKA_NONE)
        return error;
    if (contradicts(in->protocol_type, group->protocol_type) ||
        contradicts(in->protocol_name, group->protocol))
        return KAFKA_INCONSISTENT_GROUP_PROTOCOL;
    if (group->state == GROUP_PREPARING)
        return KAFKA_REBALANCE_IN_PROGRESS;

    bool assigns = group->state == GROUP_COMPLETING && member == group->leader;

    if (assigns && (error = check_assignments(group, call, turn)) != KAFKA_NONE)
        return error;
    member->owes_sync = false;
    if (group->state == GROUP_STABLE) {
        member_renew_session(group, member, turn);
        tell_assignment(group, member, call);
        return KAFKA_NONE;
    }
    call_keep(call, &member->sync, turn);
    member->syncing = true;
    if (assigns)
        assign(group, in, turn);
    return KAFKA_NONE;
}

enum kafka_error group_heartbeat(struct group *group, struct group_call *call,
                                 struct group_turn *turn)
{
    const struct heartbeat_request *in = call->in;
    struct member *member;
    enum kafka_error error =
        check_generation(group, in->generation_id,
                         member_identify(group, in->member_id, in->group_instance_id, &member));

    if (error != KAFKA_NONE)
        return error;
    member_renew_session(group, member, turn);
    return group->state == GROUP_PREPARING ? KAFKA_REBALANCE_IN_PROGRESS : KAFKA_NONE;
}

/* An administrator names a static member by its instance id alone. */
static enum kafka_error let_go(struct group *group,
                               const struct leave_group_response_member *leaver,
                               struct group_turn *turn)
{
    struct member *member = member_find(group->invited, leaver->member_id);

    if (member != NULL) {
        member_uninvite(group, member);
        return KAFKA_NONE;
    }

    enum kafka_error error =
        member_identify(group, leaver->member_id, leaver->group_instance_id, &member);

    if (member == NULL || (error != KAFKA_NONE && leaver->member_id.size > 0))
        return error;
    rebalance_expel(group, member, "left", turn);
    return KAFKA_NONE;
}

enum kafka_error group_leave(struct group *group, struct group_call *call, struct group_turn *turn)
{
    const struct leave_group_response *out = call->out;
    size_t count = HASH_COUNT(group->members);

    VECTOR_EACH(leaver, &out->members)
        leaver->error_code = (int16_t)let_go(group, leaver, turn);
    if (group->state == GROUP_PREPARING || HASH_COUNT(group->members) < count)
        rebalance(group, turn);
    return KAFKA_NONE;
}
