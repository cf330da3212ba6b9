/*
 * Keeps the shards' lag tables up to date, in rounds. The first shard runs it.
 *
 * A round asks the broker of each coordinator for what has changed since the last round, a page
 * at a time. Each page's changes are applied on the shards that own their partitions before
 * the next page is asked for. Then every shard sweeps its table. A cursor moves only when its page
 * has arrived, so no change is missed.
 */
#include "broker/peer_client.h"
#include "internal.h"
#include "millrace/broker/lag_feed.h"

enum {
    INTERVAL_MS = 5000,
    /* A snapshot begins a round of its own, unless one has ended within this time. */
    FRESH_MS = 500,
    /* It waits no longer than this for the round to end. */
    WAIT_MAX_MS = 1000,
};

/* One shard's changes from a page. Their group ids point into the page. */
struct lag_delivery {
    struct message message;
    struct sliced_task task;
    struct lag_source *source;
    struct shard *shard;
    int64_t stamp;
    VECTOR(struct lag_change) changes;
    size_t taken_count;
};

/* A broker that has coordinators, which may be this one. */
struct lag_source {
    struct lag_poller *poller;
    struct peer_client client; /* it stays open between rounds; this broker's is never opened */
    struct list_commits_response reply;
    bool is_in_round;
    bool awaits_peer;
    byte_vector cursors;
    struct lag_feed own_feed;
    byte_vector page;
    struct lag_delivery *deliveries; /* one for each shard */
    int64_t pending_deliveries;
};

struct polled_coordinator {
    struct lag_cursor cursor;
    struct lag_source *source; /* in this round, or NULL */
    bool is_listing_all;       /* a new series has begun, and its listing has not ended yet */
    bool must_start_again;     /* some changes could not be routed, so it must list all again */
};

struct shard_sweep {
    struct lag_poller *poller;
    struct message message;
    struct lag_sweep sweep;
    struct gained_replica gained; /* kept until a round has asked for all offsets because of it */
};

struct lag_poller {
    struct shard *shard;
    struct timer next;
    int64_t stamp; /* what pages are marked with; it rises whenever a series begins */
    int64_t fresh_until_ms;
    int64_t pending; /* the unfinished sources, and later sweeps; 0 between rounds */
    bool is_stopping;

    VECTOR(struct lag_source *) sources;
    /* Both have an item for each partition of the offsets topic. */
    VECTOR(struct polled_coordinator) coordinators;
    VECTOR(struct lag_progress) progress;
    bool has_full_listing;
    struct shard_sweep *sweeps;

    TAILQ_HEAD(, lag_waiter) waiters;
    struct timer wait_deadline;
};

static void release_waiters(struct timer *timer)
{
    struct lag_poller *poller = CONTAINER_OF(timer, struct lag_poller, wait_deadline);
    struct lag_waiter *waiter;

    timer_stop(poller->shard->loop, timer);
    while ((waiter = TAILQ_FIRST(&poller->waiters)) != NULL) {
        TAILQ_REMOVE(&poller->waiters, waiter, link);
        waiter->done(waiter);
    }
}

static void end_round(struct lag_poller *poller)
{
    release_waiters(&poller->wait_deadline);
    timer_start(poller->shard->loop, &poller->next, INTERVAL_MS);
}

static void on_swept(struct message *message, struct loop *loop)
{
    struct shard_sweep *part = CONTAINER_OF(message, struct shard_sweep, message);
    struct lag_poller *poller = part->poller;

    if (part->sweep.gained.exists)
        part->gained = part->sweep.gained;
    if (--poller->pending > 0)
        return;
    poller->fresh_until_ms = loop_now_ms(loop) + FRESH_MS;
    end_round(poller);
}

static void report_sweep(struct lag_sweep *sweep)
{
    struct shard_sweep *part = CONTAINER_OF(sweep, struct shard_sweep, sweep);

    part->message.run = on_swept;
    loop_send(sweep->shard->loop, part->poller->shard->loop, &part->message);
}

static void sweep_on_shard(struct message *message, struct loop *loop)
{
    (void)loop;
    lag_table_sweep(&CONTAINER_OF(message, struct shard_sweep, message)->sweep);
}

/* When the last source is done, every shard sweeps its table. */
static void count_source_done(struct lag_poller *poller)
{
    const struct node *node = poller->shard->node;

    if (--poller->pending > 0)
        return;
    for (; poller->pending < node->config->shard_count; poller->pending++) {
        struct shard_sweep *part = &poller->sweeps[poller->pending];

        part->poller = poller;
        part->message.run = sweep_on_shard;
        part->sweep = (struct lag_sweep){.shard = node->shards[poller->pending],
                                         .coordinators = poller->progress.items,
                                         .coordinator_count = poller->progress.count,
                                         .has_full_listing = poller->has_full_listing,
                                         .done = report_sweep};
        loop_send(poller->shard->loop, part->sweep.shard->loop, &part->message);
    }
}

static void finish_source(struct lag_source *source)
{
    source->is_in_round = false;
    VECTOR_FREE(&source->page);
    count_source_done(source->poller);
}

static void ask(struct lag_source *source);

static void count_delivery_done(struct lag_source *source)
{
    if (--source->pending_deliveries > 0)
        return;
    if (source->page.count >= LAG_PAGE_BYTES && !source->poller->is_stopping)
        ask(source);
    else
        finish_source(source);
}

static void on_delivered(struct message *message, struct loop *loop)
{
    struct lag_delivery *delivery = CONTAINER_OF(message, struct lag_delivery, message);

    (void)loop;
    VECTOR_FREE(&delivery->changes);
    count_delivery_done(delivery->source);
}

static void deliver_slice(struct sliced_task *task)
{
    struct lag_delivery *delivery = CONTAINER_OF(task, struct lag_delivery, task);
    struct loop *loop = delivery->shard->loop;

    while (delivery->taken_count < delivery->changes.count) {
        lag_table_apply(delivery->shard, &delivery->changes.items[delivery->taken_count++],
                        delivery->stamp);
        if (scheduler_slice_is_over(loop_scheduler(loop), LAG_ENTRY_WORK_NS)) {
            scheduler_queue(loop_scheduler(loop), task);
            return;
        }
    }
    delivery->message.run = on_delivered;
    loop_send(loop, delivery->source->poller->shard->loop, &delivery->message);
}

static void deliver_on_shard(struct message *message, struct loop *loop)
{
    struct lag_delivery *delivery = CONTAINER_OF(message, struct lag_delivery, message);

    delivery->taken_count = 0;
    delivery->task =
        (struct sliced_task){.run = deliver_slice, .share = &stats_of(delivery->shard)->share};
    scheduler_queue(loop_scheduler(loop), &delivery->task);
}

/*
 * Adds a change to the delivery for the shard that owns its partition, if this broker has a
 * replica. Returns false for a commit whose partition this shard's image does not show yet,
 * since that may turn out to be on this broker.
 */
static bool route(struct lag_source *source, const struct lag_change *change)
{
    const struct shard *shard = source->poller->shard;
    const struct topic *topic = image_find_id(shard->image, change->id.topic_id);

    if (!topic_has_partition(topic, change->id.partition))
        return change->is_removal;

    int32_t owner = shard_owner_of(shard, topic, change->id.partition);

    if (owner == NO_SHARD)
        return topic->partitions[change->id.partition].state != NULL || change->is_removal;
    VECTOR_PUSH(&source->deliveries[owner].changes, *change);
    return true;
}

/* Returns whether every change could be read and routed. */
static bool route_changes(struct lag_source *source, int32_t coordinator, struct slice changes)
{
    struct unpacker in = {.rest = changes};
    struct lag_change change = {.coordinator = coordinator};
    bool is_whole = true;

    while (in.rest.size > 0) {
        int16_t group_bytes = unpack_i16(&in);

        if (group_bytes != LAG_SAME_GROUP)
            change.group = unpack_bytes(&in, (uint16_t)group_bytes);
        change.id.topic_id = unpack_uuid(&in);
        change.id.partition = unpack_i32(&in);
        change.is_removal = unpack_i16(&in) != 0;
        change.offset = unpack_i64(&in);
        if (in.failed)
            return false;
        is_whole = route(source, &change) && is_whole;
    }
    return is_whole;
}

static void read_page(struct lag_source *source)
{
    struct lag_poller *poller = source->poller;
    struct unpacker in = {.rest = packed(&source->page)};

    while (in.rest.size > 0) {
        struct lag_cursor cursor = lag_cursor_unpack(&in);
        bool is_complete = unpack_i16(&in) != 0;
        struct slice changes = unpack_bytes(&in, (uint32_t)unpack_i32(&in));

        if (in.failed || (size_t)cursor.coordinator >= poller->coordinators.count ||
            poller->coordinators.items[cursor.coordinator].source != source) {
            /* The source is asked again only after a full page, so this ends its round. */
            source->page.count = 0;
            return;
        }

        struct polled_coordinator *polled = &poller->coordinators.items[cursor.coordinator];
        struct lag_progress *progress = &poller->progress.items[cursor.coordinator];

        if (cursor.series != polled->cursor.series) {
            polled->is_listing_all = true;
            progress->first_stamp = ++poller->stamp;
        }
        polled->cursor = cursor;
        if (!route_changes(source, cursor.coordinator, changes))
            polled->must_start_again = true;
        progress->is_current = is_complete;
        if (is_complete && polled->is_listing_all) {
            polled->is_listing_all = false;
            poller->has_full_listing = true;
        }
    }
}

/* Moves the cursors, and sends the shards their changes. The page is copied. */
static void take_page(struct lag_source *source, struct slice page)
{
    struct lag_poller *poller = source->poller;
    const struct node *node = poller->shard->node;

    source->page.count = 0;
    pack_bytes(&source->page, page);
    read_page(source);
    source->pending_deliveries = 1;
    for (int64_t i = 0; i < node->config->shard_count; i++) {
        struct lag_delivery *delivery = &source->deliveries[i];

        if (delivery->changes.count == 0)
            continue;
        delivery->message.run = deliver_on_shard;
        delivery->source = source;
        delivery->shard = node->shards[i];
        delivery->stamp = poller->stamp;
        source->pending_deliveries++;
        loop_send(poller->shard->loop, delivery->shard->loop, &delivery->message);
    }
    count_delivery_done(source);
}

/* Any of its coordinators that are not current yet have to wait for the next round. */
static void disconnect(struct lag_source *source)
{
    bool was_awaited = source->awaits_peer;

    peer_client_close(&source->client);
    source->awaits_peer = false;
    if (was_awaited)
        finish_source(source);
}

static void on_failed(struct peer_client *client, const char *reason)
{
    (void)reason; /* the fetchers log why brokers cannot reach each other */
    disconnect(CONTAINER_OF(client, struct lag_source, client));
}

static void on_replied(struct peer_client *client)
{
    struct lag_source *source = CONTAINER_OF(client, struct lag_source, client);

    source->awaits_peer = false;
    take_page(source, source->reply.changes);
    peer_client_next(client);
}

static void on_collected(struct lag_feed *feed)
{
    byte_vector page = feed->page;

    take_page(CONTAINER_OF(feed, struct lag_source, own_feed), packed(&page));
    VECTOR_FREE(&page);
}

/* Asks for the next page of those of its coordinators that are not current yet. */
static void ask(struct lag_source *source)
{
    struct lag_poller *poller = source->poller;
    const struct node *node = poller->shard->node;

    source->cursors.count = 0;
    VECTOR_EACH(polled, &poller->coordinators)
        if (polled->source == source &&
            !poller->progress.items[polled->cursor.coordinator].is_current)
            lag_cursor_pack(&source->cursors, polled->cursor);
    if (source->client.broker_id == node->id) {
        source->own_feed = (struct lag_feed){
            .home = poller->shard, .cursors = packed(&source->cursors), .done = on_collected};
        lag_feed_collect(&source->own_feed);
        return;
    }
    if (!peer_client_open(&source->client)) {
        finish_source(source);
        return;
    }
    source->awaits_peer = true;
    peer_client_send(&source->client, API_LIST_COMMITS,
                     &(struct list_commits_request){.replica_id = node->id,
                                                    .replica_secret = node->secret,
                                                    .cursors = packed(&source->cursors)},
                     0);
}

/*
 * Adds the leader of a partition of the offsets topic to this round, and returns it. Returns
 * NULL if the partition has no leader that is up.
 */
static struct lag_source *add_source(struct lag_poller *poller, const struct partition_state *state)
{
    const struct node *node = poller->shard->node;
    const struct cluster_member *leader =
        roster_find(poller->shard->image->roster, state != NULL ? state->leader : NO_BROKER);
    struct lag_source *source = NULL;

    if (leader == NULL || (!leader->alive && leader->id != node->id))
        return NULL;
    VECTOR_EACH(each, &poller->sources)
        if ((*each)->client.broker_id == leader->id)
            source = *each;
    if (source == NULL) {
        source = NEW(struct lag_source);
        *source = (struct lag_source){
            .poller = poller,
            .client = {.shard = poller->shard,
                       .broker_id = leader->id,
                       .api = API_LIST_COMMITS,
                       .reply = &source->reply,
                       .replied = on_replied,
                       .failed = on_failed},
            .deliveries = NEW_ARRAY(struct lag_delivery, node->config->shard_count)};
        VECTOR_PUSH(&poller->sources, source);
    }
    if (peer_client_broker_has_restarted(&source->client))
        disconnect(source);
    source->is_in_round = true;
    return source;
}

/*
 * Returns whether a shard has gained a replica whose offsets were ignored until now. A gain
 * counts only once this shard's image shows it too, or those offsets would be ignored again.
 */
static bool take_gains(struct lag_poller *poller)
{
    bool has_gained = false;

    for (int64_t i = 0; i < poller->shard->node->config->shard_count; i++) {
        struct gained_replica *gained = &poller->sweeps[i].gained;

        if (!gained->exists)
            continue;

        const struct topic *topic = image_find_id(poller->shard->image, gained->id.topic_id);

        if (topic_has_partition(topic, gained->id.partition)) {
            const struct topic_partition *partition = &topic->partitions[gained->id.partition];

            if (shard_owner_of(poller->shard, topic, gained->id.partition) == NO_SHARD &&
                partition->state != NULL && partition->state->revision == gained->old_revision)
                continue;
        }
        gained->exists = false;
        has_gained = true;
    }
    return has_gained;
}

static void begin_round(struct timer *timer)
{
    struct lag_poller *poller = CONTAINER_OF(timer, struct lag_poller, next);
    const struct topic *offsets = image_find(poller->shard->image, slice_of_text(OFFSETS_TOPIC));

    CHECK(poller->pending == 0);
    if (offsets == NULL || poller->is_stopping) {
        end_round(poller);
        return;
    }
    while (poller->coordinators.count < (size_t)offsets->partition_count) {
        VECTOR_PUSH(
            &poller->coordinators,
            (struct polled_coordinator){.cursor.coordinator = (int32_t)poller->progress.count});
        VECTOR_PUSH(&poller->progress, (struct lag_progress){0});
    }

    bool has_gained = take_gains(poller);

    poller->has_full_listing = false;
    VECTOR_EACH(polled, &poller->coordinators) {
        int32_t index = polled->cursor.coordinator;

        if (has_gained || polled->must_start_again)
            polled->cursor.series = 0;
        polled->must_start_again = false;
        polled->source = add_source(
            poller, topic_has_partition(offsets, index) ? offsets->partitions[index].state : NULL);
        poller->progress.items[index].is_current = false;
    }
    /* The extra count keeps the round open even if a source finishes at once. */
    poller->pending = 1;
    VECTOR_EACH(source, &poller->sources) {
        if ((*source)->is_in_round) {
            poller->pending++;
            ask(*source);
        }
    }
    count_source_done(poller);
}

void lag_poller_await(struct lag_poller *poller, struct lag_waiter *waiter)
{
    struct loop *loop = poller->shard->loop;

    CHECK(loop_is_current(loop));
    if (poller->is_stopping || loop_now_ms(loop) < poller->fresh_until_ms) {
        waiter->done(waiter);
        return;
    }
    TAILQ_INSERT_TAIL(&poller->waiters, waiter, link);
    if (!timer_is_running(&poller->wait_deadline))
        timer_start(loop, &poller->wait_deadline, WAIT_MAX_MS);
    if (poller->pending == 0)
        timer_start(loop, &poller->next, 0);
}

struct lag_poller *lag_poller_create(struct shard *shard)
{
    struct lag_poller *poller = NEW(struct lag_poller);

    *poller = (struct lag_poller){
        .shard = shard,
        .next.fire = begin_round,
        .wait_deadline.fire = release_waiters,
        .sweeps = NEW_ARRAY(struct shard_sweep, shard->node->config->shard_count),
    };
    TAILQ_INIT(&poller->waiters);
    timer_start(shard->loop, &poller->next, INTERVAL_MS);
    return poller;
}

bool lag_poller_stop(struct lag_poller *poller)
{
    CHECK(loop_is_current(poller->shard->loop));
    poller->is_stopping = true;
    VECTOR_EACH(source, &poller->sources)
        disconnect(*source);
    release_waiters(&poller->wait_deadline);
    return poller->pending == 0;
}

void lag_poller_destroy(struct lag_poller *poller)
{
    timer_stop(poller->shard->loop, &poller->next);
    VECTOR_EACH(source, &poller->sources) {
        VECTOR_FREE(&(*source)->cursors);
        free((*source)->deliveries);
        free(*source);
    }
    VECTOR_FREE(&poller->sources);
    VECTOR_FREE(&poller->coordinators);
    VECTOR_FREE(&poller->progress);
    free(poller->sweeps);
    free(poller);
}
