/*
 * Validates an operator's reassignments and elections, on the control thread. Each only changes the
 * partition's state to say what is wanted. The controller and the partition's leader carry it out.
 */
#include "millrace/controller/controller.h"
#include "proposal_plan.h"

/* Returns the change's topic if the partition has a state. Otherwise it refuses the change. */
static const struct topic *find_placed(const struct plan_context *context,
                                       struct metadata_change *change)
{
    const struct topic *topic = plan_find_topic(context, change);

    if (topic == NULL)
        return NULL;
    if (!topic_has_partition(topic, change->partition))
        change_refuse(change, KAFKA_UNKNOWN_TOPIC_OR_PARTITION, "the topic has no such partition");
    else if (topic->partitions[change->partition].state == NULL)
        change_refuse(change, KAFKA_LEADER_NOT_AVAILABLE, "the partition is still being placed");
    return change->error == KAFKA_NONE ? topic : NULL;
}

static void put_if_changed(struct plan_context *context, const struct metadata_change *change,
                           const struct topic *topic, const struct partition_state *state)
{
    if (change->error == KAFKA_NONE &&
        !partition_state_equal(topic->partitions[change->partition].state, state))
        store_batch_put_partition(context->batch, topic->id, change->partition, state);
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

void plan_reassignment(struct plan_context *context, struct metadata_change *change)
{
    const struct roster *roster = context->control->image->roster;
    const struct topic *topic = find_placed(context, change);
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
    else if (state->count > REPLICAS_MAX) /* The old and new replicas might not fit together. */
        change_refuse(change, KAFKA_REASSIGNMENT_IN_PROGRESS,
                      "its present move must end first, or be cancelled");
    else
        controller_move(state, wanted->replicas, wanted->replica_count);
    put_if_changed(context, change, topic, state);
}

void plan_election(struct plan_context *context, struct metadata_change *change)
{
    const struct roster *roster = context->control->image->roster;
    const struct topic *topic = find_placed(context, change);
    struct partition_draft draft;

    if (topic == NULL)
        return;

    struct partition_state *state =
        partition_draft(&draft, topic->partitions[change->partition].state);
    enum kafka_error error = context->proposal->kind == PROPOSE_PREFERRED_LEADERS
                                 ? controller_elect_preferred(roster, topic, state)
                                 : controller_allow_loss(roster, state);
    const char *message = NULL;

    if (error == KAFKA_PREFERRED_LEADER_NOT_AVAILABLE)
        message = "its first replica is down, is not in sync, or has a full or hung disk";
    else if (error == KAFKA_ELIGIBLE_LEADERS_NOT_AVAILABLE)
        message = "none of its replicas is up";
    change_refuse(change, error, message);
    put_if_changed(context, change, topic, state);
}
