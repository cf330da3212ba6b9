/*
 * Commits what this broker's replicas ask to change about their partitions, as Kafka's
 * AlterPartition does: a leader changes the ISR or hands over, and any replica may disown its place
 * or report where its log ends. The broker writes these itself, and does not go through the
 * controller.
 *
 * The control thread keeps the latest request for each partition. A commit that fails may still
 * take effect, so a request is sent again until the state's revision has moved, by that request or
 * by any other change.
 */
#include "internal.h"

struct alter_partition {
    struct log_id id;
    struct partition_state *state;
    struct control *control;
    struct message message;
    UT_hash_handle hh;
};

static void drop(struct control *control, struct alter_partition *request)
{
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
    HASH_DEL(control->alter_partitions, request);
    free(request->state);
    free(request);
}

static void on_arrived(struct message *message, struct loop *loop)
{
    struct alter_partition *request = CONTAINER_OF(message, struct alter_partition, message);
    struct alter_partition *earlier;
    struct control *control = request->control;

    (void)loop;
    HASH_FIND(hh, control->alter_partitions, &request->id, sizeof(request->id), earlier);
    if (earlier != NULL)
        drop(control, earlier);
    HASH_ADD(hh, control->alter_partitions, id, sizeof(request->id), request);
    control_wake(control);
}

/* Runs on the partition's shard. */
void alter_partition_send(struct partition *partition, const struct partition_state *state)
{
    struct alter_partition *request = NEW(struct alter_partition);

    CHECK(loop_is_current(partition->shard->loop));
    *request = (struct alter_partition){.id = partition->id,
                                        .state = partition_state_copy(state),
                                        .control = partition->shard->node->control,
                                        .message.run = on_arrived};
    loop_send(partition->shard->loop, request->control->loop, &request->message);
}

void alter_partitions_plan(struct control *control, struct store_batch *batch)
{
    struct alter_partition *request, *next;

    HASH_ITER(hh, control->alter_partitions, request, next) {
        const struct topic *topic = image_find_id(control->image, request->id.topic_id);
        int32_t index = request->id.partition;

        if (!topic_has_partition(topic, index) ||
            topic->partitions[index].state->revision != request->state->revision)
            drop(control, request);
        else if (batch->changes.count < CHANGES_PER_WRITE)
            store_batch_put_partition(batch, topic->id, index, request->state);
    }
}

void alter_partitions_free(struct control *control)
{
    struct alter_partition *request, *next;

    HASH_ITER(hh, control->alter_partitions, request, next)
        drop(control, request);
}
