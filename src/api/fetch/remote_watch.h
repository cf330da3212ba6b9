/*
 * A watch that a connection's shard (its "home") leaves with the shard that owns some partitions,
 * to be told once when they change. Unlike a shard call, it keeps no request pending and lives
 * outside any request's arena. Fetch sessions and suspended fetches use it.
 *
 * It must be the first member of a block from memory_allocate, which remote_watch_release frees.
 */
#pragma once

#include "millrace/broker/shard.h"

struct remote_watch;

struct remote_watch_ops {
    /* On the owner: starts watching the partitions. It may call remote_watch_fire at once. */
    void (*start)(struct remote_watch *watch);
    /* On the owner: stops watching them, because the watch has fired or been released. */
    void (*stop)(struct remote_watch *watch);
    /* At home: the watch has fired. This is never called after remote_watch_release. */
    void (*fired)(struct remote_watch *watch);
};

struct remote_watch {
    const struct remote_watch_ops *ops;
    struct loop *home;
    struct shard *owner;
    struct message message;
    struct job recall;
    bool is_watching; /* only the owner uses this */
    bool is_away;     /* only the home shard uses this and the next */
    bool is_released;
};

/* At home. Initialises the watch and sends it to the owner. */
void remote_watch_send(struct remote_watch *watch, const struct remote_watch_ops *ops,
                       const struct shard *home, struct shard *owner);

/* On the owner, at most once. Stops the watch and sends it home. */
void remote_watch_fire(struct remote_watch *watch);

/*
 * At home, exactly once, whether the watch has fired or not. If it is still away, it is recalled,
 * and freed when the recall has returned.
 */
void remote_watch_release(struct remote_watch *watch);
