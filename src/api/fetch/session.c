/*
 * A session keeps its partitions in a hash table, and the active ones also on a list. Their memory
 * is charged to the budget for waiting requests. Only the idle watches' start, stop and change
 * callbacks run on the partitions' owners.
 */
#include "session.h"

#include "millrace/base/keyed_tables.h"
#include "remote_watch.h"

enum {
    /* The two special session epochs, which Kafka calls INITIAL_EPOCH and FINAL_EPOCH. */
    FULL_FETCH = 0,
    NO_SESSION = -1,
    /* Going idle and waking cost messages to the owner, so a merely slow partition stays active. */
    IDLE_AFTER_MS = 400,
    /*
     * Those messages cost about as much as looking at the partition in two fetches. So in a wide
     * session it goes idle after two without news, and a fetch's cost follows what has changed.
     */
    IDLE_AFTER_FETCHES = 2,
    WIDE_SESSION_PARTITIONS = 32,
    FOLLOWER_PARTITIONS_MAX = 1000 * 1000,
};

struct session_key {
    int32_t partition;
    uint8_t topic[TOPIC_NAME_MAX_BYTES];
};

/* One partition of a session. Kafka calls it a CachedPartition. */
struct session_entry {
    struct fetch_session *session;
    struct slice topic;
    struct uuid expected_id;
    struct fetch_request_partition in;
    /* The offsets that the reader was last sent, which count only if has_been_told is set. */
    bool has_been_told;
    int64_t high_watermark;
    int64_t start_offset;
    int64_t tombstone_offset;

    int64_t active_ms;
    int quiet_fetches;               /* since it last had news */
    struct idle_watch *idle_watch;   /* NULL while it is active */
    TAILQ_ENTRY(session_entry) link; /* on the session's list, while it is active */
    UT_hash_handle hh;
    uint8_t key[];
};

/* What an idle partition leaves with its owner. It fires at the partition's next change. */
struct idle_watch {
    struct remote_watch remote;
    struct session_entry *entry; /* only the session's shard uses this */
    struct log_id id;
    int64_t version; /* of the partition, when the last fetch looked at it */
    struct partition_watch watch;
};

struct fetch_session {
    struct shard *shard;
    int32_t id;
    int32_t next_epoch;
    bool is_follower;
    bool idles_early;
    struct server *server;
    struct charge charge;
    struct session_entry *entries;
    /* A partition that returns records moves to the end, so that none is starved by max_bytes. */
    TAILQ_HEAD(, session_entry) active;
    size_t active_count;

    /* These belong to the fetch in progress, from fetch_session_list to fetch_session_finish. */
    struct session_entry **listed;
    struct request *request;
    void (*woken)(struct request *request);
};

static void mark_active(struct session_entry *entry)
{
    entry->active_ms = loop_now_ms(entry->session->shard->loop);
    TAILQ_INSERT_TAIL(&entry->session->active, entry, link);
    entry->session->active_count++;
}

/* Makes an idle partition active, and does nothing to one that already is. */
static void wake(struct session_entry *entry)
{
    if (entry->idle_watch == NULL)
        return;
    remote_watch_release(&entry->idle_watch->remote);
    entry->idle_watch = NULL;
    mark_active(entry);
}

static struct idle_watch *idle_watch_of(struct remote_watch *remote)
{
    return CONTAINER_OF(remote, struct idle_watch, remote);
}

static void on_changed(struct partition_watch *watch)
{
    remote_watch_fire(&CONTAINER_OF(watch, struct idle_watch, watch)->remote);
}

static void start_watching(struct remote_watch *remote)
{
    struct idle_watch *idle = idle_watch_of(remote);
    struct partition *partition = partition_find(remote->owner, idle->id);

    /* A change since the last fetch looked would otherwise go unnoticed. */
    if (partition != NULL && partition->version == idle->version)
        partition_watch(partition, &idle->watch);
    else
        remote_watch_fire(remote);
}

static void stop_watching(struct remote_watch *remote)
{
    partition_unwatch(&idle_watch_of(remote)->watch);
}

static void on_fired(struct remote_watch *remote)
{
    struct session_entry *entry = idle_watch_of(remote)->entry;

    wake(entry);
    if (entry->session->request != NULL)
        entry->session->woken(entry->session->request);
}

static const struct remote_watch_ops idle_watch_ops = {
    .start = start_watching,
    .stop = stop_watching,
    .fired = on_fired,
};

static void make_idle(struct session_entry *entry, const struct fetch_item *item)
{
    struct fetch_session *session = entry->session;

    CHECK(entry->idle_watch == NULL);
    TAILQ_REMOVE(&session->active, entry, link);
    session->active_count--;
    entry->idle_watch = NEW(struct idle_watch);
    *entry->idle_watch = (struct idle_watch){
        .entry = entry,
        .id = item->call.id,
        .version = item->version,
        .watch.changed = on_changed,
    };
    remote_watch_send(&entry->idle_watch->remote, &idle_watch_ops, session->shard,
                      item->call.shard_call->owner);
}

static size_t make_key(struct session_key *key, struct slice topic, int32_t partition)
{
    key->partition = partition;
    memcpy(key->topic, topic.data, MIN(topic.size, sizeof(key->topic)));
    return sizeof(key->partition) + MIN(topic.size, sizeof(key->topic));
}

static struct session_entry *find(const struct fetch_session *session, struct slice topic,
                                  int32_t partition)
{
    struct session_key key;
    size_t size = make_key(&key, topic, partition);
    struct session_entry *entry;

    HASH_FIND(hh, session->entries, &key, size, entry);
    return entry;
}

static int64_t entry_bytes(struct slice topic)
{
    return (int64_t)(sizeof(struct session_entry) + sizeof(int32_t) + topic.size +
                     sizeof(struct idle_watch));
}

static struct session_entry *add(struct fetch_session *session, struct slice topic,
                                 int32_t partition)
{
    struct session_key key;
    size_t size = make_key(&key, topic, partition);
    struct session_entry *entry = memory_zeroed(1, sizeof(*entry) + size);

    entry->session = session;
    memcpy(entry->key, &key, size);
    entry->topic = slice_skip(slice_of(entry->key, size), sizeof(key.partition));
    HASH_ADD_KEYPTR(hh, session->entries, entry->key, size, entry);
    mark_active(entry);
    return entry;
}

static void drop(struct fetch_session *session, struct session_entry *entry)
{
    wake(entry);
    TAILQ_REMOVE(&session->active, entry, link);
    session->active_count--;
    server_keep(session->server, &session->charge, -entry_bytes(entry->topic), true);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
    HASH_DEL(session->entries, entry);
    free(entry);
}

void fetch_session_close(struct fetch_session *session)
{
    struct session_entry *entry, *next;

    if (session == NULL)
        return;
    CHECK(loop_is_current(session->shard->loop));
    HASH_ITER(hh, session->entries, entry, next)
        drop(session, entry);
    free(session);
}

/*
 * Charges for one more partition, or returns false. A consumer's session needs room in the budget.
 * Replication must go on whatever the budget says, so a follower's is limited only by a count.
 */
static bool make_room(struct fetch_session *session, struct slice topic)
{
    return (!session->is_follower || HASH_COUNT(session->entries) < FOLLOWER_PARTITIONS_MAX) &&
           server_keep(session->server, &session->charge, entry_bytes(topic), session->is_follower);
}

/* Adds or updates a partition that the request names. It returns false if that does not fit. */
static bool update_partition(struct fetch_session *session, const struct fetch_request_topic *topic,
                             const struct fetch_request_partition *partition)
{
    struct session_entry *entry = find(session, topic->topic, partition->partition);

    if (topic->topic.size > TOPIC_NAME_MAX_BYTES ||
        (entry == NULL && !make_room(session, topic->topic)))
        return false;
    entry = entry ?: add(session, topic->topic, partition->partition);
    wake(entry);
    entry->expected_id = topic->expected_id;
    entry->in = *partition;
    /* A follower may have ignored the last reply for a partition that it names, so repeat it. */
    entry->has_been_told = entry->has_been_told && !session->is_follower;
    entry->active_ms = loop_now_ms(session->shard->loop);
    return true;
}

/* Applies the partitions that a request forgets and names. It returns false if they do not fit. */
static bool apply_request(struct fetch_session *session, const struct fetch_request *in)
{
    VECTOR_EACH(topic, &in->forgotten_topics_data) {
        VECTOR_EACH(partition, &topic->partitions) {
            struct session_entry *entry = find(session, topic->topic, *partition);

            if (entry != NULL)
                drop(session, entry);
        }
    }
    VECTOR_EACH(topic, &in->topics)
        VECTOR_EACH(partition, &topic->partitions)
            if (!update_partition(session, topic, partition))
                return false;
    session->next_epoch = in->session_epoch % INT32_MAX + 1;
    /* A fetch that waits for many bytes would have to start again for each partition that woke. */
    session->idles_early = !session->is_follower && in->min_bytes <= 1 &&
                           HASH_COUNT(session->entries) > WIDE_SESSION_PARTITIONS;
    return true;
}

static struct fetch_session *create(const struct request *request, bool is_follower)
{
    struct shard *shard = request->shard;
    struct fetch_session *session = NEW(struct fetch_session);
    struct io *io = loop_io(shard->loop);
    uint32_t random;

    io->random(io, &random, sizeof(random));
    *session = (struct fetch_session){
        .shard = shard,
        .id = (int32_t)(random % INT32_MAX) + 1,
        .is_follower = is_follower,
        .server = exchange_server(&request->exchange),
    };
    TAILQ_INIT(&session->active);
    return session;
}

struct fetch_session *fetch_session_open(struct request *request, const struct fetch_request *in,
                                         bool is_follower, enum kafka_error *error)
{
    struct fetch_session **slot = &request->client->fetch_session;
    struct fetch_session *session = *slot;
    bool is_named =
        session != NULL && session->id == in->session_id && session->is_follower == is_follower;

    *error = KAFKA_NONE;
    if (in->session_epoch == NO_SESSION && !is_named)
        return NULL;
    if (in->session_epoch == FULL_FETCH || in->session_epoch == NO_SESSION) {
        fetch_session_close(session);
        session = NULL;
        if (in->session_epoch == FULL_FETCH && (is_follower || in->topics.count > 0))
            session = create(request, is_follower);
        *slot = session;
    } else if (!is_named || in->session_epoch != session->next_epoch) {
        *error = is_named ? KAFKA_INVALID_FETCH_SESSION_EPOCH : KAFKA_FETCH_SESSION_ID_NOT_FOUND;
        return NULL;
    }
    if (session == NULL || apply_request(session, in))
        return session;
    /*
     * The partitions do not fit. A full fetch is served without a session. An incremental one does
     * not name them all, so its client must start again with a full one.
     */
    fetch_session_close(session);
    *error = in->session_epoch == FULL_FETCH ? KAFKA_NONE : KAFKA_FETCH_SESSION_ID_NOT_FOUND;
    return *slot = NULL;
}

int32_t fetch_session_id(const struct fetch_session *session)
{
    return session->id;
}

size_t fetch_session_active_count(const struct fetch_session *session)
{
    return session->active_count;
}

bool fetch_session_has_idle_partitions(const struct fetch_session *session)
{
    return HASH_COUNT(session->entries) > session->active_count;
}

struct fetch_request_topic_array fetch_session_list(struct fetch_session *session,
                                                    struct request *request,
                                                    void (*woken)(struct request *request))
{
    struct arena *arena = &request->arena;
    struct fetch_request_partition *next =
        ARENA_NEW(arena, struct fetch_request_partition, session->active_count);
    struct fetch_request_topic_array topics = {
        .items = ARENA_NEW(arena, struct fetch_request_topic, session->active_count)};
    struct session_entry *entry,
        **listed = arena_allocate(arena, session->active_count * sizeof(void *));

    session->listed = listed;
    session->request = request;
    session->woken = woken;
    TAILQ_FOREACH(entry, &session->active, link) {
        if (topics.count == 0 || !slice_equal(VECTOR_LAST(&topics).topic, entry->topic) ||
            !uuid_equal(VECTOR_LAST(&topics).expected_id, entry->expected_id))
            topics.items[topics.count++] = (struct fetch_request_topic){
                .topic = entry->topic,
                .partitions.items = next,
                .expected_id = entry->expected_id,
            };
        VECTOR_LAST(&topics).partitions.count++;
        *next++ = entry->in;
        *listed++ = entry;
    }
    return topics;
}

/* Records what the fetch found in a partition, and returns whether that is news to the reader. */
static bool record_result(struct session_entry *entry, const struct fetch_item *item)
{
    struct fetch_session *session = entry->session;
    const struct fetch_response_partition *out = item->out;
    int64_t now_ms = loop_now_ms(session->shard->loop);
    bool is_news = !entry->has_been_told || out->records.size > 0 ||
                   out->error_code != KAFKA_NONE || item->is_urgent ||
                   out->high_watermark != entry->high_watermark ||
                   out->log_start_offset != entry->start_offset ||
                   item->leader_log.tombstone_offset != entry->tombstone_offset;

    entry->has_been_told = out->error_code == KAFKA_NONE;
    entry->high_watermark = out->high_watermark;
    entry->start_offset = out->log_start_offset;
    entry->tombstone_offset = item->leader_log.tombstone_offset;
    if (out->records.size > 0) {
        TAILQ_REMOVE(&session->active, entry, link);
        TAILQ_INSERT_TAIL(&session->active, entry, link);
    }
    /* No watch would fire for records already there, a throttle's end, or a fetch that is stale. */
    if (is_news || item->backlog.readable_bytes > 0 || item->is_throttled || item->is_stale) {
        entry->active_ms = now_ms;
        entry->quiet_fetches = 0;
    } else if (now_ms - entry->active_ms >= IDLE_AFTER_MS ||
               (session->idles_early && ++entry->quiet_fetches >= IDLE_AFTER_FETCHES)) {
        entry->quiet_fetches = 0;
        make_idle(entry, item);
    }
    return is_news;
}

void fetch_session_finish(struct fetch_session *session, const struct fetch_item *item,
                          struct fetch_response *out, bool is_incremental)
{
    struct session_entry **entry = session->listed;
    size_t kept_topics = 0;

    session->request = NULL;
    VECTOR_EACH(topic, &out->responses) {
        size_t kept = 0;

        for (size_t i = 0; i < topic->partitions.count; i++, item = item->next)
            if (record_result(*entry++, item) || !is_incremental)
                topic->partitions.items[kept++] = topic->partitions.items[i];
        topic->partitions.count = kept;
        if (kept > 0)
            out->responses.items[kept_topics++] = *topic;
    }
    out->responses.count = kept_topics;
}
