/*
 * Fills a page with the changes at this broker's coordinators. The feed is a message that goes
 * from one shard to the next, and is added to on each, until the page is full or all are
 * visited.
 */
#include "millrace/broker/lag_feed.h"

#include "broker/coordinators.h"
#include "millrace/base/bytes.h"

void lag_cursor_pack(byte_vector *out, struct lag_cursor cursor)
{
    pack_i32(out, cursor.coordinator);
    pack_i64(out, (int64_t)cursor.series);
    pack_i64(out, cursor.version);
}

struct lag_cursor lag_cursor_unpack(struct unpacker *in)
{
    struct lag_cursor cursor;

    cursor.coordinator = unpack_i32(in);
    cursor.series = (uint64_t)unpack_i64(in);
    cursor.version = unpack_i64(in);
    return cursor;
}

struct change_packer {
    byte_vector changes;
    size_t room_bytes;
    struct slice group_id; /* of the last change */
    int64_t version;
};

/* Returns whether there is room for another. */
static bool pack_change(const struct offset_change *change, void *argument)
{
    struct change_packer *packer = argument;
    byte_vector *out = &packer->changes;

    if (out->count > 0 && slice_equal(packer->group_id, change->group_id)) {
        pack_i16(out, LAG_SAME_GROUP);
    } else {
        pack_i16(out, (int16_t)change->group_id.size);
        pack_bytes(out, change->group_id);
    }
    pack_uuid(out, change->topic_id);
    pack_i32(out, change->partition);
    pack_i16(out, change->is_removal);
    pack_i64(out, change->offset);
    packer->group_id = change->group_id;
    packer->version = change->version;
    return out->count < packer->room_bytes;
}

/*
 * Packs nothing unless the cursor's coordinator is on this shard. Commits that are not durable yet
 * are included, since they show just as well that the records have been read.
 */
static void pack_coordinator(byte_vector *page, const struct shard *shard, struct lag_cursor cursor)
{
    uint64_t series;
    const struct offset_changes *changes =
        coordinator_offset_changes(shard, cursor.coordinator, &series);

    if (changes == NULL)
        return;

    struct change_packer packer = {.room_bytes = LAG_PAGE_BYTES - page->count,
                                   .version = cursor.series == series ? cursor.version : 0};
    bool is_complete = offset_changes_visit(changes, packer.version, pack_change, &packer);

    lag_cursor_pack(page, (struct lag_cursor){.coordinator = cursor.coordinator,
                                              .series = series,
                                              .version = packer.version});
    pack_i16(page, is_complete);
    pack_i32(page, (int32_t)packer.changes.count);
    pack_bytes(page, packed(&packer.changes));
    VECTOR_FREE(&packer.changes);
}

static void finish(struct message *message, struct loop *loop)
{
    struct lag_feed *feed = CONTAINER_OF(message, struct lag_feed, message);

    (void)loop;
    feed->done(feed);
}

static void visit_shard(struct message *message, struct loop *loop)
{
    struct lag_feed *feed = CONTAINER_OF(message, struct lag_feed, message);
    const struct node *node = feed->home->node;
    const struct shard *shard = node->shards[feed->shard_index];
    const struct topic *topic = image_find(shard->image, slice_of_text(OFFSETS_TOPIC));
    struct unpacker in = {.rest = feed->cursors};

    /* A broker sends one cursor for each coordinator at most, so any further ones are ignored. */
    for (int32_t left = topic != NULL ? topic->partition_count : 0;
         left > 0 && in.rest.size >= LAG_CURSOR_BYTES && feed->page.count < LAG_PAGE_BYTES; left--)
        pack_coordinator(&feed->page, shard, lag_cursor_unpack(&in));
    if (++feed->shard_index < node->config->shard_count && feed->page.count < LAG_PAGE_BYTES) {
        loop_send(loop, node->shards[feed->shard_index]->loop, message);
        return;
    }
    message->run = finish;
    loop_send(loop, feed->home->loop, message);
}

void lag_feed_collect(struct lag_feed *feed)
{
    CHECK(loop_is_current(feed->home->loop));
    feed->message.run = visit_shard;
    loop_send(feed->home->loop, feed->home->node->shards[0]->loop, &feed->message);
}
