/* What a member does once it has joined: SyncGroup, Heartbeat and LeaveGroup. */
#include "internal.h"

/* Finds the member that a request is from, and checks that it knows the present generation. */
static enum kafka_error identify_in_generation(const struct group *group, struct slice id,
                                               struct slice instance_id, int32_t generation,
                                               struct group_member **member)
{
    enum kafka_error error = member_identify(group, id, instance_id, member);

    return error == KAFKA_NONE && generation != group->generation ? KAFKA_ILLEGAL_GENERATION
                                                                  : error;
}

static void describe_assignment(const struct group *group, const struct group_member *member,
                                struct group_call *call)
{
    struct sync_group_response *out = call->sync.response;

    out->protocol_type = call_copy(call, group->protocol_type);
    out->protocol_name = call_copy(call, group->protocol);
    out->assignment = call_copy(call, member->stored.assignment);
}

/* Checks that there is memory for the leader's assignments, and for the record that stores them. */
static enum kafka_error check_assignments(const struct group *group, struct group_call *call,
                                          const struct group_context *context)
{
    const struct sync_group_request *in = call->sync.request;
    int64_t growth_bytes = 0;

    VECTOR_EACH(assignment, &in->assignments)
        growth_bytes += (int64_t)assignment->assignment.size;
    TABLE_EACH(member, group->members)
        growth_bytes -= (int64_t)member->stored.assignment.size;
    if (growth_bytes > 0 && group->member_bytes + growth_bytes > GROUP_MAX_BYTES)
        return call_refuse(call, KAFKA_GROUP_MAX_SIZE_REACHED, "its members would pass 64 MiB");

    enum kafka_error error = call_check_reserved_room(call, context, growth_bytes);

    if (error == KAFKA_NONE &&
        !call_charge_record(call, membership_record_bytes(group) + growth_bytes))
        return KAFKA_COORDINATOR_LOAD_IN_PROGRESS;
    return error;
}

/* Makes the group Stable. A member that the leader has left out gets an empty assignment. */
static void assign(struct group *group, const struct sync_group_request *in,
                   struct group_context *context)
{
    TABLE_EACH(member, group->members)
        owned_clear(&member->stored.assignment, &group->member_bytes);
    VECTOR_EACH(assignment, &in->assignments) {
        struct group_member *member = member_find(group->members, assignment->member_id);

        progress_report(100 + (int64_t)assignment->member_id.size);
        if (member != NULL)
            owned_set(&member->stored.assignment, assignment->assignment, &group->member_bytes);
    }
    group_enter(group, GROUP_STABLE, context);
    membership_store(group, context);
    TABLE_EACH(member, group->members) {
        if (member->sync != NULL)
            describe_assignment(group, member, member->sync);
        if (member->awaits_sync)
            member_renew_session(group, member, context);
        call_answer(&member->sync, KAFKA_NONE, context);
        member->awaits_sync = false;
    }
}

/* Before version 5 a request names no protocol, and so cannot contradict the group. */
static bool contradicts(struct slice claimed, struct slice actual)
{
    return claimed.data != NULL && actual.data != NULL && !slice_equal(claimed, actual);
}

enum kafka_error serve_sync(struct group *group, struct group_call *call,
                            struct group_context *context)
{
    const struct sync_group_request *in = call->sync.request;
    struct group_member *member;
    enum kafka_error error = identify_in_generation(group, in->member_id, in->group_instance_id,
                                                    in->generation_id, &member);

    if (error != KAFKA_NONE)
        return error;
    if (contradicts(in->protocol_type, group->protocol_type) ||
        contradicts(in->protocol_name, group->protocol))
        return KAFKA_INCONSISTENT_GROUP_PROTOCOL;
    if (group->state == GROUP_PREPARING)
        return KAFKA_REBALANCE_IN_PROGRESS;

    bool assigns = group->state == GROUP_COMPLETING && member == group->leader;

    if (assigns && (error = check_assignments(group, call, context)) != KAFKA_NONE)
        return error;
    member->must_sync = false;
    if (group->state == GROUP_STABLE) {
        member_renew_session(group, member, context);
        describe_assignment(group, member, call);
        return KAFKA_NONE;
    }
    call_wait(call, &member->sync, context);
    member->awaits_sync = true;
    if (assigns)
        assign(group, in, context);
    return KAFKA_NONE;
}

enum kafka_error serve_heartbeat(struct group *group, struct group_call *call,
                                 struct group_context *context)
{
    const struct heartbeat_request *in = call->heartbeat;
    struct group_member *member;
    enum kafka_error error = identify_in_generation(group, in->member_id, in->group_instance_id,
                                                    in->generation_id, &member);

    if (error != KAFKA_NONE)
        return error;
    member_renew_session(group, member, context);
    return group->state == GROUP_PREPARING ? KAFKA_REBALANCE_IN_PROGRESS : KAFKA_NONE;
}

static enum kafka_error remove_leaver(struct group *group,
                                      const struct leave_group_response_member *leaver,
                                      struct group_context *context)
{
    struct group_member *member = member_find(group->pending_members, leaver->member_id);

    if (member != NULL) {
        member_remove_pending(group, member);
        return KAFKA_NONE;
    }

    enum kafka_error error =
        member_identify(group, leaver->member_id, leaver->group_instance_id, &member);

    /* An administrator may name a static member by its instance id alone, with no member id. */
    if (member == NULL || (error != KAFKA_NONE && leaver->member_id.size > 0))
        return error;
    rebalance_remove_member(group, member, "left", context);
    return KAFKA_NONE;
}

enum kafka_error serve_leave(struct group *group, struct group_call *call,
                             struct group_context *context)
{

    size_t count = HASH_COUNT(group->members);

    VECTOR_EACH(leaver, &call->leave) {
        leaver->error_code = (int16_t)remove_leaver(group, leaver, context);
        progress_report(100 + (int64_t)(leaver->member_id.size + leaver->group_instance_id.size));
    }
    /* A pending member that has left may have been all that the join phase was waiting for. */
    if (group->state == GROUP_PREPARING || HASH_COUNT(group->members) < count)
        rebalance(group, context);
    return KAFKA_NONE;
}
