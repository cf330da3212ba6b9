/*
 * A fetcher's connection and session, and its choice of the partitions to name in each fetch. The
 * shard creates a fetcher for its first partition with a given leader, and the fetcher frees itself
 * when its last one has left.
 */
#include "fetcher.h"
#include "millrace/base/logger.h"

enum {
    PARTITIONS_PER_FETCH = 10000,
    BACKOFF_MIN_MS = 10,
    BACKOFF_MAX_MS = 500,
    /*
     * How long the next fetch waits for the last one's records to become durable: a fixed time, and
     * more for a larger reply. A partition that it leaves out costs two more requests, so a healthy
     * disk should be done by then.
     */
    STORING_BASE_MS = 5,
    STORING_BYTES_PER_MS = 100 * KIB,
    /*
     * The longest that a reply waits for room in the storage. Records that find none have to be
     * fetched again, so this is longer than the usual pause of a shard under full load.
     */
    ROOM_MAX_MS = 100,
};

static void wake(struct fetcher *fetcher)
{
    loop_defer(fetcher->shard->loop, &fetcher->advance);
}

void fetchers_wake(struct shard *shard)
{
    struct fetcher *fetcher;

    TAILQ_FOREACH(fetcher, &partitions_of(shard)->fetchers, link)
        wake(fetcher);
}

static int64_t next_backoff_ms(int64_t last_ms)
{
    return clamp(2 * last_ms, BACKOFF_MIN_MS, BACKOFF_MAX_MS);
}

void fetcher_move_partition(struct partition *partition, struct partition_list *queue)
{
    struct partition_private *private = private_of(partition);

    CHECK(private->fetch.fetcher != NULL);
    if (private->fetch.queue != NULL)
        TAILQ_REMOVE(private->fetch.queue, private, fetch.link);
    if (queue != NULL)
        TAILQ_INSERT_TAIL(queue, private, fetch.link);
    private->fetch.queue = queue;
    wake(private->fetch.fetcher);
}

static void move_all(struct partition_list *from, struct partition_list *to)
{
    while (!TAILQ_EMPTY(from))
        fetcher_move_partition(&TAILQ_FIRST(from)->partition, to);
}

static void remove_from_session(struct partition *partition)
{
    struct partition_fetch_state *state = fetch_state_of(partition);
    struct arena *arena = &state->fetcher->forgotten_arena;

    if (!state->in_session)
        return;

    struct fetch_request_forgotten_topic topic = {.topic = arena_copy(arena, partition->topic),
                                                  .partitions = wire_int32_array_create(arena, 1)};

    topic.partitions.items[0] = partition->id.partition;
    VECTOR_PUSH(&state->fetcher->forgotten, topic);
    state->in_session = false;
}

void fetcher_delay_partition(struct partition *partition)
{
    struct fetcher *fetcher = fetch_state_of(partition)->fetcher;

    remove_from_session(partition);
    fetcher_move_partition(partition, &fetcher->delayed);
    if (timer_is_running(&fetcher->delay))
        return;
    fetcher->delay_ms = next_backoff_ms(fetcher->delay_ms);
    timer_start(fetcher->shard->loop, &fetcher->delay, fetcher->delay_ms);
}

static void on_delay_over(struct timer *timer)
{
    struct fetcher *fetcher = CONTAINER_OF(timer, struct fetcher, delay);

    fetcher->has_new_partitions = true;
    move_all(&fetcher->delayed, &fetcher->changed);
}

static void on_storing_too_long(struct timer *timer)
{
    wake(CONTAINER_OF(timer, struct fetcher, storing_deadline));
}

static void on_no_room_for_too_long(struct timer *timer)
{
    struct fetcher *fetcher = CONTAINER_OF(timer, struct fetcher, room_deadline);

    fetcher->is_past_room_deadline = true;
    wake(fetcher);
}

/* The session still has their old offsets, so the leader would send the same records again. */
static void leave_out_storing(struct fetcher *fetcher)
{
    while (!TAILQ_EMPTY(&fetcher->storing)) {
        struct partition *partition = &TAILQ_FIRST(&fetcher->storing)->partition;

        remove_from_session(partition);
        fetcher_move_partition(partition, &fetcher->slow);
    }
}

static bool waits_for_storing(const struct fetcher *fetcher)
{
    bool has_others = !TAILQ_EMPTY(&fetcher->unchanged) || !TAILQ_EMPTY(&fetcher->changed);

    return !TAILQ_EMPTY(&fetcher->storing) &&
           (timer_is_running(&fetcher->storing_deadline) || !has_others);
}

static void clear_forgotten(struct fetcher *fetcher)
{
    VECTOR_FREE(&fetcher->forgotten);
    arena_free(&fetcher->forgotten_arena);
}

static void mark_out_of_session(struct partition_list *list)
{
    struct partition_private *each;

    TAILQ_FOREACH(each, list, fetch.link)
        each->fetch.in_session = false;
}

/* The session ends with its connection, so every partition has to be named again on the next. */
static void disconnect(struct fetcher *fetcher)
{
    peer_client_close(&fetcher->client);
    fetcher->is_fetching = fetcher->has_reply = fetcher->has_interrupted_fetch = false;
    fetcher->session_id = fetcher->session_epoch = 0;
    timer_stop(fetcher->shard->loop, &fetcher->room_deadline);
    clear_forgotten(fetcher);
    move_all(&fetcher->unchanged, &fetcher->changed);
    mark_out_of_session(&fetcher->changed);
    mark_out_of_session(&fetcher->storing);
}

static void on_failed(struct peer_client *client, const char *reason)
{
    struct fetcher *fetcher = CONTAINER_OF(client, struct fetcher, client);
    const struct cluster_member *leader =
        roster_find(fetcher->shard->image->roster, client->broker_id);
    int64_t before_ms = fetcher->reconnect_ms;

    fetcher->reconnect_ms = next_backoff_ms(before_ms);
    /*
     * Warning when the backoff reaches its limit gives one line for each outage, and none for the
     * brief failures while one broker's image is newer than the other's.
     */
    if (fetcher->reconnect_ms == BACKOFF_MAX_MS && before_ms < BACKOFF_MAX_MS && leader != NULL &&
        leader->endpoint_count > 0)
        logger_warn_limited("cannot fetch from broker %d at %s port %d: %s", leader->id,
                            leader->endpoints[leader->peer_endpoint].host.data,
                            leader->endpoints[leader->peer_endpoint].port, reason);
    disconnect(fetcher);
    timer_start(fetcher->shard->loop, &fetcher->reconnect, fetcher->reconnect_ms);
}

static void on_reconnect(struct timer *timer)
{
    wake(CONTAINER_OF(timer, struct fetcher, reconnect));
}

static void on_replied(struct peer_client *client)
{
    struct fetcher *fetcher = CONTAINER_OF(client, struct fetcher, client);

    if (fetcher->reply.error_code != KAFKA_NONE || fetcher->reply.session_id == 0) {
        on_failed(client, kafka_error_name(fetcher->reply.error_code));
        return;
    }
    fetcher->session_id = fetcher->reply.session_id;
    fetcher->session_epoch = fetcher->session_epoch % INT32_MAX + 1;
    fetcher->reconnect_ms = 0;
    fetcher->topic_index = fetcher->partition_index = 0;
    fetcher->has_taken_batch = fetcher->is_past_room_deadline = false;
    fetcher->appended_bytes = 0;
    fetcher->has_reply = true;
    fetcher->reply_wall_ms = loop_wall_ms(fetcher->shard->loop);
    wake(fetcher);
}

/* Adds the changed partitions to a request. Neighbours of the same topic share one entry. */
static void name_partitions(struct fetcher *fetcher, struct fetch_request *request,
                            struct arena *arena)
{
    struct fetch_request_topic_array *topics = &request->topics;
    const struct partition_private *each;
    size_t count = 0;

    TAILQ_FOREACH(each, &fetcher->changed, fetch.link)
        if (++count == PARTITIONS_PER_FETCH)
            break;

    struct fetch_request_partition *slot = ARENA_NEW(arena, struct fetch_request_partition, count);

    topics->items = ARENA_NEW(arena, struct fetch_request_topic, count);
    for (; count > 0; count--) {
        struct partition *partition = &TAILQ_FIRST(&fetcher->changed)->partition;

        if (!partition_follower_build_fetch(partition, slot)) {
            fetcher_delay_partition(partition);
            continue;
        }
        if (topics->count == 0 ||
            !uuid_equal(VECTOR_LAST(topics).expected_id, partition->id.topic_id))
            topics->items[topics->count++] =
                (struct fetch_request_topic){.topic = partition->topic,
                                             .partitions.items = slot,
                                             .expected_id = partition->id.topic_id};
        VECTOR_LAST(topics).partitions.count++;
        slot++;
        fetch_state_of(partition)->in_session = true;
        fetcher_move_partition(partition, &fetcher->unchanged);
    }
}

static void send_fetch(struct fetcher *fetcher)
{
    const struct node *node = fetcher->shard->node;
    struct fetch_request request = fetch_request_defaults();
    struct arena arena = {0};

    leave_out_storing(fetcher);
    /*
     * The first fetch on a connection names no partition. It is small enough to be let in when the
     * leader is short of memory, and the leader then knows the connection as a follower's, which
     * never waits for memory.
     */
    if (fetcher->session_id != 0)
        name_partitions(fetcher, &request, &arena);
    request.cluster_id = slice_of_text(node->cluster_id.text);
    request.replica_secret = node->secret;
    request.replica_id = node->id;
    /* The leader may wait for records only if there are no more partitions to tell it about. */
    request.max_wait_ms = 0;
    if (TAILQ_EMPTY(&fetcher->changed) && fetcher->session_id != 0)
        request.max_wait_ms = (int32_t)MAX(
            MIN(node->config->replica_fetch_wait_ms, node->config->replica_lag_max_ms / 2), 1);
    request.min_bytes = 1;
    request.max_bytes = (int32_t)node->config->replica_fetch_response_bytes;
    request.session_id = fetcher->session_id;
    request.session_epoch = fetcher->session_epoch;
    request.forgotten_topics_data.items = fetcher->forgotten.items;
    request.forgotten_topics_data.count = fetcher->forgotten.count;
    peer_client_send(&fetcher->client, API_FETCH, &request, request.max_wait_ms);
    clear_forgotten(fetcher);
    arena_free(&arena);
    timer_stop(fetcher->shard->loop, &fetcher->storing_deadline);
    fetcher->is_fetching = true;
    fetcher->has_new_partitions = fetcher->has_interrupted_fetch = false;
}

/* Returns false if it has to pause until the storage has room. */
static bool take_topic(struct fetcher *fetcher, const struct fetch_response_topic *in)
{
    const struct topic *topic = image_find(fetcher->shard->image, in->topic);

    for (; topic != NULL && fetcher->partition_index < in->partitions.count;
         fetcher->partition_index++) {
        struct fetch_response_partition *each = &in->partitions.items[fetcher->partition_index];
        struct partition *partition =
            partition_find(fetcher->shard, (struct log_id){topic->id, each->partition_index});

        /*
         * A partition that has left the `unchanged` list since the fetch was sent may have another
         * log end or leader epoch by now, so its part of the reply is ignored.
         */
        if (partition != NULL && fetch_state_of(partition)->queue == &fetcher->unchanged &&
            !partition_follower_take_reply(partition, each))
            return false;
        fetcher->has_taken_batch = false;
    }
    return true;
}

static void take_reply(struct fetcher *fetcher)
{
    struct loop *loop = fetcher->shard->loop;

    for (; fetcher->topic_index < fetcher->reply.responses.count;
         fetcher->topic_index++, fetcher->partition_index = 0) {
        if (take_topic(fetcher, &fetcher->reply.responses.items[fetcher->topic_index]))
            continue;
        if (!timer_is_running(&fetcher->room_deadline))
            timer_start(loop, &fetcher->room_deadline, ROOM_MAX_MS);
        return;
    }
    timer_stop(loop, &fetcher->room_deadline);
    /* The backoff decays while no partition is delayed. */
    if (!timer_is_running(&fetcher->delay))
        fetcher->delay_ms /= 2;
    fetcher->has_reply = fetcher->is_fetching = false;
    peer_client_next(&fetcher->client);
    if (!TAILQ_EMPTY(&fetcher->storing))
        timer_start(loop, &fetcher->storing_deadline,
                    STORING_BASE_MS + fetcher->appended_bytes / STORING_BYTES_PER_MS);
}

static void destroy(struct fetcher *fetcher)
{
    struct loop *loop = fetcher->shard->loop;

    disconnect(fetcher);
    timer_stop(loop, &fetcher->storing_deadline);
    timer_stop(loop, &fetcher->delay);
    timer_stop(loop, &fetcher->reconnect);
    loop_cancel(loop, &fetcher->advance);
    TAILQ_REMOVE(&partitions_of(fetcher->shard)->fetchers, fetcher, link);
    free(fetcher);
}

static void advance(struct task *task)
{
    struct fetcher *fetcher = CONTAINER_OF(task, struct fetcher, advance);
    struct peer_client *client = &fetcher->client;

    if (fetcher->has_reply)
        take_reply(fetcher);
    if (TAILQ_EMPTY(&fetcher->unchanged) && TAILQ_EMPTY(&fetcher->changed) &&
        TAILQ_EMPTY(&fetcher->storing) && TAILQ_EMPTY(&fetcher->slow) &&
        TAILQ_EMPTY(&fetcher->delayed)) {
        destroy(fetcher);
        return;
    }
    /* The backoff was for the leader's old process, so the new one is tried at once. */
    if (peer_client_broker_has_restarted(client)) {
        disconnect(fetcher);
        timer_stop(fetcher->shard->loop, &fetcher->reconnect);
    }
    if (timer_is_running(&fetcher->reconnect) || !peer_client_open(client) || fetcher->has_reply)
        return;
    if (!fetcher->is_fetching && !waits_for_storing(fetcher)) {
        send_fetch(fetcher);
    } else if (fetcher->is_fetching && fetcher->has_new_partitions &&
               !fetcher->has_interrupted_fetch && fetcher->session_id != 0) {
        /*
         * The new partitions should not have to wait until the fetch in flight times out. The
         * leader answers a waiting fetch as soon as any other request arrives behind it.
         */
        fetcher->has_interrupted_fetch = true;
        peer_client_send(client, API_API_VERSIONS, &(struct api_versions_request){0},
                         fetcher->shard->node->config->replica_fetch_wait_ms);
    }
}

static struct fetcher *find_or_create(struct shard *shard, int32_t leader_id)
{
    struct fetcher *fetcher;

    TAILQ_FOREACH(fetcher, &partitions_of(shard)->fetchers, link)
        if (fetcher->client.broker_id == leader_id)
            return fetcher;
    fetcher = NEW(struct fetcher);
    *fetcher = (struct fetcher){
        .shard = shard,
        .advance.run = advance,
        .storing_deadline.fire = on_storing_too_long,
        .room_deadline.fire = on_no_room_for_too_long,
        .delay.fire = on_delay_over,
        .reconnect.fire = on_reconnect,
        .client = {.shard = shard,
                   .broker_id = leader_id,
                   .api = API_FETCH,
                   .reply = &fetcher->reply,
                   .replied = on_replied,
                   .failed = on_failed},
    };
    TAILQ_INIT(&fetcher->unchanged);
    TAILQ_INIT(&fetcher->changed);
    TAILQ_INIT(&fetcher->storing);
    TAILQ_INIT(&fetcher->slow);
    TAILQ_INIT(&fetcher->delayed);
    TAILQ_INSERT_TAIL(&partitions_of(shard)->fetchers, fetcher, link);
    return fetcher;
}

void fetcher_add_partition(struct partition *partition)
{
    struct partition_fetch_state *state = fetch_state_of(partition);

    CHECK(state->fetcher == NULL && partition->state->leader != partition->shard->node->id);
    state->fetcher = find_or_create(partition->shard, partition->state->leader);
    state->fetcher->has_new_partitions = true;
    state->fetcher->delay_ms = 0;
    fetcher_move_partition(partition, &state->fetcher->changed);
}

void fetcher_remove_partition(struct partition *partition)
{
    remove_from_session(partition);
    fetcher_move_partition(partition, NULL);
    fetch_state_of(partition)->fetcher = NULL;
}
