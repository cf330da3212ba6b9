/* A partition on the shard that owns it, and what waits for it. Only that shard may call these. */
#pragma once

#include "millrace/broker/shard.h"
#include "millrace/protocol/errors.h"
#include "millrace/replica/leader.h"

#include <uthash.h>

/* What an append waits for. */
enum append_acks {
    ACKS_ALL,    /* the high watermark */
    ACKS_LEADER, /* the leader's disk; it becomes ACKS_ALL if the leader may be about to change */
    ACKS_NONE,   /* the same, but no one will be told, so it never needs to wait for more */
};

struct partition_append {
    struct log_id id;
    uint8_t *batch; /* valid, and borrowed until `done` */
    int64_t timeout_ms;
    bool names_epoch; /* it was made from what that epoch knew, so it is refused in any other */
    int32_t leader_epoch;
    enum append_acks acks;
    /* It may be called before partition_append returns. */
    void (*done)(struct partition_append *append);
    /* The coordinator's word for a transactional batch. Without it, one can only continue. */
    const struct txn_id *verified_txn;
    /* The broker's own batches, one after another. With none, it only waits for the log's end. */
    bool is_own;
    size_t own_bytes;

    bool has_landed; /* its own batches are in the log, whatever the error */
    enum kafka_error error;
    const char *message; /* static text, or NULL */
    struct append result;
    int64_t log_start_offset;

    /* Private. */
    int64_t began_ms;
    struct append_list *queue;
    TAILQ_ENTRY(partition_append) queue_link;
    TAILQ_ENTRY(partition_append) shard_link;
};

struct partition_watch {
    /* NULL while it watches nothing, as after its partition is deleted. */
    struct partition *partition;
    /* Something about the partition has changed. It may only read, and end its own watch. */
    void (*changed)(struct partition_watch *watch);
    TAILQ_ENTRY(partition_watch) link;
};

/* A follower's side. */
struct following {
    struct fetcher *fetcher;
    struct partition_list *queue; /* the one of the fetcher's that it is on */
    TAILQ_ENTRY(partition) link;
    bool in_session;
    bool is_cutting;
    int64_t stored_start_offset; /* what it has told the leader that it has deleted for good */
    int64_t told_clean_offset;
};

struct partition {
    struct log_id id;
    struct slice topic; /* its name */
    int32_t leader_epoch;
    /* It leads with no lease, and no follower fetches, so it has probably been replaced. */
    bool is_deserted;
    struct log *log;
    struct topic_config config;
    struct leader *leader;    /* NULL unless it leads */
    int64_t high_watermark;   /* consumers see the records below it */
    int64_t tombstone_offset; /* every replica has been compacted below it */
    int64_t version;          /* differs after every change that its watches were told of */
    int64_t missed_offset;    /* the lowest deleted one that a consumer has lately asked for */
    struct partition_counters counters;

    /* Private. */
    struct shard *shard;
    struct partition_state *state; /* NULL until the controller has placed it */
    bool is_listed_as_leader;      /* among the topic's throttled replicas */
    bool is_listed_as_follower;
    bool is_recreated;      /* as its topic is */
    char *protected_groups; /* NULL if there are none */
    int64_t kept_offset;    /* for them */
    int64_t opening_start_offset;
    struct following following;
    struct task review;
    bool waits_for_log;
    bool needs_new_copy;
    int32_t unfit_epoch; /* in which it was found unfit to serve, or -1 */
    bool has_resigned;
    int64_t altered_revision;
    struct log_removal *removal; /* once the broker is to hold it no longer */
    bool is_queued_for_repair;
    struct coordinator *coordinator;      /* if it leads a partition of an internal topic */
    struct append_list awaiting_handover; /* these are not in the log */
    struct append_list awaiting_commit;
    struct append_list awaiting_followers;
    TAILQ_HEAD(, partition_watch) watches;
    struct partition_list *list; /* the one of its shard's that it is on, if any */
    TAILQ_ENTRY(partition) link;
    UT_hash_handle hh;
};

/* NULL if its topic has been deleted, or it has been moved away. */
struct partition *partition_find(const struct shard *shard, struct log_id id);

/* Why a client that believes in this leader epoch (-1: any) cannot be served. Takes NULL too. */
enum kafka_error partition_check(const struct partition *partition, int32_t leader_epoch);
/* The same for one that will read from a follower too. */
enum kafka_error partition_check_replica(const struct partition *partition, int32_t leader_epoch);

/* Appends in the order asked, waiting for room if need be, and then for the high watermark. */
void partition_append(struct shard *shard, struct partition_append *append);

/* A follower has fetched in this epoch, which may be news. Takes NULL too. */
void partition_take_follower_epoch(struct partition *partition, int32_t leader_epoch);

/* These two are for a leader. */
void partition_take_fetch(struct partition *partition, const struct follower_fetch *fetch);
void partition_ask_followers_to_delete(struct partition *partition, int64_t offset);

/* How much a leader may send a follower now: INT64_MAX if that one is not throttled. */
int64_t partition_throttle_room(const struct partition *partition, int32_t follower_id);
void partition_throttle_spend(const struct shard *shard, int64_t size_bytes);

void partition_watch(struct partition *partition, struct partition_watch *watch);
void partition_unwatch(struct partition_watch *watch);
