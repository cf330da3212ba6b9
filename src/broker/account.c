#include "millrace/broker/account.h"

#include "internal.h"
#include "millrace/base/keyed_tables.h"

enum { IDLE_ACCOUNTS_MAX = 1024 };

/* A client that has been quiet may spend so much of its quota at once. */
static const int64_t BURST_NS = NS_PER_SECOND / 2;
static const double COST_MAX_NS = 3600e9;

/* One quota's use, by all who share it. Spending takes no lock. */
struct meter {
    atomic_llong paid_until_ns;
    int64_t bytes_per_second;
    int64_t references;
    UT_hash_handle hh;
    uint8_t key[];
};

static void pack_name(byte_vector *key, struct slice name)
{
    pack_i32(key, (int32_t)name.size);
    pack_bytes(key, name);
}

/* As in Kafka, a default quota is one for each user or client id, not one for them all. */
static struct meter *meter_open(struct meters *meters, const struct quota *quota,
                                const struct account_facts *facts)
{
    byte_vector key = {0};
    struct meter *meter;

    pack_i32(&key, (int32_t)(quota->kind << 2 | (quota->user.scope == SCOPE_ABSENT) << 1 |
                             (quota->client.scope == SCOPE_ABSENT)));
    pack_name(&key, quota->user.scope == SCOPE_DEFAULT ? facts->user : quota->user.name);
    pack_name(&key, quota->client.scope != SCOPE_ABSENT ? facts->client_id : slice_of(NULL, 0));
    pthread_mutex_lock(&meters->lock);
    HASH_FIND(hh, meters->table, key.items, key.count, meter);
    if (meter == NULL) {
        meter = memory_zeroed(1, sizeof(*meter) + key.count);
        memcpy(meter->key, key.items, key.count);
        HASH_ADD_KEYPTR(hh, meters->table, meter->key, key.count, meter);
    }
    /* So that raising a quota takes effect at once. */
    if (quota->bytes_per_second > meter->bytes_per_second)
        atomic_store(&meter->paid_until_ns, INT64_MIN / 2);
    meter->bytes_per_second = quota->bytes_per_second;
    meter->references++;
    pthread_mutex_unlock(&meters->lock);
    VECTOR_FREE(&key);
    return meter;
}

static void meter_release(struct meters *meters, struct meter *meter)
{
    if (meter == NULL)
        return;
    pthread_mutex_lock(&meters->lock);
    if (--meter->references == 0) {
        HASH_DEL(meters->table, meter);
        free(meter);
    }
    pthread_mutex_unlock(&meters->lock);
}

static void drop_oldest(struct shard *shard)
{
    struct account *account = TAILQ_FIRST(&shard->idle_accounts);

    CHECK(shard->accounts != NULL);
    TAILQ_REMOVE(&shard->idle_accounts, account, idle_link);
    shard->idle_account_count--;
    HASH_DEL(shard->accounts, account);
    for (int kind = 0; kind < QUOTA_KINDS; kind++)
        meter_release(&shard->broker->meters, account->meters[kind]);
    free(account);
}

static struct account *add(struct shard *shard, struct slice key, size_t user_bytes,
                           size_t client_id_bytes)
{
    struct account *account = memory_zeroed(1, sizeof(*account) + key.size);

    memcpy(account->key, key.data, key.size);
    account->shard = shard;
    account->facts = (struct account_facts){
        .user = slice_of(account->key + sizeof(int32_t), user_bytes),
        .client_id = slice_of(account->key + 2 * sizeof(int32_t) + user_bytes, client_id_bytes),
        .serial = shard->counters.accounts++ * shard->node->config->shard_count + shard->index,
        .codec = -1};
    HASH_ADD_KEYPTR(hh, shard->accounts, account->key, key.size, account);
    return account;
}

/* `names` is where their copies start in the account's key. */
static void keep_aliases(struct account *account, const struct aliases *aliases,
                         const uint8_t *names)
{
    account->aliases = *aliases;
    VECTOR_EACH(alias, &account->aliases) {
        alias->principal.data = names + sizeof(int32_t);
        names = alias->principal.data + alias->principal.size;
    }
}

struct account *account_open(struct shard *shard, struct slice user, const struct aliases *aliases,
                             struct slice client_id, union address address)
{
    byte_vector key = {0};
    struct account *account;

    pack_name(&key, user);
    pack_name(&key, client_id);
    pack_name(&key, address_host_bytes(&address));

    size_t aliases_start = key.count;

    VECTOR_EACH(alias, aliases)
        pack_name(&key, alias->principal);
    HASH_FIND(hh, shard->accounts, key.items, key.count, account);
    if (account == NULL) {
        account = add(shard, packed(&key), user.size, client_id.size);
        keep_aliases(account, aliases, account->key + aliases_start);
        account->facts.host = address_format_host(address);
    } else if (account->references == 0) {
        TAILQ_REMOVE(&shard->idle_accounts, account, idle_link);
        shard->idle_account_count--;
    }
    VECTOR_FREE(&key);
    return account_hold(account);
}

void account_release(struct account *account)
{
    if (account == NULL || --account->references > 0)
        return;
    TAILQ_INSERT_TAIL(&account->shard->idle_accounts, account, idle_link);
    if (++account->shard->idle_account_count > IDLE_ACCOUNTS_MAX)
        drop_oldest(account->shard);
}

void accounts_free(struct shard *shard)
{
    while (shard->idle_account_count > 0)
        drop_oldest(shard);
}

/* The most particular quota under any of the user's names. */
static const struct quota *find_quota(const struct account *account, const struct rules *rules,
                                      enum quota_kind kind)
{
    const struct quota *best =
        rules_find_quota(rules, account->facts.user, account->facts.client_id, kind);

    VECTOR_EACH(alias, &account->aliases) {
        const struct quota *other =
            rules_find_quota(rules, slice_skip(alias->principal, strlen(USER_PREFIX)),
                             account->facts.client_id, kind);

        if (other != NULL && other->user.scope == SCOPE_NAMED &&
            (best == NULL || best->user.scope != SCOPE_NAMED ||
             other->client.scope < best->client.scope))
            best = other;
    }
    return best;
}

static void look_up_quotas(struct account *account, const struct rules *rules)
{
    struct meters *meters = &account->shard->broker->meters;

    for (enum quota_kind kind = 0; kind < QUOTA_KINDS; kind++) {
        const struct quota *quota = find_quota(account, rules, kind);
        struct meter *old = account->meters[kind];

        account->rates[kind] = quota != NULL ? quota->bytes_per_second : 0;
        account->meters[kind] = quota != NULL ? meter_open(meters, quota, &account->facts) : NULL;
        meter_release(meters, old);
    }
    account->rules_version = rules->version;
}

int64_t account_quota(struct account *account, enum quota_kind kind)
{
    const struct rules *rules = account->shard->image->rules;

    if (account->rules_version != rules->version)
        look_up_quotas(account, rules);
    return account->rates[kind];
}

int64_t account_debt_ns(const struct account *account, enum quota_kind kind)
{
    return MAX(
        atomic_load(&account->meters[kind]->paid_until_ns) - loop_now_ns(account->shard->loop), 0);
}

int64_t account_spend(struct account *account, enum quota_kind kind, int64_t size_bytes)
{
    atomic_llong *paid_until_ns = &account->meters[kind]->paid_until_ns;
    int64_t now_ns = loop_now_ns(account->shard->loop);
    int64_t cost_ns =
        (int64_t)MIN((double)size_bytes * 1e9 / (double)account->rates[kind], COST_MAX_NS);
    long long before = atomic_load(paid_until_ns);

    while (!atomic_compare_exchange_weak(
        paid_until_ns, &before, MIN(MAX(before, now_ns - BURST_NS) + cost_ns, INT64_MAX / 2)))
        continue;
    return MAX(before - now_ns, 0);
}
