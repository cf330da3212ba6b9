/*
 * A shard is one pinned thread's part of the broker: the connections that it serves and the
 * partitions that it owns. This header has what request handlers may use. The rest of a shard's
 * state is private to src/broker.
 */
#pragma once

#include "millrace/broker/shard_map.h"
#include "millrace/config/config.h"
#include "millrace/loop/loop.h"
#include "millrace/metadata/image.h"
#include "millrace/protocol/api.h"
#include "millrace/security/listener_security.h"
#include "millrace/storage/log.h"

/*
 * A thread that validates the batches which would take a shard too long. Only that thread may use
 * the decompressor and the compressor.
 */
struct validator {
    struct loop *loop;
    struct decompressor *decompressor;
    struct compressor *compressor;
};

/* The facts about this broker that never change while it runs, so any thread may read them. */
struct node {
    const struct config *config;
    int32_t id;
    struct identity identity;
    struct uuid secret; /* proves to other brokers that a request comes from this process */
    struct uuid_text cluster_id;
    struct endpoint endpoints[CONFIG_MAX_LISTENERS]; /* as advertised, for each listener */
    const struct folder *folders;                    /* one for each of log.dirs */
    struct shard **shards;
    struct control *control;
    const struct broker_security *security;
    struct loop *hasher;             /* the thread that hashes passwords */
    struct validator *validators;    /* one for each shard */
    struct validator slow_validator; /* for batches that would hold up even those too long */
};

enum { COUNTED_ERRORS = KAFKA_SHARE_SESSION_LIMIT_REACHED + 1 };

/* Totals since the broker started. Other threads see them only in a stats snapshot. */
struct shard_counters {
    struct durations request_times[API_COUNT]; /* in the order of kafka_apis */
    int64_t produce_errors[COUNTED_ERRORS];    /* by Kafka error code */
    int64_t throttled_ns[QUOTA_KINDS];
    int64_t logins;
    int64_t failed_logins;
    int64_t denials;         /* operations that ACLs refused */
    int64_t expired_records; /* deleted before a group had read them */
};

/* Lookups by time that need a validator. The first has it. api/support/time_lookup.c runs this. */
struct lookup_queue {
    STAILQ_HEAD(, time_lookup) items;
    struct task turn;
};

/* Other threads may read `loop`, to send the shard a message, and nothing else. */
struct shard { // NOLINT(clang-analyzer-optin.performance.Padding): `loop` has a cache line alone
    struct loop *loop;
    _Alignas(64) const struct node *node;
    int index;
    /* The metadata. The control thread replaces it, so do not keep pointers into it over a wait. */
    const struct image *image;
    const struct shard_map *shard_map; /* it belongs to that image, and is replaced with it */
    /* INT64_MAX until the broker begins to stop. After that, no append waits past this time. */
    int64_t give_up_ms;

    /* Scratch space for whichever request is running. */
    struct decompressor *decompressor;
    struct compressor *compressor;
    struct wire_writer writer;

    int64_t hashing_count; /* how many of its passwords the hasher has yet to finish */
    struct lookup_queue lookup_queues[2]; /* for its own validator, and for the slow one */

    struct storage *storage;
    struct shard_counters counters;
};

/* Which shard owns this broker's replica, or NO_SHARD. The topic must be of `shard`'s image. */
static inline int32_t shard_owner_of(const struct shard *shard, const struct topic *topic,
                                     int32_t partition)
{
    return shard_map_owner(shard->shard_map, topic, partition);
}
