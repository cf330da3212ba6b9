#include "fetcher.h"
#include "millrace/base/bytes.h"
#include "millrace/base/logger.h"

enum {
    FETCH_VERSION = 12,
    PARTITIONS_PER_FETCH = 10000,
    RETRY_MIN_MS = 10,
    RETRY_MAX_MS = 500,
    /* A slow or full log folder holds the others' partitions up for this long at most. */
    STORING_MAX_MS = 2000,
    REPLY_OVERHEAD_BYTES = 64 * MIB,
};

static void wake(struct fetcher *fetcher)
{
    loop_defer(fetcher->shard->loop, &fetcher->advance);
}

void fetchers_wake(struct shard *shard)
{
    struct fetcher *fetcher;

    TAILQ_FOREACH(fetcher, &shard->fetchers, link)
        wake(fetcher);
}

void following_enqueue(struct partition *partition, struct partition_list *queue)
{
    struct following *following = &partition->following;

    CHECK(following->fetcher != NULL);
    if (following->queue != NULL)
        TAILQ_REMOVE(following->queue, partition, following.link);
    if (queue != NULL)
        TAILQ_INSERT_TAIL(queue, partition, following.link);
    following->queue = queue;
    wake(following->fetcher);
}

static void requeue_all(struct partition_list *from, struct partition_list *to)
{
    while (!TAILQ_EMPTY(from))
        following_enqueue(TAILQ_FIRST(from), to);
}

static void forget(struct partition *partition)
{
    struct fetcher *fetcher = partition->following.fetcher;
    struct arena *arena = &fetcher->forgotten_arena;

    if (!partition->following.in_session)
        return;

    struct fetch_request_forgotten_topic topic = {arena_copy(arena, partition->topic),
                                                  wire_int32_array_create(arena, 1)};

    topic.partitions.items[0] = partition->id.partition;
    VECTOR_PUSH(&fetcher->forgotten, topic);
    partition->following.in_session = false;
}

void following_rest(struct partition *partition)
{
    struct fetcher *fetcher = partition->following.fetcher;

    forget(partition);
    following_enqueue(partition, &fetcher->resting);
    if (timer_is_running(&fetcher->rest))
        return;
    fetcher->rest_ms = clamp(2 * fetcher->rest_ms, RETRY_MIN_MS, RETRY_MAX_MS);
    timer_start(fetcher->shard->loop, &fetcher->rest, fetcher->rest_ms);
}

static void on_rested(struct timer *timer)
{
    struct fetcher *fetcher = CONTAINER_OF(timer, struct fetcher, rest);

    fetcher->has_newcomers = true;
    requeue_all(&fetcher->resting, &fetcher->moved);
}

static void on_storing_too_long(struct timer *timer)
{
    struct fetcher *fetcher = CONTAINER_OF(timer, struct fetcher, storing_deadline);

    while (!TAILQ_EMPTY(&fetcher->storing))
        following_rest(TAILQ_FIRST(&fetcher->storing));
}

static void clear_forgotten(struct fetcher *fetcher)
{
    VECTOR_FREE(&fetcher->forgotten);
    arena_free(&fetcher->forgotten_arena);
}

static void leave_session(struct partition_list *list)
{
    struct partition *partition;

    TAILQ_FOREACH(partition, list, following.link)
        partition->following.in_session = false;
}

static void disconnect(struct fetcher *fetcher)
{
    peer_close(fetcher->peer);
    fetcher->peer = NULL;
    fetcher->is_fetching = fetcher->has_reply = fetcher->has_nudged = false;
    fetcher->session_id = fetcher->session_epoch = 0;
    arena_free(&fetcher->reply_arena);
    clear_forgotten(fetcher);
    requeue_all(&fetcher->quiet, &fetcher->moved);
    leave_session(&fetcher->moved);
    leave_session(&fetcher->storing);
}

static void on_failed(void *owner, const char *reason)
{
    struct fetcher *fetcher = owner;
    const struct cluster_member *leader =
        roster_find(fetcher->shard->image->roster, fetcher->leader_id);
    int64_t before_ms = fetcher->reconnect_ms;

    fetcher->reconnect_ms = clamp(2 * before_ms, RETRY_MIN_MS, RETRY_MAX_MS);
    /* Once for each outage, and not for the moment in which two brokers' images differ. */
    if (fetcher->reconnect_ms == RETRY_MAX_MS && before_ms < RETRY_MAX_MS && leader != NULL &&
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

bool fetch_reply_decode(struct slice frame, struct arena *arena, struct fetch_response *reply)
{
    return decode_peer_reply(frame, API_FETCH, arena, 2 * (size_t)REPLY_OVERHEAD_BYTES, reply);
}

/* A request's correlation id is its API's key. */
static void on_received(void *owner, struct slice frame)
{
    struct fetcher *fetcher = owner;

    if (load_i32(frame.data) != API_FETCH) {
        peer_next(fetcher->peer);
    } else if (!fetch_reply_decode(frame, &fetcher->reply_arena, &fetcher->reply)) {
        on_failed(fetcher, "its reply is malformed");
    } else if (fetcher->reply.error_code != KAFKA_NONE || fetcher->reply.session_id == 0) {
        on_failed(fetcher, kafka_error_name(fetcher->reply.error_code));
    } else {
        fetcher->session_id = fetcher->reply.session_id;
        fetcher->session_epoch = fetcher->session_epoch % INT32_MAX + 1;
        fetcher->reconnect_ms = 0;
        fetcher->topic_index = fetcher->partition_index = 0;
        fetcher->has_taken_batch = false;
        fetcher->has_reply = true;
        fetcher->reply_wall_ms = loop_wall_ms(fetcher->shard->loop);
        wake(fetcher);
    }
}

struct peer *shard_open_peer(struct shard *shard, int32_t broker_id, struct peer_options options)
{
    const struct cluster_member *member = roster_find(shard->image->roster, broker_id);

    if (member == NULL || member->endpoint_count == 0)
        return NULL;
    options.loop = shard->loop;
    options.resolver = shard->broker->options.loops[shard->index].helpers[HELPER_CLEANING];
    options.credentials = &shard->node->security->peers;
    options.host = (const char *)member->endpoints[member->peer_endpoint].host.data;
    options.port = member->endpoints[member->peer_endpoint].port;
    options.max_frame_bytes = shard->node->config->replica_fetch_response_bytes +
                              shard->node->config->socket_request_max_bytes + REPLY_OVERHEAD_BYTES;
    options.open_count = &shard->peer_count;
    return peer_open(&options);
}

static int16_t version_between_peers(enum api_key key)
{
    return key == API_FETCH ? FETCH_VERSION : 0;
}

bool decode_peer_reply(struct slice frame, enum api_key key, struct arena *arena, size_t max_bytes,
                       void *reply)
{
    struct wire_reader reader = wire_reader_of(frame, arena, max_bytes);
    int32_t correlation_id;

    return response_decode(&reader, kafka_api_find(key), version_between_peers(key),
                           &correlation_id, reply);
}

void shard_ask_peer(struct shard *shard, struct peer *peer, enum api_key key, const void *request,
                    int64_t wait_ms)
{
    struct request_header header = {(int16_t)key, version_between_peers(key), key,
                                    slice_of_text(PEER_CLIENT_ID)};

    wire_writer_clear(&shard->writer);
    CHECK(request_encode(&shard->writer, &header, request));
    peer_send(peer, packed(&shard->writer.bytes),
              wait_ms + shard->node->config->replica_socket_timeout_ms);
}

static void name_partition(struct partition *partition, struct fetch_request *request,
                           struct fetch_request_partition *slot)
{
    struct fetch_request_topic_array *topics = &request->topics;

    if (topics->count == 0 || !uuid_equal(VECTOR_LAST(topics).expected_id, partition->id.topic_id))
        topics->items[topics->count++] =
            (struct fetch_request_topic){partition->topic, {slot}, partition->id.topic_id};
    VECTOR_LAST(topics).partitions.count++;
    partition->following.in_session = true;
    following_enqueue(partition, &partition->following.fetcher->quiet);
}

static void name_partitions(struct fetcher *fetcher, struct fetch_request *request,
                            struct arena *arena)
{
    struct partition *partition;
    size_t count = 0;

    TAILQ_FOREACH(partition, &fetcher->moved, following.link)
        if (++count == PARTITIONS_PER_FETCH)
            break;

    struct fetch_request_partition *slot = ARENA_NEW(arena, struct fetch_request_partition, count);

    request->topics.items = ARENA_NEW(arena, struct fetch_request_topic, count);
    for (; count > 0; count--) {
        partition = TAILQ_FIRST(&fetcher->moved);
        if (following_describe(partition, slot))
            name_partition(partition, request, slot++);
        else
            following_rest(partition);
    }
}

/* The first is empty, so that it is let in when the leader is short of memory, and is trusted
 * after. */
static void send_fetch(struct fetcher *fetcher)
{
    const struct node *node = fetcher->shard->node;
    struct fetch_request request = fetch_request_defaults();
    struct arena arena = {0};

    if (fetcher->session_id != 0)
        name_partitions(fetcher, &request, &arena);
    request.cluster_id = slice_of_text(node->cluster_id.text);
    request.replica_secret = node->secret;
    request.replica_id = node->id;
    request.max_wait_ms =
        TAILQ_EMPTY(&fetcher->moved) && fetcher->session_id != 0
            ? (int32_t)MAX(
                  MIN(node->config->replica_fetch_wait_ms, node->config->replica_lag_max_ms / 2), 1)
            : 0;
    request.min_bytes = 1;
    request.max_bytes = (int32_t)node->config->replica_fetch_response_bytes;
    request.session_id = fetcher->session_id;
    request.session_epoch = fetcher->session_epoch;
    request.forgotten_topics_data.items = fetcher->forgotten.items;
    request.forgotten_topics_data.count = fetcher->forgotten.count;
    shard_ask_peer(fetcher->shard, fetcher->peer, API_FETCH, &request, request.max_wait_ms);
    clear_forgotten(fetcher);
    arena_free(&arena);
    timer_stop(fetcher->shard->loop, &fetcher->storing_deadline);
    fetcher->is_fetching = true;
    fetcher->has_newcomers = fetcher->has_nudged = false;
}

/* What the reply says of a partition that has since moved, or left the session, is of no use. */
static bool take_topic(struct fetcher *fetcher, const struct fetch_response_topic *in)
{
    const struct topic *topic = image_find(fetcher->shard->image, in->topic);

    for (; topic != NULL && fetcher->partition_index < in->partitions.count;
         fetcher->partition_index++) {
        struct fetch_response_partition *each = &in->partitions.items[fetcher->partition_index];
        struct partition *partition =
            partition_find(fetcher->shard, (struct log_id){topic->id, each->partition_index});

        if (partition != NULL && partition->following.queue == &fetcher->quiet &&
            !following_take_reply(partition, each))
            return false;
        fetcher->has_taken_batch = false;
    }
    return true;
}

static void take_reply(struct fetcher *fetcher)
{
    for (; fetcher->topic_index < fetcher->reply.responses.count;
         fetcher->topic_index++, fetcher->partition_index = 0)
        if (!take_topic(fetcher, &fetcher->reply.responses.items[fetcher->topic_index]))
            return;
    if (!timer_is_running(&fetcher->rest))
        fetcher->rest_ms /= 2;
    fetcher->has_reply = fetcher->is_fetching = false;
    arena_free(&fetcher->reply_arena);
    peer_next(fetcher->peer);
    if (!TAILQ_EMPTY(&fetcher->storing))
        timer_start(fetcher->shard->loop, &fetcher->storing_deadline, STORING_MAX_MS);
}

static void destroy(struct fetcher *fetcher)
{
    struct loop *loop = fetcher->shard->loop;

    disconnect(fetcher);
    timer_stop(loop, &fetcher->storing_deadline);
    timer_stop(loop, &fetcher->rest);
    timer_stop(loop, &fetcher->reconnect);
    loop_cancel(loop, &fetcher->advance);
    TAILQ_REMOVE(&fetcher->shard->fetchers, fetcher, link);
    free(fetcher);
}

/* A host that has lost power closes no connection, so a new run is the sign to make a new one. */
static void keep_connected(struct fetcher *fetcher)
{
    const struct cluster_member *leader =
        roster_find(fetcher->shard->image->roster, fetcher->leader_id);

    if (leader != NULL && leader->identity.run != fetcher->leader_run) {
        disconnect(fetcher);
        timer_stop(fetcher->shard->loop, &fetcher->reconnect);
        fetcher->leader_run = leader->identity.run;
    }
    if (fetcher->peer == NULL && !timer_is_running(&fetcher->reconnect))
        fetcher->peer =
            shard_open_peer(fetcher->shard, fetcher->leader_id,
                            (struct peer_options){.owner = fetcher, on_received, on_failed});
}

static void advance(struct task *task)
{
    struct fetcher *fetcher = CONTAINER_OF(task, struct fetcher, advance);

    if (fetcher->has_reply)
        take_reply(fetcher);
    if (TAILQ_EMPTY(&fetcher->quiet) && TAILQ_EMPTY(&fetcher->moved) &&
        TAILQ_EMPTY(&fetcher->storing) && TAILQ_EMPTY(&fetcher->resting)) {
        destroy(fetcher);
        return;
    }
    keep_connected(fetcher);
    if (fetcher->peer == NULL || fetcher->has_reply)
        return;
    if (!fetcher->is_fetching && TAILQ_EMPTY(&fetcher->storing)) {
        send_fetch(fetcher);
    } else if (fetcher->is_fetching && fetcher->has_newcomers && !fetcher->has_nudged &&
               fetcher->session_id != 0) {
        /* Any request behind it makes the leader answer the one that is waiting. */
        fetcher->has_nudged = true;
        shard_ask_peer(fetcher->shard, fetcher->peer, API_API_VERSIONS,
                       &(struct api_versions_request){0},
                       fetcher->shard->node->config->replica_fetch_wait_ms);
    }
}

static struct fetcher *find_or_add(struct shard *shard, int32_t leader_id)
{
    struct fetcher *fetcher;

    TAILQ_FOREACH(fetcher, &shard->fetchers, link)
        if (fetcher->leader_id == leader_id)
            return fetcher;
    fetcher = NEW(struct fetcher);
    *fetcher = (struct fetcher){shard,
                                leader_id,
                                .advance = {advance},
                                .storing_deadline.fire = on_storing_too_long,
                                .rest.fire = on_rested,
                                .reconnect.fire = on_reconnect};
    TAILQ_INIT(&fetcher->quiet);
    TAILQ_INIT(&fetcher->moved);
    TAILQ_INIT(&fetcher->storing);
    TAILQ_INIT(&fetcher->resting);
    TAILQ_INSERT_TAIL(&shard->fetchers, fetcher, link);
    return fetcher;
}

void following_begin(struct partition *partition)
{
    struct fetcher *fetcher = find_or_add(partition->shard, partition->state->leader);

    partition->following.fetcher = fetcher;
    fetcher->has_newcomers = true;
    fetcher->rest_ms = 0;
    following_enqueue(partition, &fetcher->moved);
}

void following_end(struct partition *partition)
{
    forget(partition);
    following_enqueue(partition, NULL);
    partition->following.fetcher = NULL;
}
