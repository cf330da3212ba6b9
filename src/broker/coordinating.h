/*
 * Drives the group state machines.
 *
 *   coordinator.c     gives each group its calls and its time
 *   offsets_writer.c  appends their records, and then lets their answers go
 *   offsets_loader.c  reads the records back, whenever this broker begins to lead
 */
#pragma once

#include "internal.h"
#include "millrace/broker/coordinator.h"
#include "millrace/storage/read.h"

struct hosted_group {
    struct coordinator *coordinator;
    struct group *group;
    int64_t size_bytes; /* as counted in the shard's total */
    struct timer timer;
    int32_t logged_generation;
    UT_hash_handle hh;
};

/* One append is in flight at a time. What comes meanwhile forms the next. */
struct offsets_writer {
    struct group_batches queued;
    struct group_call_list queued_calls;
    byte_vector writing;
    size_t written_bytes;
    struct group_call_list writing_calls;
    struct partition_append append;
    bool busy;
    bool failing; /* the groups are ahead of the log, and the append is tried again */
    struct task advance;
    struct timer retry;
};

struct offsets_loader {
    struct log_read read;
    bool busy;
    struct timer next;
};

struct coordinator {
    struct shard *shard;
    struct partition *partition; /* NULL once it no longer leads, until nothing is in flight */
    struct log_id id;
    TAILQ_ENTRY(coordinator) link;
    struct task free;
    enum { COORDINATOR_LOADING, COORDINATOR_READY, COORDINATOR_CLOSED } state;
    struct hosted_group *groups;
    struct group_call_list waiting; /* for the load, or for the writer to catch up */
    struct offsets_writer writer;
    struct offsets_loader loader;
};

static inline struct coordinator_call *coordinator_call_of(struct group_call *call)
{
    return CONTAINER_OF(call, struct coordinator_call, call);
}

/* coordinator.c */
void coordinator_restore(struct coordinator *coordinator, const struct group_record *record);
void coordinator_finish_loading(struct coordinator *coordinator, bool loaded);
/* Serves the calls that have been waiting, as far as it now can. */
void coordinator_catch_up(struct coordinator *coordinator);
/* Empties the list. An error other than none replaces the calls' own. */
void coordinator_answer(struct group_call_list *calls, enum kafka_error error);

/* offsets_writer.c */
void offsets_writer_init(struct offsets_writer *writer);
/* Writes what is queued, and answers the calls once it is durable. */
void offsets_writer_hold(struct coordinator *coordinator, struct group_call_list *calls);
bool offsets_writer_is_crowded(const struct offsets_writer *writer);
void offsets_writer_free(struct offsets_writer *writer);

/* offsets_loader.c */
void offsets_loader_start(struct coordinator *coordinator);
