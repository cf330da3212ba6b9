/* A group's table of offsets, and when they go. */
#include "internal.h"

enum { TOPIC_BYTES = sizeof(struct committed_topic) + TABLE_BYTES };

struct committed_topic *offsets_of_topic(const struct group *group, struct slice name)
{
    struct committed_topic *topic;

    HASH_FIND(hh, group->topics, name.data, name.size, topic);
    return topic;
}

struct committed *offsets_find(const struct committed_topic *topic, int32_t partition)
{
    struct committed *committed = NULL;

    if (topic != NULL)
        HASH_FIND_INT(topic->partitions, &partition, committed);
    return committed;
}

/* The key counts too, since removing the offset takes a record with it. */
static int64_t fixed_bytes(const struct group *group, struct slice topic)
{
    return (int64_t)(sizeof(struct committed) + group->id.size + topic.size);
}

int64_t offset_size_bytes(const struct group *group, const struct offset_record *offset)
{
    return fixed_bytes(group, offset->topic) + (int64_t)offset->metadata.size;
}

static struct committed_topic *add_topic(struct group *group, const struct offset_record *offset)
{
    struct committed_topic *topic = NEW(struct committed_topic);

    group->offset_bytes += TOPIC_BYTES;
    topic->checked_id = offset->topic_id;
    text_set(&topic->name, offset->topic, &group->offset_bytes);
    HASH_ADD_KEYPTR(hh, group->topics, topic->name.data, topic->name.size, topic);
    return topic;
}

struct committed *offsets_set(struct group *group, const struct offset_record *offset)
{
    struct committed_topic *topic = offsets_of_topic(group, offset->topic);

    if (topic == NULL)
        topic = add_topic(group, offset);

    struct committed *committed = offsets_find(topic, offset->partition);

    if (committed == NULL) {
        committed = NEW(struct committed);
        committed->stored.partition = offset->partition;
        group->offset_bytes += fixed_bytes(group, topic->name);
        HASH_ADD_INT(topic->partitions, stored.partition, committed);
    }

    struct slice metadata = committed->stored.metadata;
    /* Idle consumers commit the same offsets again and again, and that is no news to anyone. */
    bool is_news = committed->version == 0 || committed->stored.offset != offset->offset ||
                   !uuid_equal(committed->stored.topic_id, offset->topic_id);

    if (metadata.data == NULL || !slice_equal(metadata, offset->metadata))
        text_set(&metadata, offset->metadata, &group->offset_bytes);
    committed->stored = *offset;
    committed->stored.topic = topic->name;
    committed->stored.metadata = metadata;
    if (!uuid_equal(offset->topic_id, topic->checked_id))
        topic->checked_id = (struct uuid){0};
    committed->stamp = ++group->stamp;
    if (is_news)
        offset_changes_note_commit(group, committed);
    return committed;
}

void offsets_remove(struct group *group, struct committed_topic *topic, struct committed *committed,
                    struct group_turn *turn)
{
    if (turn != NULL)
        group_record_add(
            turn->records,
            &(struct group_record){group->id, RECORD_OFFSET, .removed = true, committed->stored},
            turn->wall_ms);
    pending_remove(group, &committed->stored);
    offset_changes_note_removal(group, committed);
    HASH_DELETE(hh, topic->partitions, committed);
    group->offset_bytes -= fixed_bytes(group, topic->name);
    text_set(&committed->stored.metadata, slice_of(NULL, 0), &group->offset_bytes);
    free(committed);
    if (topic->partitions != NULL)
        return;
    CHECK(group->topics != NULL);
    HASH_DELETE(hh, group->topics, topic);
    group->offset_bytes -= TOPIC_BYTES;
    text_set(&topic->name, slice_of(NULL, 0), &group->offset_bytes);
    free(topic);
}

void offsets_clear(struct group *group, struct group_turn *turn)
{
    pending_remove(group, NULL);
    TABLE_EACH(topic, group->topics)
        TABLE_EACH(committed, topic->partitions)
            offsets_remove(group, topic, committed, turn);
}

static bool is_of(const struct offset_record *offset, const struct topic *topic)
{
    return topic != NULL && uuid_equal(topic->id, offset->topic_id);
}

bool group_has_unknown_topic(const struct group *group, const struct image *image)
{
    TABLE_EACH(topic, group->topics) {
        const struct topic *present = image_find(image, topic->name);

        TABLE_EACH(committed, topic->partitions)
            if (!is_of(&committed->stored, present))
                return true;
    }
    VECTOR_EACH(pending, &group->pending)
        if (!is_of(&pending->stored, image_find(image, pending->stored.topic)))
            return true;
    return false;
}

void group_forget_deleted_topics(struct group *group, struct group_turn *turn)
{
    TABLE_EACH(topic, group->topics) {
        const struct topic *present = image_find(turn->image, topic->name);

        if (present != NULL && uuid_equal(present->id, topic->checked_id))
            continue;
        topic->checked_id = present ? present->id : (struct uuid){0};
        TABLE_EACH(committed, topic->partitions)
            if (!is_of(&committed->stored, present))
                offsets_remove(group, topic, committed, turn);
    }
}

static bool has_expired(const struct group *group, const struct offset_record *offset,
                        const struct group_turn *turn)
{
    bool left_by_members = group->state == GROUP_EMPTY && group->protocol_type.size > 0;
    int64_t used_ms =
        left_by_members ? MAX(offset->commit_ms, group->changed_ms) : offset->commit_ms;

    if (offset->expire_ms != -1)
        return turn->wall_ms >= offset->expire_ms;
    return used_ms <= turn->wall_ms - turn->config->offsets_retention_ms;
}

/* No offset expires while a member may be reading its topic. */
void offsets_expire(struct group *group, struct group_turn *turn)
{
    if (turn->keeps_offsets || group->topics == NULL || group->pending.count > 0 ||
        (group->state != GROUP_EMPTY && group->state != GROUP_STABLE))
        return;

    struct subscriptions subscriptions = subscriptions_gather(group);

    TABLE_EACH(topic, group->topics) {
        if (subscriptions_have(&subscriptions, topic->name))
            continue;
        TABLE_EACH(committed, topic->partitions)
            if (has_expired(group, &committed->stored, turn))
                offsets_remove(group, topic, committed, turn);
    }
    VECTOR_FREE(&subscriptions.topics);
}
