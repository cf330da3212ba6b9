/* A partition on the shard that owns it, and what waits for it. Only that shard may call these. */
#pragma once

#include "millrace/broker/shard.h"
#include "millrace/protocol/errors.h"

#include <uthash.h>

struct partition_append {
    struct log_id id;
    uint8_t *batch; /* valid, and borrowed until `done` */
    int64_t timeout_ms;
    /* It may be called before partition_append returns. */
    void (*done)(struct partition_append *append);

    enum kafka_error error;
    const char *message; /* static text, or NULL */
    struct append result;
    int64_t log_start_offset;

    /* Private. */
    int64_t deadline_ms;
    struct append_list *queue;
    TAILQ_ENTRY(partition_append) queue_link;
    TAILQ_ENTRY(partition_append) shard_link;
};

struct partition_watch {
    /* NULL while it watches nothing, as after its partition is deleted. */
    struct partition *partition;
    /* The high watermark moved, or the partition failed or is gone. It may only read. */
    void (*changed)(struct partition_watch *watch);
    TAILQ_ENTRY(partition_watch) link;
};

struct partition {
    struct log_id id;
    int32_t leader_epoch;
    struct log *log;
    struct topic_config config;

    /* Private. */
    struct shard *shard;
    struct coordinator *coordinator; /* if it is of the offsets topic */
    struct append_list awaiting_commit;
    TAILQ_HEAD(, partition_watch) watches;
    UT_hash_handle hh;
};

/* NULL if its topic has been deleted. */
struct partition *partition_find(const struct shard *shard, struct log_id id);

/* Why a client that believes in this leader epoch (-1: any) cannot be served. Takes NULL too. */
enum kafka_error partition_check(const struct partition *partition, int32_t leader_epoch);

/* Consumers see the records below it. With one replica it is the log's committed offset. */
int64_t partition_high_watermark(const struct partition *partition);

/* Appends in the order asked, waiting for room if need be, and then for the high watermark. */
void partition_append(struct shard *shard, struct partition_append *append);

void partition_watch(struct partition *partition, struct partition_watch *watch);
void partition_unwatch(struct partition_watch *watch);
