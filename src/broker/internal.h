/* What the parts of this module share. */
#pragma once

#include "broker/control/internal.h"
#include "millrace/broker/broker.h"
#include "millrace/broker/health.h"
#include "millrace/broker/partition.h"
#include "millrace/net/acceptor.h"
#include "millrace/storage/budget.h"

#include <pthread.h>

/* A rate that all shards share. It holds the time up to which the rate has been spent. */
typedef atomic_llong throttle;

/* The quotas in use. The lock is taken only as a client comes or goes, or the rules change. */
struct meters {
    pthread_mutex_t lock;
    struct meter *table;
};

struct eviction {
    struct disk_budget budget;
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
    struct control control;
    struct server **servers;
    atomic_llong group_answer_bytes; /* on their way from coordinators to requests */
    atomic_llong lease_until_ms;     /* it is sure to be registered until then */
    atomic_llong sure_until_ms;      /* and until then, it may acknowledge what only it has */
    atomic_llong activity_snapshots; /* under way for clients */
    atomic_bool doubts_store;        /* it may be an old snapshot; see confirmation.c */
    struct health health;
    throttle leader_throttle;
    throttle follower_throttle;
    struct hosts *hosts;
    struct budgets *budgets;
    struct meters meters;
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
void broker_open_doors(struct broker *broker);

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

/* amendment.c: has a change to a partition's state committed, unless its revision moves first. */
void alter_partition_send(struct partition *partition, const struct partition_state *state);

/* coordinator.c */
void coordinator_open(struct partition *partition);
void coordinator_close(struct partition *partition);

/* group_host.c */
void coordinators_forget_deleted_topics(struct shard *shard);

/* courier.c */
struct txn_rpc;
void txn_rpc_sender_take(struct shard *shard, int32_t broker_id, struct txn_rpc *txn_rpc);
/* Fails what they carry, and frees them. */
void txn_rpc_senders_stop(struct shard *shard);

/* errand.c: sends it home from the shard that it is on. */
void txn_rpc_finish(struct shard *shard, struct txn_rpc *txn_rpc, enum kafka_error error);

/* shard.c */
struct shard *shard_create(struct broker *broker, int index, const struct recovery *recovery,
                           struct error *error);
/* Once no request is left: ends every role, and waits for what those have in flight. */
void shard_quiesce(struct shard *shard, struct task *done);
void shard_destroy(struct shard *shard);

/* partition.c */
/* `found` is NULL for a partition that has nothing stored. */
struct partition *partition_open(struct shard *shard, const struct topic *topic, int32_t index,
                                 const struct recovered_log *found);
/* Takes the topic's settings and the partition's state, as far as they are new. */
void partition_update(struct partition *partition, const struct topic *topic, bool reconfigure);
void partition_set_bounds(struct partition *partition);
void partition_notify(struct partition *partition);
void partition_enlist(struct partition *partition, struct partition_list *list);
/* `may_return` is for a replica that is moved away, since it may be moved back. */
void partition_remove(struct partition *partition, struct log_removal *removal, bool may_return);
void partition_continue_removal(struct partition *partition);
void partitions_free(struct shard *shard);

/* resumption.c */
enum resumption_verdict {
    RESUMPTION_NONE,       /* the batch is judged by its sequence, as usual */
    RESUMPTION_MUST_RETRY, /* an earlier batch may be missing */
    RESUMPTION_ALLOWED,    /* its producer's sequence begins with it */
};
enum resumption_verdict resumption_judge(struct partition *partition, const uint8_t *bytes);

/* append.c */
void appends_init(struct shard *shard);
/* Answers those that the log or the followers have settled. */
void appends_check(struct partition *partition);
void appends_fail(struct partition *partition, enum kafka_error error);

/* role.c */
/* Makes it lead, follow or stand aside, as its state and its log call for. */
void partition_review(struct partition *partition);
void partition_stand_aside(struct partition *partition, enum kafka_error reason);

/* leading.c */
void leading_init(struct shard *shard);
void leading_begin(struct partition *partition);
void leading_take_state(struct partition *partition);
void leading_take_commit(struct partition *partition);
void leading_end(struct partition *partition, enum kafka_error reason);
/* For a stop, once no request is left. */
void leading_wind_up(struct shard *shard);

/* fetcher.c */
void following_begin(struct partition *partition);
void following_take_commit(struct partition *partition);
void following_end(struct partition *partition);
void fetchers_wake(struct shard *shard);

/* repair.c */
void repair_request(struct partition *partition);
/* True once nothing of it is in flight. */
bool repair_stop(struct shard *shard);

/* account.c */
void accounts_free(struct shard *shard);

/* eviction.c */
void eviction_init(struct eviction *eviction, int64_t shard_count);
void eviction_take_settings(struct eviction *eviction, const struct live_settings *settings);
/* A shard's task. */
void eviction_ask(struct task *task);
void eviction_free(struct eviction *eviction, int64_t shard_count);

/* census.c: before an item leaves a table that a census may be partway through. */
void stats_note_removal(struct shard *shard, const void *item, const void *next);

/* readers.c */
struct reader_table *readers_create(void);
void readers_note_opening(const struct partition *partition);
/* Works out the partition's kept_offset. */
void readers_protect(struct partition *partition);
void readers_free(struct shard *shard);

/* roll_call.c; the last two take NULL too. */
struct lag_poller *lag_poller_create(struct shard *shard);
/* True once nothing of it is in flight. */
bool lag_poller_stop(struct lag_poller *call);
void lag_poller_free(struct lag_poller *call);

/* throttle.c */
/* How much may pass now: none while it is in debt. */
int64_t throttle_room(throttle *spent_ns, int64_t bytes_per_second, int64_t now_ns);
void throttle_spend(throttle *spent_ns, int64_t bytes_per_second, int64_t now_ns,
                    int64_t size_bytes);
bool replica_is_throttled(const struct partition_state *state, int32_t id, bool is_listed);
