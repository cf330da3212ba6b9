#include "fetch_wait.h"

static struct fetch_group *group_of(struct shard_call *call)
{
    return CONTAINER_OF(call, struct fetch_group, call);
}

static struct fetch_item *item_of(struct partition_call *call)
{
    return CONTAINER_OF(call, struct fetch_item, call);
}

void fetch_survey(struct fetch_item *item, const struct partition *partition)
{
    struct fetch_response_partition *out = item->out;
    /* Here alone, Kafka takes any negative epoch for none. */
    enum kafka_error error = partition_check(partition, MAX(item->in->current_leader_epoch, -1));
    struct log_offsets offsets =
        error == KAFKA_NONE ? log_offsets(partition->log) : (struct log_offsets){0};
    int64_t offset = item->in->fetch_offset;

    if (error == KAFKA_NONE && (offset < offsets.start || offset > offsets.end))
        error = KAFKA_OFFSET_OUT_OF_RANGE;
    out->error_code = (int16_t)error;
    out->high_watermark = out->last_stable_offset =
        error == KAFKA_NONE ? partition_high_watermark(partition) : -1;
    out->log_start_offset = error == KAFKA_NONE ? offsets.start : -1;
    item->backlog = offset < out->high_watermark && error == KAFKA_NONE
                        ? log_backlog(partition->log, offset, item->in->partition_max_bytes, false)
                        : (struct log_backlog){0};
}

static void survey_again(struct fetch_group *group, struct fetch_item *item,
                         const struct partition *partition)
{
    group->found_bytes -= item->backlog.likely_bytes;
    fetch_survey(item, partition);
    group->found_bytes += item->backlog.likely_bytes;
    group->found_error = group->found_error || item->out->error_code != KAFKA_NONE;
}

static bool has_enough(const struct fetch_group *group)
{
    return group->found_error || group->found_bytes >= group->wanted_bytes;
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
    if (has_enough(group))
        loop_defer(group->call.owner->loop, &group->finish);
}

static void watch_on_owner(struct shard_call *call)
{
    struct fetch_group *group = group_of(call);

    for (struct partition_call *each = call->first; each != NULL; each = each->next) {
        struct fetch_item *item = item_of(each);
        struct partition *partition = partition_find(call->owner, each->id);

        survey_again(group, item, partition);
        item->watch.changed = on_changed;
        if (!has_enough(group))
            partition_watch(partition, &item->watch);
    }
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
}

static void on_deadline(struct timer *timer)
{
    fetch_wait_hurry(CONTAINER_OF(timer, struct fetch_wait, deadline));
}

void fetch_wait_start(struct fetch_wait *wait, struct request *request, int64_t max_wait_ms)
{
    calls_group(&wait->calls, request, sizeof(struct fetch_group));
    wait->request = request;
    wait->over = max_wait_ms <= 0;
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
        group->wanted_bytes = share == 0 ? 0 : group->found_bytes + share;
        group->finish.run = stop_watching;
        call->returned = on_returned;
        shard_call_send(call, watch_on_owner);
    }
}

bool fetch_wait_is_over(struct fetch_wait *wait, int64_t min_bytes)
{
    int64_t found_bytes = 0;

    for (struct shard_call *call = wait->calls.groups; call != NULL; call = call->next) {
        found_bytes += group_of(call)->found_bytes;
        wait->over = wait->over || group_of(call)->found_error;
    }
    if (wait->calls.groups != NULL &&
        (!wait->surveyed || (!wait->over && found_bytes < min_bytes))) {
        send_watches(wait, min_bytes - found_bytes);
        return false;
    }
    timer_stop(wait->request->shard->loop, &wait->deadline);
    return true;
}
