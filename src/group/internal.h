/* The state of a group, and what the files of its state machine share. */
#pragma once

#include "millrace/base/keyed_tables.h"
#include "millrace/base/memory.h"
#include "millrace/base/progress.h"
#include "millrace/group/group.h"

enum {
    /* The limit for all of a group's members, which are stored as one record, and for a commit. */
    GROUP_MAX_BYTES = 64 * MIB,
    /* The memory that a uthash table takes besides its items. */
    TABLE_BYTES = 640,
};

/* The last three are Kafka's PreparingRebalance, CompletingRebalance and Stable. */
enum group_state { GROUP_DEAD, GROUP_EMPTY, GROUP_PREPARING, GROUP_COMPLETING, GROUP_STABLE };

/* A protocol that at least one member supports. For consumers, a protocol is an assignor. */
struct group_protocol {
    struct slice name;
    size_t supporters;
    size_t votes; /* scratch for protocols_select */
    UT_hash_handle hh;
};

/* One entry of the protocols in a member's JoinGroup. */
struct member_protocol {
    struct group_protocol *protocol;
    struct slice metadata;
};

struct group_member {
    struct member_record stored; /* it owns the bytes; the subscription is in `protocols` instead */
    VECTOR(struct member_protocol) protocols; /* in order of preference */
    int64_t deadline_ms;                      /* of its session */

    bool is_new;      /* it has not yet been part of a generation */
    bool awaits_join; /* it has joined, and waits for the join phase to end */
    bool awaits_sync; /* it has synced, and waits for the leader's assignment */
    bool must_sync;   /* it has sent no SyncGroup in this generation */
    /* The calls that wait. One that is withdrawn becomes NULL, but the flags above stay. */
    struct group_call *join;
    struct group_call *sync;

    UT_hash_handle hh;
    UT_hash_handle by_instance;
};

struct committed_offset {
    struct offset_record stored; /* it owns the metadata, and borrows the topic's name */
    int64_t log_order;           /* higher for a record that is later in the log */
    int64_t version;             /* of its last change, or 0 if the group is not tracked */
    UT_hash_handle hh;
};

struct committed_topic {
    struct slice name;
    /* Unless it is zero, all these offsets are known to be for the topic with this id. */
    struct uuid checked_id;
    struct committed_offset *partitions;
    UT_hash_handle hh;
};

/* An offset that was committed in a transaction which has not ended. */
struct pending_offset {
    int64_t producer_id;
    int64_t log_order;
    struct offset_record stored; /* it owns the topic's name and the metadata */
    TAILQ_ENTRY(pending_offset) link;
};

struct offset_change_entry {
    int64_t version;
    enum { CHANGE_COMMIT, CHANGE_REMOVAL, CHANGE_SUPERSEDED } kind;
    const struct committed_offset *committed; /* for a commit */
    union {
        const struct group *group;      /* for a commit */
        struct removed_offset *removed; /* for a removal */
    };
};

struct group {
    struct slice id;
    enum group_state state;
    int64_t changed_ms; /* when the state last changed, by the wall clock */
    int32_t generation;
    struct slice protocol_type; /* empty if it has never had a member */
    struct slice protocol;      /* null unless the generation has members */
    bool is_stored;             /* the log has a membership record for it */

    struct group_member *members;
    struct group_member *static_members;  /* the same structs, by instance id */
    struct group_member *pending_members; /* each has been given an id, and has yet to use it */
    struct group_member *leader;          /* NULL only if there are no members */
    struct group_protocol *protocols;
    size_t joined_count; /* of members with `awaits_join` */

    /* The end of the join phase or, once that is over, the time by which all must have synced. */
    int64_t phase_deadline_ms;
    /* For the log: the member that caused the last rebalance, and what it did. */
    char rebalance_member_id[128];
    const char *rebalance_reason;
    /*
     * A rebalance of an Empty group waits group.initial.rebalance.delay.ms, and waits again
     * whenever that has brought a new member, but not past `initial_delay_limit_ms`.
     */
    bool is_in_initial_delay;
    bool has_gained_member;
    int64_t initial_delay_limit_ms;

    struct committed_topic *topics;
    struct offset_changes *changes;               /* NULL if it is not tracked */
    TAILQ_HEAD(, pending_offset) pending_offsets; /* in the log's order */
    size_t pending_offset_count;
    int64_t last_log_order;
    int64_t expiry_check_ms;
    int64_t wake_ms;
    int64_t member_bytes;
    int64_t offset_bytes;
};

/* Walks a uthash table, and reports progress before each item. The body may remove that item. */
#define TABLE_EACH(item, table)                                                       \
    for (__typeof__(*(table)) *item = (table), *item##_next = NULL;                   \
         item != NULL && (progress_report_item(), item##_next = item->hh.next, true); \
         item = item##_next)

/* Each of these serves one kind of call, and returns its error unless it has left it waiting. */
typedef enum kafka_error group_service(struct group *group, struct group_call *call,
                                       struct group_context *context);

group_service serve_join, serve_sync, serve_heartbeat, serve_leave, serve_commit,
    serve_fetch_offsets, serve_delete_offsets, serve_describe, serve_list, serve_delete;

/* group.c */
void group_enter(struct group *group, enum group_state state, const struct group_context *context);
/* Asks for a tick no later than that time, and returns the time. */
int64_t group_wake_by(struct group *group, int64_t time_ms);
/* Replaces owned bytes with a copy of others, and adds the difference in size to the total. */
void owned_set(struct slice *owned, struct slice bytes, int64_t *total_bytes);
/* Frees owned bytes, leaves the slice null, and takes its size off the total. */
void owned_clear(struct slice *owned, int64_t *total_bytes);

/* calls.c */
/* Leaves the call waiting in the slot. One that is there already gets REBALANCE_IN_PROGRESS. */
void call_wait(struct group_call *call, struct group_call **slot, struct group_context *context);
/* Answers the call in the slot, if there is one, and empties the slot. */
void call_answer(struct group_call **slot, enum kafka_error error, struct group_context *context);
/* Notes the problem for the operator, and returns the error. */
enum kafka_error call_refuse(struct group_call *call, enum kafka_error error, const char *problem);
/* Refuses growth that would need the room which is reserved for present members. */
enum kafka_error call_check_room(const struct group *group, struct group_call *call,
                                 const struct group_context *context, int64_t growth_bytes);
/* Refuses growth only if the reserved room is too little too, so that members can carry on. */
enum kafka_error call_check_reserved_room(struct group_call *call,
                                          const struct group_context *context,
                                          int64_t growth_bytes);
/*
 * Whether the call's allowance has room for so much more in its arena. If not, the size is counted
 * as needed, the caller leaves that part of the answer out, and all later parts are refused too.
 */
MUST_CHECK bool call_may_allocate(struct group_call *call, size_t size_bytes);
/* Copies bytes into the call's arena. The result is empty if the allowance has no room for them. */
struct slice call_copy(struct group_call *call, struct slice bytes);
/* Takes the size of a record from the allowance. If it is false, the group must stay unchanged. */
MUST_CHECK bool call_charge_record(struct group_call *call, int64_t size_bytes);

/* members.c */
struct group_member *member_find(struct group_member *table, struct slice id);
/* The instance id may be null. */
struct group_member *member_find_static(const struct group *group, struct slice instance_id);
/*
 * Finds the member that a request claims to come from. With FENCED_INSTANCE_ID, `member` is set to
 * the one that now has the instance id.
 */
enum kafka_error member_identify(const struct group *group, struct slice id,
                                 struct slice instance_id, struct group_member **member);
/* The first member becomes the leader. */
struct group_member *member_add(struct group *group, const struct member_record *record);
void member_rename(struct group *group, struct group_member *member, struct slice id);
/* No member that these two remove may have a call waiting. */
void member_remove(struct group *group, struct group_member *member);
void members_clear(struct group *group);
struct group_member *member_add_pending(struct group *group, struct slice id);
void member_remove_pending(struct group *group, struct group_member *pending);
void member_renew_session(struct group *group, struct group_member *member,
                          const struct group_context *context);
void member_set_awaits_join(struct group *group, struct group_member *member, bool awaits_join);

/* protocols.c */
void member_set_protocols(struct group *group, struct group_member *member,
                          struct join_group_request_protocol_array protocols);
/* Whether it has just these protocols, in this order and with this metadata. */
bool member_has_protocols(const struct group_member *member,
                          struct join_group_request_protocol_array protocols);
/* Its metadata for the group's protocol, which is empty if it has none. */
struct slice member_subscription(const struct group *group, const struct group_member *member);
/* Whether every member supports one of these. */
bool protocols_overlap(const struct group *group,
                       struct join_group_request_protocol_array protocols);
/* The protocol that most members prefer, among those that all support. There must be a member. */
struct slice protocols_select(const struct group *group);

/* The topics that the members subscribe to. Names that mean nothing to the broker are left out. */
struct subscriptions {
    bool are_known; /* if not, every topic counts as subscribed to */
    struct subscribed_topic *topics;
    struct arena arena;
};

bool group_is_of_consumers(const struct group *group);
/* The result borrows from the members. */
struct subscriptions subscriptions_gather(const struct group *group, const struct image *image);
bool subscriptions_have(const struct subscriptions *subscriptions, struct slice topic);
void subscriptions_free(struct subscriptions *subscriptions);

/* rebalance.c */
/* Starts a join phase unless one is under way, and ends it if every member has joined. */
void rebalance(struct group *group, struct group_context *context);
/* Notes the reason for the rebalance that follows, unless one is under way. */
void rebalance_note_reason(struct group *group, const struct group_member *member,
                           const char *reason);
/* Answers the member's calls with UNKNOWN_MEMBER_ID and removes it. The caller then rebalances. */
void rebalance_remove_member(struct group *group, struct group_member *member, const char *reason,
                             struct group_context *context);
/* Fills in a JoinGroup response with the present generation, but without the list of members. */
void rebalance_describe_generation(const struct group *group, const struct group_member *member,
                                   struct group_call *call);
/* The same, and with the list of members if this one is the leader. */
void rebalance_describe(const struct group *group, const struct group_member *member,
                        struct group_call *call);
void rebalance_tick(struct group *group, struct group_context *context);

/* persistence.c */
/* About the size of the record that membership_store would write now. */
int64_t membership_record_bytes(const struct group *group);
void membership_store(struct group *group, struct group_context *context);
/* Removes everything, from the log too, and leaves the group Dead. It must be Empty. */
void group_erase(struct group *group, struct group_context *context);

/* offsets.c */
struct committed_topic *offsets_of_topic(const struct group *group, struct slice name);
/* The topic may be NULL. */
struct committed_offset *offsets_find(const struct committed_topic *topic, int32_t partition);
/* What the offset would add to the group's size. */
int64_t offset_size_bytes(const struct group *group, const struct offset_record *offset);
/* Adds or replaces an offset, in memory only. */
struct committed_offset *offsets_set(struct group *group, const struct offset_record *offset);
/*
 * Removes an offset, and those pending for its partition. It frees the topic with its last offset.
 * With a context it writes a tombstone too.
 */
void offsets_remove(struct group *group, struct committed_topic *topic,
                    struct committed_offset *committed, struct group_context *context);
/* Does the same to every offset. */
void offsets_clear(struct group *group, struct group_context *context);
void offsets_expire(struct group *group, struct group_context *context);

/* offset_changes.c: both do nothing for a group that is not tracked. */
void offset_changes_note_commit(const struct group *group, struct committed_offset *committed);
void offset_changes_note_removal(const struct group *group,
                                 const struct committed_offset *committed);

/* pending_offsets.c */
void pending_offsets_add(struct group *group, int64_t producer_id,
                         const struct offset_record *offset);
/* Removes those for the topic and partition of `key` or, if that is NULL, all of them. */
void pending_offsets_remove(struct group *group, const struct offset_record *key);
/* Replaces each fetched offset that has a pending one with UNSTABLE_OFFSET_COMMIT. */
void pending_offsets_mark_unstable(const struct group *group,
                                   const struct offset_fetch_response_topic_array *topics);
