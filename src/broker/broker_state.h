/* The state that all of a broker's threads share. Each group of fields says who may touch it. */
#pragma once

#include "health_monitor.h"
#include "millrace/broker/broker.h"
#include "millrace/storage/budget.h"
#include "millrace/storage/recovery.h"
#include "partitions.h"
#include "quota_tables.h"

struct broker {
    /* These are set before any loop runs, and never change afterwards. */
    struct broker_options options;
    struct node node;
    struct control *control;
    struct health_monitor *health;
    struct disk_evictor *evictor;
    struct stop_sequence *stop;
    struct server **servers; /* One for each shard. */
    struct hosts *hosts;
    struct budgets *budgets;

    /* The control thread writes these, and shards read them. */

    /* Until this time the broker's lease cannot have expired. It is 0 before the first lease. */
    atomic_llong lease_until_ms;
    /*
     * Until this time a leader may acknowledge acks=1 records that no follower has yet. It is well
     * before the lease ends, so that followers can copy those records before another broker can
     * lead.
     */
    atomic_llong leader_acks_until_ms;
    /*
     * The store is not yet confirmed to be current, and may be an old snapshot. See
     * control/confirmation.c.
     */
    atomic_bool doubts_store;

    /* All shards update these. */
    atomic_llong activity_snapshots; /* Statistics snapshots that are being taken for clients. */
    atomic_llong group_bytes;        /* The memory of all groups. */
    atomic_llong txn_bytes;          /* The memory of all transactional ids. */
    struct replication_throttle leader_throttle;
    struct replication_throttle follower_throttle;
    struct quota_buckets quota_buckets;
    struct disk_budget disk_budget;
};

/* Whether the store is known not to be an old snapshot. Once true, it stays so. For any thread. */
static inline bool broker_is_confirmed(const struct broker *broker)
{
    return !atomic_load(&broker->doubts_store);
}

/* Whether the other brokers must still count this one as alive. For any thread. */
static inline bool broker_has_lease(const struct broker *broker, int64_t now_ms)
{
    return now_ms < atomic_load(&broker->lease_until_ms);
}

/* broker.c */

/* The limits that the image's settings ask for, capped by the descriptors that the process has. */
struct connection_limits broker_connection_limits(const struct broker *broker,
                                                  const struct image *image);
/*
 * Has every shard accept connections, and then calls the options' `ready`. For the control thread.
 */
void broker_start_accepting(struct broker *broker);

/* stop.c */

struct stop_sequence *stop_sequence_create(struct broker *broker);
void stop_sequence_destroy(struct stop_sequence *stop);
/* Tells a stop that its present step is over. For the control thread, once for each step. */
void stop_next_step(struct broker *broker);

/* disk_budget.c */

struct disk_evictor *disk_evictor_create(struct broker *broker);
void disk_evictor_destroy(struct disk_evictor *evictor);
/* Applies log.disk.budget.bytes. For the control thread, with each new image. */
void disk_budget_take_settings(struct broker *broker, const struct live_settings *settings);
/* The task that a shard's storage defers when the budget is nearly full. It starts an eviction. */
void disk_budget_on_pressed(struct task *task);
