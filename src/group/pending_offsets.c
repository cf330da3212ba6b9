/*
 * Offsets that were committed in transactions which have not ended. Of two offsets for one
 * partition, the one that is later in the log wins, whichever transaction commits first. That is
 * the one which compaction keeps, so any other rule would give different results after a reload.
 */
#include "internal.h"

void pending_offsets_add(struct group *group, int64_t producer_id,
                         const struct offset_record *offset)
{
    struct pending_offset *pending = NEW(struct pending_offset);

    *pending = (struct pending_offset){
        .producer_id = producer_id, .log_order = ++group->last_log_order, .stored = *offset};
    pending->stored.topic = pending->stored.metadata = slice_of(NULL, 0);
    group->offset_bytes += (int64_t)sizeof(*pending);
    owned_set(&pending->stored.topic, offset->topic, &group->offset_bytes);
    owned_set(&pending->stored.metadata, offset->metadata, &group->offset_bytes);
    TAILQ_INSERT_TAIL(&group->pending_offsets, pending, link);
    group->pending_offset_count++;
}

static void release(struct group *group, struct pending_offset *pending)
{
    TAILQ_REMOVE(&group->pending_offsets, pending, link);
    group->pending_offset_count--;
    group->offset_bytes -= (int64_t)sizeof(*pending);
    owned_clear(&pending->stored.topic, &group->offset_bytes);
    owned_clear(&pending->stored.metadata, &group->offset_bytes);
    free(pending);
}

static int compare_keys(const struct offset_record *a, const struct offset_record *b)
{
    progress_report_item();
    return slice_compare(a->topic, b->topic)
               ?: (a->partition > b->partition) - (a->partition < b->partition);
}

void pending_offsets_remove(struct group *group, const struct offset_record *key)
{
    for (struct pending_offset *pending = TAILQ_FIRST(&group->pending_offsets), *next;
         pending != NULL; pending = next) {
        next = TAILQ_NEXT(pending, link);
        progress_report_item();
        if (key == NULL || compare_keys(&pending->stored, key) == 0)
            release(group, pending);
    }
}

static void commit(struct group *group, const struct pending_offset *pending)
{
    const struct committed_offset *old =
        offsets_find(offsets_of_topic(group, pending->stored.topic), pending->stored.partition);

    if (old == NULL || old->log_order < pending->log_order)
        offsets_set(group, &pending->stored)->log_order = pending->log_order;
}

void group_end_transaction(struct group *group, const struct marker *marker)
{
    for (struct pending_offset *pending = TAILQ_FIRST(&group->pending_offsets), *next;
         pending != NULL; pending = next) {
        next = TAILQ_NEXT(pending, link);
        progress_report(200);
        if (pending->producer_id != marker->txn.producer_id)
            continue;
        if (marker->commits)
            commit(group, pending);
        release(group, pending);
    }
}

static int compare_key_pointers(const void *left, const void *right)
{
    return compare_keys(*(const struct offset_record *const *)left,
                        *(const struct offset_record *const *)right);
}

void pending_offsets_mark_unstable(const struct group *group,
                                   const struct offset_fetch_response_topic_array *topics)
{
    if (group->pending_offset_count == 0)
        return;

    const struct offset_record **keys =
        NEW_ARRAY(const struct offset_record *, group->pending_offset_count);
    const struct pending_offset *pending;
    size_t count = 0;

    TAILQ_FOREACH(pending, &group->pending_offsets, link) {
        keys[count++] = &pending->stored;
        progress_report_item();
    }
    qsort(keys, count, sizeof(const struct offset_record *), compare_key_pointers);
    VECTOR_EACH(topic, topics) {
        VECTOR_EACH(out, &topic->partitions) {
            const struct offset_record *key =
                &(struct offset_record){.topic = topic->name, .partition = out->partition_index};

            if (bsearch(&key, keys, count, sizeof(const struct offset_record *),
                        compare_key_pointers) != NULL)
                *out = offset_fetch_error(out->partition_index, KAFKA_UNSTABLE_OFFSET_COMMIT);
        }
    }
    free(keys);
}
