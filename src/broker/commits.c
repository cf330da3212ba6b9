/* Visits the coordinators one at a time, so that no shard is kept long. */
#include "millrace/broker/commits.h"

#include "internal.h"
#include "millrace/base/bytes.h"

struct packing {
    const struct image *image;
    struct commits *commits;
    int32_t count;
};

static void pack_offset(const struct offset_record *offset, void *argument)
{
    struct packing *packing = argument;
    const struct topic *topic = image_find(packing->image, offset->topic);
    byte_vector *out = &packing->commits->packed;

    if (!topic_has_partition(topic, offset->partition) ||
        !uuid_equal(topic->id, offset->topic_id) ||
        partition_entry(topic->partitions[offset->partition].state, packing->commits->broker_id) ==
            NULL)
        return;
    pack_uuid(out, topic->id);
    pack_i32(out, offset->partition);
    pack_i64(out, offset->offset);
    packing->count++;
}

static enum kafka_error pack_group(struct group *group, struct group_call *call,
                                   struct group_turn *turn)
{
    struct packing packing = {turn->image, call->out};
    byte_vector *out = &packing.commits->packed;
    size_t start = out->count;

    pack_i16(out, (int16_t)group_id(group).size);
    pack_bytes(out, group_id(group));
    pack_i32(out, 0);

    size_t count_at = out->count - sizeof(int32_t);

    group_visit_offsets(group, pack_offset, &packing);
    store_i32(out->items + count_at, packing.count);
    if (packing.count == 0)
        out->count = start;
    return KAFKA_NONE;
}

static void visit_next(struct message *message, struct loop *loop);

static void on_answered(struct coordinator_call *call)
{
    struct commits *commits = CONTAINER_OF(call, struct commits, call);
    byte_vector *out = &commits->packed;

    if (call->call.error != KAFKA_NONE)
        out->count = commits->start;
    else
        store_i32(out->items + commits->start + sizeof(int32_t),
                  (int32_t)(out->count - commits->start - 2 * sizeof(int32_t)));
    commits->message.run = visit_next;
    loop_send(commits->owner->loop, commits->home->loop, &commits->message);
}

/* A commit need not be durable to show that its records have been read. */
static void ask_on_owner(struct message *message, struct loop *loop)
{
    struct commits *commits = CONTAINER_OF(message, struct commits, message);

    (void)loop;
    commits->start = commits->packed.count;
    pack_i32(&commits->packed, commits->id.partition);
    pack_i32(&commits->packed, 0);
    commits->call =
        (struct coordinator_call){{pack_group, .out = commits}, .needs_no_disk = true, on_answered};
    coordinator_serve(commits->owner, commits->id, &commits->call);
}

static void visit_next(struct message *message, struct loop *loop)
{
    struct commits *commits = CONTAINER_OF(message, struct commits, message);
    const struct node *node = commits->home->node;
    const struct topic *topic = image_find(commits->home->image, slice_of_text(OFFSETS_TOPIC));

    while (topic_has_partition(topic, ++commits->id.partition)) {
        struct topic_partition partition = topic->partitions[commits->id.partition];

        if (partition.shard == NO_SHARD || partition.state == NULL ||
            partition.state->leader != node->id)
            continue;
        commits->id.topic_id = topic->id;
        commits->owner = node->shards[partition.shard];
        message->run = ask_on_owner;
        loop_send(loop, commits->owner->loop, message);
        return;
    }
    commits->done(commits);
}

void commits_collect(struct commits *commits)
{
    commits->id.partition = -1;
    commits->message.run = visit_next;
    loop_send(commits->home->loop, commits->home->loop, &commits->message);
}
