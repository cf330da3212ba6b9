/* One pinned thread's part of the broker: the connections dealt to it and the partitions it owns.
 */
#pragma once

#include "millrace/broker/shard_map.h"
#include "millrace/config/config.h"
#include "millrace/loop/loop.h"
#include "millrace/metadata/image.h"
#include "millrace/protocol/api.h"
#include "millrace/security/listener_security.h"
#include "millrace/storage/log.h"

/* A thread for batches that would hold a shard too long. Only that thread uses the two states. */
struct validator {
    struct loop *loop;
    struct decompressor *decompressor;
    struct compressor *compressor;
};

/* What never changes while the broker runs, so any thread may read it. */
struct node {
    const struct config *config;
    int32_t id;
    struct identity identity;
    struct uuid secret;
    struct uuid_text cluster_id;
    struct endpoint endpoints[CONFIG_MAX_LISTENERS]; /* as advertised, for each listener */
    const struct folder *folders;
    struct shard **shards;
    struct control *control;
    const struct broker_security *security;
    struct loop *hasher;          /* of passwords */
    struct validator *validators; /* one for each shard */
    struct validator slow_validator;
};

enum { COUNTED_ERRORS = KAFKA_SHARE_SESSION_LIMIT_REACHED + 1 };

/* Both count from the start. */
struct shard_counters {
    struct durations request_times[API_COUNT]; /* in the order of kafka_apis */
    int64_t produce_errors[COUNTED_ERRORS];
    int64_t throttled_ns[QUOTA_KINDS];
    int64_t logins;
    int64_t failed_logins;
    int64_t denials;
    int64_t expired_records;
    int64_t accounts;
};

struct partition_counters {
    int64_t produced_bytes;
    int64_t produced_records;
    int64_t fetched_bytes; /* by consumers */
};

/* Other threads may read `loop`, and nothing else. */
struct shard { // NOLINT(clang-analyzer-optin.performance.Padding): `loop` has a cache line alone
    struct loop *loop;
    _Alignas(64) const struct node *node;
    int index;
    const struct image *image;
    const struct shard_map *shard_map; /* Of that image. Both are replaced together. */

    /* Scratch for whichever request is running. */
    struct decompressor *decompressor;
    struct compressor *compressor;
    struct wire_writer writer;

    int64_t hashing_count; /* passwords that it has given the hasher */

    struct storage *storage;
    struct shard_counters counters;

    /* For this module alone. */
    struct broker *broker;
    struct server *server;
    struct acceptor *acceptor; /* NULL until the broker is ready */
    struct partition *partitions;
    TAILQ_HEAD(append_list, partition_append) awaiting_room;
    struct append_list unfinished_appends;
    int64_t unfinished_append_count;
    struct resumption *resumptions; /* NULL until a producer resumes in a recreated topic */
    struct task take_appends;
    struct timer gathering;
    struct task room_changed;
    struct task folder_failed;
    struct timer append_deadlines;
    int64_t give_up_ms;                               /* when stopping, no append waits past this */
    int64_t changes;                                  /* to its partitions, so far */
    TAILQ_HEAD(partition_list, partition) replicated; /* those that it leads, with followers */
    struct partition_list departing;
    struct timer lag_check;
    bool is_winding_up; /* it is stopping, and will acknowledge nothing more */
    TAILQ_HEAD(, fetcher) fetchers;
    struct repairer *repairer;
    int64_t peer_count;
    TAILQ_HEAD(, coordinator) coordinators;
    int64_t group_bytes;
    int64_t txn_bytes;
    struct txn_rpc_sender *txn_rpc_senders;
    LIST_HEAD(, stored_login) logins;
    struct account *accounts;
    TAILQ_HEAD(, account) idle_accounts;
    int64_t idle_account_count;
    struct reader_table *readers;
    LIST_HEAD(, stats_walk) stats_walks;
    struct lag_poller *lag_poller; /* the first shard's */
    struct task budget_pressed;
    struct timer quiescing;
    struct task *quiesced; /* once this is set, no partition takes a role */
};

/* Which shard owns this broker's replica, or NO_SHARD. The topic must be of `shard`'s image. */
static inline int32_t shard_owner_of(const struct shard *shard, const struct topic *topic,
                                     int32_t partition)
{
    return shard_map_owner(shard->shard_map, topic, partition);
}
