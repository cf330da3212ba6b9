/*
 * The join phase of a rebalance, which ends in a new generation, and the timeouts that start or end
 * a rebalance.
 */
#include "internal.h"

#include <stdio.h>

/* The least time by which a join phase is extended when no member has rejoined to lead it. */
enum { RETRY_MIN_MS = 100 };

static int64_t rebalance_timeout_ms(const struct group *group)
{
    int64_t longest_ms = 0;

    TABLE_EACH(member, group->members)
        longest_ms = MAX(longest_ms, member->stored.rebalance_timeout_ms);
    return longest_ms;
}

static void end_phase_in(struct group *group, int64_t delay_ms, const struct group_context *context)
{
    group->phase_deadline_ms = group_wake_by(group, context->now_ms + delay_ms);
}

void rebalance_note_reason(struct group *group, const struct group_member *member,
                           const char *reason)
{
    if (group->state == GROUP_PREPARING)
        return;
    snprintf(group->rebalance_member_id, sizeof(group->rebalance_member_id), "%.*s",
             SLICE_PRINT(member->stored.id));
    group->rebalance_reason = reason;
}

void rebalance_remove_member(struct group *group, struct group_member *member, const char *reason,
                             struct group_context *context)
{
    rebalance_note_reason(group, member, reason);
    call_answer(&member->join, KAFKA_UNKNOWN_MEMBER_ID, context);
    call_answer(&member->sync, KAFKA_UNKNOWN_MEMBER_ID, context);
    member_remove(group, member);
}

void rebalance_describe_generation(const struct group *group, const struct group_member *member,
                                   struct group_call *call)
{
    struct join_group_response *out = call->join->response;

    out->generation_id = group->generation;
    out->protocol_type = call_copy(call, group->protocol_type);
    out->protocol_name = call_copy(call, group->protocol);
    out->leader = call_copy(call, group->leader->stored.id);
    out->member_id = call_copy(call, member->stored.id);
}

void rebalance_describe(const struct group *group, const struct group_member *member,
                        struct group_call *call)
{
    struct join_group_response_member_array *members = &call->join->response->members;
    size_t count = HASH_COUNT(group->members), next = 0;

    rebalance_describe_generation(group, member, call);
    if (member != group->leader || !call_may_allocate(call, count * sizeof(*members->items)))
        return;
    *members = join_group_response_member_array_create(call->arena, count);
    TABLE_EACH(each, group->members)
        members->items[next++] = (struct join_group_response_member){
            .member_id = call_copy(call, each->stored.id),
            .group_instance_id = call_copy(call, each->stored.instance_id),
            .metadata = call_copy(call, member_subscription(group, each)),
        };
}

static void become_empty(struct group *group, struct group_context *context)
{
    owned_clear(&group->protocol, &group->member_bytes);
    group_enter(group, GROUP_EMPTY, context);
    group->phase_deadline_ms = INT64_MAX;
    membership_store(group, context);
}

static void announce_generation(struct group *group, struct group_context *context)
{
    owned_set(&group->protocol, protocols_select(group), &group->member_bytes);
    group_enter(group, GROUP_COMPLETING, context);
    end_phase_in(group, rebalance_timeout_ms(group), context);
    TABLE_EACH(member, group->members) {
        if (member->join != NULL)
            rebalance_describe(group, member, member->join);
        call_answer(&member->join, KAFKA_NONE, context);
        member_set_awaits_join(group, member, false);
        member_renew_session(group, member, context);
        member->is_new = false;
        member->must_sync = true;
    }
}

/*
 * Removes the dynamic members that have not rejoined, and starts the next generation. A static
 * member that has not rejoined keeps its place until its session ends, but cannot lead.
 */
static void end_join_phase(struct group *group, struct group_context *context)
{
    group->is_in_initial_delay = false;
    TABLE_EACH(member, group->members)
        if (!member->awaits_join && member->stored.instance_id.data == NULL)
            rebalance_remove_member(group, member, "did not rejoin", context);
    TABLE_EACH(member, group->members)
        if (member->awaits_join && !group->leader->awaits_join)
            group->leader = member;
    /* Only absent static members are left, so the phase goes on until one returns or all expire. */
    if (group->members != NULL && !group->leader->awaits_join) {
        end_phase_in(group, MAX(rebalance_timeout_ms(group), RETRY_MIN_MS), context);
        return;
    }
    group->generation = group->generation == INT32_MAX ? 1 : group->generation + 1;
    if (group->members == NULL)
        become_empty(group, context);
    else
        announce_generation(group, context);
}

static void start_join_phase(struct group *group, struct group_context *context)
{
    int64_t timeout_ms = rebalance_timeout_ms(group);

    TABLE_EACH(member, group->members) {
        if (member->awaits_sync)
            member_renew_session(group, member, context);
        call_answer(&member->sync, KAFKA_REBALANCE_IN_PROGRESS, context);
        member->awaits_sync = member->must_sync = false;
    }
    group->is_in_initial_delay = group->state == GROUP_EMPTY;
    group->has_gained_member = false;
    group->initial_delay_limit_ms = context->now_ms + timeout_ms;
    group_enter(group, GROUP_PREPARING, context);
    end_phase_in(group,
                 group->is_in_initial_delay ? context->config->group_initial_rebalance_delay_ms
                                            : timeout_ms,
                 context);
}

void rebalance(struct group *group, struct group_context *context)
{
    if (group->state != GROUP_PREPARING)
        start_join_phase(group, context);
    if (!group->is_in_initial_delay && group->joined_count == HASH_COUNT(group->members) &&
        group->pending_members == NULL)
        end_join_phase(group, context);
}

/* The deadline ends one round of the initial delay, or the join phase, or the time to sync. */
static void on_phase_deadline(struct group *group, struct group_context *context)
{
    int64_t left_ms = group->initial_delay_limit_ms - context->now_ms;
    size_t count = HASH_COUNT(group->members);

    group->phase_deadline_ms = INT64_MAX;
    if (group->is_in_initial_delay && group->has_gained_member && left_ms > 0) {
        group->has_gained_member = false;
        end_phase_in(group, MIN(context->config->group_initial_rebalance_delay_ms, left_ms),
                     context);
    } else if (group->state == GROUP_PREPARING) {
        end_join_phase(group, context);
    } else {
        TABLE_EACH(member, group->members)
            if (member->must_sync)
                rebalance_remove_member(group, member, "did not sync in time", context);
        if (HASH_COUNT(group->members) < count)
            rebalance(group, context);
    }
}

/* If the session has not expired, this asks for a tick at its deadline. */
static bool has_expired(struct group *group, const struct group_member *member,
                        const struct group_context *context)
{
    /*
     * A member cannot heartbeat while it waits for an answer, so its session starts again with that
     * answer. The deadline of a new member limits that very wait, and so it still applies.
     */
    if (!member->is_new && (member->awaits_join || member->awaits_sync))
        return false;
    if (context->now_ms >= member->deadline_ms)
        return true;
    group_wake_by(group, member->deadline_ms);
    return false;
}

void rebalance_tick(struct group *group, struct group_context *context)
{
    size_t count = HASH_COUNT(group->members);

    TABLE_EACH(pending, group->pending_members)
        if (has_expired(group, pending, context))
            member_remove_pending(group, pending);
    TABLE_EACH(member, group->members)
        if (has_expired(group, member, context))
            rebalance_remove_member(group, member, "missed its heartbeats", context);
    if (group->state == GROUP_PREPARING || HASH_COUNT(group->members) < count)
        rebalance(group, context);
    if (context->now_ms >= group->phase_deadline_ms)
        on_phase_deadline(group, context);
    group_wake_by(group, group->phase_deadline_ms);
}
