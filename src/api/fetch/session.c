#include "session.h"

#include "millrace/base/keyed_tables.h"

enum {
    FULL_FETCH = 0,
    NO_SESSION = -1,
    /* Falling asleep and waking cost two messages each, so one that is merely slow stays awake. */
    SLEEP_AFTER_MS = 400,
    FOLLOWER_PARTITIONS_MAX = 1000 * 1000,
};

struct entry_key {
    int32_t partition;
    uint8_t topic[TOPIC_NAME_MAX_BYTES];
};

struct entry {
    struct fetch_session *session;
    struct slice topic;
    struct uuid expected_id;
    struct fetch_request_partition in;
    bool has_been_told;
    int64_t high_watermark; /* as the reader was last told */
    int64_t start_offset;
    int64_t tombstone_offset;

    int64_t active_ms;
    struct nap *nap;         /* NULL while it is awake, */
    TAILQ_ENTRY(entry) link; /* and then it is on the session's list */
    UT_hash_handle hh;
    uint8_t key[];
};

/* A sleeper's watch. It lasts until it is back from the owner, and so is any recall. */
struct nap {
    struct entry *entry; /* NULL once that has no more use for it */
    int away;
    struct loop *home;
    struct shard *owner;
    struct log_id id;
    int64_t version;
    struct message message;
    struct job recall;
    struct partition_watch watch;
};

struct fetch_session {
    struct shard *shard;
    int32_t id;
    int32_t next_epoch;
    bool is_follower;
    struct server *server;
    struct charge charge;
    struct entry *entries;
    TAILQ_HEAD(, entry) awake; /* those that were served last come last */
    size_t awake_count;

    struct entry **listed; /* in the arena of the fetch in progress */
    struct request *request;
    void (*stirred)(struct request *request);
};

static void nap_release(struct nap *nap)
{
    if (--nap->away == 0)
        free(nap);
}

static void mark_awake(struct entry *entry)
{
    entry->nap = NULL;
    entry->active_ms = loop_now_ms(entry->session->shard->loop);
    TAILQ_INSERT_TAIL(&entry->session->awake, entry, link);
    entry->session->awake_count++;
}

static void on_nap_over(struct message *message, struct loop *loop)
{
    struct nap *nap = CONTAINER_OF(message, struct nap, message);
    struct entry *entry = nap->entry;

    (void)loop;
    nap_release(nap);
    if (entry == NULL)
        return;
    mark_awake(entry);
    if (entry->session->request != NULL)
        entry->session->stirred(entry->session->request);
}

static void send_home(struct partition_watch *watch)
{
    struct nap *nap = CONTAINER_OF(watch, struct nap, watch);

    partition_unwatch(watch);
    nap->message.run = on_nap_over;
    loop_send(nap->owner->loop, nap->home, &nap->message);
}

static void watch_on_owner(struct message *message, struct loop *loop)
{
    struct nap *nap = CONTAINER_OF(message, struct nap, message);
    struct partition *partition = partition_find(nap->owner, nap->id);

    (void)loop;
    if (partition != NULL && partition->version == nap->version)
        partition_watch(partition, &nap->watch);
    else
        send_home(&nap->watch);
}

static void recall_on_owner(struct job *job, struct loop *loop)
{
    struct nap *nap = CONTAINER_OF(job, struct nap, recall);

    (void)loop;
    if (nap->watch.partition != NULL)
        send_home(&nap->watch);
}

static void on_recalled(struct job *job)
{
    nap_release(CONTAINER_OF(job, struct nap, recall));
}

static void put_to_sleep(struct entry *entry, const struct fetch_item *item)
{
    struct fetch_session *session = entry->session;
    struct nap *nap = entry->nap = NEW(struct nap);

    *nap = (struct nap){entry,
                        1,
                        session->shard->loop,
                        item->call.shard_call->owner,
                        item->call.id,
                        item->version,
                        {watch_on_owner},
                        {recall_on_owner, on_recalled},
                        .watch.changed = send_home};
    TAILQ_REMOVE(&session->awake, entry, link);
    session->awake_count--;
    loop_send(nap->home, nap->owner->loop, &nap->message);
}

static void wake(struct entry *entry)
{
    struct nap *nap = entry->nap;

    if (nap == NULL)
        return;
    nap->entry = NULL;
    nap->away++;
    loop_start_job(nap->home, nap->owner->loop, &nap->recall);
    mark_awake(entry);
}

static size_t make_key(struct entry_key *key, struct slice topic, int32_t partition)
{
    key->partition = partition;
    memcpy(key->topic, topic.data, MIN(topic.size, sizeof(key->topic)));
    return sizeof(key->partition) + MIN(topic.size, sizeof(key->topic));
}

static struct entry *find(const struct fetch_session *session, struct slice topic,
                          int32_t partition)
{
    struct entry_key key;
    size_t size = make_key(&key, topic, partition);
    struct entry *entry;

    HASH_FIND(hh, session->entries, &key, size, entry);
    return entry;
}

static int64_t entry_bytes(struct slice topic)
{
    return (int64_t)(sizeof(struct entry) + sizeof(int32_t) + topic.size + sizeof(struct nap));
}

static struct entry *add(struct fetch_session *session, struct slice topic, int32_t partition)
{
    struct entry_key key;
    size_t size = make_key(&key, topic, partition);
    struct entry *entry = memory_zeroed(1, sizeof(*entry) + size);

    entry->session = session;
    memcpy(entry->key, &key, size);
    entry->topic = slice_skip(slice_of(entry->key, size), sizeof(key.partition));
    HASH_ADD_KEYPTR(hh, session->entries, entry->key, size, entry);
    mark_awake(entry);
    return entry;
}

static void drop(struct fetch_session *session, struct entry *entry)
{
    wake(entry);
    TAILQ_REMOVE(&session->awake, entry, link);
    session->awake_count--;
    server_keep(session->server, &session->charge, -entry_bytes(entry->topic), true);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
    HASH_DEL(session->entries, entry);
    free(entry);
}

void fetch_session_close(struct fetch_session *session)
{
    struct entry *entry, *next;

    if (session == NULL)
        return;
    HASH_ITER(hh, session->entries, entry, next)
        drop(session, entry);
    free(session);
}

/* A consumer that finds no room goes without a session. */
static bool make_room(struct fetch_session *session, struct slice topic)
{
    return (!session->is_follower || HASH_COUNT(session->entries) < FOLLOWER_PARTITIONS_MAX) &&
           server_keep(session->server, &session->charge, entry_bytes(topic), session->is_follower);
}

static bool take_partition(struct fetch_session *session, const struct fetch_request_topic *topic,
                           const struct fetch_request_partition *partition)
{
    struct entry *entry = find(session, topic->topic, partition->partition);

    if (topic->topic.size > TOPIC_NAME_MAX_BYTES ||
        (entry == NULL && !make_room(session, topic->topic)))
        return false;
    entry = entry ?: add(session, topic->topic, partition->partition);
    wake(entry);
    entry->expected_id = topic->expected_id;
    entry->in = *partition;
    /* A follower ignores what it is told of a partition that it is about to name. */
    entry->has_been_told = entry->has_been_told && !session->is_follower;
    entry->active_ms = loop_now_ms(session->shard->loop);
    return true;
}

/* False if it does not fit. */
static bool take_request(struct fetch_session *session, const struct fetch_request *in)
{
    VECTOR_EACH(topic, &in->forgotten_topics_data) {
        VECTOR_EACH(partition, &topic->partitions) {
            struct entry *entry = find(session, topic->topic, *partition);

            if (entry != NULL)
                drop(session, entry);
        }
    }
    VECTOR_EACH(topic, &in->topics)
        VECTOR_EACH(partition, &topic->partitions)
            if (!take_partition(session, topic, partition))
                return false;
    session->next_epoch = in->session_epoch % INT32_MAX + 1;
    return true;
}

static struct fetch_session *create(const struct request *request, bool is_follower)
{
    struct shard *shard = request->shard;
    struct fetch_session *session = NEW(struct fetch_session);
    struct io *io = loop_io(shard->loop);
    uint32_t random;

    io->random(io, &random, sizeof(random));
    *session =
        (struct fetch_session){shard, (int32_t)(random % INT32_MAX) + 1, .is_follower = is_follower,
                               .server = exchange_server(&request->exchange)};
    TAILQ_INIT(&session->awake);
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
        *slot = session = in->session_epoch == FULL_FETCH && (is_follower || in->topics.count > 0)
                              ? create(request, is_follower)
                              : NULL;
    } else if (!is_named || in->session_epoch != session->next_epoch) {
        *error = is_named ? KAFKA_INVALID_FETCH_SESSION_EPOCH : KAFKA_FETCH_SESSION_ID_NOT_FOUND;
        return NULL;
    }
    if (session == NULL || take_request(session, in))
        return session;
    fetch_session_close(session);
    *error = in->session_epoch == FULL_FETCH ? KAFKA_NONE : KAFKA_FETCH_SESSION_ID_NOT_FOUND;
    return *slot = NULL;
}

int32_t fetch_session_id(const struct fetch_session *session)
{
    return session->id;
}

size_t fetch_session_awake_count(const struct fetch_session *session)
{
    return session->awake_count;
}

bool fetch_session_has_sleepers(const struct fetch_session *session)
{
    return HASH_COUNT(session->entries) > session->awake_count;
}

struct fetch_request_topic_array fetch_session_list(struct fetch_session *session,
                                                    struct request *request,
                                                    void (*stirred)(struct request *request))
{
    struct arena *arena = &request->arena;
    struct fetch_request_partition *next =
        ARENA_NEW(arena, struct fetch_request_partition, session->awake_count);
    struct fetch_request_topic_array topics = {
        ARENA_NEW(arena, struct fetch_request_topic, session->awake_count)};
    struct entry *entry, **listed = arena_allocate(arena, session->awake_count * sizeof(void *));

    session->listed = listed;
    session->request = request;
    session->stirred = stirred;
    TAILQ_FOREACH(entry, &session->awake, link) {
        if (topics.count == 0 || !slice_equal(VECTOR_LAST(&topics).topic, entry->topic) ||
            !uuid_equal(VECTOR_LAST(&topics).expected_id, entry->expected_id))
            topics.items[topics.count++] =
                (struct fetch_request_topic){entry->topic, {next}, entry->expected_id};
        VECTOR_LAST(&topics).partitions.count++;
        *next++ = entry->in;
        *listed++ = entry;
    }
    return topics;
}

/* Returns whether the reader is to hear of it. */
static bool take_item(struct entry *entry, const struct fetch_item *item)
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
        TAILQ_REMOVE(&session->awake, entry, link);
        TAILQ_INSERT_TAIL(&session->awake, entry, link);
    }
    if (is_news || item->backlog.readable_bytes > 0 || item->is_throttled || item->is_stale)
        entry->active_ms = now_ms;
    else if (now_ms - entry->active_ms >= SLEEP_AFTER_MS)
        put_to_sleep(entry, item);
    return is_news;
}

void fetch_session_finish(struct fetch_session *session, const struct fetch_item *item,
                          struct fetch_response *out, bool is_incremental)
{
    struct entry **entry = session->listed;
    size_t kept_topics = 0;

    session->request = NULL;
    VECTOR_EACH(topic, &out->responses) {
        size_t kept = 0;

        for (size_t i = 0; i < topic->partitions.count; i++, item = item->next)
            if (take_item(*entry++, item) || !is_incremental)
                topic->partitions.items[kept++] = topic->partitions.items[i];
        topic->partitions.count = kept;
        if (kept > 0)
            out->responses.items[kept_topics++] = *topic;
    }
    out->responses.count = kept_topics;
}
