/*
 * Drives the state machines whose records are in one partition of an internal topic.
 *
 *   coordinator.c   takes their calls, or has them wait
 *   group_host.c    gives each group its calls and its time
 *   txn_host.c      does the same for each transactional id, and marking.c sends its markers
 *   state_writer.c  appends their records, and then lets their answers go
 *   state_loader.c  reads the records back, whenever this broker begins to lead
 */
#pragma once

#include "broker/coordinators.h"
#include "broker/internal.h"
#include "millrace/broker/coordinator.h"
#include "millrace/storage/read.h"

struct coordinator;

struct coordinator_kind {
    const char *topic;
    const char *subjects; /* for the log */
    void (*serve)(struct coordinator *coordinator, struct coordinator_call *call);
    /* False if the record is not understood. */
    bool (*restore)(struct coordinator *coordinator, const struct batch_header *batch,
                    const struct record *record);
    void (*restore_marker)(struct coordinator *coordinator,
                           const struct marker *marker); /* optional */
    /* Whether what was loaded speaks of a topic or partition that the shard's image lacks. */
    bool (*names_unknown)(const struct coordinator *coordinator);
    void (*resume)(struct coordinator *coordinator);
    /* Any call that is kept goes to the coordinator's `waiting`. */
    void (*drop_all)(struct coordinator *coordinator);
};

extern const struct coordinator_kind group_kind, txn_kind;

struct hosted_group {
    struct coordinator *coordinator;
    struct group *group;
    int64_t size_bytes; /* as counted in the shard's total */
    struct timer timer;
    int32_t logged_generation;
    UT_hash_handle hh;
};

struct hosted_txn {
    struct coordinator *coordinator;
    struct txn *txn;
    int64_t size_bytes; /* as counted in the shard's total */
    struct timer timer;
    struct marking *marking;       /* while a transaction is ending */
    struct group_call_list parked; /* until it has */
    UT_hash_handle hh;
};

/* A group that has offsets in a producer's open transaction. */
struct enrolled_group {
    int64_t producer_id;
    struct slice group_id;
};

/* One append is in flight at a time. What comes meanwhile forms the next. */
struct state_writer {
    struct batch_queue queued;
    struct group_call_list queued_calls;
    byte_vector writing;
    struct group_call_list writing_calls;
    struct partition_append append;
    bool busy;
    bool failing; /* the state machines are ahead of the log, and the append is tried again */
    struct task advance;
    struct timer retry;
};

struct state_loader {
    struct log_read read;
    bool busy;
    int64_t list_ticket;
    struct timer next;
};

struct coordinator {
    const struct coordinator_kind *kind;
    struct shard *shard;
    struct partition *partition; /* NULL once it no longer leads, until nothing is in flight */
    struct log_id id;
    TAILQ_ENTRY(coordinator) link;
    struct task free;
    enum { COORDINATOR_LOADING, COORDINATOR_READY, COORDINATOR_CLOSED } state;
    struct group_call_list waiting; /* for the load, or for the writer to catch up */
    struct state_writer writer;
    struct state_loader loader;

    struct hosted_group *groups;
    struct offset_changes changes;
    uint64_t first_series; /* see commits.h; it is 0 until someone asks */
    VECTOR(struct enrolled_group) enrolled;
    VECTOR(struct txn_id) unwritten_markers;

    struct hosted_txn *txns;
    int64_t marking_count;
};

/* What one shard keeps for all its coordinators. */
struct shard_coordinators {
    TAILQ_HEAD(, coordinator) all;
    int64_t group_bytes; /* the memory of all its groups */
    int64_t txn_bytes;   /* and of all its transactional ids */
    struct txn_rpc_sender *txn_rpc_senders;
};

static inline struct shard_coordinators *coordinators_of(const struct shard *shard)
{
    return shard_private(shard)->coordinators;
}

static inline struct coordinator_call *coordinator_call_of(struct group_call *call)
{
    return CONTAINER_OF(call, struct coordinator_call, call);
}

/* coordinator.c */
void coordinator_finish_loading(struct coordinator *coordinator, bool loaded);
/* Serves the calls that have been waiting, as far as it now can. */
void coordinator_catch_up(struct coordinator *coordinator);
/* Empties the list. An error other than none replaces the calls' own. */
void coordinator_answer(struct group_call_list *calls, enum kafka_error error);
/* The same, once all that is queued is durable. */
void coordinator_answer_later(struct coordinator *coordinator, struct group_call_list *calls);

/* group_host.c: that partition's of the offsets topic, if it is on this shard and can answer. */
struct coordinator *coordinator_of_groups(const struct shard *shard, int32_t index);

/* txn_host.c */
void hosted_txn_complete(struct hosted_txn *hosted);

/* marking.c */
void marking_begin(struct hosted_txn *hosted);
/* Takes NULL too. It frees itself once nothing of it is in flight. */
void marking_abandon(struct marking *marking);

/* state_writer.c */
void state_writer_init(struct state_writer *writer);
/* Writes what is queued, and answers the calls once it is durable. */
void state_writer_hold(struct coordinator *coordinator, struct group_call_list *calls);
bool state_writer_is_crowded(const struct state_writer *writer);
void state_writer_free(struct state_writer *writer);

/* state_loader.c */
void state_loader_start(struct coordinator *coordinator);

/* txn_rpc.c: sends it back to its home shard from the one that it is on. */
struct txn_rpc;
void txn_rpc_finish(struct shard *shard, struct txn_rpc *txn_rpc, enum kafka_error error);

/* txn_rpc_sender.c */
void txn_rpc_sender_take(struct shard *shard, int32_t broker_id, struct txn_rpc *txn_rpc);
/* Fails the RPCs of all the shard's senders, and frees the senders. */
void txn_rpc_senders_stop(struct shard *shard);
