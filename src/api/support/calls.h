/*
 * A request's work on the shards that own its partitions. A handler adds one partition_call for
 * each partition, and those with the same owner travel together as one shard_call: one message to
 * the owner, and one back.
 *
 * Functions run on the request's shard, except for those marked "on the owner". While a shard call
 * is away, only its owner may touch its partition calls and whatever the handler embedded them in.
 */
#pragma once

#include "request.h"

/* One partition's part of a request. A handler embeds it in its state for that partition. */
struct partition_call {
    struct log_id id;
    int32_t owner; /* the index of a shard */
    struct shard_call *shard_call;
    struct partition_call *next;
};

/* All of a request's partition calls that have one owner. It can be sent again once it is back. */
struct shard_call {
    struct request *request;
    struct shard *owner;
    struct partition_call *first; /* in the request's order */
    struct partition_call **end;
    int64_t count;
    struct shard_call *next;
    struct message message;

    /* The owner uses these. */
    void (*serve)(struct shard_call *call);
    void (*serve_partition)(struct partition_call *call, struct shard *owner);
    int64_t unfinished;
    struct partition_call *unserved; /* the next that shard_call_next will return */
    struct sliced_task task;
    int64_t partition_ns; /* an estimate of the time that each partition takes */
    const struct partition_call *slice_first;
    bool is_in_slice;

    /* The request's shard uses these. */
    bool may_recall; /* it is away, and no recall has been sent after it */
    /* If it is set, this runs when the call is back, before the request resumes. */
    void (*returned)(struct shard_call *call);
};

/* A shard call that may wait on its owner for long, and so can be recalled by calls_recall. */
struct recallable_call {
    struct shard_call call;
    struct job recall;
    void (*withdraw)(struct shard_call *call);
};

/* A request's calls. A zeroed struct is empty. */
struct calls {
    struct partition_call *first; /* of those that are not yet in a shard call */
    struct partition_call *last;
    struct shard_call *shard_calls;
    int64_t shard_call_count;
};

/*
 * Adds a call for a partition of the topic, which may be NULL. It adds nothing, and returns the
 * error for the client, if there is no such partition or no shard of this broker holds it.
 */
enum kafka_error calls_add(const struct shard *shard, struct calls *calls,
                           struct partition_call *call, const struct topic *topic,
                           int32_t partition);

/*
 * Moves the partition calls into one shard call for each owner. Each is the first member of a
 * zeroed struct of `call_bytes` in the request's arena, so a handler can keep more beside it.
 */
void calls_split_by_shard(struct calls *calls, struct request *request, size_t call_bytes);

/*
 * Sends the call to its owner, and keeps the request pending until it is back. The owner starts a
 * connection's calls in the order sent. It serves a long one in time slices, by running `serve`
 * again until that has taken every partition from shard_call_next.
 */
void shard_call_send(struct shard_call *call, void (*serve)(struct shard_call *call));
/*
 * On the owner, for `serve`. It returns NULL when no partition is left, and also when the time
 * slice is over. In the second case `unserved` is not NULL, and `serve` must return.
 */
struct partition_call *shard_call_next(struct shard_call *call);
/* On the owner. Sends the call back. */
void shard_call_finish(struct shard_call *call);

/*
 * Like shard_call_send, but runs `serve` once for each partition. The call comes back when
 * partition_call_finish has been called on the owner for every one, within `serve` or later.
 */
void shard_call_send_each(struct shard_call *call,
                          void (*serve)(struct partition_call *call, struct shard *owner));
void partition_call_finish(struct partition_call *call);

/* Splits the calls by shard, and sends them all with shard_call_send_each. */
void calls_send_each(struct calls *calls, struct request *request,
                     void (*serve)(struct partition_call *call, struct shard *owner));

/*
 * Asks the owners to stop waiting and send the calls back. Each shard call must be embedded in a
 * struct recallable_call. Those that are back, or have already been recalled, are left alone.
 *
 * `withdraw` runs on the owner after the call has arrived there. By then the call may be queued for
 * a time slice, waiting, or on its way back. The request stays pending until the recall has also
 * returned, so the call is never freed or sent again under it.
 */
void calls_recall(struct calls *calls, void (*withdraw)(struct shard_call *call));
