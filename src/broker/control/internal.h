/*
 * The control thread. It waits for nothing itself: calls to the store are jobs, and each event only
 * notes what happened and defers `advance`.
 *
 *   watching.c     keeps the catalog up with the store
 *   publication.c  turns the catalog's news into an image, and gives that to the shards
 *   writing.c      commits one transaction at a time, and waits until the image shows the outcome
 *
 * Transactions come from these, in order of urgency:
 *
 *   membership.c   this broker's lease, its keys, and the claim to be the controller
 *   amendment.c    what this broker's replicas ask to change about their partitions
 *   governing.c    the controller's decisions, while this broker is it
 *   proposal.c     clients' requests, each judged in the file named by its `judge`, below
 */
#pragma once

#include "broker/internal.h"
#include "millrace/broker/proposal.h"
#include "millrace/metadata/restoring.h"

/* After so many, more urgent work gets its turn. */
enum { CHANGES_PER_WRITE = 4096 };

struct store_writer {
    enum { STORE_WRITER_IDLE, STORE_WRITER_COMMITTING, STORE_WRITER_AWAITING } state;
    struct store_batch batch;
    /* Optional. Called with what the commit returned, once the image shows it. */
    void (*ended)(struct control *control, int64_t outcome);
    struct job job;
    int64_t outcome;
    struct error error;
    int64_t lists_before; /* that had begun when the commit ended */
    struct timer patience;
    struct timer retry;
    bool is_failing;
    struct error problem; /* why the last commit failed; the text is empty if it did not */
    struct timer probe;   /* runs from each commit until the store is due to be probed */
    bool wants_probe;
};

struct store_watcher {
    struct job job;
    bool busy;
    bool wants_list;
    bool wants_watch; /* an embedded store is asked only after a commit */
    bool is_list;
    atomic_llong lists_begun;
    int64_t lists_taken;          /* the number of the latest that succeeded */
    atomic_llong lists_published; /* and of the latest that every shard's image has taken in */
    atomic_llong list_asked_for;  /* by a shard */
    int64_t revision;
    struct store_entries entries;
    bool succeeded;
    struct error error;
    /* Why the last list and the last watch failed. The text is empty if it did not. */
    struct error list_problem;
    struct error watch_problem;
    struct timer pause;
    struct timer refresh;
};

struct membership {
    int64_t lease; /* 0 until it has one */
    struct job job;
    bool busy;
    int64_t asked_ms;
    int64_t renewed_lease;
    bool succeeded;
    struct error renewal_error; /* the job's */
    struct error error;         /* of the last that failed */
    struct timer renew;
    int64_t renewed_ms;      /* when the last renewal that succeeded was asked for */
    int64_t doubt_until_ms;  /* a controller that saw its lease expire may yet replace it */
    int64_t steady_since_ms; /* its lease has been safe since then */
    bool is_failing;

    bool is_ready;
    bool is_displaced; /* the store no longer knows this run, so it must write nothing */
    bool has_begun_to_stop;
    bool is_stopping; /* as other brokers are to be told */
    bool is_leaving;  /* the stop waits for the renewal in flight */
    struct timer handover;
    bool awaits_amendments; /* the handover's last part */

    int64_t next_producer_id;
    int64_t producer_ids_left;
    int64_t asked_producer_id;
};

struct metadata_copy {
    byte_vector pending; /* changes that wait for the write in flight */
    bool wants_snapshot; /* instead of those */
    size_t snapshot_bytes;
    size_t changes_bytes; /* since that snapshot */
    /* These count the times that the catalog had news for the copy. */
    int64_t taken_count;
    int64_t writing_count;
    int64_t durable_count;
    bool is_failing;
    struct timer patience;
    struct timer retry;

    /* While it is busy, the rest belongs to the job. */
    bool busy;
    struct job job;
    byte_vector frame;
    size_t folder;
    int64_t file_end;
    bool succeeded;
    struct error error;
};

struct confirmation {
    int64_t start_revision; /* of this run's entry in the store */
    bool trusts_leases;     /* any lease that a snapshot brought back has ended */
    int64_t check_count;
    struct timer check;
};

struct controller {
    VECTOR(struct uuid) unsettled; /* topics that may need a decision */
    bool reviews_all;
    bool elects_preferred;
    bool is_controller;
    struct timer patience;
    struct timer rebalance;
};

/* This broker's files of a topic, or of some of its partitions, on their way out. */
struct removal {
    struct topic *topic; /* a copy, in which only the partitions that are to go have a shard */
    bool topic_is_deleted;
    bool has_begun;
    bool has_failed;
    int64_t unfinished_shards;
    struct control *control;
    TAILQ_ENTRY(removal) link;
    struct removal_part *parts;
};

TAILQ_HEAD(proposal_list, proposal);

struct control {
    struct broker *broker;
    struct loop *loop;
    struct store *store;
    struct catalog catalog;
    struct image *image; /* it owns this, and all that it points to */
    int64_t partition_count;
    struct task advance;
    bool is_quiescing; /* it starts nothing more */
    bool is_quiet;
    atomic_bool has_store_problem; /* whether control_store_problem gives one, for other threads */

    struct image_change change; /* has an image while that is being published */
    int64_t *weights_by_shard;
    TAILQ_HEAD(, removal) removals;

    struct store_watcher store_watcher;
    struct store_writer store_writer;
    struct membership membership;
    struct metadata_copy copy;
    struct confirmation confirmation;
    struct controller controller;
    struct alter_partition *alter_partitions;
    struct proposal_list proposals;
    struct proposal_list settling; /* committed, and waiting for leaders or for files to go */
    struct timer settling_deadline;
};

static inline void control_wake(struct control *control)
{
    loop_defer(control->loop, &control->advance);
}

/* control.c */
void control_init(struct control *control, struct broker *broker);
void control_start(struct control *control);
void control_free(struct control *control);
/* This broker, as the image has it, or NULL. */
const struct cluster_member *control_self(const struct control *control);

/* store_health.c */
/*
 * NULL while a shared store's leases, lists, watches and commits all work, and always for an
 * embedded store. Otherwise it is the cause, which is valid until the control thread's next event.
 */
const char *control_store_problem(const struct control *control);

/* watching.c */
void store_watcher_init(struct control *control);
void store_watcher_advance(struct control *control);

/* publication.c */
void image_publisher_start(struct control *control);
/* By name or, if that is null, by id. One that has failed stays until the next start. */
/* The start could not remove a deleted topic's files, so its tombstone stays and its name is taken.
 */
void removal_note_failure(struct control *control, struct slice name, struct uuid id);
const struct removal *removal_find(const struct control *control, struct slice name,
                                   struct uuid id);
void removals_free(struct control *control);

/* metadata_copy.c */
void metadata_copy_start(struct control *control);
/* Before the catalog's news are made into an image. */
void metadata_copy_take_news(struct control *control);
/*
 * To be polled with a ticket that starts as 0. True once the copy durably has what the image had at
 * the first call, or its disk has failed or hung.
 */
bool metadata_copy_has_caught_up(const struct control *control, int64_t *ticket);
void metadata_copy_free(struct control *control);

/* writing.c */
void store_writer_init(struct control *control);
void store_writer_advance(struct control *control);

/* Each `plan` adds to the empty transaction what it has to commit now, if anything. */

/* membership.c */
void membership_init(struct control *control);
void membership_start(struct control *control);
void membership_plan(struct control *control, struct store_batch *batch);
void membership_plan_chores(struct control *control, struct store_batch *batch);
void membership_advance(struct control *control);
/* Each of these two takes the stop's next step once it is done, or has run out of time. */
void membership_hand_over(struct control *control);
void membership_await_amendments(struct control *control);
/* Returns the first id of the block that the change takes. */
int64_t membership_put_producer_ids(struct control *control, struct store_batch *batch);
void membership_take_producer_ids(struct control *control, int64_t first);

/* restore.c: tells brokers that start with etcd.restored=true that the cluster is running. */
void restore_plan_admissions(struct control *control, struct store_batch *batch);

/* confirmation.c */
void confirmation_init(struct control *control);
void confirmation_start(struct control *control);
void confirmation_advance(struct control *control);
void confirmation_plan(struct control *control, struct store_batch *batch);
/* Whether the store is known to be current, at least as to who may lead this partition. */
bool confirmation_covers(const struct control *control, const struct partition_state *state);

/* amendment.c */
void alter_partitions_plan(struct control *control, struct store_batch *batch);
void alter_partitions_free(struct control *control);

/* governing.c */
void controller_init(struct control *control);
void controller_take_change(struct control *control, const struct image_change *change);
void controller_plan(struct control *control, struct store_batch *batch);
bool controller_is_busy(const struct control *control);

/* proposal.c */
void proposals_init(struct control *control);
void proposals_plan(struct control *control, struct store_batch *batch);
void proposals_fail(struct control *control, const struct error *error);
void proposals_settle(struct control *control);

/* A judge adds one change to the transaction, or refuses it, going by the image as it is. */
/* The names of deleted topics are remembered by a hash with this many values. */
enum { DELETED_NAME_HASHES = 4096 };

struct judging {
    struct control *control;
    struct proposal *proposal;
    struct store_batch *batch;
    int64_t added_partitions;
    int64_t added_rules;
    uint8_t added_deleted_names[DELETED_NAME_HASHES / NBBY]; /* a bit for each hash */
    struct live_settings *settings; /* as the changes so far leave them, or NULL */
};

const struct topic *judging_find_topic(const struct judging *judging,
                                       struct metadata_change *change);

typedef void judge(struct judging *judging, struct metadata_change *change);

judge judge_creation, judge_growth, judge_revision, judge_settings, judge_rule; /* revision.c */
judge judge_deletion;                                                           /* deletion.c */
judge judge_move, judge_election;                                               /* reassignment.c */
judge judge_decommission;                                                       /* decommission.c */

/* deletion.c */
/* Says of each deleted topic whose files are gone from this broker that they are. */
/* It is true of every name that was deleted, and by chance of some others. */
bool name_may_have_been_deleted(const struct catalog *catalog, struct slice name);
void tombstones_plan_receipts(struct control *control, struct store_batch *batch);
/* For the controller: forgets the topics of which every broker has said so. */
void tombstones_plan_clearing(struct control *control, struct store_batch *batch);
