/* The first half of this file runs on the partitions' owners, and the rest on the request's shard.
 */
#include "wait.h"

static struct fetch_item *item_of(struct partition_call *call)
{
    return CONTAINER_OF(call, struct fetch_item, call);
}

/* Replaces the item's contribution to its call's totals. */
static void update_totals(struct fetch_call *call, struct fetch_item *item,
                          const struct partition *partition)
{
    int32_t max_bytes = item->in->partition_max_bytes;

    call->found_bytes -= item->backlog.likely_bytes;
    call->full_count -= fetch_is_at_limit(item->backlog.likely_bytes, max_bytes);
    fetch_item_update_status(item, partition);
    call->full_count += fetch_is_at_limit(item->backlog.likely_bytes, max_bytes);
    call->found_bytes += item->backlog.likely_bytes;
    call->found_urgent = call->found_urgent || item->is_urgent;
}

static bool is_full(const struct fetch_call *call)
{
    return call->item_count > 0 && call->full_count == call->item_count;
}

/*
 * A call that becomes full can never gain its share, so it returns to report that. One that was
 * already full stays, or the rounds would spin while the other owners wait for records.
 */
static bool has_enough(const struct fetch_call *call)
{
    return call->found_urgent || call->found_bytes >= call->wanted_bytes ||
           (is_full(call) && !call->was_full);
}

/* Partitions get their part of a reply in order, so after one that needs another trip, all do. */
static void read_early(struct fetch_call *call, struct fetch_item *item,
                       struct partition *partition)
{
    if (fetch_item_read_early(item, partition, call->early_room_bytes))
        call->early_room_bytes -= item->read.bytes.size_bytes;
    else
        call->early_room_bytes = 0;
}

static void stop_watching(struct task *task)
{
    struct fetch_call *call = CONTAINER_OF(task, struct fetch_call, finish);

    for (struct partition_call *each = call->base.call.first; each != NULL; each = each->next) {
        struct fetch_item *item = item_of(each);
        struct partition *partition = item->watch.partition;

        partition_unwatch(&item->watch);
        if (partition != NULL && item->backlog.readable_bytes > 0 && call->early_room_bytes > 0) {
            update_totals(call, item, partition);
            read_early(call, item, partition);
        }
    }
    call->is_watching = false;
    shard_call_finish(&call->base.call);
}

static void on_changed(struct partition_watch *watch)
{
    struct fetch_item *item = CONTAINER_OF(watch, struct fetch_item, watch);
    struct fetch_call *call = fetch_call_of(item->call.shard_call);

    update_totals(call, item, watch->partition);
    /* Leaving is deferred so that the other partitions of this group commit are in the reply too.
     */
    if (call->is_watching && has_enough(call))
        loop_defer(call->base.call.owner->loop, &call->finish);
}

static void watch_on_owner(struct shard_call *shard_call)
{
    struct fetch_call *call = fetch_call_of(shard_call);

    for (struct partition_call *each; (each = shard_call_next(shard_call)) != NULL;) {
        struct fetch_item *item = item_of(each);
        struct partition *partition = partition_find(shard_call->owner, each->id);

        fetch_item_record_position(item, partition);
        update_totals(call, item, partition);
        item->watch.changed = on_changed;
        /* A partition that is NULL has an error, which is urgent, so it is never watched. */
        if (!has_enough(call))
            partition_watch(partition, &item->watch);
        else
            read_early(call, item, partition);
    }
    if (shard_call->unserved != NULL)
        return;
    call->item_count = shard_call->count;
    call->is_watching = true;
    if (has_enough(call))
        stop_watching(&call->finish);
}

static void withdraw_on_owner(struct shard_call *shard_call)
{
    struct fetch_call *call = fetch_call_of(shard_call);

    /* A call that is still queued for a time slice will leave when its items have their status. */
    if (call->is_watching)
        loop_defer(shard_call->owner->loop, &call->finish);
    else
        call->wanted_bytes = 0;
}

static void on_returned(struct shard_call *call)
{
    struct fetch_wait *wait = fetch_call_of(call)->wait;

    call->returned = NULL; /* the handler sends the same call again, to read the records */
    if (wait->state == WAIT_WATCHING) {
        wait->state = WAIT_COLLECTING;
        calls_recall(&wait->calls, withdraw_on_owner);
    }
}

void fetch_wait_hurry(struct fetch_wait *wait)
{
    switch (wait->state) {
    case WAIT_WATCHING:
        wait->state = WAIT_OVER;
        calls_recall(&wait->calls, withdraw_on_owner);
        break;
    case WAIT_COLLECTING:
        wait->state = WAIT_OVER;
        break;
    case WAIT_IDLE:
        /* The timer resumes the request, so that its next step never runs inside this call. */
        timer_start(wait->request->shard->loop, &wait->deadline, 0);
        break;
    case WAIT_OVER:
        break;
    }
}

static void on_deadline(struct timer *timer)
{
    struct fetch_wait *wait = CONTAINER_OF(timer, struct fetch_wait, deadline);

    if (wait->state == WAIT_IDLE) {
        wait->state = WAIT_OVER;
        request_resume(wait->request);
    } else {
        fetch_wait_hurry(wait);
    }
}

/*
 * The total cannot grow by `missing_bytes` unless at least one owner gains an equal share of them,
 * so that share is what each waits for. With none missing, the calls come straight back.
 */
static void start_round(struct fetch_wait *wait, int64_t missing_bytes)
{
    for (struct shard_call *each = wait->calls.shard_calls; each != NULL; each = each->next) {
        struct fetch_call *call = fetch_call_of(each);
        int64_t share_bytes = howmany(missing_bytes, wait->calls.shard_call_count);

        call->wait = wait;
        call->was_full = is_full(call);
        call->wanted_bytes = share_bytes == 0 ? 0 : call->found_bytes + share_bytes;
        call->early_room_bytes = wait->options.early_bytes / wait->calls.shard_call_count;
        call->finish.run = stop_watching;
        each->returned = on_returned;
        shard_call_send(each, watch_on_owner);
    }
}

void fetch_wait_start(struct fetch_wait *wait, struct request *request,
                      struct fetch_wait_options options)
{
    CHECK(wait->state == WAIT_OVER && wait->calls.shard_calls == NULL);
    calls_split_by_shard(&wait->calls, request, sizeof(struct fetch_call));
    wait->request = request;
    wait->options = options;

    bool has_partitions = wait->calls.shard_calls != NULL;

    if (options.max_wait_ms <= 0 || options.min_bytes <= 0 ||
        (!has_partitions && !options.may_idle)) {
        start_round(wait, 0);
        return;
    }
    wait->deadline.fire = on_deadline;
    timer_start(request->shard->loop, &wait->deadline, options.max_wait_ms);
    if (has_partitions) {
        wait->state = WAIT_WATCHING;
        start_round(wait, options.min_bytes);
    } else {
        wait->state = WAIT_IDLE;
        request->pending++;
    }
}

int64_t fetch_wait_missing_bytes(const struct fetch_wait *wait)
{
    int64_t missing_bytes = wait->options.min_bytes;
    bool can_gain = wait->options.may_gain_partitions || wait->calls.shard_calls == NULL;

    for (struct shard_call *each = wait->calls.shard_calls; each != NULL; each = each->next) {
        const struct fetch_call *call = fetch_call_of(each);

        if (call->found_urgent)
            return 0;
        missing_bytes -= call->found_bytes;
        can_gain = can_gain || !is_full(call);
    }
    return can_gain ? MAX(missing_bytes, 0) : 0;
}

bool fetch_wait_is_over(struct fetch_wait *wait)
{
    CHECK(wait->state == WAIT_COLLECTING || wait->state == WAIT_OVER);

    int64_t missing_bytes = fetch_wait_missing_bytes(wait);

    if (wait->state == WAIT_COLLECTING && missing_bytes > 0) {
        wait->state = WAIT_WATCHING;
        start_round(wait, missing_bytes);
        return false;
    }
    wait->state = WAIT_OVER;
    timer_stop(wait->request->shard->loop, &wait->deadline);
    return true;
}
