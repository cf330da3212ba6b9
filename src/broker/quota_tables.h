/* The tables behind millrace/broker/quota.h: one for the broker, and one for each shard. */
#pragma once

#include "millrace/broker/quota.h"

#include <pthread.h>

/*
 * The token buckets of the quotas in use, which all shards share. The lock is taken only when a
 * client's entry looks its quotas up or is dropped, and never to spend.
 */
struct quota_buckets {
    pthread_mutex_t lock;
    struct quota_bucket *table;
};

struct quota_clients *quota_clients_create(void);
/* Every reference to a client of the shard must have been released. */
void quota_clients_destroy(struct shard *shard);

/* Appends the statistics of all the shard's clients, and copies their names into the arena. */
void quota_clients_copy_stats(const struct shard *shard, client_stats_vector *out,
                              struct arena *arena);
