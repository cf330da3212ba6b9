/*
 * Takes clients' changes to the store, in order. Any broker may: each is judged against the image
 * and committed by compare-and-swap, and judged again if another broker was quicker.
 */
#include "broker/control/internal.h"

/* How long an answer waits for new partitions' leaders, or for files to go. */
enum { SETTLING_MS = 10 * 1000 };

void change_refuse(struct metadata_change *change, enum kafka_error error, const char *message)
{
    if (change->error != KAFKA_NONE)
        return;
    change->error = error;
    change->message = message;
}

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

/* From the block in hand, so that producers can start while the store is down. */
static void give_producer_id(struct membership *membership, struct proposal *proposal)
{
    proposal->producer_id = -1;
    if (membership->producer_ids_left > 0) {
        membership->producer_ids_left--;
        proposal->producer_id = membership->next_producer_id++;
    }
    answer(proposal);
}

static void on_proposed(struct message *message, struct loop *loop)
{
    struct proposal *proposal = CONTAINER_OF(message, struct proposal, message);
    struct control *control = proposal->control;

    (void)loop;
    if (proposal->kind == PROPOSE_PRODUCER_ID)
        give_producer_id(&control->membership, proposal);
    else
        TAILQ_INSERT_TAIL(&control->proposals, proposal, link);
    control_wake(control);
}

void control_propose(struct shard *shard, struct proposal *proposal)
{
    proposal->control = shard->node->control;
    proposal->home = shard->loop;
    proposal->message.run = on_proposed;
    loop_send(shard->loop, proposal->control->loop, &proposal->message);
}

static void take_judged(struct control *control, struct proposal *proposal)
{
    proposal->committed_end = proposal->planned_end;
    if (proposal->committed_end < proposal->changes.count)
        return;
    TAILQ_REMOVE(&control->proposals, proposal, link);
    TAILQ_INSERT_TAIL(&control->settling, proposal, link);
    proposal->awaited_end = proposal->changes.count;
    proposal->copy_ticket = 0;
    proposal->deadline_ms = loop_now_ms(control->loop) + SETTLING_MS;
}

static void on_committed(struct control *control, int64_t outcome)
{
    if (outcome > 0)
        take_judged(control, TAILQ_FIRST(&control->proposals));
}

/* As many changes as one commit can make. */
static void judge_some(struct control *control, struct proposal *proposal,
                       struct store_batch *batch)
{
    static judge *const judges[] = {
        [PROPOSE_CREATE_TOPICS] = judge_creation,     [PROPOSE_CREATE_PARTITIONS] = judge_growth,
        [PROPOSE_TOPIC_CONFIGS] = judge_revision,     [PROPOSE_DELETE_TOPICS] = judge_deletion,
        [PROPOSE_BROKER_CONFIGS] = judge_settings,    [PROPOSE_REASSIGNMENTS] = judge_move,
        [PROPOSE_PREFERRED_LEADERS] = judge_election, [PROPOSE_UNCLEAN_LEADERS] = judge_election,
        [PROPOSE_DECOMMISSION] = judge_decommission,  [PROPOSE_RULES] = judge_rule,
    };
    struct judging judging = {control, proposal, batch};

    for (proposal->planned_end = proposal->committed_end;
         proposal->planned_end < proposal->changes.count &&
         (proposal->validate_only || store_batch_has_room(batch, control->store));
         proposal->planned_end++)
        if (proposal->changes.items[proposal->planned_end].error == KAFKA_NONE)
            judges[proposal->kind](&judging, &proposal->changes.items[proposal->planned_end]);
    free(judging.settings);
    if (proposal->validate_only)
        store_batch_free(batch);
    /* The count shows which of two copies of the metadata is newer, whatever their revisions. */
    if (batch->changes.count > 0 && control->store->is_shared)
        changes_put_next(batch, &control->catalog, control->broker->node.id);
}

static void on_confirmed(struct control *control, int64_t outcome)
{
    struct proposal *proposal = TAILQ_FIRST(&control->proposals);

    if (outcome > 0)
        proposal->checked_end = proposal->planned_end;
}

/*
 * This broker may not have heard yet that another has deleted a topic. So before a creation is
 * refused, the store is asked whether the topic in its way is still there. If it is not, the check
 * fails, and the catalog catches up as after any conflict. If the store is down, the image must do.
 */
static void confirm_some(struct control *control, struct proposal *proposal,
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
        confirm_some(control, proposal, batch);
        if (batch->changes.count > 0) {
            control->store_writer.ended = on_confirmed;
            return;
        }
        judge_some(control, proposal, batch);
        if (batch->changes.count == 0)
            take_judged(control, proposal);
    }
}

/* Each would wait as long, only to fail the same way. */
void proposals_fail(struct control *control, const struct error *error)
{
    struct proposal *proposal;

    while ((proposal = TAILQ_FIRST(&control->proposals)) != NULL) {
        struct slice cause =
            arena_format(&proposal->arena, "the metadata could not be stored: %s", error->text);

        for (size_t i = proposal->committed_end; i < proposal->changes.count; i++) {
            struct metadata_change *change = &proposal->changes.items[i];

            if (proposal->kind == PROPOSE_CREATE_TOPICS && change->error == KAFKA_NONE &&
                image_find(control->image, change->name) != NULL)
                change_refuse(change, KAFKA_TOPIC_ALREADY_EXISTS, NULL);
            change_refuse(change, KAFKA_STORAGE_ERROR, (const char *)cause.data);
        }
        TAILQ_REMOVE(&control->proposals, proposal, link);
        answer(proposal);
    }
}

static bool is_settled(const struct control *control, enum proposal_kind kind,
                       const struct metadata_change *change)
{
    const struct topic *topic = image_find_id(control->image, change->id);

    if (kind == PROPOSE_DELETE_TOPICS) {
        const struct removal *removal = removal_find(control, slice_of(NULL, 0), change->id);

        return removal == NULL || removal->unfinished_shards == 0;
    }
    if (topic != NULL && kind == PROPOSE_CREATE_TOPICS) {
        const struct removal *namesake = removal_find(control, topic->name, topic->id);

        if (namesake != NULL && namesake->unfinished_shards > 0)
            return false;
    }
    if (topic != NULL && kind == PROPOSE_UNCLEAN_LEADERS)
        return topic->partitions[change->partition].state->leader != NO_BROKER;
    if (topic != NULL && kind == PROPOSE_PREFERRED_LEADERS)
        return partition_successor(topic->partitions[change->partition].state) == NULL;
    for (int32_t i = 0; topic_has_partition(topic, i) &&
                        (kind == PROPOSE_CREATE_TOPICS || kind == PROPOSE_CREATE_PARTITIONS);
         i++)
        if (topic->partitions[i].state == NULL)
            return false;
    return true;
}

static bool has_settled(const struct control *control, struct proposal *proposal)
{
    bool gives_up = loop_now_ms(control->loop) >= proposal->deadline_ms ||
                    control->store_writer.is_failing || control->membership.has_begun_to_stop;

    for (; proposal->awaited_end > 0 && !proposal->validate_only; proposal->awaited_end--) {
        struct metadata_change *change = &proposal->changes.items[proposal->awaited_end - 1];

        if (change->error != KAFKA_NONE || is_settled(control, proposal->kind, change))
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

void proposals_settle(struct control *control)
{
    for (struct proposal *each = TAILQ_FIRST(&control->settling), *next; each != NULL;
         each = next) {
        next = TAILQ_NEXT(each, link);
        if (has_settled(control, each)) {
            TAILQ_REMOVE(&control->settling, each, link);
            answer(each);
        }
    }

    const struct proposal *next_due;

    /* One that is past its deadline waits only for the copy, which wakes this thread itself. */
    TAILQ_FOREACH(next_due, &control->settling, link)
        if (next_due->deadline_ms > loop_now_ms(control->loop))
            break;
    if (next_due != NULL)
        timer_start_at(control->loop, &control->settling_deadline,
                       next_due->deadline_ms * NS_PER_MS);
}

static void on_deadline(struct timer *timer)
{
    control_wake(CONTAINER_OF(timer, struct control, settling_deadline));
}

void proposals_init(struct control *control)
{
    TAILQ_INIT(&control->proposals);
    TAILQ_INIT(&control->settling);
    control->settling_deadline.fire = on_deadline;
}
