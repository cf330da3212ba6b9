/* The join phase, which ends in a new generation, and the timeouts that start or end one. */
#include "internal.h"

#include <stdio.h>

/* While only absent static members are left, how soon at most to look for a leader again. */
enum { RETRY_MIN_MS = 100 };

static int64_t rebalance_timeout_ms(const struct group *group)
{
    int64_t longest_ms = 0;

    TABLE_EACH(member, group->members)
        longest_ms = MAX(longest_ms, member->stored.rebalance_timeout_ms);
    return longest_ms;
}

static void end_phase_in(struct group *group, int64_t delay_ms, const struct group_turn *turn)
{
    group->phase_deadline_ms = group_wake_by(group, turn->now_ms + delay_ms);
}

void rebalance_blame(struct group *group, const struct member *member, const char *cause)
{
    if (group->state == GROUP_PREPARING)
        return;
    snprintf(group->culprit, sizeof(group->culprit), "%.*s", SLICE_PRINT(member->stored.id));
    group->cause = cause;
}

void rebalance_expel(struct group *group, struct member *member, const char *cause,
                     struct group_turn *turn)
{
    rebalance_blame(group, member, cause);
    call_answer(&member->join, KAFKA_UNKNOWN_MEMBER_ID, turn);
    call_answer(&member->sync, KAFKA_UNKNOWN_MEMBER_ID, turn);
    member_remove(group, member);
}

void rebalance_describe(const struct group *group, const struct member *member,
                        struct group_call *call)
{
    struct join_group_response *out = call->out;
    struct arena *arena = &call->arena;

    out->generation_id = group->generation;
    out->protocol_type = arena_copy(arena, group->protocol_type);
    out->protocol_name = arena_copy(arena, group->protocol);
    out->leader = arena_copy(arena, group->leader->stored.id);
    out->member_id = arena_copy(arena, member->stored.id);
    if (member != group->leader)
        return;
    out->members = join_group_response_member_array_create(arena, HASH_COUNT(group->members));
    out->members.count = 0;
    TABLE_EACH(each, group->members)
        out->members.items[out->members.count++] = (struct join_group_response_member){
            arena_copy(arena, each->stored.id), arena_copy(arena, each->stored.instance_id),
            arena_copy(arena, member_subscription(group, each))};
}

static void become_empty(struct group *group, struct group_turn *turn)
{
    text_set(&group->protocol, slice_of(NULL, 0), &group->member_bytes);
    group_enter(group, GROUP_EMPTY, turn);
    group->phase_deadline_ms = INT64_MAX;
    membership_store(group, turn);
}

static void announce_generation(struct group *group, struct group_turn *turn)
{
    text_set(&group->protocol, protocols_choose(group), &group->member_bytes);
    group_enter(group, GROUP_COMPLETING, turn);
    end_phase_in(group, rebalance_timeout_ms(group), turn);
    TABLE_EACH(member, group->members) {
        if (member->join != NULL)
            rebalance_describe(group, member, member->join);
        call_answer(&member->join, KAFKA_NONE, turn);
        member_set_joined(group, member, false);
        member_renew_session(group, member, turn);
        member->is_new = false;
        member->owes_sync = true;
    }
}

/* A static member that has not rejoined keeps its place until its session ends, but cannot lead. */
static void end_join_phase(struct group *group, struct group_turn *turn)
{
    group->gathering = false;
    TABLE_EACH(member, group->members)
        if (!member->joined && member->stored.instance_id.data == NULL)
            rebalance_expel(group, member, "did not rejoin", turn);
    TABLE_EACH(member, group->members)
        if (member->joined && !group->leader->joined)
            group->leader = member;
    if (group->members != NULL && !group->leader->joined) {
        end_phase_in(group, MAX(rebalance_timeout_ms(group), RETRY_MIN_MS), turn);
        return;
    }
    group->generation = group->generation == INT32_MAX ? 1 : group->generation + 1;
    if (group->members == NULL)
        become_empty(group, turn);
    else
        announce_generation(group, turn);
}

static void start_join_phase(struct group *group, struct group_turn *turn)
{
    int64_t timeout_ms = rebalance_timeout_ms(group);

    TABLE_EACH(member, group->members) {
        if (member->syncing)
            member_renew_session(group, member, turn);
        call_answer(&member->sync, KAFKA_REBALANCE_IN_PROGRESS, turn);
        member->syncing = member->owes_sync = false;
    }
    group->gathering = group->state == GROUP_EMPTY;
    group->gained_member = false;
    group->gather_until_ms = turn->now_ms + timeout_ms;
    group_enter(group, GROUP_PREPARING, turn);
    end_phase_in(group,
                 group->gathering ? turn->config->group_initial_rebalance_delay_ms : timeout_ms,
                 turn);
}

void rebalance(struct group *group, struct group_turn *turn)
{
    if (group->state != GROUP_PREPARING)
        start_join_phase(group, turn);
    if (!group->gathering && group->joined_count == HASH_COUNT(group->members) &&
        group->invited == NULL)
        end_join_phase(group, turn);
}

static void on_phase_deadline(struct group *group, struct group_turn *turn)
{
    int64_t left_ms = group->gather_until_ms - turn->now_ms;
    size_t count = HASH_COUNT(group->members);

    group->phase_deadline_ms = INT64_MAX;
    if (group->gathering && group->gained_member && left_ms > 0) {
        group->gained_member = false;
        end_phase_in(group, MIN(turn->config->group_initial_rebalance_delay_ms, left_ms), turn);
    } else if (group->state == GROUP_PREPARING) {
        end_join_phase(group, turn);
    } else {
        TABLE_EACH(member, group->members)
            if (member->owes_sync)
                rebalance_expel(group, member, "did not sync in time", turn);
        if (HASH_COUNT(group->members) < count)
            rebalance(group, turn);
    }
}

static bool has_expired(struct group *group, const struct member *member,
                        const struct group_turn *turn)
{
    /* One that waits for an answer cannot heartbeat. Its session starts again with the answer. */
    if (!member->is_new && (member->joined || member->syncing))
        return false;
    if (turn->now_ms >= member->deadline_ms)
        return true;
    group_wake_by(group, member->deadline_ms);
    return false;
}

void rebalance_tick(struct group *group, struct group_turn *turn)
{
    size_t count = HASH_COUNT(group->members);

    TABLE_EACH(invited, group->invited)
        if (has_expired(group, invited, turn))
            member_uninvite(group, invited);
    TABLE_EACH(member, group->members)
        if (has_expired(group, member, turn))
            rebalance_expel(group, member, "missed its heartbeats", turn);
    if (group->state == GROUP_PREPARING || HASH_COUNT(group->members) < count)
        rebalance(group, turn);
    if (turn->now_ms >= group->phase_deadline_ms)
        on_phase_deadline(group, turn);
    group_wake_by(group, group->phase_deadline_ms);
}
