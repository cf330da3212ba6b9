/*
 * Keeps the shards' readers up to date, in rounds. The first shard runs it.
 *
 * A round asks the broker of each coordinator for what has changed since the round before, a page
 * at a time, and deals each page out to the shards before it asks for the next. Then every shard
 * reviews its readers. A cursor moves only when its page has arrived, so no change is missed.
 */
#include "broker/partition/fetcher.h"
#include "lag.h"
#include "millrace/broker/lag_feed.h"

enum { INTERVAL_MS = 5000, FRESH_MS = 500, PATIENCE_MS = 1000 };

/* One shard's part of a page. */
struct delivery {
    struct message message;
    struct sliced_task task;
    struct source *source;
    struct shard *shard;
    int64_t stamp;
    VECTOR(struct reader_news) news;
    size_t taken_count;
};

/* A broker that has coordinators, which may be this one. */
struct source {
    struct lag_poller *call;
    int32_t id;
    int64_t run;
    struct peer *peer; /* it is kept between rounds */
    bool is_in_round;
    bool awaits_peer;
    byte_vector cursors;
    struct lag_feed own;
    byte_vector page;
    struct delivery *deliveries;
    int64_t pending_deliveries;
};

struct followed_coordinator {
    struct commit_cursor cursor;
    struct source *source; /* in this round, or NULL */
    bool is_giving_all;    /* a new series has begun, and it has yet to be current in it */
    bool must_start_again; /* some of its changes could not be placed */
};

struct shard_review {
    struct lag_poller *call;
    struct message message;
    struct reader_review review;
    struct gained_replica gained; /* until all offsets have been asked for on its account */
};

struct lag_poller {
    struct shard *shard;
    struct timer next;
    int64_t stamp; /* what pages are marked with; it rises whenever a series begins */
    int64_t fresh_until_ms;
    int64_t pending; /* sources, and then shards; 0 between rounds */
    bool is_stopping;

    VECTOR(struct source *) sources;
    /* Both have an item for each partition of the offsets topic. */
    VECTOR(struct followed_coordinator) coordinators;
    VECTOR(struct coordinator_progress) progress;
    bool may_have_gone;
    struct shard_review *reviews;

    TAILQ_HEAD(, lag_waiter) waiters;
    struct timer patience;
};

static void release_waiters(struct timer *timer)
{
    struct lag_poller *call = CONTAINER_OF(timer, struct lag_poller, patience);
    struct lag_waiter *waiter;

    timer_stop(call->shard->loop, timer);
    while ((waiter = TAILQ_FIRST(&call->waiters)) != NULL) {
        TAILQ_REMOVE(&call->waiters, waiter, link);
        waiter->done(waiter);
    }
}

static void end_round(struct lag_poller *call)
{
    release_waiters(&call->patience);
    timer_start(call->shard->loop, &call->next, INTERVAL_MS);
}

static void take_review(struct message *message, struct loop *loop)
{
    struct shard_review *part = CONTAINER_OF(message, struct shard_review, message);
    struct lag_poller *call = part->call;

    if (part->review.gained.exists)
        part->gained = part->review.gained;
    if (--call->pending > 0)
        return;
    call->fresh_until_ms = loop_now_ms(loop) + FRESH_MS;
    end_round(call);
}

static void report_review(struct reader_review *review)
{
    struct shard_review *part = CONTAINER_OF(review, struct shard_review, review);

    part->message.run = take_review;
    loop_send(review->shard->loop, part->call->shard->loop, &part->message);
}

static void review_on_shard(struct message *message, struct loop *loop)
{
    (void)loop;
    readers_review(&CONTAINER_OF(message, struct shard_review, message)->review);
}

/* After the last source, the shards review their readers. */
static void count_source_done(struct lag_poller *call)
{
    const struct node *node = call->shard->node;

    if (--call->pending > 0)
        return;
    for (; call->pending < node->config->shard_count; call->pending++) {
        struct shard_review *part = &call->reviews[call->pending];

        part->call = call;
        part->message.run = review_on_shard;
        part->review = (struct reader_review){.shard = node->shards[call->pending],
                                              .coordinators = call->progress.items,
                                              .coordinator_count = call->progress.count,
                                              .may_have_gone = call->may_have_gone,
                                              .done = report_review};
        loop_send(call->shard->loop, part->review.shard->loop, &part->message);
    }
}

static void finish_source(struct source *source)
{
    source->is_in_round = false;
    VECTOR_FREE(&source->page);
    count_source_done(source->call);
}

static void ask(struct source *source);

static void count_delivery_done(struct source *source)
{
    if (--source->pending_deliveries > 0)
        return;
    if (source->page.count >= COMMIT_PAGE_BYTES && !source->call->is_stopping)
        ask(source);
    else
        finish_source(source);
}

static void on_delivered(struct message *message, struct loop *loop)
{
    struct delivery *delivery = CONTAINER_OF(message, struct delivery, message);

    (void)loop;
    VECTOR_FREE(&delivery->news);
    count_delivery_done(delivery->source);
}

static void deliver_slice(struct sliced_task *task)
{
    struct delivery *delivery = CONTAINER_OF(task, struct delivery, task);
    struct loop *loop = delivery->shard->loop;

    while (delivery->taken_count < delivery->news.count) {
        readers_take_news(delivery->shard, &delivery->news.items[delivery->taken_count++],
                          delivery->stamp);
        if (scheduler_slice_is_over(loop_scheduler(loop), READER_WORK_NS)) {
            scheduler_queue(loop_scheduler(loop), task);
            return;
        }
    }
    delivery->message.run = on_delivered;
    loop_send(loop, delivery->source->call->shard->loop, &delivery->message);
}

static void deliver_on_shard(struct message *message, struct loop *loop)
{
    struct delivery *delivery = CONTAINER_OF(message, struct delivery, message);

    delivery->taken_count = 0;
    delivery->task =
        (struct sliced_task){.run = deliver_slice, .share = &delivery->shard->readers->share};
    scheduler_queue(loop_scheduler(loop), &delivery->task);
}

/* Returns false if this broker may have a replica for it, but its image is too old to say where. */
static bool route(struct source *source, const struct reader_news *news)
{
    const struct shard *shard = source->call->shard;
    const struct topic *topic = image_find_id(shard->image, news->id.topic_id);

    if (!topic_has_partition(topic, news->id.partition))
        return news->is_removal;

    int32_t owner = shard_owner_of(shard, topic, news->id.partition);

    if (owner == NO_SHARD)
        return topic->partitions[news->id.partition].state != NULL || news->is_removal;
    VECTOR_PUSH(&source->deliveries[owner].news, *news);
    return true;
}

/* Returns whether every change could be read and placed. */
static bool route_changes(struct source *source, int32_t coordinator, struct slice changes)
{
    struct unpacker in = {.rest = changes};
    struct reader_news news = {.coordinator = coordinator};
    bool is_whole = true;

    while (in.rest.size > 0) {
        int16_t group_bytes = unpack_i16(&in);

        if (group_bytes != COMMIT_SAME_GROUP)
            news.group = unpack_bytes(&in, (uint16_t)group_bytes);
        news.id.topic_id = unpack_uuid(&in);
        news.id.partition = unpack_i32(&in);
        news.is_removal = unpack_i16(&in) != 0;
        news.offset = unpack_i64(&in);
        if (in.failed)
            return false;
        is_whole = route(source, &news) && is_whole;
    }
    return is_whole;
}

static void read_page(struct source *source)
{
    struct lag_poller *call = source->call;
    struct unpacker in = {.rest = packed(&source->page)};

    while (in.rest.size > 0) {
        struct commit_cursor cursor = commit_cursor_unpack(&in);
        bool is_complete = unpack_i16(&in) != 0;
        struct slice changes = unpack_bytes(&in, (uint32_t)unpack_i32(&in));

        if (in.failed || (size_t)cursor.coordinator >= call->coordinators.count ||
            call->coordinators.items[cursor.coordinator].source != source) {
            source->page.count = 0; /* so that it is not asked for more */
            return;
        }

        struct followed_coordinator *followed = &call->coordinators.items[cursor.coordinator];
        struct coordinator_progress *progress = &call->progress.items[cursor.coordinator];

        if (cursor.series != followed->cursor.series) {
            followed->is_giving_all = true;
            progress->first_stamp = ++call->stamp;
        }
        followed->cursor = cursor;
        if (!route_changes(source, cursor.coordinator, changes))
            followed->must_start_again = true;
        progress->is_current = is_complete;
        if (is_complete && followed->is_giving_all) {
            followed->is_giving_all = false;
            call->may_have_gone = true;
        }
    }
}

/* An empty page, which is what a failure gives, ends the source's part in the round. */
static void take_page(struct source *source, struct slice page)
{
    struct lag_poller *call = source->call;
    const struct node *node = call->shard->node;

    source->page.count = 0;
    pack_bytes(&source->page, page);
    read_page(source);
    source->pending_deliveries = 1;
    for (int64_t i = 0; i < node->config->shard_count; i++) {
        struct delivery *delivery = &source->deliveries[i];

        if (delivery->news.count == 0)
            continue;
        delivery->message.run = deliver_on_shard;
        delivery->source = source;
        delivery->shard = node->shards[i];
        delivery->stamp = call->stamp;
        source->pending_deliveries++;
        loop_send(call->shard->loop, delivery->shard->loop, &delivery->message);
    }
    count_delivery_done(source);
}

static void hang_up(void *owner, const char *reason)
{
    struct source *source = owner;
    bool was_awaited = source->awaits_peer;

    (void)reason; /* the fetchers report what keeps brokers apart */
    peer_close(source->peer);
    source->peer = NULL;
    source->awaits_peer = false;
    if (was_awaited)
        finish_source(source);
}

static void on_received(void *owner, struct slice frame)
{
    struct source *source = owner;
    struct arena arena = {0};
    struct list_commits_response reply;
    bool ok = decode_peer_reply(frame, API_LIST_COMMITS, &arena, KIB, &reply);

    source->awaits_peer = false;
    take_page(source, ok ? reply.changes : slice_of(NULL, 0));
    peer_next(source->peer);
    arena_free(&arena);
}

static void on_collected(struct lag_feed *commits)
{
    byte_vector page = commits->page;

    take_page(CONTAINER_OF(commits, struct source, own), packed(&page));
    VECTOR_FREE(&page);
}

/* Asks for the next page of those of its coordinators that are not current yet. */
static void ask(struct source *source)
{
    struct lag_poller *call = source->call;
    const struct node *node = call->shard->node;

    source->cursors.count = 0;
    VECTOR_EACH(followed, &call->coordinators)
        if (followed->source == source &&
            !call->progress.items[followed->cursor.coordinator].is_current)
            commit_cursor_pack(&source->cursors, followed->cursor);
    if (source->id == node->id) {
        source->own = (struct lag_feed){
            .home = call->shard, .cursors = packed(&source->cursors), .done = on_collected};
        lag_feed_collect(&source->own);
        return;
    }
    if (source->peer == NULL)
        source->peer = shard_open_peer(
            call->shard, source->id,
            (struct peer_options){.owner = source, .received = on_received, .failed = hang_up});
    if (source->peer == NULL) {
        finish_source(source);
        return;
    }
    source->awaits_peer = true;
    shard_ask_peer(call->shard, source->peer, API_LIST_COMMITS,
                   &(struct list_commits_request){.replica_id = node->id,
                                                  .replica_secret = node->secret,
                                                  .cursors = packed(&source->cursors)},
                   0);
}

/* The broker that leads a partition of the offsets topic, or NULL if none that is up does. */
static struct source *find_source(struct lag_poller *call, const struct partition_state *state)
{
    const struct node *node = call->shard->node;
    const struct cluster_member *leader =
        roster_find(call->shard->image->roster, state != NULL ? state->leader : NO_BROKER);
    struct source *source = NULL;

    if (leader == NULL || (!leader->alive && leader->id != node->id))
        return NULL;
    VECTOR_EACH(each, &call->sources)
        if ((*each)->id == leader->id)
            source = *each;
    if (source == NULL) {
        source = NEW(struct source);
        *source =
            (struct source){.call = call,
                            .id = leader->id,
                            .deliveries = NEW_ARRAY(struct delivery, node->config->shard_count)};
        VECTOR_PUSH(&call->sources, source);
    }
    if (source->run != leader->identity.run)
        hang_up(source, NULL);
    source->run = leader->identity.run;
    source->is_in_round = true;
    return source;
}

/*
 * Whether a shard has gained a replica whose offsets were passed over. It counts only once this
 * shard's image has the replica too, or they would be passed over again.
 */
static bool take_gains(struct lag_poller *call)
{
    bool has_gained = false;

    for (int64_t i = 0; i < call->shard->node->config->shard_count; i++) {
        struct gained_replica *gained = &call->reviews[i].gained;

        if (!gained->exists)
            continue;

        const struct topic *topic = image_find_id(call->shard->image, gained->id.topic_id);

        if (topic_has_partition(topic, gained->id.partition)) {
            const struct topic_partition *partition = &topic->partitions[gained->id.partition];

            if (shard_owner_of(call->shard, topic, gained->id.partition) == NO_SHARD &&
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
    struct lag_poller *call = CONTAINER_OF(timer, struct lag_poller, next);
    const struct topic *offsets = image_find(call->shard->image, slice_of_text(OFFSETS_TOPIC));

    if (offsets == NULL || call->is_stopping) {
        end_round(call);
        return;
    }
    while (call->coordinators.count < (size_t)offsets->partition_count) {
        VECTOR_PUSH(&call->coordinators, (struct followed_coordinator){
                                             .cursor.coordinator = (int32_t)call->progress.count});
        VECTOR_PUSH(&call->progress, (struct coordinator_progress){0});
    }

    bool has_gained = take_gains(call);

    call->may_have_gone = false;
    VECTOR_EACH(followed, &call->coordinators) {
        int32_t index = followed->cursor.coordinator;

        if (has_gained || followed->must_start_again)
            followed->cursor.series = 0;
        followed->must_start_again = false;
        followed->source = find_source(
            call, topic_has_partition(offsets, index) ? offsets->partitions[index].state : NULL);
        call->progress.items[index].is_current = false;
    }
    call->pending = 1;
    VECTOR_EACH(source, &call->sources) {
        if ((*source)->is_in_round) {
            call->pending++;
            ask(*source);
        }
    }
    count_source_done(call);
}

void lag_poller_await(struct shard *first_shard, struct lag_waiter *waiter)
{
    struct lag_poller *call = first_shard->lag_poller;
    struct loop *loop = first_shard->loop;

    if (call->is_stopping || loop_now_ms(loop) < call->fresh_until_ms) {
        waiter->done(waiter);
        return;
    }
    TAILQ_INSERT_TAIL(&call->waiters, waiter, link);
    if (!timer_is_running(&call->patience))
        timer_start(loop, &call->patience, PATIENCE_MS);
    if (call->pending == 0)
        timer_start(loop, &call->next, 0);
}

struct lag_poller *lag_poller_create(struct shard *shard)
{
    struct lag_poller *call = NEW(struct lag_poller);

    *call = (struct lag_poller){
        .shard = shard,
        .next.fire = begin_round,
        .patience.fire = release_waiters,
        .reviews = NEW_ARRAY(struct shard_review, shard->node->config->shard_count),
    };
    TAILQ_INIT(&call->waiters);
    timer_start(shard->loop, &call->next, INTERVAL_MS);
    return call;
}

bool lag_poller_stop(struct lag_poller *call)
{
    if (call == NULL)
        return true;
    call->is_stopping = true;
    VECTOR_EACH(source, &call->sources)
        hang_up(*source, NULL);
    release_waiters(&call->patience);
    return call->pending == 0;
}

void lag_poller_free(struct lag_poller *call)
{
    if (call == NULL)
        return;
    timer_stop(call->shard->loop, &call->next);
    VECTOR_EACH(source, &call->sources) {
        VECTOR_FREE(&(*source)->cursors);
        free((*source)->deliveries);
        free(*source);
    }
    VECTOR_FREE(&call->sources);
    VECTOR_FREE(&call->coordinators);
    VECTOR_FREE(&call->progress);
    free(call->reviews);
    free(call);
}
