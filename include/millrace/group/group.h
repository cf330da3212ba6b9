/*
 * A consumer group of Kafka's classic protocol, with its committed offsets. It is a pure state
 * machine: calls, time and stored records go in, and answers and records to store come out. A group
 * belongs to the shard of its coordinator.
 *
 *   Dead -> Empty -> PreparingRebalance -> CompletingRebalance -> Stable -> PreparingRebalance ...
 *                    members join          the leader assigns     members heartbeat
 *
 * A change takes effect in memory at once. So the caller must hold an answer back until every
 * record that came out before it, or with it, is durable.
 *
 * An event can take long, so it reports its progress (base/progress.h). Inside such a report the
 * caller may use group_id, group_member_count and group_tick_work_bytes, and may read the group's
 * struct offset_changes. It must leave the group and its calls alone until the event has returned.
 */
#pragma once

#include "millrace/group/offset_changes.h"
#include "millrace/group/records.h"
#include "millrace/metadata/image.h"
#include "millrace/protocol/errors.h"
#include "millrace/protocol/messages.h"

#include <sys/queue.h>

struct group;

struct group_join {
    const struct join_group_request *request;
    struct join_group_response *response;
    struct slice client_id;
    struct slice client_host;
    /*
     * If the request has no member id, one is made from this. A call that is repeated must bring
     * the same value, by which the group recognises the member that it has already added.
     */
    struct uuid member_uuid;
    bool knows_member_id_required; /* KIP-394 */
    bool knows_skip_assignment;    /* KIP-814 */
};

struct group_sync {
    const struct sync_group_request *request;
    struct sync_group_response *response;
};

struct group_commit {
    const struct offset_commit_request *request;
    /* It has an item for each partition of the request. Those with an error already are skipped. */
    struct offset_commit_response *response;
    const struct txn_id *txn; /* NULL unless the commit is part of a transaction */
    bool has_stored;          /* set by the group if it has stored any offset */
};

struct group_offset_fetch {
    /* The partitions to fill in. If `items` is NULL, it is set to all of the group's offsets. */
    struct offset_fetch_response_topic_array *topics;
    /* A partition with an offset in an open transaction gets UNSTABLE_OFFSET_COMMIT (KIP-447). */
    bool requires_stable;
};

struct listed_group {
    struct list_groups_response_group group;
    struct listed_group *next;
};

/* One call is served by many groups. Each adds itself to the front if its state is in the set. */
struct group_listing {
    unsigned states; /* from group_parse_state_filter */
    struct listed_group *first;
};

enum group_call_kind {
    GROUP_JOIN,
    GROUP_SYNC,
    GROUP_HEARTBEAT,
    GROUP_LEAVE,
    GROUP_COMMIT_OFFSETS,
    GROUP_FETCH_OFFSETS,
    GROUP_DELETE_OFFSETS,
    GROUP_DESCRIBE,
    GROUP_LIST,
    GROUP_DELETE,
};

/*
 * One request to one group. Zero what is not set. What it points to is borrowed until it is
 * answered. Responses come in with their defaults, and may be partly filled in after an error.
 */
struct group_call {
    enum group_call_kind kind;
    enum kafka_error error; /* set when it is answered */
    struct slice group_id;  /* unused for GROUP_LIST */
    union {
        const struct group_join *join;
        struct group_sync sync;
        const struct heartbeat_request *heartbeat;
        /* These two name what is to be removed. The group sets the error of each item. */
        struct leave_group_response_member_array leave;
        struct offset_delete_response_topic_array delete_offsets;
        struct group_commit commit;
        struct group_offset_fetch fetch_offsets;
        struct describe_groups_response_group *describe;
        struct group_listing list;
    };
    struct arena *arena; /* for whatever the group adds to the response */
    /*
     * The most that the group may allocate for the answer, or for a record of all its members. If
     * group_call_needed_bytes is more than this afterwards, the answer is unusable, and the call
     * must be repeated with a larger allowance.
     */
    int64_t allowance_bytes;

    const char *problem; /* static text for the operator, if a limit caused the error */
    TAILQ_ENTRY(group_call) link;

    /* Private. */
    int64_t omitted_bytes; /* of the answer, for want of allowance */
    int64_t record_bytes;
    struct group_call **slot; /* where a member holds it, while it waits */
    bool has_waited;
};

TAILQ_HEAD(group_call_list, group_call);

/* What one event may read of the world, and where its effects go. */
struct group_context {
    const struct config *config;
    const struct image *image;
    int64_t now_ms; /* monotonic */
    int64_t wall_ms;
    int64_t room_bytes;     /* by how much the group may grow */
    int64_t reserved_bytes; /* how much of that room is only for groups' present members */
    bool suspends_expiry;   /* no offset may expire for now */

    struct batch_queue *records;
    struct group_call_list answered;
};

/* A new group is Dead, and a Dead group behaves as one that does not exist. */
struct group *group_create(struct slice id);
/* No call may be waiting in it. */
void group_destroy(struct group *group);

/*
 * Makes a new group note every change to its offsets in that list. NULL ends the tracking, for a
 * group whose list is about to be freed.
 */
void group_track_offsets(struct group *group, struct offset_changes *changes);

struct slice group_id(const struct group *group);
bool group_is_dead(const struct group *group);
size_t group_member_count(const struct group *group);
/* Its memory, as counted against group.max.memory.bytes. */
int64_t group_size_bytes(const struct group *group);

/* How the last rebalance ended. The texts last until the group's next event. */
struct group_rebalance {
    int32_t generation; /* 0 while a rebalance is under way, or before this group has had one */
    size_t member_count;
    const char *member_id; /* of the member that caused it */
    const char *reason;    /* what that member did, such as "left" */
};

struct group_rebalance group_last_rebalance(const struct group *group);

/*
 * The call goes to the context's `answered` in this event. Only a join or a sync may wait in the
 * group instead, to be answered in a later event.
 */
void group_serve(struct group *group, struct group_call *call, struct group_context *context);

/*
 * The caller reserves twice its allowance, for an answer and its encoded form. A record is written
 * before the answer is encoded, so the two can use the same memory, and only the larger counts.
 */
static inline int64_t group_call_needed_bytes(const struct group_call *call)
{
    return MAX((int64_t)call->arena->heap_bytes + call->omitted_bytes, call->record_bytes);
}

/*
 * Takes a call back unanswered, and returns whether it was waiting. Its member carries on as if the
 * call were still there.
 */
bool group_withdraw(struct group_call *call);
/* Withdraws every call that is waiting, and adds each to the list. */
void group_withdraw_all(struct group *group, struct group_call_list *calls);

/* When group_tick is next needed, in monotonic time, or INT64_MAX. */
int64_t group_wake_ms(const struct group *group);
/* Handles the timeouts of sessions and rebalances, and expires offsets. */
void group_tick(struct group *group, struct group_context *context);

/* Commits or drops the offsets that the marker's producer has pending. It writes no record. */
void group_end_transaction(struct group *group, const struct marker *marker);

/*
 * These three estimate how long group_serve, group_tick and group_end_transaction would take now.
 * The unit is the time to copy one byte. They err high, and are far quicker than the event. The
 * first takes NULL for a group that does not exist.
 */
int64_t group_call_work_bytes(const struct group *group, const struct group_call *call);
int64_t group_tick_work_bytes(const struct group *group, int64_t now_ms);
int64_t group_marker_work_bytes(const struct group *group);

/*
 * To load a group, give it each of its records and markers in the log's order, and then call
 * group_resume, which starts its members' sessions. `producer_id` is -1 outside a transaction.
 */
void group_restore(struct group *group, const struct group_record *record, int64_t producer_id);
void group_resume(struct group *group, struct group_context *context);

/* Whether it has an offset, committed or pending, for a topic that the image lacks. */
bool group_has_unknown_topic(const struct group *group, const struct image *image);
/* Removes the committed offsets of topics that the context's image lacks. */
void group_forget_deleted_topics(struct group *group, struct group_context *context);

/* A partition of an OffsetFetch response that has an error, and no offset. */
static inline struct offset_fetch_response_partition offset_fetch_error(int32_t partition,
                                                                        enum kafka_error error)
{
    return (struct offset_fetch_response_partition){.partition_index = partition,
                                                    .committed_offset = -1,
                                                    .committed_leader_epoch = -1,
                                                    .metadata = slice_of_text(""),
                                                    .error_code = (int16_t)error};
}

/* The set of states that a ListGroups filter names. An empty filter names all. For any thread. */
unsigned group_parse_state_filter(struct wire_string_array names);

/*
 * The partition of an internal topic that holds a group or a transactional id, by Kafka's rule. For
 * any thread.
 */
int32_t group_partition(struct slice id, int32_t partition_count);
