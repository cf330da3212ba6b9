/* Fills a page with the coordinators' changes. It visits one shard after another, and runs there.
 */
#include "millrace/broker/lag_feed.h"

#include "broker/coordinator/internal.h"
#include "millrace/base/bytes.h"

void commit_cursor_pack(byte_vector *out, struct commit_cursor cursor)
{
    pack_i32(out, cursor.coordinator);
    pack_i64(out, (int64_t)cursor.series);
    pack_i64(out, cursor.version);
}

struct commit_cursor commit_cursor_unpack(struct unpacker *in)
{
    struct commit_cursor cursor;

    cursor.coordinator = unpack_i32(in);
    cursor.series = (uint64_t)unpack_i64(in);
    cursor.version = unpack_i64(in);
    return cursor;
}

struct packing {
    byte_vector changes;
    size_t room_bytes;
    struct slice group_id; /* of the last change */
    int64_t version;
};

static bool pack_change(const struct offset_change *change, void *argument)
{
    struct packing *packing = argument;
    byte_vector *out = &packing->changes;

    if (out->count > 0 && slice_equal(packing->group_id, change->group_id)) {
        pack_i16(out, COMMIT_SAME_GROUP);
    } else {
        pack_i16(out, (int16_t)change->group_id.size);
        pack_bytes(out, change->group_id);
    }
    pack_uuid(out, change->topic_id);
    pack_i32(out, change->partition);
    pack_i16(out, change->is_removal);
    pack_i64(out, change->offset);
    packing->group_id = change->group_id;
    packing->version = change->version;
    return out->count < packing->room_bytes;
}

/* A commit need not be durable to show that its records have been read. */
static void pack_coordinator(byte_vector *page, struct coordinator *coordinator,
                             struct commit_cursor cursor)
{
    struct io *io = loop_io(coordinator->shard->loop);

    if (coordinator->first_series == 0) {
        io->random(io, &coordinator->first_series, sizeof(coordinator->first_series));
        coordinator->first_series = coordinator->first_series / 2 + 1;
    }

    uint64_t series = coordinator->first_series + (uint64_t)coordinator->changes.generation;
    struct packing packing = {.room_bytes = COMMIT_PAGE_BYTES - page->count,
                              .version = cursor.series == series ? cursor.version : 0};
    bool is_complete =
        offset_changes_visit(&coordinator->changes, packing.version, pack_change, &packing);

    commit_cursor_pack(page, (struct commit_cursor){.coordinator = cursor.coordinator,
                                                    .series = series,
                                                    .version = packing.version});
    pack_i16(page, is_complete);
    pack_i32(page, (int32_t)packing.changes.count);
    pack_bytes(page, packed(&packing.changes));
    VECTOR_FREE(&packing.changes);
}

static void finish(struct message *message, struct loop *loop)
{
    struct lag_feed *commits = CONTAINER_OF(message, struct lag_feed, message);

    (void)loop;
    commits->done(commits);
}

static void visit_shard(struct message *message, struct loop *loop)
{
    struct lag_feed *commits = CONTAINER_OF(message, struct lag_feed, message);
    const struct node *node = commits->home->node;
    const struct shard *shard = node->shards[commits->shard_index];
    const struct topic *topic = image_find(shard->image, slice_of_text(OFFSETS_TOPIC));
    struct unpacker in = {.rest = commits->cursors};

    /* No broker sends more cursors than there are coordinators. */
    for (int32_t left = topic != NULL ? topic->partition_count : 0;
         left > 0 && in.rest.size >= COMMIT_CURSOR_BYTES && commits->page.count < COMMIT_PAGE_BYTES;
         left--) {
        struct commit_cursor cursor = commit_cursor_unpack(&in);
        struct coordinator *coordinator = coordinator_of_groups(shard, cursor.coordinator);

        if (coordinator != NULL)
            pack_coordinator(&commits->page, coordinator, cursor);
    }
    if (++commits->shard_index < node->config->shard_count &&
        commits->page.count < COMMIT_PAGE_BYTES) {
        loop_send(loop, node->shards[commits->shard_index]->loop, message);
        return;
    }
    message->run = finish;
    loop_send(loop, commits->home->loop, message);
}

void lag_feed_collect(struct lag_feed *commits)
{
    commits->message.run = visit_shard;
    loop_send(commits->home->loop, commits->home->node->shards[0]->loop, &commits->message);
}
