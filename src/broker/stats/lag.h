/*
 * How far each group has read this broker's replicas: for lag, for retention.protected.groups, and
 * to notice records that expire unread. Offsets are with the coordinators, which may be on any
 * broker.
 *
 *   commits.c    packs what has changed at this broker's coordinators, for itself or for another
 *   roll_call.c  on the first shard, asks every broker now and then, and deals the changes out
 *   readers.c    on each shard, keeps the offsets beside the partitions
 */
#pragma once

#include "broker/internal.h"

/* One group's place in one partition, as its coordinator last gave it. */
struct reader {
    struct read_partition *partition;
    struct slice group;
    int32_t coordinator; /* a partition of the offsets topic */
    int64_t stamp;       /* of the page that last had it */
    int64_t offset;
    /* What expired below this has been counted, or was not this broker's to count. */
    int64_t counted_offset;
    int64_t expired_records;
    TAILQ_ENTRY(reader) link;
    UT_hash_handle hh;
    uint8_t key[];
};

/* The readers of one partition. It outlasts the partition until the end of the next round. */
struct read_partition {
    struct log_id id;
    int64_t counted_offset; /* no reader's is lower */
    TAILQ_HEAD(, reader) readers;
    UT_hash_handle hh;
};

struct reader_news {
    struct log_id id;
    struct slice group;
    int32_t coordinator;
    bool is_removal;
    int64_t offset;
};

/* What a round has found out about one coordinator. */
struct coordinator_progress {
    bool is_current; /* it has given all its changes in this round */
    /* Of the first page of its series. Once it is current, a reader with a lower one is gone. */
    int64_t first_stamp;
};

/* A replica that was on other brokers only, so that commits for it were passed over. */
struct gained_replica {
    bool exists;
    struct log_id id;
    int64_t old_revision; /* of its state before */
};

/* One shard's part in the end of a round. Set the first five. */
struct reader_review {
    struct shard *shard;
    const struct coordinator_progress *coordinators;
    size_t coordinator_count;
    bool may_have_gone; /* some coordinator has just finished giving all its offsets */
    void (*done)(struct reader_review *review); /* on the shard */
    struct gained_replica gained;               /* the last one since the review before */

    /* Private. */
    struct sliced_task task;
    struct read_partition *partition;
    struct reader *reader;  /* the partition's next, or NULL before its first */
    int64_t counted_offset; /* the lowest among those before it */
};

struct reader_table {
    struct reader *readers;
    struct read_partition *partitions;
    struct gained_replica gained;
    struct time_share share; /* for all the shard's work on readers, and on censuses */
};

/* Roughly what it takes to add, change or visit a reader. */
enum { READER_WORK_NS = 300 };

/* readers.c */
void readers_take_news(struct shard *shard, const struct reader_news *news, int64_t stamp);
/*
 * Drops the readers that are gone, and counts the records that have expired unread, in time slices.
 * The shard must be given no news until it is done.
 */
void readers_review(struct reader_review *review);

struct reader_lag {
    int64_t records;
    int64_t ms;
};

struct reader_lag reader_measure_lag(const struct reader *reader,
                                     const struct partition *partition);

/* roll_call.c */
struct lag_waiter {
    /* Called when the readers are fresh, or after a second, whichever is first. */
    void (*done)(struct lag_waiter *waiter);
    TAILQ_ENTRY(lag_waiter) link;
};

void lag_poller_await(struct shard *first_shard, struct lag_waiter *waiter);
