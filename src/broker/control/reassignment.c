/* Judges an operator's moves and elections. The controller carries them through. */
#include "broker/control/internal.h"
#include "millrace/controller/controller.h"

/* NULL if the change has been refused. */
static const struct topic *find_placed(const struct judging *judging,
                                       struct metadata_change *change)
{
    const struct topic *topic = image_find_id(judging->control->image, change->id);

    if (!topic_has_partition(topic, change->partition))
        change_refuse(change, KAFKA_UNKNOWN_TOPIC_OR_PARTITION, "the topic has just been deleted");
    else if (topic->partitions[change->partition].state == NULL)
        change_refuse(change, KAFKA_LEADER_NOT_AVAILABLE, "the partition is still being placed");
    return change->error == KAFKA_NONE ? topic : NULL;
}

static void put_if_changed(struct judging *judging, const struct metadata_change *change,
                           const struct topic *topic, const struct partition_state *state)
{
    if (change->error == KAFKA_NONE &&
        !partition_state_equal(topic->partitions[change->partition].state, state))
        store_batch_put_partition(judging->batch, topic->id, change->partition, state);
}

static void cancel_move(const struct roster *roster, const struct topic *topic,
                        struct metadata_change *change, struct partition_state *state)
{
    enum kafka_error error = controller_cancel_move(roster, topic, state);

    if (error == KAFKA_NO_REASSIGNMENT_IN_PROGRESS)
        change_refuse(change, error, "the partition is not being moved");
    else if (error != KAFKA_NONE)
        change_refuse(change, error,
                      "too few of its old replicas are in sync for the move to be cancelled");
}

void judge_move(struct judging *judging, struct metadata_change *change)
{
    const struct roster *roster = judging->control->image->roster;
    const struct topic *topic = find_placed(judging, change);
    const struct partition_reassignment *wanted = &change->reassignment;
    struct partition_draft draft;
    const char *problem;

    if (topic == NULL)
        return;

    struct partition_state *state =
        partition_draft(&draft, topic->partitions[change->partition].state);

    if (wanted->replicas == NULL)
        cancel_move(roster, topic, change, state);
    else if ((problem = replicas_problem(roster, wanted->replicas, wanted->replica_count)) != NULL)
        change_refuse(change, KAFKA_INVALID_REPLICA_ASSIGNMENT, problem);
    else if (state->count > REPLICAS_MAX)
        change_refuse(change, KAFKA_REASSIGNMENT_IN_PROGRESS,
                      "its present move must end first, or be cancelled");
    else
        controller_move(state, wanted->replicas, wanted->replica_count);
    put_if_changed(judging, change, topic, state);
}

void judge_election(struct judging *judging, struct metadata_change *change)
{
    const struct roster *roster = judging->control->image->roster;
    const struct topic *topic = find_placed(judging, change);
    struct partition_draft draft;

    if (topic == NULL)
        return;

    struct partition_state *state =
        partition_draft(&draft, topic->partitions[change->partition].state);
    enum kafka_error error = judging->proposal->kind == PROPOSE_PREFERRED_LEADERS
                                 ? controller_elect_preferred(roster, topic, state)
                                 : controller_allow_loss(roster, state);

    change_refuse(change, error,
                  error == KAFKA_PREFERRED_LEADER_NOT_AVAILABLE
                      ? "its first replica is down, is not in sync, or has a full or hung disk"
                  : error == KAFKA_ELIGIBLE_LEADERS_NOT_AVAILABLE ? "none of its replicas is up"
                                                                  : NULL);
    put_if_changed(judging, change, topic, state);
}
