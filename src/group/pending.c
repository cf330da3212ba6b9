/*
 * Offsets that wait for their transactions. Of two for one partition, the later in the log wins,
 * whichever is committed first, because that is the one which compaction keeps.
 */
#include "internal.h"

static void release(struct group *group, struct pending_offset *pending)
{
    group->offset_bytes -= (int64_t)sizeof(*pending);
    text_set(&pending->stored.topic, slice_of(NULL, 0), &group->offset_bytes);
    text_set(&pending->stored.metadata, slice_of(NULL, 0), &group->offset_bytes);
}

void pending_add(struct group *group, int64_t producer_id, const struct offset_record *offset)
{
    struct pending_offset pending = {producer_id, ++group->stamp, *offset};

    pending.stored.topic = pending.stored.metadata = slice_of(NULL, 0);
    group->offset_bytes += (int64_t)sizeof(pending);
    text_set(&pending.stored.topic, offset->topic, &group->offset_bytes);
    text_set(&pending.stored.metadata, offset->metadata, &group->offset_bytes);
    VECTOR_PUSH(&group->pending, pending);
}

static int compare_places(const void *left, const void *right)
{
    const struct offset_record *a = left, *b = right;

    return slice_compare(a->topic, b->topic)
               ?: (a->partition > b->partition) - (a->partition < b->partition);
}

void pending_remove(struct group *group, const struct offset_record *place)
{
    size_t kept = 0;

    VECTOR_EACH(pending, &group->pending) {
        if (place == NULL || compare_places(&pending->stored, place) == 0)
            release(group, pending);
        else
            group->pending.items[kept++] = *pending;
    }
    if ((group->pending.count = kept) == 0)
        VECTOR_FREE(&group->pending);
}

static void commit(struct group *group, const struct pending_offset *pending)
{
    const struct committed *old =
        offsets_find(offsets_of_topic(group, pending->stored.topic), pending->stored.partition);

    if (old == NULL || old->stamp < pending->stamp)
        offsets_set(group, &pending->stored)->stamp = pending->stamp;
}

void group_end_transaction(struct group *group, const struct marker *marker)
{
    size_t kept = 0;

    VECTOR_EACH(pending, &group->pending) {
        if (pending->producer_id != marker->txn.producer_id) {
            group->pending.items[kept++] = *pending;
            continue;
        }
        if (marker->commits)
            commit(group, pending);
        release(group, pending);
    }
    if ((group->pending.count = kept) == 0)
        VECTOR_FREE(&group->pending);
}

void pending_hide(const struct group *group, const struct offset_fetch_response_topic_array *topics)
{
    size_t count = group->pending.count;

    if (count == 0)
        return;

    struct offset_record *places = NEW_ARRAY(struct offset_record, count);

    for (size_t i = 0; i < count; i++)
        places[i] = group->pending.items[i].stored;
    qsort(places, count, sizeof(*places), compare_places);
    VECTOR_EACH(topic, topics)
        VECTOR_EACH(out, &topic->partitions)
            if (bsearch(&(struct offset_record){topic->name, out->partition_index}, places, count,
                        sizeof(*places), compare_places) != NULL)
                *out = (struct offset_fetch_response_partition){
                    out->partition_index, -1, -1, slice_of_text(""), KAFKA_UNSTABLE_OFFSET_COMMIT};
    free(places);
}
