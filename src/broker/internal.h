/* What the parts of this module share. */
#pragma once

#include "broker_state.h"
#include "control.h"
#include "millrace/broker/broker.h"
#include "millrace/broker/health.h"
#include "millrace/broker/partition.h"
#include "millrace/net/acceptor.h"
#include "millrace/storage/budget.h"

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
