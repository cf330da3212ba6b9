/*
 * Runs a function on every shard, and then a completion on the control thread once all shards have
 * finished. Only the control thread starts a broadcast, and several may be in flight at once.
 */
#pragma once

#include "millrace/broker/shard.h"

struct broker;

/* One shard's part in a broadcast. It belongs to that shard until the shard finishes it. */
struct broadcast_call {
    struct shard *shard;
    void *argument;
    /* Deferring this finishes the call. It is for functions that report completion by a task. */
    struct task done;
    /* Where a function that runs in several time slices keeps its place. Both start as 0. */
    size_t topic_index;
    int32_t partition_index;

    /* Private to broadcast.c. */
    struct broadcast *broadcast;
    struct message message;
    struct sliced_task slices;
    struct timer retry;
};

typedef void broadcast_function(struct broadcast_call *call);

/* `run` must see to it that its call is finished exactly once, at once or later. */
void broadcast(struct broker *broker, broadcast_function *run, void (*done)(void *argument),
               void *argument);
/* The same, but `run` is given a time slice of the shard's housekeeping share. */
void broadcast_sliced(struct broker *broker, broadcast_function *run, void (*done)(void *argument),
                      void *argument);

/* The rest are for the call's shard. After this one, the call may be freed at any moment. */
void broadcast_call_finish(struct broadcast_call *call);
/* Runs the function again in another time slice. Only for a sliced broadcast. */
void broadcast_call_continue(struct broadcast_call *call);
/* Runs the function again in the shard's next turn. */
void broadcast_call_retry(struct broadcast_call *call);
