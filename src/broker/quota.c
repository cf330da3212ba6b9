/*
 * Each shard keeps a table of its own clients. Clients that share a quota point to one token
 * bucket, even from different shards, and spend from it with a compare-and-swap.
 */
#include "internal.h"
#include "millrace/base/keyed_tables.h"

enum { IDLE_CLIENTS_MAX = 1024 };

/* A client that has been quiet may spend this much of its quota at once. */
static const int64_t BURST_NS = NS_PER_SECOND / 2;
static const double COST_MAX_NS = 3600e9;

struct quota_bucket {
    /* Bytes are converted to time at the quota's rate. The bucket is in debt until this time. */
    atomic_llong paid_until_ns;
    /* The table's lock protects the rest. */
    int64_t bytes_per_second;
    int64_t references;
    UT_hash_handle hh;
    uint8_t key[];
};

struct quota_clients {
    struct quota_client *table;
    TAILQ_HEAD(, quota_client) idle; /* those with no references, the longest idle first */
    int64_t idle_count;
    int64_t created_count;
};

static void pack_name(byte_vector *key, struct slice name)
{
    pack_i32(key, (int32_t)name.size);
    pack_bytes(key, name);
}

/* As in Kafka, a default quota gives each user or client id a bucket of its own. */
static struct quota_bucket *bucket_open(struct quota_buckets *buckets, const struct quota *quota,
                                        const struct client_stats *client)
{
    byte_vector key = {0};
    struct quota_bucket *bucket;

    pack_i32(&key, (int32_t)(quota->kind << 2 | (quota->user.scope == SCOPE_ABSENT) << 1 |
                             (quota->client.scope == SCOPE_ABSENT)));
    pack_name(&key, quota->user.scope == SCOPE_DEFAULT ? client->user : quota->user.name);
    pack_name(&key, quota->client.scope != SCOPE_ABSENT ? client->client_id : slice_of(NULL, 0));
    pthread_mutex_lock(&buckets->lock);
    HASH_FIND(hh, buckets->table, key.items, key.count, bucket);
    if (bucket == NULL) {
        bucket = memory_zeroed(1, sizeof(*bucket) + key.count);
        memcpy(bucket->key, key.items, key.count);
        HASH_ADD_KEYPTR(hh, buckets->table, bucket->key, key.count, bucket);
    }
    /* Raising a quota cancels the debt, so that the new rate takes effect at once. */
    if (quota->bytes_per_second > bucket->bytes_per_second)
        atomic_store(&bucket->paid_until_ns, INT64_MIN / 2);
    bucket->bytes_per_second = quota->bytes_per_second;
    bucket->references++;
    pthread_mutex_unlock(&buckets->lock);
    VECTOR_FREE(&key);
    return bucket;
}

static void bucket_release(struct quota_buckets *buckets, struct quota_bucket *bucket)
{
    if (bucket == NULL)
        return;
    pthread_mutex_lock(&buckets->lock);
    if (--bucket->references == 0) {
        HASH_DEL(buckets->table, bucket);
        free(bucket);
    }
    pthread_mutex_unlock(&buckets->lock);
}

static struct quota_clients *clients_of(const struct shard *shard)
{
    return shard_private(shard)->quota_clients;
}

static void drop_longest_idle(struct shard *shard)
{
    struct quota_clients *clients = clients_of(shard);
    struct quota_client *client = TAILQ_FIRST(&clients->idle);

    CHECK(clients->table != NULL);
    TAILQ_REMOVE(&clients->idle, client, idle_link);
    clients->idle_count--;
    HASH_DEL(clients->table, client);
    for (int kind = 0; kind < QUOTA_KINDS; kind++)
        bucket_release(&shard_broker(shard)->quota_buckets, client->buckets[kind]);
    free(client);
}

/* The entry's names point into its copy of the key, where each follows its 4-byte size. */
static struct quota_client *add_client(struct shard *shard, struct slice key, size_t user_bytes,
                                       size_t client_id_bytes)
{
    struct quota_clients *clients = clients_of(shard);
    struct quota_client *client = memory_zeroed(1, sizeof(*client) + key.size);

    memcpy(client->key, key.data, key.size);
    client->shard = shard;
    client->stats = (struct client_stats){
        .user = slice_of(client->key + sizeof(int32_t), user_bytes),
        .client_id = slice_of(client->key + 2 * sizeof(int32_t) + user_bytes, client_id_bytes),
        .serial = clients->created_count++ * shard->node->config->shard_count + shard->index,
        .codec = -1};
    HASH_ADD_KEYPTR(hh, clients->table, client->key, key.size, client);
    return client;
}

/* `names` is where the copies of the aliases start in the client's key. */
static void keep_aliases(struct quota_client *client, const struct aliases *aliases,
                         const uint8_t *names)
{
    client->aliases = *aliases;
    VECTOR_EACH(alias, &client->aliases) {
        alias->principal.data = names + sizeof(int32_t);
        names = alias->principal.data + alias->principal.size;
    }
}

struct quota_client *quota_client_open(struct shard *shard, struct slice user,
                                       const struct aliases *aliases, struct slice client_id,
                                       union address address)
{
    struct quota_clients *clients = clients_of(shard);
    byte_vector key = {0};
    struct quota_client *client;

    CHECK(loop_is_current(shard->loop));
    pack_name(&key, user);
    pack_name(&key, client_id);
    pack_name(&key, address_host_bytes(&address));

    size_t aliases_start = key.count;

    VECTOR_EACH(alias, aliases)
        pack_name(&key, alias->principal);
    HASH_FIND(hh, clients->table, key.items, key.count, client);
    if (client == NULL) {
        client = add_client(shard, packed(&key), user.size, client_id.size);
        keep_aliases(client, aliases, client->key + aliases_start);
        client->stats.host = address_format_host(address);
    } else if (client->references == 0) {
        TAILQ_REMOVE(&clients->idle, client, idle_link);
        clients->idle_count--;
    }
    VECTOR_FREE(&key);
    return quota_client_hold(client);
}

void quota_client_release(struct quota_client *client)
{
    if (client == NULL || --client->references > 0)
        return;

    struct quota_clients *clients = clients_of(client->shard);

    CHECK(client->references == 0 && loop_is_current(client->shard->loop));
    TAILQ_INSERT_TAIL(&clients->idle, client, idle_link);
    if (++clients->idle_count > IDLE_CLIENTS_MAX)
        drop_longest_idle(client->shard);
}

/* Returns the most specific quota that applies under any of the user's names, or NULL. */
static const struct quota *find_quota(const struct quota_client *client, const struct rules *rules,
                                      enum quota_kind kind)
{
    const struct quota *best =
        rules_find_quota(rules, client->stats.user, client->stats.client_id, kind);

    VECTOR_EACH(alias, &client->aliases) {
        const struct quota *other =
            rules_find_quota(rules, slice_skip(alias->principal, strlen(USER_PREFIX)),
                             client->stats.client_id, kind);

        if (other != NULL && other->user.scope == SCOPE_NAMED &&
            (best == NULL || best->user.scope != SCOPE_NAMED ||
             other->client.scope < best->client.scope))
            best = other;
    }
    return best;
}

static void look_up_quotas(struct quota_client *client, const struct rules *rules)
{
    struct quota_buckets *buckets = &shard_broker(client->shard)->quota_buckets;

    for (enum quota_kind kind = 0; kind < QUOTA_KINDS; kind++) {
        const struct quota *quota = find_quota(client, rules, kind);
        struct quota_bucket *old = client->buckets[kind];

        /* The old bucket is released last, so that it keeps its debt if it is also the new one. */
        client->rates[kind] = quota != NULL ? quota->bytes_per_second : 0;
        client->buckets[kind] = quota != NULL ? bucket_open(buckets, quota, &client->stats) : NULL;
        bucket_release(buckets, old);
    }
    client->rules_version = rules->version;
}

int64_t quota_client_rate(struct quota_client *client, enum quota_kind kind)
{
    const struct rules *rules = client->shard->image->rules;

    if (client->rules_version != rules->version)
        look_up_quotas(client, rules);
    return client->rates[kind];
}

int64_t quota_client_debt_ns(const struct quota_client *client, enum quota_kind kind)
{
    return MAX(
        atomic_load(&client->buckets[kind]->paid_until_ns) - loop_now_ns(client->shard->loop), 0);
}

int64_t quota_client_spend(struct quota_client *client, enum quota_kind kind, int64_t size_bytes)
{
    atomic_llong *paid_until_ns = &client->buckets[kind]->paid_until_ns;
    int64_t now_ns = loop_now_ns(client->shard->loop);
    int64_t cost_ns =
        (int64_t)MIN((double)size_bytes * 1e9 / (double)client->rates[kind], COST_MAX_NS);
    long long before = atomic_load(paid_until_ns);

    while (!atomic_compare_exchange_weak(
        paid_until_ns, &before, MIN(MAX(before, now_ns - BURST_NS) + cost_ns, INT64_MAX / 2)))
        continue;
    return MAX(before - now_ns, 0);
}

void quota_clients_copy_stats(const struct shard *shard, client_stats_vector *out,
                              struct arena *arena)
{
    for (const struct quota_client *each = clients_of(shard)->table; each != NULL;
         each = each->hh.next) {
        VECTOR_PUSH(out, each->stats);
        VECTOR_LAST(out).user = arena_copy(arena, each->stats.user);
        VECTOR_LAST(out).client_id = arena_copy(arena, each->stats.client_id);
    }
}

struct quota_clients *quota_clients_create(void)
{
    struct quota_clients *clients = NEW(struct quota_clients);

    TAILQ_INIT(&clients->idle);
    return clients;
}

void quota_clients_destroy(struct shard *shard)
{
    while (clients_of(shard)->idle_count > 0)
        drop_longest_idle(shard);
    free(clients_of(shard));
}
