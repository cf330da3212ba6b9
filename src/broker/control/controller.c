/*
 * The controller, on the control thread of the broker that holds the controller's key. The
 * decisions themselves are the pure functions of src/controller. This file chooses which partitions
 * to review, and commits the results, fenced by the revision of that key.
 *
 * The controller keeps no state of its own: it compares each partition with the brokers as they
 * are, and writes the difference. So any prefix of its writes is valid, and a successor simply
 * carries on.
 */
#include "millrace/controller/controller.h"
#include "internal.h"
#include "millrace/base/logger.h"

static void review_all(struct control *control)
{
    control->controller.reviews_all = true;
    control_wake(control);
}

void controller_take_change(struct control *control, const struct image_change *change)
{
    struct controller *controller = &control->controller;
    const struct roster *roster = change->image->roster;
    const struct node *node = &control->broker->node;

    controller->is_controller =
        roster->controller_id == node->id && roster->controller_run == node->identity.run;
    /* A broker that has started, stopped or fallen sick may affect any partition. */
    controller->reviews_all = controller->reviews_all || roster != change->old->roster;
    if (!controller->is_controller) {
        VECTOR_FREE(&controller->topics_to_review);
        return;
    }
    VECTOR_EACH(topic, &change->topics)
        VECTOR_PUSH(&controller->topics_to_review, (*topic)->id);
}

bool controller_is_busy(const struct control *control)
{
    const struct controller *controller = &control->controller;

    return controller->is_controller &&
           (controller->reviews_all || controller->topics_to_review.count > 0);
}

/*
 * If this broker has had trouble with its lease, the store may have been down for everyone. The
 * other brokers then get one and a half sessions to renew theirs before any counts as dead.
 */
static struct cluster_view take_view(struct control *control)
{
    int64_t grace_ms = control->broker->options.config->session_timeout_ms * 3 / 2;
    int64_t left_ms = control->lease.steady_since_ms + grace_ms - loop_now_ms(control->loop);
    bool is_in_grace_period = left_ms > 0 && control->store->is_shared;

    if (is_in_grace_period)
        timer_start(control->loop, &control->controller.grace_period, left_ms);
    return (struct cluster_view){.roster = control->image->roster,
                                 .is_in_grace_period = is_in_grace_period,
                                 .elects_preferred = control->controller.elects_preferred};
}

static void log_decision(const struct topic *topic, int32_t index,
                         const struct partition_state *old, const struct partition_state *state)
{
    const char *name = (const char *)topic->name.data;

    if (state->leader == NO_BROKER && old->leader != NO_BROKER && state->count > 1)
        logger_warn_limited(
            "%s-%d has no leader: no replica that is up is known to have all of its records", name,
            index);
    if (state->leader != NO_BROKER && old->wants_reports)
        logger_warn_limited(
            old->allows_loss || topic->config.unclean_election
                ? "%s-%d: UNCLEAN election of broker %d; acknowledged records may be lost"
                : "%s-%d: broker %d leads, as it has the longest log",
            name, index, state->leader);
}

/*
 * All that may be decided from a store that is not confirmed: a leader that has restarted must not
 * lead in its old epoch. The ISR is left as it is, since it names the brokers that the partition
 * waits for.
 */
static void depose_restarted_leader(const struct roster *roster, struct partition_state *state)
{
    const struct cluster_member *leader = roster_find(roster, state->leader);

    if (leader == NULL || partition_entry(state, leader->id)->earned_by.run == leader->identity.run)
        return;
    state->leader = NO_BROKER;
    state->leader_epoch++;
    partition_set_successor(state, NULL);
}

static void review_partition(const struct control *control, const struct cluster_view *view,
                             const struct topic *topic, int32_t index, struct store_batch *batch)
{
    const struct partition_state *old = topic->partitions[index].state;
    struct partition_draft draft;

    if (old == NULL) {
        if (controller_place(view->roster, topic, index, &draft))
            store_batch_put_partition(batch, topic->id, index, &draft.state);
        return;
    }
    partition_draft(&draft, old);
    /*
     * An unclean election accepts the loss that confirmation guards against, so it need not wait.
     */
    if (confirmation_covers(control, old) || old->allows_loss || topic->config.unclean_election)
        controller_review(view, topic, index, &draft.state);
    else
        depose_restarted_leader(view->roster, &draft.state);
    if (partition_state_equal(old, &draft.state))
        return;
    log_decision(topic, index, old, &draft.state);
    store_batch_put_partition(batch, topic->id, index, &draft.state);
}

/* An embedded store takes any number of changes in one commit. */
static bool has_room(const struct control *control, const struct store_batch *batch)
{
    return batch->changes.count < CHANGES_PER_WRITE || !control->store->is_shared;
}

/* Returns true if the whole topic was reviewed and needed no change. */
static bool review_topic(struct control *control, const struct cluster_view *view, struct uuid id,
                         struct store_batch *batch)
{
    const struct topic *topic = image_find_id(control->image, id);
    size_t before = batch->changes.count;

    for (int32_t i = 0; topic_has_partition(topic, i) && has_room(control, batch); i++)
        review_partition(control, view, topic, i, batch);
    return batch->changes.count == before && has_room(control, batch);
}

static int compare_ids(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct uuid));
}

/*
 * Reviews each listed topic once. One that needed a change stays listed, since its commit may fail
 * and a partition may need several steps.
 */
static void review_topics(struct control *control, struct store_batch *batch)
{
    struct controller *controller = &control->controller;
    struct cluster_view view = take_view(control);
    struct uuid previous = {0};
    size_t kept = 0;

    for (size_t i = 0; controller->reviews_all && i < control->image->topic_count; i++)
        VECTOR_PUSH(&controller->topics_to_review, control->image->by_id[i]->id);
    controller->reviews_all = false;
    if (controller->topics_to_review.count > 0)
        qsort(controller->topics_to_review.items, controller->topics_to_review.count,
              sizeof(struct uuid), compare_ids);
    VECTOR_EACH(id, &controller->topics_to_review) {
        bool is_repeat = uuid_equal(*id, previous);

        previous = *id;
        if (!is_repeat && !review_topic(control, &view, *id, batch))
            controller->topics_to_review.items[kept++] = *id;
    }
    controller->topics_to_review.count = kept;
    /* A rebalance is over once every topic has passed a review. */
    controller->elects_preferred = controller->elects_preferred && kept > 0;
}

static bool has_replicas(const struct image *image, int32_t id)
{
    for (size_t t = 0; t < image->topic_count; t++)
        for (int32_t i = 0; i < image->by_name[t]->partition_count; i++)
            if (partition_entry(image->by_name[t]->partitions[i].state, id) != NULL)
                return true;
    return false;
}

/* Removes a decommissioned broker's registration, and the records of its folders and settings. */
static void forget_member(struct control *control, const struct cluster_member *member,
                          struct store_batch *batch)
{
    struct key folders = key_format(FOLDERS_PREFIX "%d/", member->id);
    struct key settings = key_format(BROKER_SETTINGS_PREFIX "%d", member->id);

    logger_info("broker %d is decommissioned", member->id);
    store_batch_put(batch, key_format(MEMBERS_PREFIX "%d", member->id), slice_of(NULL, 0),
                    member->revision);
    for (const struct catalog_entry *each = control->catalog.entries; each != NULL;
         each = each->hh.next)
        if (key_has_prefix(each->stored.key, folders.text) ||
            strcmp(each->stored.key, settings.text) == 0)
            store_batch_put(batch, key_format("%.64s", each->stored.key), slice_of(NULL, 0),
                            each->stored.revision);
}

void controller_plan(struct control *control, struct store_batch *batch)
{
    const struct roster *roster = control->image->roster;

    if (!control->controller.is_controller)
        return;
    batch->fence = (struct store_change){
        .key = CONTROLLER_KEY, .revision = roster->controller_revision, .only_checks = true};
    review_topics(control, batch);
    if (batch->changes.count == 0)
        deleted_topics_plan_cleanup(control, batch);
    VECTOR_EACH(member, roster)
        if (batch->changes.count == 0 && member->leaving && !member->alive &&
            !has_replicas(control->image, member->id))
            forget_member(control, member, batch);
}

static void on_grace_period_over(struct timer *timer)
{
    review_all(CONTAINER_OF(timer, struct control, controller.grace_period));
}

static void schedule_rebalance(struct control *control)
{
    const struct config *config = control->broker->options.config;

    if (config->auto_leader_rebalance && control->store->is_shared)
        timer_start(control->loop, &control->controller.rebalance,
                    MIN(config->leader_rebalance_interval_seconds, INT32_MAX) * 1000);
}

static void on_rebalance_due(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, controller.rebalance);

    control->controller.elects_preferred = control->controller.is_controller;
    review_all(control);
    schedule_rebalance(control);
}

void controller_init(struct control *control)
{
    control->controller = (struct controller){.grace_period.fire = on_grace_period_over,
                                              .rebalance.fire = on_rebalance_due};
    schedule_rebalance(control);
}
