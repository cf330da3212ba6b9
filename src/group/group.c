/* A group's life, and the calls that pass through it. */
#include "internal.h"

/* With the tables that a group in use has. */
enum { GROUP_BYTES = sizeof(struct group) + 3 * (size_t)TABLE_BYTES };

void text_set(struct slice *owned, struct slice text, int64_t *total_bytes)
{
    void *copy = text.data ? memcpy(memory_allocate(text.size + 1), text.data, text.size) : NULL;

    *total_bytes += (int64_t)text.size - (int64_t)owned->size;
    free((void *)owned->data);
    *owned = slice_of(copy, text.size);
}

struct group *group_create(struct slice id)
{
    struct group *group = NEW(struct group);

    text_set(&group->id, id, &group->offset_bytes);
    text_set(&group->protocol_type, slice_of_text(""), &group->member_bytes);
    group->wake_ms = group->phase_deadline_ms = group->expiry_check_ms = INT64_MAX;
    return group;
}

void group_track_offsets(struct group *group, struct offset_changes *changes)
{
    CHECK(changes == NULL || group->topics == NULL);
    group->changes = changes;
}

void group_destroy(struct group *group)
{
    members_clear(group);
    offsets_clear(group, NULL);
    text_set(&group->id, slice_of(NULL, 0), &group->offset_bytes);
    text_set(&group->protocol_type, slice_of(NULL, 0), &group->member_bytes);
    text_set(&group->protocol, slice_of(NULL, 0), &group->member_bytes);
    CHECK(group->member_bytes == 0 && group->offset_bytes == 0);
    free(group);
}

struct slice group_id(const struct group *group)
{
    return group->id;
}

bool group_is_dead(const struct group *group)
{
    return group->state == GROUP_DEAD;
}

int64_t group_size_bytes(const struct group *group)
{
    return GROUP_BYTES + group->member_bytes + group->offset_bytes;
}

struct group_outcome group_outcome(const struct group *group)
{
    if (group->cause == NULL || (group->state != GROUP_STABLE && group->state != GROUP_EMPTY))
        return (struct group_outcome){0};
    return (struct group_outcome){group->generation, HASH_COUNT(group->members), group->culprit,
                                  group->cause};
}

int64_t group_wake_ms(const struct group *group)
{
    return group->wake_ms;
}

int64_t group_wake_by(struct group *group, int64_t time_ms)
{
    group->wake_ms = MIN(group->wake_ms, time_ms);
    return time_ms;
}

static void plan_expiry_check(struct group *group, const struct group_turn *turn)
{
    int64_t interval_ms = MIN(turn->config->offsets_retention_check_interval_ms, INT32_MAX);

    group->expiry_check_ms = group_wake_by(group, turn->now_ms + interval_ms);
}

void group_enter(struct group *group, enum group_state state, const struct group_turn *turn)
{
    if (group->state == GROUP_DEAD)
        plan_expiry_check(group, turn);
    group->state = state;
    group->changed_ms = turn->wall_ms;
}

void call_answer(struct group_call **slot, enum kafka_error error, struct group_turn *turn)
{
    struct group_call *call = *slot;

    if (call == NULL)
        return;
    group_withdraw(call);
    call->error = error;
    TAILQ_INSERT_TAIL(&turn->answered, call, link);
}

void call_keep(struct group_call *call, struct group_call **slot, struct group_turn *turn)
{
    call_answer(slot, KAFKA_REBALANCE_IN_PROGRESS, turn);
    *slot = call;
    call->waiting = slot;
    call->kept = true;
}

bool group_withdraw(struct group_call *call)
{
    if (call->waiting == NULL)
        return false;
    *call->waiting = NULL;
    call->waiting = NULL;
    return true;
}

static void withdraw_into(struct group_call *call, struct group_call_list *calls)
{
    if (call != NULL && group_withdraw(call))
        TAILQ_INSERT_TAIL(calls, call, link);
}

void group_withdraw_all(struct group *group, struct group_call_list *calls)
{
    TABLE_EACH(member, group->members) {
        withdraw_into(member->join, calls);
        withdraw_into(member->sync, calls);
    }
}

enum kafka_error call_refuse(struct group_call *call, enum kafka_error error, const char *problem)
{
    call->problem = problem;
    return error;
}

enum kafka_error call_check_slack(struct group_call *call, const struct group_turn *turn,
                                  int64_t growth_bytes)
{
    if (growth_bytes <= MAX(turn->room_bytes, 0))
        return KAFKA_NONE;
    return call_refuse(call, KAFKA_COORDINATOR_NOT_AVAILABLE,
                       "groups have all of group.max.memory.bytes; delete some, or raise it");
}

enum kafka_error call_check_room(const struct group *group, struct group_call *call,
                                 const struct group_turn *turn, int64_t growth_bytes)
{
    if (group->state == GROUP_DEAD)
        growth_bytes += group_size_bytes(group);
    return call_check_slack(call, turn, growth_bytes > 0 ? growth_bytes + turn->slack_bytes : 0);
}

void group_serve(struct group *group, struct group_call *call, struct group_turn *turn)
{
    enum kafka_error error = call->serve(group, call, turn);

    if (!call->kept)
        call_answer(&call, error, turn);
}

void group_tick(struct group *group, struct group_turn *turn)
{
    group->wake_ms = INT64_MAX;
    rebalance_tick(group, turn);
    if (turn->now_ms >= group->expiry_check_ms) {
        offsets_expire(group, turn);
        if (group->state == GROUP_EMPTY && group->topics == NULL && group->invited == NULL &&
            group->pending.count == 0)
            group_erase(group, turn);
        plan_expiry_check(group, turn);
    }
    group_wake_by(group, group->expiry_check_ms);
    /* A tick visits every member, so a large group takes its timeouts in bunches. */
    group->wake_ms =
        MAX(group->wake_ms,
            turn->now_ms + 1 + (HASH_COUNT(group->members) + HASH_COUNT(group->invited)) / 16);
}

void group_resume(struct group *group, struct group_turn *turn)
{
    plan_expiry_check(group, turn);
    TABLE_EACH(member, group->members)
        member_renew_session(group, member, turn);
    group_forget_deleted_topics(group, turn);
}

/* Takes one character off UTF-8 text. What a stray byte gives does not matter, if it is always the
 * same. */
static uint32_t take_character(struct slice *text)
{
    size_t size =
        MIN((size_t)clamp(__builtin_clz(~((uint32_t)text->data[0] << 24)), 1, 4), text->size);
    uint32_t character = size == 1 ? text->data[0] : text->data[0] & (0xffU >> (size + 1));

    for (size_t i = 1; i < size; i++)
        character = character << 6 | (text->data[i] & 0x3fU);
    *text = slice_skip(*text, size);
    return character;
}

/* Java's String.hashCode, which runs over UTF-16. */
int32_t group_partition(struct slice id, int32_t partition_count)
{
    uint32_t hash = 0;

    while (id.size > 0) {
        uint32_t character = take_character(&id);

        if (character > 0xffff) {
            hash = 31 * hash + 0xd800 + ((character - 0x10000) >> 10);
            character = 0xdc00 + (character & 0x3ff);
        }
        hash = 31 * hash + character;
    }
    return (int32_t)((hash > INT32_MAX ? -hash : hash) & INT32_MAX) % partition_count;
}
