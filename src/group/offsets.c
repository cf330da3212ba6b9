/*
 * A group's table of committed offsets, and their removal when they expire or their topic is
 * deleted.
 */
#include "internal.h"

enum { TOPIC_BYTES = sizeof(struct committed_topic) + TABLE_BYTES };

struct committed_topic *offsets_of_topic(const struct group *group, struct slice name)
{
    struct committed_topic *topic;

    HASH_FIND(hh, group->topics, name.data, name.size, topic);
    return topic;
}

struct committed_offset *offsets_find(const struct committed_topic *topic, int32_t partition)
{
    struct committed_offset *committed = NULL;

    if (topic != NULL)
        HASH_FIND_INT(topic->partitions, &partition, committed);
    return committed;
}

/*
 * The group's id and the topic's name are not stored with each offset, but they are counted.
 * Removing the offset writes a tombstone that holds both, so this also bounds the memory for those.
 */
static int64_t fixed_bytes(const struct group *group, struct slice topic)
{
    return (int64_t)(sizeof(struct committed_offset) + group->id.size + topic.size);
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
    owned_set(&topic->name, offset->topic, &group->offset_bytes);
    HASH_ADD_KEYPTR(hh, group->topics, topic->name.data, topic->name.size, topic);
    return topic;
}

struct committed_offset *offsets_set(struct group *group, const struct offset_record *offset)
{
    struct committed_topic *topic = offsets_of_topic(group, offset->topic);

    if (topic == NULL)
        topic = add_topic(group, offset);

    struct committed_offset *committed = offsets_find(topic, offset->partition);

    if (committed == NULL) {
        committed = NEW(struct committed_offset);
        committed->stored.partition = offset->partition;
        group->offset_bytes += fixed_bytes(group, topic->name);
        HASH_ADD_INT(topic->partitions, stored.partition, committed);
    }

    struct slice metadata = committed->stored.metadata;
    /* Idle consumers commit the same offsets repeatedly. Such commits are not listed as changes. */
    bool has_changed = committed->version == 0 || committed->stored.offset != offset->offset ||
                       !uuid_equal(committed->stored.topic_id, offset->topic_id);

    if (metadata.data == NULL || !slice_equal(metadata, offset->metadata))
        owned_set(&metadata, offset->metadata, &group->offset_bytes);
    committed->stored = *offset;
    committed->stored.topic = topic->name;
    committed->stored.metadata = metadata;
    if (!uuid_equal(offset->topic_id, topic->checked_id))
        topic->checked_id = (struct uuid){0};
    committed->log_order = ++group->last_log_order;
    if (has_changed)
        offset_changes_note_commit(group, committed);
    return committed;
}

void offsets_remove(struct group *group, struct committed_topic *topic,
                    struct committed_offset *committed, struct group_context *context)
{
    if (context != NULL)
        group_record_add(context->records,
                         &(struct group_record){.group_id = group->id,
                                                .kind = RECORD_OFFSET,
                                                .removed = true,
                                                .offset = committed->stored},
                         context->wall_ms);
    pending_offsets_remove(group, &committed->stored);
    offset_changes_note_removal(group, committed);
    HASH_DELETE(hh, topic->partitions, committed);
    group->offset_bytes -= fixed_bytes(group, topic->name);
    owned_clear(&committed->stored.metadata, &group->offset_bytes);
    free(committed);
    if (topic->partitions != NULL)
        return;
    CHECK(group->topics != NULL);
    HASH_DELETE(hh, group->topics, topic);
    group->offset_bytes -= TOPIC_BYTES;
    owned_clear(&topic->name, &group->offset_bytes);
    free(topic);
}

void offsets_clear(struct group *group, struct group_context *context)
{
    pending_offsets_remove(group, NULL);
    TABLE_EACH(topic, group->topics)
        TABLE_EACH(committed, topic->partitions)
            offsets_remove(group, topic, committed, context);
}

/* Ids are compared, because a topic may have been deleted and created again under its name. */
static bool is_of_topic(const struct offset_record *offset, const struct topic *topic)
{
    return topic != NULL && uuid_equal(topic->id, offset->topic_id);
}

bool group_has_unknown_topic(const struct group *group, const struct image *image)
{
    TABLE_EACH(topic, group->topics) {
        const struct topic *present = image_find(image, topic->name);

        TABLE_EACH(committed, topic->partitions)
            if (!is_of_topic(&committed->stored, present))
                return true;
    }

    const struct pending_offset *pending;

    TAILQ_FOREACH(pending, &group->pending_offsets, link) {
        if (!is_of_topic(&pending->stored, image_find(image, pending->stored.topic)))
            return true;
        progress_report_item();
    }
    return false;
}

void group_forget_deleted_topics(struct group *group, struct group_context *context)
{
    TABLE_EACH(topic, group->topics) {
        const struct topic *present = image_find(context->image, topic->name);

        if (present != NULL && uuid_equal(present->id, topic->checked_id))
            continue;
        topic->checked_id = present ? present->id : (struct uuid){0};
        TABLE_EACH(committed, topic->partitions)
            if (!is_of_topic(&committed->stored, present))
                offsets_remove(group, topic, committed, context);
    }
}

/* If members have left the group Empty, retention counts from then at the earliest (KIP-211). */
static bool has_expired(const struct group *group, const struct offset_record *offset,
                        const struct group_context *context)
{
    bool left_by_members = group->state == GROUP_EMPTY && group->protocol_type.size > 0;
    int64_t used_ms =
        left_by_members ? MAX(offset->commit_ms, group->changed_ms) : offset->commit_ms;

    if (offset->expire_ms != -1)
        return context->wall_ms >= offset->expire_ms;
    return used_ms <= context->wall_ms - context->config->offsets_retention_ms;
}

/*
 * No offset expires while a member subscribes to its topic. None at all does during a rebalance,
 * when subscriptions are in flux, or while a transaction has offsets pending.
 */
void offsets_expire(struct group *group, struct group_context *context)
{
    if (context->suspends_expiry || group->topics == NULL || group->pending_offset_count > 0 ||
        (group->state != GROUP_EMPTY && group->state != GROUP_STABLE))
        return;

    struct subscriptions subscriptions = subscriptions_gather(group, context->image);

    TABLE_EACH(topic, group->topics) {
        if (subscriptions_have(&subscriptions, topic->name))
            continue;
        TABLE_EACH(committed, topic->partitions)
            if (has_expired(group, &committed->stored, context))
                offsets_remove(group, topic, committed, context);
    }
    subscriptions_free(&subscriptions);
}
