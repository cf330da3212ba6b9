/*
 * What a replica asks to change about its partition: the ISR, if it leads; its own claim; its
 * report. One that may have been lost is sent again until the state's revision moves, by it or by
 * another.
 */
#include "internal.h"

struct amendment {
    struct log_id id;
    struct partition_state *state;
    struct control *control;
    struct message message;
    UT_hash_handle hh;
};

static void drop(struct control *control, struct amendment *amendment)
{
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
    HASH_DEL(control->amendments, amendment);
    free(amendment->state);
    free(amendment);
}

static void on_arrived(struct message *message, struct loop *loop)
{
    struct amendment *amendment = CONTAINER_OF(message, struct amendment, message), *earlier;
    struct control *control = amendment->control;

    (void)loop;
    HASH_FIND(hh, control->amendments, &amendment->id, sizeof(amendment->id), earlier);
    if (earlier != NULL)
        drop(control, earlier);
    HASH_ADD(hh, control->amendments, id, sizeof(amendment->id), amendment);
    control_wake(control);
}

void amendment_send(struct partition *partition, const struct partition_state *state)
{
    struct amendment *amendment = NEW(struct amendment);

    *amendment = (struct amendment){
        partition->id, partition_state_copy(state), partition->shard->node->control, {on_arrived}};
    loop_send(partition->shard->loop, amendment->control->loop, &amendment->message);
}

void amendments_plan(struct control *control, struct transaction *transaction)
{
    struct amendment *amendment, *next;

    HASH_ITER(hh, control->amendments, amendment, next) {
        const struct topic *topic = image_find_id(control->image, amendment->id.topic_id);
        int32_t index = amendment->id.partition;

        if (!topic_has_partition(topic, index) ||
            topic->partitions[index].state->revision != amendment->state->revision)
            drop(control, amendment);
        else if (transaction->changes.count < CHANGES_PER_WRITE)
            transaction_put_partition(transaction, topic->id, index, amendment->state);
    }
}

void amendments_free(struct control *control)
{
    struct amendment *amendment, *next;

    HASH_ITER(hh, control->amendments, amendment, next)
        drop(control, amendment);
}
