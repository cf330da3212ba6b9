/*
 * Commits the changes that clients ask for, one proposal at a time in order of arrival. Any broker
 * may do so: each change is planned from the image and committed by compare-and-swap, and is
 * planned again if another broker was quicker. A large proposal takes several commits.
 *
 * A committed proposal is answered once its changes have taken effect, so that a client can use a
 * topic as soon as it has been created. It also waits for this broker's copy of the metadata.
 */
#include "proposal_plan.h"

/* How long an answer waits for new partitions to be placed, for an election, or for files to go. */
enum { EFFECT_TIMEOUT_MS = 10 * 1000 };

void change_refuse(struct metadata_change *change, enum kafka_error error, const char *message)
{
    if (change->error != KAFKA_NONE)
        return;
    change->error = error;
    change->message = message;
}

const struct topic *plan_find_topic(const struct plan_context *context,
                                    struct metadata_change *change)
{
    const struct topic *topic = image_find_id(context->control->image, change->id);

    if (topic == NULL)
        change_refuse(change, KAFKA_UNKNOWN_TOPIC_OR_PARTITION, "the topic has just been deleted");
    return topic;
}

/* Runs on the proposer's shard. */
static void on_answered(struct message *message, struct loop *loop)
{
    struct proposal *proposal = CONTAINER_OF(message, struct proposal, message);

    (void)loop;
    proposal->done(proposal);
}

static void answer(struct proposal *proposal)
{
    proposal->message.run = on_answered;
    loop_send(proposal->control->loop, proposal->home, &proposal->message);
}

static void on_proposed(struct message *message, struct loop *loop)
{
    struct proposal *proposal = CONTAINER_OF(message, struct proposal, message);
    struct control *control = proposal->control;

    (void)loop;
    if (proposal->kind == PROPOSE_PRODUCER_ID) {
        /* This needs no commit, so producers can start while the store is down. */
        proposal->producer_id = producer_ids_next(control);
        answer(proposal);
    } else {
        TAILQ_INSERT_TAIL(&control->proposals, proposal, link);
    }
    control_wake(control);
}

/* Runs on the proposer's shard. */
void control_propose(struct shard *shard, struct proposal *proposal)
{
    CHECK(loop_is_current(shard->loop));
    proposal->control = shard->node->control;
    proposal->home = shard->loop;
    proposal->message.run = on_proposed;
    loop_send(shard->loop, proposal->control->loop, &proposal->message);
}

/* Call it once the planned changes are committed, or if they needed no commit. */
static void note_planned_as_done(struct control *control, struct proposal *proposal)
{
    proposal->committed_end = proposal->planned_end;
    if (proposal->committed_end < proposal->changes.count)
        return;
    TAILQ_REMOVE(&control->proposals, proposal, link);
    TAILQ_INSERT_TAIL(&control->committed, proposal, link);
    proposal->awaited_end = proposal->changes.count;
    proposal->copy_ticket = 0;
    proposal->deadline_ms = loop_now_ms(control->loop) + EFFECT_TIMEOUT_MS;
}

/* After a conflict nothing is noted, so the same changes are planned again. */
static void on_committed(struct control *control, int64_t outcome)
{
    if (outcome > 0)
        note_planned_as_done(control, TAILQ_FIRST(&control->proposals));
}

/* Plans as many of the proposal's remaining changes as one commit can make. */
static void plan_changes(struct control *control, struct proposal *proposal,
                         struct store_batch *batch)
{
    static void (*const planners[])(struct plan_context *, struct metadata_change *) = {
        [PROPOSE_CREATE_TOPICS] = plan_create_topic,
        [PROPOSE_CREATE_PARTITIONS] = plan_create_partitions,
        [PROPOSE_TOPIC_CONFIGS] = plan_topic_configs,
        [PROPOSE_DELETE_TOPICS] = plan_delete_topic,
        [PROPOSE_BROKER_CONFIGS] = plan_broker_configs,
        [PROPOSE_REASSIGNMENTS] = plan_reassignment,
        [PROPOSE_PREFERRED_LEADERS] = plan_election,
        [PROPOSE_UNCLEAN_LEADERS] = plan_election,
        [PROPOSE_DECOMMISSION] = plan_decommission,
        [PROPOSE_RULES] = plan_rule,
    };
    struct plan_context context = {.control = control, .proposal = proposal, .batch = batch};

    for (proposal->planned_end = proposal->committed_end;
         proposal->planned_end < proposal->changes.count &&
         (proposal->validate_only || store_batch_has_room(batch, control->store));
         proposal->planned_end++)
        if (proposal->changes.items[proposal->planned_end].error == KAFKA_NONE)
            planners[proposal->kind](&context, &proposal->changes.items[proposal->planned_end]);
    free(context.settings);
    if (proposal->validate_only)
        store_batch_free(batch);
    /* The count shows which of two copies of the metadata is newer, whatever their revisions. */
    if (batch->changes.count > 0 && control->store->is_shared)
        changes_put_next(batch, &control->catalog, control->broker->node.id);
}

static void on_names_checked(struct control *control, int64_t outcome)
{
    struct proposal *proposal = TAILQ_FIRST(&control->proposals);

    if (outcome > 0)
        proposal->checked_end = proposal->planned_end;
}

/*
 * This broker may not have heard yet that another has deleted a topic. So before a creation is
 * refused as a duplicate, a commit that only checks revisions asks the store whether that topic is
 * still there. If it is not, the commit meets a conflict and the catalog catches up. If the store
 * is down, the image decides alone.
 */
static void plan_name_checks(struct control *control, struct proposal *proposal,
                             struct store_batch *batch)
{
    if (proposal->kind != PROPOSE_CREATE_TOPICS || !control->store->is_shared ||
        control_store_problem(control) != NULL)
        return;
    for (proposal->planned_end = proposal->checked_end;
         proposal->planned_end < proposal->changes.count &&
         store_batch_has_room(batch, control->store);
         proposal->planned_end++) {
        const struct metadata_change *change = &proposal->changes.items[proposal->planned_end];

        if (change->error != KAFKA_NONE || image_find(control->image, change->name) == NULL)
            continue;

        struct key key = key_format(TOPICS_PREFIX "%.*s", SLICE_PRINT(change->name));

        store_batch_put(batch, key, slice_of(NULL, 0),
                        catalog_get(&control->catalog, key.text).revision)
            ->only_checks = true;
    }
    if (batch->changes.count == 0)
        proposal->checked_end = proposal->planned_end;
}

void proposals_plan(struct control *control, struct store_batch *batch)
{
    struct proposal *proposal;

    control->store_writer.ended = on_committed;
    while (batch->changes.count == 0 && (proposal = TAILQ_FIRST(&control->proposals)) != NULL) {
        plan_name_checks(control, proposal, batch);
        if (batch->changes.count > 0) {
            control->store_writer.ended = on_names_checked;
            return;
        }
        plan_changes(control, proposal, batch);
        if (batch->changes.count == 0)
            note_planned_as_done(control, proposal);
    }
}

/*
 * All of them fail at once, since each would otherwise wait as long only to fail in the same way.
 */
void proposals_fail(struct control *control, const struct error *error)
{
    struct proposal *proposal;

    while ((proposal = TAILQ_FIRST(&control->proposals)) != NULL) {
        struct slice cause =
            arena_format(&proposal->arena, "the metadata could not be stored: %s", error->text);

        for (size_t i = proposal->committed_end; i < proposal->changes.count; i++) {
            struct metadata_change *change = &proposal->changes.items[i];

            /*
             * A client that makes sure of its topic at each start can then go on without the store.
             */
            if (proposal->kind == PROPOSE_CREATE_TOPICS && change->error == KAFKA_NONE &&
                image_find(control->image, change->name) != NULL)
                change_refuse(change, KAFKA_TOPIC_ALREADY_EXISTS, NULL);
            change_refuse(change, KAFKA_STORAGE_ERROR, (const char *)cause.data);
        }
        TAILQ_REMOVE(&control->proposals, proposal, link);
        answer(proposal);
    }
}

static bool is_in_progress(const struct replica_removal *removal)
{
    return removal != NULL && removal->unfinished_shards > 0;
}

/* Whether the controller has given every partition its replicas. */
static bool is_placed(const struct topic *topic)
{
    for (int32_t i = 0; i < topic->partition_count; i++)
        if (topic->partitions[i].state == NULL)
            return false;
    return true;
}

static bool has_taken_effect(const struct control *control, enum proposal_kind kind,
                             const struct metadata_change *change)
{
    const struct topic *topic = image_find_id(control->image, change->id);

    if (kind == PROPOSE_DELETE_TOPICS)
        return !is_in_progress(replica_removal_find_id(control, change->id));
    /* The change is not about a topic, or the topic has been deleted since. */
    if (topic == NULL)
        return true;
    switch (kind) {
    case PROPOSE_CREATE_TOPICS:
        /* The replicas open only once the files of a deleted topic with the name are gone. */
        return !is_in_progress(replica_removal_find(control, topic->name)) && is_placed(topic);
    case PROPOSE_CREATE_PARTITIONS:
        return is_placed(topic);
    case PROPOSE_UNCLEAN_LEADERS:
        return topic->partitions[change->partition].state->leader != NO_BROKER;
    case PROPOSE_PREFERRED_LEADERS:
        return partition_successor(topic->partitions[change->partition].state) == NULL;
    default:
        return true;
    }
}

/*
 * Works backwards over the changes, so that those that have taken effect are not looked at again.
 * When it gives up, a change still counts as a success, since it is committed. Only an election
 * reports a timeout.
 */
static bool may_answer(const struct control *control, struct proposal *proposal)
{
    bool gives_up = loop_now_ms(control->loop) >= proposal->deadline_ms ||
                    control->store_writer.is_failing || control_is_stopping(control);

    for (; proposal->awaited_end > 0 && !proposal->validate_only; proposal->awaited_end--) {
        struct metadata_change *change = &proposal->changes.items[proposal->awaited_end - 1];

        if (change->error != KAFKA_NONE || has_taken_effect(control, proposal->kind, change))
            continue;
        if (!gives_up)
            return false;
        if (proposal->kind == PROPOSE_UNCLEAN_LEADERS ||
            proposal->kind == PROPOSE_PREFERRED_LEADERS)
            change_refuse(change, KAFKA_REQUEST_TIMED_OUT,
                          "the election has begun, but is not over yet");
    }
    return proposal->validate_only || metadata_copy_has_caught_up(control, &proposal->copy_ticket);
}

void proposals_advance(struct control *control)
{
    for (struct proposal *each = TAILQ_FIRST(&control->committed), *next; each != NULL;
         each = next) {
        next = TAILQ_NEXT(each, link);
        if (may_answer(control, each)) {
            TAILQ_REMOVE(&control->committed, each, link);
            answer(each);
        }
    }

    const struct proposal *next_due;

    /* A proposal past its deadline waits only for the copy, which wakes this thread by itself. */
    TAILQ_FOREACH(next_due, &control->committed, link)
        if (next_due->deadline_ms > loop_now_ms(control->loop))
            break;
    if (next_due != NULL)
        timer_start_at(control->loop, &control->committed_deadline,
                       next_due->deadline_ms * NS_PER_MS);
}

static void on_deadline(struct timer *timer)
{
    control_wake(CONTAINER_OF(timer, struct control, committed_deadline));
}

void proposals_init(struct control *control)
{
    TAILQ_INIT(&control->proposals);
    TAILQ_INIT(&control->committed);
    control->committed_deadline.fire = on_deadline;
}
