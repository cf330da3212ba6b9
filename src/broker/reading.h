/*
 * How far each group has read this broker's replicas: for lag, for retention.protected.groups, and
 * to notice records that expire unread. Offsets are with the coordinators, which may be on any
 * broker.
 *
 *   commits.c    packs what this broker's coordinators have, for itself or for another
 *   roll_call.c  on the first shard, asks every broker now and then, and deals the answers out
 *   readers.c    on each shard, keeps them beside the partitions
 */
#pragma once

#include "internal.h"

/* One group's place in one partition, as of the last roll call that its coordinator answered. */
struct reader {
    struct log_id id;
    struct slice group;
    int32_t coordinator; /* a partition of the offsets topic */
    int64_t round;
    int64_t offset;
    int64_t counted_offset; /* what expired below it has been counted, or was not this broker's to
                               count */
    int64_t expired_records;
    int64_t lag_records;
    int64_t lag_ms;
    UT_hash_handle hh;
    uint8_t key[];
};

struct reader_news {
    struct log_id id;
    struct slice group;
    int32_t coordinator;
    int64_t offset;
};

/* One shard's part of a roll call. */
struct roll {
    int64_t round;
    VECTOR(struct reader_news) news;
    const byte_vector *answered; /* 1 for each coordinator that did */
};

/* readers.c */
void readers_take_roll(struct shard *shard, const struct roll *roll);

/* roll_call.c */
struct roll_waiter {
    /* Called when the readers are fresh, or after a second, whichever is first. */
    void (*done)(struct roll_waiter *waiter);
    TAILQ_ENTRY(roll_waiter) link;
};

void roll_call_await(struct shard *first_shard, struct roll_waiter *waiter);
