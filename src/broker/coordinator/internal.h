/*
 * A coordinator drives the state machines whose records are in one partition of an internal topic.
 * All of it runs on the shard that owns the partition.
 *
 *   coordinator.c         opens and closes one, and takes in and answers its calls
 *   operations.c          runs one operation at a time, and shares the shard during long ones
 *   group_coordinator.c   gives each group its calls, its markers and its ticks
 *   txn_coordinator.c     does the same for each transactional id
 *   marker_sender.c       writes a transaction's marker to each of its partitions
 *   state_writer.c        appends the machines' records, and then releases the answers
 *   state_loader.c        reads the records back when this broker begins to lead
 *   txn_rpc.c             takes a marker or a verification to the leader of a partition
 *   txn_rpc_sender.c      sends those for other brokers over the network
 *   shard_coordinators.c  keeps the shard's list of coordinators, and shows groups to stats/
 */
#pragma once

#include "broker/coordinators.h"
#include "broker/partitions.h"
#include "broker/shard_private.h"
#include "millrace/base/progress.h"
#include "millrace/broker/txn_rpc.h"
#include "millrace/storage/read.h"

#include <uthash.h>

/* What one shard keeps for all its coordinators. */
struct shard_coordinators {
    TAILQ_HEAD(, coordinator) all;
    struct txn_rpc_sender *txn_rpc_senders;
};

static inline struct shard_coordinators *coordinators_of(const struct shard *shard)
{
    return shard_private(shard)->coordinators;
}

/*
 * Work on the state machines that is not a call, such as a tick. The machines, and the writer's
 * queue of records, may be changed only inside an operation or a call.
 */
struct coordinator_operation {
    /* It runs even if the coordinator has been closed meanwhile. */
    void (*run)(struct coordinator_operation *operation);
    TAILQ_ENTRY(coordinator_operation) link;
    bool is_queued;
};

/* How group coordinators differ from transaction coordinators. */
struct coordinator_kind {
    const char *topic;
    const char *subjects; /* what it coordinates, for the log */
    /* Estimates how long `serve` would take, as a number of bytes to copy. */
    int64_t (*work_bytes)(const struct coordinator *coordinator,
                          const struct coordinator_call *call);

    /* The rest are called only inside an operation or a call, and may report progress. */

    /* It passes the call to coordinator_answer, now or in a later operation. */
    void (*serve)(struct coordinator *coordinator, struct coordinator_call *call);
    /* Returns false if the record is not understood. */
    bool (*restore)(struct coordinator *coordinator, const struct batch_header *batch,
                    const struct record *record);
    /* This one is optional. */
    void (*restore_marker)(struct coordinator *coordinator, const struct marker *marker);
    /* Whether what was loaded refers to a topic or a partition that the shard's image lacks. */
    bool (*has_unknown_topic)(const struct coordinator *coordinator);
    /* Starts the machines once they are loaded. */
    void (*resume)(struct coordinator *coordinator);
    /* Frees the machines, and passes every call that they still hold to coordinator_answer. */
    void (*unload)(struct coordinator *coordinator);
};

extern const struct coordinator_kind group_coordinator_kind, txn_coordinator_kind;

/* A group in its coordinator's table. */
struct group_entry {
    struct coordinator *coordinator;
    struct group *group;
    int64_t size_bytes; /* as last counted in the totals */
    struct timer timer;
    struct coordinator_operation tick;
    int32_t logged_generation;
    UT_hash_handle hh;
};

/* A transactional id in its coordinator's table. */
struct txn_entry {
    struct coordinator *coordinator;
    struct txn *txn;
    int64_t size_bytes; /* as last counted in the totals */
    struct timer timer;
    struct coordinator_operation tick;
    /* While a transaction is ending, it first has a sender, and then the flag is set. */
    struct marker_sender *marker_sender;
    bool has_written_markers;
    struct coordinator_call_list awaiting_completion; /* of that transaction */
    UT_hash_handle hh;
};

/* Says that a group has offsets in a producer's open transaction, and so needs its marker. */
struct pending_txn_commit {
    int64_t producer_id;
    struct slice group_id; /* owned */
};

/* The batches of one append, and the calls that are answered once it is durable. */
struct state_write {
    byte_vector batches;
    struct coordinator_call_list calls;
    TAILQ_ENTRY(state_write) link;
};

/* Records go from `queued` to the end of `writes`. Only the first write is ever in flight. */
struct state_writer {
    struct batch_queue queued;
    struct coordinator_call_list queued_calls;
    TAILQ_HEAD(state_write_list, state_write) writes;
    struct partition_append append;
    bool is_appending;
    bool is_failing; /* the machines are ahead of the log, and the first write is being retried */
    struct task advance;
    struct timer retry;
};

struct state_loader {
    struct log_read read;
    bool is_reading; /* from the start of a read until its bytes have been restored */
    struct coordinator_operation restore;
    struct coordinator_operation finish;
    int64_t reload_ticket; /* for control_has_reloaded, and 0 until that is first called */
    struct timer next;
};

/* A sliced task with a share of the shard's time to itself. */
struct coordinator_task {
    struct sliced_task task;
    struct time_share share;
};

struct coordinator {
    const struct coordinator_kind *kind;
    struct shard *shard;
    struct partition *partition; /* NULL once it is closed; it is freed when nothing is in flight */
    struct log_id id;
    TAILQ_ENTRY(coordinator) link;
    /* It is unavailable once it is closed, and after its load has failed. */
    enum { COORDINATOR_LOADING, COORDINATOR_READY, COORDINATOR_UNAVAILABLE } state;
    int64_t size_bytes; /* of its machines */
    struct state_writer writer;
    struct state_loader loader;
    struct coordinator_operation unload;
    struct task free;

    /* See operations.c. */
    bool is_busy;
    struct coordinator_call_list heartbeats;
    struct coordinator_call_list waiting_calls;
    struct coordinator_call_list long_calls;
    TAILQ_HEAD(, coordinator_operation) operations;
    struct coordinator_task serve_waiting;
    struct coordinator_task run_long;
    struct progress_listener listener;
    struct progress_listener *outer_listener;
    /* These two are filled while it is busy, and emptied as that ends. */
    struct coordinator_call_list answered;
    VECTOR(struct coordinator_call *) withdrawn;

    /* For groups. */
    struct group_entry *groups;
    struct offset_changes changes;
    uint64_t first_series; /* see coordinator_offset_changes; 0 until that is first called */
    VECTOR(struct pending_txn_commit) pending_commits;
    VECTOR(struct txn_id) unwritten_markers; /* applied to the groups, but maybe not in the log */
    struct coordinator_operation forget_deleted_topics;

    /* For transactional ids. */
    struct txn_entry *txns;
    int64_t marker_sender_count; /* with those that are abandoned and still have RPCs in flight */
};

static inline bool coordinator_call_is_heartbeat(const struct coordinator_call *call)
{
    return call->kind == COORDINATOR_CALL_GROUP && call->group.kind == GROUP_HEARTBEAT;
}

/* coordinator.c */
/* Inside an operation or a call: the answer is released once that has ended and is durable. */
void coordinator_answer(struct coordinator *coordinator, struct coordinator_call *call);
/* Sets the call's error unless that is KAFKA_NONE, and calls its `done` now. */
void coordinator_call_finish(struct coordinator_call *call, enum kafka_error error);
/* Does the same to each call, and leaves the list empty. */
void coordinator_calls_finish(struct coordinator_call_list *calls, enum kafka_error error);
/* Inside an operation or a call: hands the call to its machine, unless none can be served now. */
void coordinator_serve_or_refuse(struct coordinator *coordinator, struct coordinator_call *call);
/* What is left of the call's allowance, which is INT64_MAX if it has none. */
int64_t coordinator_call_allowance_bytes(const struct coordinator_call *call);
/* Call it when anything that was in flight ends, so that a closed coordinator gets freed. */
void coordinator_free_if_closed(struct coordinator *coordinator);

/* operations.c */
void operations_init(struct coordinator *coordinator);
/*
 * Runs the operation now if it is short and the coordinator is not busy, and queues it otherwise.
 * Nothing changes if it is queued already. `work_bytes` estimates its length in bytes to copy.
 */
void operations_run(struct coordinator *coordinator, struct coordinator_operation *operation,
                    int64_t work_bytes);
void operations_cancel(struct coordinator *coordinator, struct coordinator_operation *operation);
/* Serves a new call now, or queues it. */
void operations_submit_call(struct coordinator *coordinator, struct coordinator_call *call);
/* Inside an operation: serves a call again as part of that, or queues it if it is long. */
void operations_repeat_call(struct coordinator *coordinator, struct coordinator_call *call);
/* Call it when the writer has made progress or has failed, since calls may be waiting for that. */
void operations_schedule(struct coordinator *coordinator);
/* Answers every queued call with NOT_COORDINATOR. */
void operations_refuse_queued_calls(struct coordinator *coordinator);
/* Returns false, and does nothing, if anything is running or queued. */
MUST_CHECK bool operations_stop(struct coordinator *coordinator);

/* group_coordinator.c: NULL unless this shard has that partition's groups, and can serve them. */
struct coordinator *coordinator_of_groups(const struct shard *shard, int32_t index);

/* txn_coordinator.c: the entry's sender has ended, and every partition has the marker. */
void txn_entry_take_written_markers(struct txn_entry *entry);

/* marker_sender.c */
/* Inside an operation or a call. The sender starts once the queued records are durable. */
struct marker_sender *marker_sender_start(struct txn_entry *entry);
/* Detaches it from its entry. It frees itself once nothing is in flight. It may be NULL. */
void marker_sender_abandon(struct marker_sender *sender);

/* state_writer.c */
void state_writer_init(struct state_writer *writer);
/*
 * Has the queued records written, and finishes the calls once all records so far are durable, which
 * may be at once. They get an error if that fails. The list is left empty.
 */
void state_writer_hold(struct coordinator *coordinator, struct coordinator_call_list *calls);
/* If much is queued, makes a write of it, so that no append is long. */
void state_writer_split(struct coordinator *coordinator);
/* Whether so much waits behind the first write that no more calls should be served. */
bool state_writer_has_backlog(const struct state_writer *writer);
/* Whether every record so far is durable. */
bool state_writer_is_idle(const struct state_writer *writer);
/* Finishes every call that it holds with that error. */
void state_writer_fail_calls(struct state_writer *writer, enum kafka_error error);
/* No append may be in flight. */
void state_writer_free(struct coordinator *coordinator);

/* state_loader.c */
void state_loader_start(struct coordinator *coordinator);

/* txn_rpc.c: sends the RPC back to its sender, from the shard that it is on. */
void txn_rpc_finish(struct shard *shard, struct txn_rpc *rpc, enum kafka_error error);

/* txn_rpc_sender.c */
/* Queues the RPC for that broker. It fails with NETWORK_EXCEPTION if no answer comes. */
void txn_rpc_sender_take(struct shard *shard, int32_t broker_id, struct txn_rpc *rpc);
/* Fails the RPCs of all the shard's senders, and frees the senders. */
void txn_rpc_senders_stop(struct shard *shard);
