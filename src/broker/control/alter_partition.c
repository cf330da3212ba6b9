/*
 * What a replica asks to change about its partition: the ISR, if it leads; its own claim; its
 * report. One that may have been lost is sent again until the state's revision moves, by it or by
 * another.
 */
#include "broker/control/internal.h"

struct alter_partition {
    struct log_id id;
    struct partition_state *state;
    struct control *control;
    struct message message;
    UT_hash_handle hh;
};

static void drop(struct control *control, struct alter_partition *alter_partition)
{
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
    HASH_DEL(control->alter_partitions, alter_partition);
    free(alter_partition->state);
    free(alter_partition);
}

static void on_arrived(struct message *message, struct loop *loop)
{
    struct alter_partition *alter_partition =
                               CONTAINER_OF(message, struct alter_partition, message),
                           *earlier;
    struct control *control = alter_partition->control;

    (void)loop;
    HASH_FIND(hh, control->alter_partitions, &alter_partition->id, sizeof(alter_partition->id),
              earlier);
    if (earlier != NULL)
        drop(control, earlier);
    HASH_ADD(hh, control->alter_partitions, id, sizeof(alter_partition->id), alter_partition);
    control_wake(control);
}

void alter_partition_send(struct partition *partition, const struct partition_state *state)
{
    struct alter_partition *alter_partition = NEW(struct alter_partition);

    *alter_partition = (struct alter_partition){
        partition->id, partition_state_copy(state), partition->shard->node->control, {on_arrived}};
    loop_send(partition->shard->loop, alter_partition->control->loop, &alter_partition->message);
}

void alter_partitions_plan(struct control *control, struct store_batch *batch)
{
    struct alter_partition *alter_partition, *next;

    HASH_ITER(hh, control->alter_partitions, alter_partition, next) {
        const struct topic *topic = image_find_id(control->image, alter_partition->id.topic_id);
        int32_t index = alter_partition->id.partition;

        if (!topic_has_partition(topic, index) ||
            topic->partitions[index].state->revision != alter_partition->state->revision)
            drop(control, alter_partition);
        else if (batch->changes.count < CHANGES_PER_WRITE)
            store_batch_put_partition(batch, topic->id, index, alter_partition->state);
    }
}

void alter_partitions_free(struct control *control)
{
    struct alter_partition *alter_partition, *next;

    HASH_ITER(hh, control->alter_partitions, alter_partition, next)
        drop(control, alter_partition);
}
