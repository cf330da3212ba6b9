/*
 * The control thread, which is the broker's only reader and writer of the metadata store. The code
 * in this folder runs on that thread. The exceptions are marked: the `work` of jobs, and the few
 * functions by which a shard sends it a message. startup/ prepares its state before any loop runs.
 *
 * The thread does not wait for a shared store: each call is a job on another thread. An event only
 * records what has happened and calls control_wake, and control.c then decides what to do next.
 *
 *   store_watcher.c    keeps the catalog, which is the store's contents in memory, up to date
 *   image_publisher.c  makes an image from the catalog's changes, and gives it to the shards
 *   store_writer.c     commits one batch at a time, and waits until the image shows the outcome
 *
 * When the writer is idle it asks the `plan` functions below for a batch, in order of urgency. They
 * decide from the latest image, and every change is a compare-and-swap. So a decision from a stale
 * image is rejected by the store, and is made again from a newer one.
 */
#pragma once

#include "broker/broker_state.h"
#include "broker/control.h"
#include "broker/image_update.h"
#include "millrace/broker/proposal.h"
#include "millrace/metadata/restoring.h"

/* A planner stops at about this many changes, so that more urgent work gets its turn. */
enum { CHANGES_PER_WRITE = 4096 };

struct store_writer {
    enum {
        STORE_WRITER_IDLE,
        STORE_WRITER_COMMITTING, /* The batch, the outcome and the error belong to the job. */
        STORE_WRITER_AWAITING, /* The commit has returned, but the catalog does not show it yet. */
    } state;
    struct store_batch batch;
    /*
     * A planner may set this. It gets what the commit returned, once the image shows the outcome.
     */
    void (*ended)(struct control *control, int64_t outcome);
    struct job job;
    int64_t outcome;
    struct error error;
    int64_t lists_before; /* How many lists had begun when the commit returned. */
    struct timer watch_timeout;
    struct timer retry; /* While it runs after a failure, only clients' changes are tried. */
    bool is_failing;
    struct error problem; /* Why the last commit failed. The text is empty if it did not. */
    struct timer probe;   /* Runs from each commit until the store is due to be probed. */
    bool wants_probe;
};

/* A list reads the whole store, and a watch gives the changes since a revision. */
struct store_watcher {
    bool wants_list;
    bool wants_watch; /* Only for an embedded store, which is watched after each commit. */
    struct timer pause;
    struct timer refresh;
    /* Why the last list and the last watch failed. The text is empty if it did not. */
    struct error list_problem;
    struct error watch_problem;

    /* Lists are numbered from 1 as they begin. control_has_reloaded uses the atomic numbers. */
    atomic_llong lists_begun;
    int64_t lists_taken;          /* The latest list that the catalog has taken. */
    atomic_llong lists_published; /* The latest list that every shard's image reflects. */
    atomic_llong list_asked_for;  /* A list that a shard is waiting for. */

    /* While `busy` is set, a job is on another thread, and owns the fields from `job` on. */
    bool busy;
    struct job job;
    bool is_list;
    int64_t revision;
    struct store_entries entries;
    bool succeeded;
    struct error error;
};

struct lease {
    int64_t id; /* 0 until the broker has had one. */
    struct timer renew;
    bool is_failing;    /* The last renewal failed. */
    struct error error; /* Why it did. */
    /* When the last successful renewal was sent. The lease lasts for a session from then. */
    int64_t renewed_ms;
    /* After a lease has expired, the controller may still act on that until this time. */
    int64_t doubt_until_ms;
    /* Since this time, every renewal has succeeded and has kept the same lease. */
    int64_t steady_since_ms;

    /* While `busy` is set, a job is on another thread, and owns the fields from `job` on. */
    bool busy;
    struct job job;
    int64_t sent_ms;
    int64_t renewed_id;
    bool succeeded;
    struct error renewal_error;
};

/* A stop goes through all of these, in order. shutdown.c describes them. */
enum shutdown_stage {
    SHUTDOWN_NOT_BEGUN,
    SHUTDOWN_HANDING_OVER,
    SHUTDOWN_AWAITING_ALTER_PARTITIONS,
    SHUTDOWN_QUIESCING,
    SHUTDOWN_QUIESCED,
    SHUTDOWN_DEREGISTERING,
};

struct controlled_shutdown {
    enum shutdown_stage stage;
    struct timer timeout; /* Runs only while one of the first two stages is waiting. */
    bool is_clean;
    struct job deregistration;
};

/* The ids that this broker has reserved in the store and has yet to give out. */
struct producer_id_block {
    int64_t next_id;
    int64_t remaining;
    int64_t requested_first_id; /* Of the block that the commit in flight reserves. */
};

struct metadata_copy {
    byte_vector pending; /* Changes that wait for the write in flight. */
    bool wants_snapshot; /* The next write is a whole snapshot, in place of those. */
    size_t snapshot_bytes;
    size_t changes_bytes; /* Packed since that snapshot. */
    /* Each set of changes gets a number. These are the latest taken, being written, and durable. */
    int64_t taken_count;
    int64_t writing_count;
    int64_t durable_count;
    bool is_failing;
    struct timer write_timeout;
    struct timer retry;

    /* While `busy` is set, a job is on another thread, and owns the fields from `job` on. */
    bool busy;
    struct job job;
    byte_vector frame;
    size_t folder;
    int64_t file_end;
    bool succeeded;
    struct error error;
};

struct confirmation {
    int64_t start_revision; /* The revision at which this run was registered. */
    bool trusts_leases;     /* Any lease that a snapshot brought back has expired by now. */
    int64_t check_count;
    struct timer check;
};

struct controller {
    bool is_controller;
    VECTOR(struct uuid) topics_to_review; /* These may need a decision. An id may be repeated. */
    bool reviews_all;                     /* So may every other topic. */
    bool elects_preferred;                /* A rebalance of leaders is in progress. */
    struct timer grace_period;
    struct timer rebalance;
};

/*
 * This broker's files of a deleted topic, or of replicas that were reassigned away, while they are
 * being removed. One that has failed stays until the next start, and keeps the topic's name taken.
 */
struct replica_removal {
    struct control *control;
    char topic_name[TOPIC_NAME_MAX_BYTES + 1];
    struct uuid topic_id;
    bool topic_is_deleted;
    bool has_failed;
    int64_t unfinished_shards;
    struct shard_removal *parts; /* One for each shard. */
    TAILQ_ENTRY(replica_removal) link;
};

TAILQ_HEAD(proposal_list, proposal);

struct control {
    struct broker *broker;
    struct loop *loop;
    struct store *store;
    struct uuid cluster_id;
    struct task advance;
    bool is_accepting; /* It has told the shards to accept connections. */
    /*
     * The store no longer knows this run, or has lost its data, so the broker must write nothing.
     */
    bool is_displaced;

    struct catalog catalog;
    /*
     * The latest image and its map, which this thread owns. Shards have the previous ones until the
     * publication switches them.
     */
    struct image *image;
    struct shard_map *shard_map;
    struct image_update update; /* Of the publication in flight, if there is one. */
    int64_t partition_count;    /* In the whole cluster. */
    int64_t *weights_by_shard;
    TAILQ_HEAD(, replica_removal) removals;

    struct store_watcher store_watcher;
    struct store_writer store_writer;
    struct lease lease;
    struct controlled_shutdown shutdown;
    struct producer_id_block producer_ids;
    struct metadata_copy copy;
    struct confirmation confirmation;
    struct controller controller;
    struct alter_partition *alter_partitions; /* A hash table, by partition. */
    struct proposal_list proposals;           /* Waiting to be committed, in order of arrival. */
    struct proposal_list committed;           /* Waiting for their changes to take effect. */
    struct timer committed_deadline;
};

static inline bool control_is_publishing(const struct control *control)
{
    return control->update.change.image != NULL;
}

static inline bool control_is_stopping(const struct control *control)
{
    return control->shutdown.stage != SHUTDOWN_NOT_BEGUN;
}

/*
 * Every function with `plan` in its name is given an empty batch, unless it says otherwise, and
 * adds what it has to commit now. Every `advance` function runs only when the catalog has no
 * unpublished changes and all shards have the latest image.
 */

/* control.c */

/* This broker as the image has it, or NULL if the image does not show this run. */
const struct cluster_member *control_self(const struct control *control);
/*
 * NULL while a shared store's leases, lists, watches and commits all work, and always for an
 * embedded store. Otherwise it is the cause, which is valid until the control thread's next event.
 */
const char *control_store_problem(const struct control *control);
/* Stops all use of the store, and reports that the broker has failed. The caller has logged why. */
void control_set_displaced(struct control *control);
/* An id for a cluster, a folder, a topic or a secret. It is never zero. */
struct uuid control_random_uuid(const struct control *control);

/* store_watcher.c */

void store_watcher_init(struct control *control);
void store_watcher_advance(struct control *control);

/* store_writer.c */

void store_writer_init(struct control *control);
void store_writer_advance(struct control *control);

/* image_publisher.c */

/* Makes the next image, and begins to give it to the shards. No publication may be in flight. */
void image_publisher_start(struct control *control);

/* shard_assignment.c */

/*
 * The map for the change's image, in which replicas have the owners that they had in `old` and new
 * partitions have none. `old` is NULL for the first image.
 */
struct shard_map *shard_map_create(const struct shard_map *old, const struct image_change *change);
/* Frees a map, except for what it shares with its successor. Either may be NULL. */
void shard_map_free(struct shard_map *map, const struct shard_map *successor);
/* Gives a replica that has no owner to the least loaded shard. */
void shard_assignment_add(struct control *control, struct replica_assignment *replica);
/* Takes a replica's weight off its shard. The assignment itself is left as it is. */
void shard_assignment_release(struct control *control, const struct replica_assignment *replica);

/* replica_removal.c */

/* Adds a removal with no replicas yet to the publication that is being prepared. */
struct replica_removal *replica_removal_begin(struct control *control, const struct topic *topic,
                                              bool topic_is_deleted);
/* Records that start-up could not remove a deleted topic's files. */
void replica_removal_note_failure(struct control *control, struct slice name, struct uuid id);
/* Each returns NULL if there is none, either in progress or failed. */
const struct replica_removal *replica_removal_find(const struct control *control,
                                                   struct slice name);
const struct replica_removal *replica_removal_find_id(const struct control *control,
                                                      struct uuid id);
void replica_removals_free(struct control *control);

/* metadata_copy.c */

void metadata_copy_start(struct control *control);
/* Call it before making an image, since that clears the catalog's list of changes. */
void metadata_copy_take_changes(struct control *control);
/*
 * Poll it with a ticket that starts as 0. True once the copy durably has what the image had at the
 * first call, or once its disk has failed or hung.
 */
bool metadata_copy_has_caught_up(const struct control *control, int64_t *ticket);
void metadata_copy_free(struct control *control);

/* lease.c */

void lease_init(struct control *control);
void lease_start(struct control *control);
/* Tells the shards how long they may rely on the lease. */
void lease_publish(struct control *control);
/* Keeps this broker's leased key true, and claims the controller's key when that is free. */
void lease_plan(struct control *control, struct store_batch *batch);

/* shutdown.c */

void shutdown_init(struct control *control);
/* Ends the stop's present stage if what it waits for has happened. */
void shutdown_advance(struct control *control);
/* The last stage, once no renewal of the lease is in flight. */
void shutdown_deregister(struct control *control);

/* producer_ids.c */

/* Returns an id that has never been given out, or -1 if this broker has none in hand. */
int64_t producer_ids_next(struct control *control);
void producer_ids_plan(struct control *control, struct store_batch *batch);
/* Adds the reservation of a block to any batch. False if the stored entry is damaged. */
MUST_CHECK bool producer_ids_request_block(struct control *control, struct store_batch *batch);
/* Starts to use the requested block. Call it once that batch has been committed. */
void producer_ids_take_block(struct control *control);

/* run_entry.c */

/* Keeps what this broker's entry says of its default durability in line with the live settings. */
void run_entry_plan_durability(struct control *control, struct store_batch *batch);
/*
 * These three block, and write to the store directly. They are for start-up and for the last job of
 * a stop, when the writer is not running.
 */
MUST_CHECK bool run_entry_replace_disk(struct control *control, struct error *error);
MUST_CHECK bool run_entry_disown_replica(struct control *control, struct log_id id,
                                         struct error *error);
MUST_CHECK bool run_entry_mark_clean(struct control *control, struct error *error);
/* A new value for the `disk` of this broker's identity. */
int64_t run_entry_random_disk(const struct control *control);

/* restore_admission.c */

/*
 * Tells brokers that start with etcd.restored=true that the cluster is running and needs no
 * restore.
 */
void restore_plan_admissions(struct control *control, struct store_batch *batch);

/* confirmation.c */

void confirmation_init(struct control *control);
void confirmation_start(struct control *control);
void confirmation_advance(struct control *control);
void confirmation_plan(struct control *control, struct store_batch *batch);
/* Whether the store is known to be current, at least as to who may lead this partition. */
bool confirmation_covers(const struct control *control, const struct partition_state *state);

/* alter_partition.c */

void alter_partitions_plan(struct control *control, struct store_batch *batch);
void alter_partitions_free(struct control *control);

/* controller.c */

void controller_init(struct control *control);
/* Notes whether this broker is the controller in the new image, and which topics need a review. */
void controller_take_change(struct control *control, const struct image_change *change);
void controller_plan(struct control *control, struct store_batch *batch);
/* Whether this broker is the controller and has topics left to review. */
bool controller_is_busy(const struct control *control);

/* proposal.c */

void proposals_init(struct control *control);
void proposals_plan(struct control *control, struct store_batch *batch);
/* Answers every proposal that is not yet committed, with this failure of the store. */
void proposals_fail(struct control *control, const struct error *error);
/* Answers the committed proposals whose changes have taken effect, or whose time is up. */
void proposals_advance(struct control *control);

/* topic_deletion.c */

/* Records that this broker has removed its files of deleted topics. */
void deleted_topics_plan_acknowledgements(struct control *control, struct store_batch *batch);
/* For the controller: removes the last entries of the topics that every broker has acknowledged. */
void deleted_topics_plan_cleanup(struct control *control, struct store_batch *batch);
