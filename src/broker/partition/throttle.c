/*
 * Kafka's replication quotas: leader.replication.throttled.rate and its follower counterpart. They
 * apply only to replicas outside the ISR, so no acknowledgement ever waits for them. Each shard
 * runs this for its own partitions, but all spend from the broker's two throttles.
 */
#include "internal.h"
#include "millrace/broker/follower_fetch.h"

/* One fetch may take this fraction of a second's bytes. */
enum { FETCHES_PER_SECOND = 4 };

/* One spending adds no more debt than this, so that raising a tiny rate soon takes effect. */
static const double COST_MAX_SECONDS = 60;

/* A replica that a reassignment is adding is throttled even if the topic does not list it. */
static bool is_throttled(const struct partition_state *state, int32_t id, bool is_listed)
{
    const struct replica_entry *entry = partition_entry(state, id);

    return entry != NULL && entry->status != REPLICA_IN_SYNC &&
           (is_listed || entry->move == REPLICA_ADDING);
}

/* Returns how many bytes may pass now, which is none while the throttle is in debt. */
static int64_t room(struct replication_throttle *throttle, int64_t bytes_per_second, int64_t now_ns)
{
    if (bytes_per_second == INT64_MAX)
        return INT64_MAX;
    if (atomic_load(&throttle->paid_until_ns) > now_ns || bytes_per_second == 0)
        return 0;
    return MAX(bytes_per_second / FETCHES_PER_SECOND, 1);
}

/* An idle throttle saves up one second's bytes at most. */
static void spend(struct replication_throttle *throttle, int64_t bytes_per_second, int64_t now_ns,
                  int64_t size_bytes)
{
    if (bytes_per_second == INT64_MAX)
        return;

    double seconds = (double)size_bytes / (double)MAX(bytes_per_second, 1);
    int64_t cost_ns = (int64_t)(MIN(seconds, COST_MAX_SECONDS) * NS_PER_SECOND);
    long long before = atomic_load(&throttle->paid_until_ns);

    while (!atomic_compare_exchange_weak(&throttle->paid_until_ns, &before,
                                         MAX(before, now_ns - NS_PER_SECOND) + cost_ns))
        continue;
}

int64_t partition_throttle_room(const struct partition *partition, int32_t follower_id)
{
    const struct shard *shard = partition->shard;

    if (!is_throttled(partition->state, follower_id, private_of(partition)->is_throttled_as_leader))
        return INT64_MAX;
    return room(&shard_broker(shard)->leader_throttle, shard->image->settings->leader_throttle_rate,
                loop_now_ns(shard->loop));
}

void partition_throttle_spend(const struct shard *shard, int64_t size_bytes)
{
    spend(&shard_broker(shard)->leader_throttle, shard->image->settings->leader_throttle_rate,
          loop_now_ns(shard->loop), size_bytes);
}

static bool is_throttled_follower(const struct partition *partition)
{
    return is_throttled(partition->state, partition->shard->node->id,
                        private_of(partition)->is_throttled_as_follower);
}

int64_t follower_throttle_room(const struct partition *partition)
{
    const struct shard *shard = partition->shard;

    if (!is_throttled_follower(partition))
        return INT64_MAX;
    return room(&shard_broker(shard)->follower_throttle,
                shard->image->settings->follower_throttle_rate, loop_now_ns(shard->loop));
}

void follower_throttle_spend(const struct partition *partition, int64_t size_bytes)
{
    const struct shard *shard = partition->shard;

    if (is_throttled_follower(partition))
        spend(&shard_broker(shard)->follower_throttle,
              shard->image->settings->follower_throttle_rate, loop_now_ns(shard->loop), size_bytes);
}
