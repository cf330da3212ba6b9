/*
 * A request's work on the shards that own its partitions: one message to each, and one back.
 * While a call is away, its owner alone touches it and its partitions' calls.
 */
#pragma once

#include "request.h"

/* One partition's part. A handler embeds it in what it keeps for that partition. */
struct partition_call {
    struct log_id id;
    int32_t owner;
    struct shard_call *shard_call;
    struct partition_call *next;
};

struct shard_call {
    struct request *request;
    struct shard *owner;
    struct partition_call *first; /* in the request's order */
    struct partition_call **end;
    struct shard_call *next;
    struct message message;

    /* On the owner. Unless it is replaced, it runs `serve_partition` for each. */
    void (*serve)(struct shard_call *call);
    void (*serve_partition)(struct partition_call *call, struct shard *owner);
    int64_t unfinished;
    int64_t count;
    struct partition_call *unserved;
    struct sliced_task task;
    int64_t partition_ns; /* a guess at the time that each takes */
    bool is_in_slice;
    const struct partition_call *slice_first;
    /* Optional. Back on the request's shard, before the request goes on. */
    void (*returned)(struct shard_call *call);
};

/* A request's calls. All zeroes is none. */
struct calls {
    struct partition_call *first; /* not yet grouped */
    struct partition_call *last;
    struct shard_call *groups;
    int64_t group_count;
};

/* Adds a call for a partition of the topic, which may be NULL, or says why there is none. */
enum kafka_error calls_add(const struct shard *shard, struct calls *calls,
                           struct partition_call *call, const struct topic *topic,
                           int32_t partition);

/* Groups them by owner, each group the first member of a zeroed struct of the given size. */
void calls_group(struct calls *calls, struct request *request, size_t group_bytes);

/*
 * The call is pending until its owner has finished it. The owner serves a connection's calls in the
 * order sent, and long ones in time slices: `serve` is run until it has taken every partition.
 */
void shard_call_send(struct shard_call *call, void (*serve)(struct shard_call *call));
/* For `serve`. NULL if none is left, or if the time slice is over, when `unserved` is not NULL. */
struct partition_call *shard_call_next(struct shard_call *call);
void shard_call_finish(struct shard_call *call);

/* The same, for work that each partition finishes by itself, at once or later. */
void shard_call_send_each(struct shard_call *call,
                          void (*serve)(struct partition_call *call, struct shard *owner));
void partition_call_finish(struct partition_call *call);

/* Groups the calls and sends every group. */
void calls_send_each(struct calls *calls, struct request *request,
                     void (*serve)(struct partition_call *call, struct shard *owner));
