/* A group's life cycle: its creation, its state, its timer, and the partition that stores it. */
#include "internal.h"

/* A group in use has tables of members, protocols and topics. */
enum { GROUP_BYTES = sizeof(struct group) + 3 * (size_t)TABLE_BYTES };

void owned_set(struct slice *owned, struct slice bytes, int64_t *total_bytes)
{
    void *copy = NULL;

    if (bytes.data != NULL)
        copy = progress_copy(memory_allocate(bytes.size + 1), bytes.data, bytes.size);
    owned_clear(owned, total_bytes);
    *total_bytes += (int64_t)bytes.size;
    *owned = slice_of(copy, bytes.size);
}

void owned_clear(struct slice *owned, int64_t *total_bytes)
{
    *total_bytes -= (int64_t)owned->size;
    free((void *)owned->data);
    *owned = slice_of(NULL, 0);
}

struct group *group_create(struct slice id)
{
    struct group *group = NEW(struct group);

    owned_set(&group->id, id, &group->offset_bytes);
    owned_set(&group->protocol_type, slice_of_text(""), &group->member_bytes);
    TAILQ_INIT(&group->pending_offsets);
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
    owned_clear(&group->id, &group->offset_bytes);
    owned_clear(&group->protocol_type, &group->member_bytes);
    owned_clear(&group->protocol, &group->member_bytes);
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

size_t group_member_count(const struct group *group)
{
    return HASH_COUNT(group->members);
}

int64_t group_size_bytes(const struct group *group)
{
    return GROUP_BYTES + group->member_bytes + group->offset_bytes;
}

struct group_rebalance group_last_rebalance(const struct group *group)
{
    if (group->rebalance_reason == NULL ||
        (group->state != GROUP_STABLE && group->state != GROUP_EMPTY))
        return (struct group_rebalance){0};
    return (struct group_rebalance){.generation = group->generation,
                                    .member_count = HASH_COUNT(group->members),
                                    .member_id = group->rebalance_member_id,
                                    .reason = group->rebalance_reason};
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

static void plan_expiry_check(struct group *group, const struct group_context *context)
{
    int64_t interval_ms = MIN(context->config->offsets_retention_check_interval_ms, INT32_MAX);

    group->expiry_check_ms = group_wake_by(group, context->now_ms + interval_ms);
}

void group_enter(struct group *group, enum group_state state, const struct group_context *context)
{
    if (group->state == GROUP_DEAD)
        plan_expiry_check(group, context);
    group->state = state;
    group->changed_ms = context->wall_ms;
    CHECK(state != GROUP_DEAD && (state != GROUP_EMPTY || group->members == NULL));
    CHECK((state != GROUP_COMPLETING && state != GROUP_STABLE) ||
          (group->leader != NULL && group->protocol.data != NULL));
}

int64_t group_tick_work_bytes(const struct group *group, int64_t now_ms)
{
    return group->member_bytes + (now_ms >= group->expiry_check_ms ? group->offset_bytes : 0);
}

void group_tick(struct group *group, struct group_context *context)
{
    /* Each deadline that has not yet passed sets the time of the next tick again. */
    group->wake_ms = INT64_MAX;
    rebalance_tick(group, context);
    if (context->now_ms >= group->expiry_check_ms) {
        offsets_expire(group, context);
        if (group->state == GROUP_EMPTY && group->topics == NULL &&
            group->pending_members == NULL && group->pending_offset_count == 0)
            group_erase(group, context);
        plan_expiry_check(group, context);
    }
    group_wake_by(group, group->expiry_check_ms);
    /* A tick visits every member. To bound that cost, a larger group waits longer between ticks. */
    group->wake_ms = MAX(
        group->wake_ms, context->now_ms + 1 +
                            (HASH_COUNT(group->members) + HASH_COUNT(group->pending_members)) / 16);
}

void group_resume(struct group *group, struct group_context *context)
{
    plan_expiry_check(group, context);
    TABLE_EACH(member, group->members)
        member_renew_session(group, member, context);
    group_forget_deleted_topics(group, context);
}

/*
 * Takes one character off UTF-8 text. Invalid text yields arbitrary characters, but always the same
 * ones, so every broker still finds the same partition.
 */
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

/* Kafka takes the absolute value of Java's String.hashCode, which is defined over UTF-16. */
int32_t group_partition(struct slice id, int32_t partition_count)
{
    uint32_t hash = 0;

    while (id.size > 0) {
        uint32_t character = take_character(&id);

        /* Such a character is a surrogate pair in UTF-16. */
        if (character > 0xffff) {
            hash = 31 * hash + 0xd800 + ((character - 0x10000) >> 10);
            character = 0xdc00 + (character & 0x3ff);
        }
        hash = 31 * hash + character;
    }
    return (int32_t)((hash > INT32_MAX ? -hash : hash) & INT32_MAX) % partition_count;
}
