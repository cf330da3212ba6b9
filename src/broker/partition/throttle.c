/* Limits the rate of the replication that no acknowledgement waits for. */
#include "broker/internal.h"

enum { FETCHES_PER_SECOND = 4 };

bool replica_is_throttled(const struct partition_state *state, int32_t id, bool is_listed)
{
    const struct replica_entry *entry = partition_entry(state, id);

    return entry != NULL && entry->status != REPLICA_IN_SYNC &&
           (is_listed || entry->move == REPLICA_ADDING);
}

int64_t throttle_room(throttle *spent_ns, int64_t bytes_per_second, int64_t now_ns)
{
    if (bytes_per_second == INT64_MAX)
        return INT64_MAX;
    return atomic_load(spent_ns) > now_ns || bytes_per_second == 0
               ? 0
               : MAX(bytes_per_second / FETCHES_PER_SECOND, 1);
}

/* It saves up a second's worth at most. Debt is capped, so that raising a tiny rate takes effect.
 */
void throttle_spend(throttle *spent_ns, int64_t bytes_per_second, int64_t now_ns,
                    int64_t size_bytes)
{
    double seconds = (double)size_bytes / (double)MAX(bytes_per_second, 1);
    long long before = atomic_load(spent_ns);

    while (bytes_per_second != INT64_MAX &&
           !atomic_compare_exchange_weak(spent_ns, &before,
                                         MAX(before, now_ns - NS_PER_SECOND) +
                                             (int64_t)(MIN(seconds, 60.0) * NS_PER_SECOND)))
        continue;
}

int64_t partition_throttle_room(const struct partition *partition, int32_t follower_id)
{
    const struct shard *shard = partition->shard;

    if (!replica_is_throttled(partition->state, follower_id, partition->is_listed_as_leader))
        return INT64_MAX;
    return throttle_room(&shard->broker->leader_throttle,
                         shard->image->settings->leader_throttle_rate, loop_now_ns(shard->loop));
}

void partition_throttle_spend(const struct shard *shard, int64_t size_bytes)
{
    throttle_spend(&shard->broker->leader_throttle, shard->image->settings->leader_throttle_rate,
                   loop_now_ns(shard->loop), size_bytes);
}
