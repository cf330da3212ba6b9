/*
 * This broker's replica of a partition, as request handlers see it. One shard owns it, and only
 * that shard may read it or call these functions. A partition can be deleted or moved away between
 * any two turns of the loop, so keep its id over a wait, and not the pointer.
 */
#pragma once

#include "millrace/broker/shard.h"
#include "millrace/protocol/errors.h"
#include "millrace/replica/leader.h"

/* Totals since the replica was opened. */
struct partition_counters {
    int64_t produced_bytes;
    int64_t produced_records;
    int64_t fetched_bytes; /* by consumers, and not by followers */
};

/* Code outside src/broker/partition changes only `missed_offset` and `counters`. */
struct partition {
    struct log_id id;
    struct slice topic; /* the name, followed by a NUL */
    struct shard *shard;
    /* A copy of its replicas, leader and ISR. It is NULL until the controller has assigned them. */
    struct partition_state *state;
    int32_t leader_epoch;
    /*
     * This broker leads, but it has no lease and its followers have stopped fetching. It has
     * probably been replaced, so it sends its clients away.
     */
    bool is_isolated;
    struct log *log;
    struct topic_config config;
    struct leader *leader;  /* NULL unless this broker leads */
    int64_t high_watermark; /* consumers see the records below it */
    /* Every replica has been compacted up to here, so tombstones below it may be removed. */
    int64_t tombstone_offset;
    /* It takes a new value whenever the watches are called. Compare it to detect a change. */
    int64_t version;
    /* The lowest deleted offset that a consumer has recently asked for, or INT64_MAX. */
    int64_t missed_offset;
    struct partition_counters counters;
};

/* Returns NULL if the topic has been deleted, or the replica has been moved away. */
struct partition *partition_find(const struct shard *shard, struct log_id id);

/*
 * Returns the error for a client that expects this broker to lead in the given epoch, or
 * KAFKA_NONE. An epoch of -1 matches any. The partition may be NULL.
 */
enum kafka_error partition_check(const struct partition *partition, int32_t leader_epoch);
/* The same, for a client that is content with a follower. */
enum kafka_error partition_check_replica(const struct partition *partition, int32_t leader_epoch);

/* What an append waits for before it is done. */
enum append_acks {
    /* The high watermark must pass it. */
    ACKS_ALL,
    /* It must be durable here. This becomes ACKS_ALL if the leader may be about to change. */
    ACKS_LEADER,
    /* It must be durable here. The producer gets no reply, so this never becomes ACKS_ALL. */
    ACKS_NONE,
};

/* One write to a partition that this broker leads. The caller owns it, and zeroes it first. */
struct partition_append {
    struct log_id id;
    uint8_t *batch; /* already validated, and borrowed until `done` */
    int64_t timeout_ms;
    /* If this is set, the append is refused unless the leader epoch is still `leader_epoch`. */
    bool names_epoch;
    int32_t leader_epoch;
    enum append_acks acks;
    /* Called exactly once, possibly before partition_append returns. */
    void (*done)(struct partition_append *append);
    /*
     * The transaction that the coordinator has verified for this batch (KIP-890). Without it, a
     * transactional batch is accepted only if its transaction is already open in the partition.
     */
    const struct txn_id *verified_txn;
    /*
     * Set for the broker's own records and markers. `batch` then holds `own_bytes` of consecutive
     * batches. With 0 bytes, the append only waits for what is already in the log.
     */
    bool is_own;
    size_t own_bytes;

    /* The outcome. */
    bool has_landed; /* the broker's own batches are in the log, even if there is an error */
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

/*
 * Appends the batch as soon as the log has room, and then waits as `acks` says. Appends to one
 * partition reach its log in the order of these calls.
 */
void partition_append(struct shard *shard, struct partition_append *append);

/* For DeleteRecords on the leader: the followers are to delete the records below the offset too. */
void partition_ask_followers_to_delete(struct partition *partition, int64_t offset);

/* A caller-owned subscription to changes of a partition's offsets, leader or ISR. */
struct partition_watch {
    /* NULL while it watches nothing, which is also the case once the partition is removed. */
    struct partition *partition;
    /* It must not change the partition, and may end no watch but its own. */
    void (*changed)(struct partition_watch *watch);
    TAILQ_ENTRY(partition_watch) link;
};

void partition_watch(struct partition *partition, struct partition_watch *watch);
/* Does nothing if the watch has already ended. */
void partition_unwatch(struct partition_watch *watch);
