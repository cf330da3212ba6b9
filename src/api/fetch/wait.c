#include "wait.h"

static struct fetch_group *group_of(struct shard_call *call)
{
    return CONTAINER_OF(call, struct fetch_group, call);
}

static struct fetch_item *item_of(struct partition_call *call)
{
    return CONTAINER_OF(call, struct fetch_item, call);
}

static void survey_again(struct fetch_group *group, struct fetch_item *item,
                         const struct partition *partition)
{
    group->found_bytes -= item->backlog.likely_bytes;
    group->full_count -=
        fetch_is_at_limit(item->backlog.likely_bytes, item->in->partition_max_bytes);
    fetch_survey(item, partition);
    group->full_count +=
        fetch_is_at_limit(item->backlog.likely_bytes, item->in->partition_max_bytes);
    group->found_bytes += item->backlog.likely_bytes;
    group->found_urgent = group->found_urgent || item->is_urgent;
}

static bool is_full(const struct fetch_group *group)
{
    return group->item_count > 0 && group->full_count == group->item_count;
}

static bool has_enough(const struct fetch_group *group)
{
    return group->found_urgent || group->found_bytes >= group->wanted_bytes ||
           (is_full(group) && !group->was_full);
}

static void stop_watching(struct task *task)
{
    struct fetch_group *group = CONTAINER_OF(task, struct fetch_group, finish);

    for (struct partition_call *call = group->call.first; call != NULL; call = call->next)
        partition_unwatch(&item_of(call)->watch);
    group->watching = false;
    shard_call_finish(&group->call);
}

static void on_changed(struct partition_watch *watch)
{
    struct fetch_item *item = CONTAINER_OF(watch, struct fetch_item, watch);
    struct fetch_group *group = group_of(item->call.shard_call);

    survey_again(group, item, watch->partition);
    /* Deferred, so that the rest of this group commit is in the reply too. */
    if (group->watching && has_enough(group))
        loop_defer(group->call.owner->loop, &group->finish);
}

static void watch_on_owner(struct shard_call *call)
{
    struct fetch_group *group = group_of(call);

    for (struct partition_call *each; (each = shard_call_next(call)) != NULL;) {
        struct fetch_item *item = item_of(each);
        struct partition *partition = partition_find(call->owner, each->id);

        fetch_count(item, partition);
        survey_again(group, item, partition);
        item->watch.changed = on_changed;
        if (!has_enough(group))
            partition_watch(partition, &item->watch);
    }
    if (call->unserved != NULL)
        return;
    group->item_count = call->count;
    group->watching = true;
    if (has_enough(group))
        stop_watching(&group->finish);
}

/* The call may be on its way back already. It is not sent again before this job has returned. */
static void recall_on_owner(struct job *job, struct loop *loop)
{
    struct fetch_group *group = CONTAINER_OF(job, struct fetch_group, recall);

    if (group->watching)
        loop_defer(loop, &group->finish);
    else
        group->wanted_bytes = 0; /* its survey may still be waiting for a time slice */
}

static void on_recalled(struct job *job)
{
    request_resume(CONTAINER_OF(job, struct fetch_group, recall)->call.request);
}

static void recall_all(struct fetch_wait *wait)
{
    if (wait->recalled)
        return;
    wait->recalled = true;
    for (struct shard_call *call = wait->calls.groups; call != NULL; call = call->next) {
        struct fetch_group *group = group_of(call);

        if (!group->away)
            continue;
        group->recall = (struct job){recall_on_owner, on_recalled};
        wait->request->pending++;
        loop_start_job(wait->request->shard->loop, call->owner->loop, &group->recall);
    }
}

static void on_returned(struct shard_call *call)
{
    struct fetch_group *group = group_of(call);

    group->away = false;
    call->returned = NULL;
    recall_all(group->wait);
}

void fetch_wait_hurry(struct fetch_wait *wait)
{
    wait->over = true;
    recall_all(wait);
    if (wait->is_idling)
        timer_start(wait->request->shard->loop, &wait->deadline, 0);
}

static void on_deadline(struct timer *timer)
{
    struct fetch_wait *wait = CONTAINER_OF(timer, struct fetch_wait, deadline);
    bool was_idling = wait->is_idling;

    wait->is_idling = false;
    fetch_wait_hurry(wait);
    if (was_idling)
        request_resume(wait->request);
}

void fetch_wait_start(struct fetch_wait *wait, struct request *request, int64_t max_wait_ms,
                      bool may_idle)
{
    calls_group(&wait->calls, request, sizeof(struct fetch_group));
    wait->request = request;
    wait->over = wait->over || max_wait_ms <= 0;
    wait->may_idle = may_idle;
    wait->deadline.fire = on_deadline;
    timer_start(request->shard->loop, &wait->deadline, MAX(max_wait_ms, 0));
}

static void send_watches(struct fetch_wait *wait, int64_t missing_bytes)
{
    /* For the whole to be enough, at least one owner must gain its share. */
    int64_t share =
        wait->over || missing_bytes <= 0 ? 0 : howmany(missing_bytes, wait->calls.group_count);

    wait->surveyed = true;
    wait->recalled = share == 0; /* they all come straight back */
    for (struct shard_call *call = wait->calls.groups; call != NULL; call = call->next) {
        struct fetch_group *group = group_of(call);

        group->wait = wait;
        group->away = true;
        group->was_full = is_full(group);
        group->wanted_bytes = share == 0 ? 0 : group->found_bytes + share;
        group->finish.run = stop_watching;
        call->returned = on_returned;
        shard_call_send(call, watch_on_owner);
    }
}

int64_t fetch_wait_missing_bytes(const struct fetch_wait *wait, int64_t min_bytes)
{
    bool can_gain = wait->may_gain_partitions || wait->calls.groups == NULL;

    for (struct shard_call *call = wait->calls.groups; call != NULL; call = call->next) {
        if (group_of(call)->found_urgent)
            return 0;
        min_bytes -= group_of(call)->found_bytes;
        can_gain = can_gain || !is_full(group_of(call));
    }
    return can_gain ? MAX(min_bytes, 0) : 0;
}

bool fetch_wait_is_over(struct fetch_wait *wait, int64_t min_bytes)
{
    int64_t missing_bytes = fetch_wait_missing_bytes(wait, min_bytes);

    if (wait->calls.groups != NULL && (!wait->surveyed || (!wait->over && missing_bytes > 0))) {
        send_watches(wait, missing_bytes);
        return false;
    }
    if (wait->calls.groups == NULL && wait->may_idle && !wait->over && min_bytes > 0) {
        wait->is_idling = true;
        wait->request->pending++;
        return false;
    }
    timer_stop(wait->request->shard->loop, &wait->deadline);
    return true;
}
