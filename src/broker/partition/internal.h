/*
 * The replicas that one shard owns. Everything here runs on that shard.
 *
 *   partition.c       opens, finds and removes them, and tells their watches of changes
 *   role.c            decides whether each leads, follows, or does neither
 *
 * On a leader:
 *
 *   leader.c          drives the state machine of src/replica, which has the ISR and high watermark
 *   append.c          takes a produced batch from its arrival to its acknowledgement
 *   resumption.c      lets a producer continue in a topic that was deleted and created again
 *   follower_fetch.c  checks a follower's fetch before its offset counts
 *
 * On a follower:
 *
 *   fetcher.c         fetches from one leader, for all the partitions that it leads
 *   follower.c        applies the reply to one partition
 *
 * On both:
 *
 *   repair.c          fetches good batches for a damaged segment from another replica
 *   replica_ages.c    gives a copy the append times of its original
 *   throttle.c        limits the rate of replication to replicas outside the ISR
 *
 * The invariants that comments cite by number are those of docs/replication.md.
 */
#pragma once

#include "broker/internal.h"
#include "broker/partitions.h"

#include <uthash.h>

TAILQ_HEAD(partition_list, partition_private);
TAILQ_HEAD(append_list, partition_append);

/* The state of role.c. */
struct partition_role {
    struct task update;  /* calls partition_update_role */
    bool waits_for_log;  /* the log is being truncated or discarded */
    bool needs_new_copy; /* the log must be discarded, and fetched again from the leader */
    int32_t unfit_epoch; /* the leader epoch in which it was found unfit to serve, or -1 */
    bool has_resigned;   /* it is unfit, and the store no longer counts on it */
    /* The revision of the last state that role.c asked to change. It asks once for each. */
    int64_t altered_revision;
};

/* A leader's unfinished appends, each list in order of arrival. */
struct partition_appends {
    struct append_list awaiting_handover; /* these are not in the log yet */
    struct append_list awaiting_disk;
    struct append_list awaiting_followers;
};

/* A follower's place with its fetcher. */
struct partition_fetch_state {
    struct fetcher *fetcher;      /* NULL unless it follows */
    struct partition_list *queue; /* the fetcher's list that it is on */
    TAILQ_ENTRY(partition_private) link;
    bool in_session;
    bool is_deleting_records; /* it is making a new log start offset durable */
    /* The log start offset that it reports to the leader. A crash cannot take this one back. */
    int64_t stored_start_offset;
    int64_t reported_clean_offset; /* how far it had compacted, as of its last fetch */
};

/* A partition with all that the rest of the broker cannot see. The topic's name follows it. */
struct partition_private {
    struct partition partition;

    struct partition_role role;
    struct partition_appends appends;
    struct partition_fetch_state fetch;

    /* Whether this replica is in {leader,follower}.replication.throttled.replicas. */
    bool is_throttled_as_leader;
    bool is_throttled_as_follower;
    bool is_recreated; /* an earlier topic had the same name */
    bool is_queued_for_repair;
    char *protected_groups; /* retention.protected.groups, or NULL if that is empty */
    int64_t kept_offset;    /* retention keeps the records from here on, for those groups */
    int64_t opening_start_offset;
    struct coordinator *coordinator;
    struct log_removal *removal; /* set once the replica is being removed */
    TAILQ_HEAD(, partition_watch) watches;
    struct partition_list *list; /* the shard's list that it is on, or NULL */
    TAILQ_ENTRY(partition_private) link;
    UT_hash_handle hh;
};

/* The state of append.c. */
struct shard_appends {
    struct append_list queued;     /* waiting for room in the storage, or to be appended together */
    struct append_list unfinished; /* all of them, whatever they wait for */
    int64_t unfinished_count;
    struct task run_queue;
    struct timer linger;
    struct timer deadline_check;
};

struct shard_partitions {
    struct partition_private *by_id;
    struct partition **shortcuts; /* see partition_find; NULL until the first partition opens */
    size_t shortcut_count;        /* a power of two */
    struct shard *shard;
    int64_t last_version; /* shared, so that a reopened partition never repeats a version */
    struct shard_appends appends;
    struct resumption *resumptions; /* NULL until a producer resumes in a recreated topic */

    struct partition_list replicated; /* those that it leads and that have followers */
    struct partition_list removed;    /* no longer in `by_id`, but waiting for their logs */
    struct timer isr_check;
    bool is_preparing_to_stop; /* no request is left, so nothing more will be acknowledged */

    TAILQ_HEAD(, fetcher) fetchers;
    struct repairer *repairer; /* NULL until a segment needs repair */
};

static inline struct shard_partitions *partitions_of(const struct shard *shard)
{
    return shard_private(shard)->partitions;
}

static inline struct partition_private *private_of(const struct partition *partition)
{
    return CONTAINER_OF(partition, struct partition_private, partition);
}

static inline struct partition_role *role_of(const struct partition *partition)
{
    return &private_of(partition)->role;
}

static inline struct partition_appends *appends_of(const struct partition *partition)
{
    return &private_of(partition)->appends;
}

static inline struct partition_fetch_state *fetch_state_of(const struct partition *partition)
{
    return &private_of(partition)->fetch;
}

/* partition.c */

/* Tells the log how far consumers, retention and compaction may go. */
void partition_set_bounds(struct partition *partition);
/* Gives the partition a new version, and calls its watches. */
void partition_notify(struct partition *partition);
/* Moves it to one of its shard's lists or, if `list` is NULL, to none. */
void partition_move_to_list(struct partition *partition, struct partition_list *list);
/* Takes the next step of a removal. It may free the partition. */
void partition_continue_removal(struct partition *partition);

/* role.c */

/*
 * Makes the replica lead, follow or do neither, as its state and the condition of its log require.
 * Call it whenever either has changed. It may free a partition that is being removed.
 */
void partition_update_role(struct partition *partition);
/* Stops leading or following. Any waiting appends fail with `reason`. */
void partition_end_role(struct partition *partition, enum kafka_error reason);

/* leader.c */

void partition_leaders_init(struct shard_partitions *partitions);
void partition_leader_begin(struct partition *partition);
/* The partition's state may have changed, but within the same leader epoch. */
void partition_leader_take_state(struct partition *partition);
void partition_leader_take_log_change(struct partition *partition);
/* The fetch must have passed the checks of follower_fetch.c. */
void partition_leader_take_fetch(struct partition *partition, const struct follower_fetch *fetch);
void partition_leader_end(struct partition *partition, enum kafka_error reason);

/* append.c */

void appends_init(struct shard_appends *appends);
/* Appends what is queued on the shard, as far as there is room. */
void appends_run_queue(struct shard *shard);
/* On a leader: finishes the appends that the disk or the high watermark has reached. */
void appends_check(struct partition *partition);
void appends_fail(struct partition *partition, enum kafka_error error);
bool appends_are_waiting(const struct partition *partition);

/* resumption.c */

enum resumption_result {
    RESUMPTION_NONE,       /* the batch's sequence is checked as usual */
    RESUMPTION_MUST_RETRY, /* an earlier batch of the producer may be missing */
    RESUMPTION_ALLOWED,    /* the producer's sequence in this log begins with the batch */
};

/* Call it once for each produced batch, just before appending it. */
enum resumption_result resumption_check(struct partition *partition, const uint8_t *bytes);

/* fetcher.c */

/* Starts and stops following the leader that the partition's state names. */
void fetcher_add_partition(struct partition *partition);
void fetcher_remove_partition(struct partition *partition);
/* Has each of the shard's fetchers look again at what it is waiting for. */
void fetchers_wake(struct shard *shard);

/* follower.c */

void partition_follower_take_log_change(struct partition *partition);

/* repair.c */

/* Queues the partition, unless it is queued already. It stays queued until it needs no repair. */
void repair_request(struct partition *partition);
/* Returns false while a repair is being written, and must then be called again. */
bool repair_stop(struct shard *shard);

/* throttle.c */

/* On a follower: how many bytes it may ask for now, which is INT64_MAX if it is unthrottled. */
int64_t follower_throttle_room(const struct partition *partition);
/* On a follower: counts fetched bytes against the throttle, if that applies to it. */
void follower_throttle_spend(const struct partition *partition, int64_t size_bytes);
