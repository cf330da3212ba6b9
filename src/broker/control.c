#include "internal.h"
#include "millrace/base/logger.h"

/* Ids are taken from the store in blocks. A restart skips what is left of one. */
enum { PRODUCER_ID_BLOCK = 1000 };

static void on_answered(struct message *message, struct loop *loop)
{
    struct proposal *proposal = CONTAINER_OF(message, struct proposal, message);

    (void)loop;
    proposal->done(proposal);
}

void proposal_answer(struct proposal *proposal)
{
    proposal->message.run = on_answered;
    loop_send(proposal->control->loop, proposal->home, &proposal->message);
}

static void give_producer_id(struct control *control, struct proposal *proposal)
{
    struct error error;

    if (control->producer_ids_left == 0) {
        if (catalog_take_producer_ids(&control->catalog, PRODUCER_ID_BLOCK,
                                      &control->next_producer_id, &error))
            control->producer_ids_left = PRODUCER_ID_BLOCK;
        else
            logger_warn_limited("cannot give out a producer id: %s", error.text);
    }
    proposal->producer_id = -1;
    if (control->producer_ids_left > 0) {
        control->producer_ids_left--;
        proposal->producer_id = control->next_producer_id++;
    }
    proposal_answer(proposal);
    control_move_on(control);
}

static void start_next(struct task *task)
{
    static void (*const carry_out[])(struct control *, struct proposal *) = {
        [PROPOSE_CREATE_TOPICS] = topics_create,  [PROPOSE_REVISE_TOPICS] = topics_revise,
        [PROPOSE_DELETE_TOPICS] = topics_delete,  [PROPOSE_SETTINGS] = settings_revise,
        [PROPOSE_PRODUCER_ID] = give_producer_id,
    };
    struct control *control = CONTAINER_OF(task, struct control, next);
    struct proposal *proposal = STAILQ_FIRST(&control->proposals);

    if (control->busy || proposal == NULL)
        return;
    STAILQ_REMOVE_HEAD(&control->proposals, link);
    control->busy = true;
    carry_out[proposal->kind](control, proposal);
}

void control_move_on(struct control *control)
{
    control->busy = false;
    loop_defer(control->loop, &control->next);
}

static void on_proposed(struct message *message, struct loop *loop)
{
    struct proposal *proposal = CONTAINER_OF(message, struct proposal, message);

    STAILQ_INSERT_TAIL(&proposal->control->proposals, proposal, link);
    loop_defer(loop, &proposal->control->next);
}

void control_propose(struct shard *shard, struct proposal *proposal)
{
    proposal->control = shard->node->control;
    proposal->home = shard->loop;
    proposal->message.run = on_proposed;
    loop_send(shard->loop, proposal->control->loop, &proposal->message);
}

void control_place(struct control *control, struct topic *topic, int32_t first)
{
    int32_t shard_count = (int32_t)control->broker->options.config->shard_count;
    int64_t *loads = control->partitions_by_shard;

    for (int32_t i = first; i < topic->partition_count; i++) {
        int32_t least = 0;

        for (int32_t shard = 1; shard < shard_count; shard++)
            if (loads[shard] < loads[least])
                least = shard;
        topic->partitions[i].shard = least;
        loads[least]++;
    }
    control->partition_count += topic->partition_count - first;
}

void control_init(struct control *control, struct broker *broker)
{
    *control = (struct control){
        .broker = broker,
        .loop = broker->options.control,
        .image = image_with(NULL, NULL, 0),
        .removing = image_with(NULL, NULL, 0),
        .partitions_by_shard = NEW_ARRAY(int64_t, broker->options.config->shard_count),
        .next = {start_next},
    };
    STAILQ_INIT(&control->proposals);
}

static void free_with_topics(struct image *image)
{
    for (size_t i = 0; i < image->topic_count; i++)
        free((void *)image->by_name[i]);
    image_free(image);
}

void control_free(struct control *control)
{
    free((void *)control->image->settings);
    free_with_topics(control->image);
    free_with_topics(control->removing);
    catalog_free(&control->catalog);
    free(control->partitions_by_shard);
}
