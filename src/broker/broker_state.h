#pragma once

#include "millrace/broker/broker.h"
#include "millrace/broker/health.h"
#include "millrace/metadata/catalog.h"
#include "millrace/storage/budget.h"
#include "millrace/storage/recovery.h"
#include "partitions.h"
#include "quota_tables.h"

#include <pthread.h>

struct eviction {
    atomic_bool is_running; /* whoever sets it sends the message */
    struct message asking;
    struct timer pause;
    int64_t wanted_bytes;
    bool has_found;
    evictable_vector *by_shard;
};

struct shard_health {
    /* The shard's own. */
    struct shard *shard;
    struct timer check;
    /* The shard writes these, and any thread reads them. */
    atomic_llong heartbeats;
    atomic_llong offline_partitions;
    _Atomic enum disk_condition disk_condition;
    const struct folder *_Atomic folder; /* that is in that condition, if it is known */
    /* The control thread's own. */
    int64_t seen_heartbeats;
    int64_t silent_ms;
};

struct health {
    struct shard_health *shards;
    atomic_int hung_shards;
    atomic_bool has_warned_of_stop;
    atomic_llong cut_off_until_ms[CUT_OFF_SURELY + 1]; /* for each strength of sign */
    /* The control thread writes these, and any thread reads them. */
    atomic_int stuck_shard;                /* or NO_SHARD */
    _Atomic enum disk_condition announced; /* what its leased key is to say */
    atomic_bool has_healthy_peer;
    pthread_mutex_t lock;
    struct error store_problem; /* under the lock; the text is empty if there is none */
    /* The control thread's own. */
    struct timer review;
    int64_t sick_ms; /* when a disk was last full or hung, or -1 */
    int relapses;
};

struct broker {
    struct broker_options options;
    struct node node;
    struct uuid cluster_id;
    struct control *control;
    struct server **servers;
    atomic_llong group_answer_bytes; /* on their way from coordinators to requests */
    atomic_llong lease_until_ms;     /* it is sure to be registered until then */
    atomic_llong sure_until_ms;      /* and until then, it may acknowledge what only it has */
    atomic_llong activity_snapshots; /* under way for clients */
    atomic_bool doubts_store;        /* it may be an old snapshot; see confirmation.c */
    struct health health;
    struct replication_throttle leader_throttle;
    struct replication_throttle follower_throttle;
    struct hosts *hosts;
    struct budgets *budgets;
    struct quota_buckets quota_buckets;
    struct disk_budget disk_budget;
    struct eviction eviction;
    struct message stop;
    size_t stop_step;
    atomic_bool has_unflushed;
    struct job signing_off;
    struct message *loop_stops;
};

/* One shard's part in a broadcast. */
struct order {
    struct broadcast *broadcast;
    struct shard *shard;
    void *argument;
    struct task done; /* the shard defers it, or calls order_finish */
    struct message message;
    /* For an order that takes several time slices: how far it has come. */
    struct sliced_task slices;
    size_t topic_index;
    int32_t partition_index;
    struct timer retry;
};

/* broadcast.c: runs `carry_out` on every shard, and `then` on the control thread once all finish.
 */
void broadcast(struct control *control, void (*carry_out)(struct order *order),
               void (*then)(void *argument), void *argument);
void order_finish(struct order *order);
/* Has the shard carry out the order again: in a time slice, or else in its next turn. */
void order_continue(struct order *order);
void order_retry(struct order *order);
/* The same as broadcast, but `carry_out` runs in a time slice and may ask whether that is over. */
void broadcast_sliced(struct control *control, void (*carry_out)(struct order *order),
                      void (*then)(void *argument), void *argument);

/* broker.c */
struct connection_limits broker_connection_limits(const struct broker *broker,
                                                  const struct image *image);
/* On the control thread. */
void broker_start_accepting(struct broker *broker);

/* confirmation.c: for any thread. Once true, it stays so. */
bool broker_is_confirmed(const struct broker *broker);

/* health.c */
void health_init(struct health *health, int64_t shard_count);
void health_watch_shard(struct shard *shard);
void health_start(struct broker *broker);
void health_free(struct health *health);
bool broker_has_lease(const struct broker *broker, int64_t now_ms);
/* The shard has seen a sign that leaders have changed. It counts only while there is no lease. */
void health_note_cut_off(const struct shard *shard, enum cut_off sign);

static inline bool broker_has_hung_disk(const struct broker *broker)
{
    return atomic_load(&broker->health.hung_shards) > 0;
}

/* identity.c: checks that the store, the folders and the settings belong together. Blocks. */
MUST_CHECK bool identity_settle(struct broker *broker, struct error *error);
/* Whether the folders are of the cluster with this id, which is zero for an empty store. */
MUST_CHECK bool identity_check_cluster(const struct broker *broker, struct uuid id,
                                       struct error *error);
bool identity_has_known_folder(const struct broker *broker);
/* Adds what the store should know of the folders. `lost` is set if one that it knew has gone. */
MUST_CHECK bool identity_settle_folders(struct broker *broker, struct store_batch *batch,
                                        bool *lost, struct error *error);
struct uuid random_uuid(struct io *io);

/* restore.c; these block. */
/* For etcd.restored=true. True once the store is restored, or is known to need no restore. */
MUST_CHECK bool restore_take_part(struct broker *broker, struct error *error);
/* Refuses a store, as the catalog has it, that lacks changes that this broker's copy has. */
MUST_CHECK bool restore_check_store(struct broker *broker, struct error *error);

/*
 * metadata_copy.c: fills an empty catalog from the newest copy in any folder, if there is one.
 * After a failure it has the newest that could be read. Blocks.
 */
MUST_CHECK bool metadata_copy_read(const struct broker *broker, struct catalog *copy,
                                   struct error *error);

/* enrolment.c: tells the store of this run, and of what recovery has found. These block. */
MUST_CHECK bool registration_open(struct broker *broker, struct error *error);
MUST_CHECK bool registration_report_loss(void *broker, const struct recovered_log *log,
                                         struct error *error);
MUST_CHECK bool registration_check_epochs(struct broker *broker, const struct recovery *recovery,
                                          struct error *error);
/* The last word of a run. */
void registration_close(struct broker *broker, int64_t lease, bool clean);

/* placement.c */
/* Gives this broker's replica of a partition to the least loaded shard, and takes it off again. */
void placement_add(struct control *control, struct topic_partition *partition);
void placement_remove(struct control *control, const struct topic_partition *partition);
/* At start-up, for every replica and every log with files, by what each was lately written. */
void placement_deal_recovered(void *broker, const struct recovery *recovery);

/* stop.c */
void stop_take_step(void *broker);

/* eviction.c */
void eviction_init(struct eviction *eviction, int64_t shard_count);
void eviction_take_settings(struct eviction *eviction, const struct live_settings *settings);
/* A shard's task. */
void disk_budget_on_pressed(struct task *task);
void eviction_free(struct eviction *eviction, int64_t shard_count);

bool health_has_store_problem(const struct broker *broker);
