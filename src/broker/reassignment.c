/* Judges an operator's moves, elections and decommissions. The controller carries them through. */
#include "internal.h"
#include "millrace/controller/controller.h"

/* NULL if the change has been refused. */
static const struct topic *find_placed(const struct judging *judging, struct topic_change *change)
{
    const struct topic *topic = image_find_id(judging->control->image, change->id);

    if (!topic_has_partition(topic, change->partition))
        change_refuse(change, KAFKA_UNKNOWN_TOPIC_OR_PARTITION, "the topic has just been deleted");
    else if (topic->partitions[change->partition].state == NULL)
        change_refuse(change, KAFKA_LEADER_NOT_AVAILABLE, "the partition is still being placed");
    return change->error == KAFKA_NONE ? topic : NULL;
}

static void put_if_changed(struct judging *judging, const struct topic_change *change,
                           const struct topic *topic, const struct partition_state *state)
{
    if (change->error == KAFKA_NONE &&
        !partition_state_equal(topic->partitions[change->partition].state, state))
        transaction_put_partition(judging->transaction, topic->id, change->partition, state);
}

static void cancel_move(const struct roster *roster, const struct topic *topic,
                        struct topic_change *change, struct partition_state *state)
{
    enum kafka_error error = controller_cancel_move(roster, topic, state);

    if (error == KAFKA_NO_REASSIGNMENT_IN_PROGRESS)
        change_refuse(change, error, "the partition is not being moved");
    else if (error != KAFKA_NONE)
        change_refuse(change, error,
                      "too few of its old replicas are in sync for the move to be cancelled");
}

void judge_move(struct judging *judging, struct topic_change *change)
{
    const struct roster *roster = judging->control->image->roster;
    const struct topic *topic = find_placed(judging, change);
    const struct placement *wanted = &change->placement;
    struct partition_draft draft;
    const char *problem;

    if (topic == NULL)
        return;

    struct partition_state *state =
        partition_draft(&draft, topic->partitions[change->partition].state);

    if (wanted->ids == NULL)
        cancel_move(roster, topic, change, state);
    else if ((problem = replicas_problem(roster, wanted->ids, wanted->id_count)) != NULL)
        change_refuse(change, KAFKA_INVALID_REPLICA_ASSIGNMENT, problem);
    else if (state->count > REPLICAS_MAX)
        change_refuse(change, KAFKA_REASSIGNMENT_IN_PROGRESS,
                      "its present move must end first, or be cancelled");
    else
        controller_move(state, wanted->ids, wanted->id_count);
    put_if_changed(judging, change, topic, state);
}

void judge_election(struct judging *judging, struct topic_change *change)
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
                      ? "its first replica is down, or not in sync"
                  : error == KAFKA_ELIGIBLE_LEADERS_NOT_AVAILABLE ? "none of its replicas is up"
                                                                  : NULL);
    put_if_changed(judging, change, topic, state);
}

/* A topic of which the broker has a replica that could go nowhere, or NULL. */
static const struct topic *find_stranded(const struct image *image, int32_t id)
{
    int32_t remaining = roster_count_staying(image->roster) - 1;

    for (size_t t = 0; t < image->topic_count; t++) {
        for (int32_t i = 0; i < image->by_name[t]->partition_count; i++) {
            const struct partition_state *state = image->by_name[t]->partitions[i].state;

            if (partition_entry(state, id) != NULL && state->goal == 0 &&
                (int32_t)state->count - partition_count_move(state, REPLICA_REMOVING) > remaining)
                return image->by_name[t];
        }
    }
    return NULL;
}

void judge_decommission(struct judging *judging, struct topic_change *change)
{
    const struct image *image = judging->control->image;
    const struct cluster_member *member = roster_find(image->roster, change->broker_id);
    const struct topic *stranded;

    if (member == NULL) {
        change_refuse(change, KAFKA_BROKER_ID_NOT_REGISTERED, "the cluster has no such broker");
    } else if (member->leaving) {
        return;
    } else if (roster_count_staying(image->roster) == 1) {
        change_refuse(change, KAFKA_INVALID_REQUEST, "it is the cluster's last broker");
    } else if ((stranded = find_stranded(image, member->id)) != NULL) {
        change_refuse(change, KAFKA_INVALID_REPLICATION_FACTOR,
                      (const char *)arena_format(
                          &judging->proposal->arena,
                          "topic %s has more replicas than there would be brokers; add a "
                          "broker first, or reassign it to fewer",
                          stranded->name.data)
                          .data);
    } else {
        struct cluster_member leaving = *member;

        leaving.leaving = true;
        transaction_put(judging->transaction, key_format(MEMBERS_PREFIX "%d", member->id),
                        encode_member(&judging->transaction->arena, &leaving), member->revision);
    }
}
