/* What the parts of the state machine share. */
#pragma once

#include "millrace/base/keyed_tables.h"
#include "millrace/base/memory.h"
#include "millrace/group/group.h"

enum {
    /* For all of a group's members, which are stored as one record, and for one commit. */
    GROUP_MAX_BYTES = 64 * MIB,
    /* What an empty uthash table costs. */
    TABLE_BYTES = 640,
};

enum group_state { GROUP_DEAD, GROUP_EMPTY, GROUP_PREPARING, GROUP_COMPLETING, GROUP_STABLE };

/* A protocol that some member offers. */
struct protocol {
    struct slice name;
    size_t supporters;
    size_t votes;
    UT_hash_handle hh;
};

struct offer {
    struct protocol *protocol;
    struct slice metadata;
};

struct member {
    struct member_record stored; /* it owns the text; the subscription is unused */
    VECTOR(struct offer) offers; /* in order of preference */
    int64_t deadline_ms;

    bool is_new;  /* it has never been in a generation */
    bool joined;  /* it waits for the join phase to end */
    bool syncing; /* it waits for the leader's assignment */
    bool owes_sync;
    struct group_call *join; /* NULL if it is not waiting, or was withdrawn */
    struct group_call *sync;

    UT_hash_handle hh;
    UT_hash_handle by_instance;
};

struct committed {
    struct offset_record stored; /* it owns the metadata */
    int64_t stamp;               /* orders it among the group's records in the log */
    int64_t version;             /* of its last change, or 0 if the group is not tracked */
    UT_hash_handle hh;
};

struct change_entry {
    int64_t version;
    enum { CHANGE_COMMIT, CHANGE_REMOVAL, CHANGE_SUPERSEDED } kind;
    const struct committed *committed;
    union {
        const struct group *group;
        struct tombstone *tombstone;
    };
};

struct pending_offset {
    int64_t producer_id;
    int64_t stamp;
    struct offset_record stored; /* it owns the text */
};

struct committed_topic {
    struct slice name;
    struct uuid checked_id; /* every partition's offset is for the topic with this id */
    struct committed *partitions;
    UT_hash_handle hh;
};

struct group {
    struct slice id;
    enum group_state state;
    int64_t changed_ms; /* of the state, by the wall clock */
    int32_t generation;
    struct slice protocol_type; /* empty if it has never had a member */
    struct slice protocol;      /* null without a generation's members */
    bool is_stored;             /* the log has a membership record for it */

    struct member *members;
    struct member *instances; /* the static ones among them */
    struct member *invited;   /* given an id, and yet to join with it */
    struct member *leader;
    struct protocol *protocols;
    size_t joined_count;

    /* The join phase ends then at the latest, and after it every member must have synced. */
    int64_t phase_deadline_ms;
    /* Who started the last rebalance, and how. */
    char culprit[128];
    const char *cause;
    /* A rebalance out of the empty state waits, in steps, for as long as new members come. */
    bool gathering;
    bool gained_member;
    int64_t gather_until_ms;

    struct committed_topic *topics;
    struct offset_changes *changes; /* NULL if it is not tracked */
    VECTOR(struct pending_offset) pending;
    int64_t stamp;
    int64_t expiry_check_ms;
    int64_t wake_ms;
    int64_t member_bytes;
    int64_t offset_bytes;
};

/* Walks a uthash table. The body may remove the present item. */
#define TABLE_EACH(item, table)                                     \
    for (__typeof__(*(table)) *item = (table), *item##_next = NULL; \
         item != NULL && (item##_next = item->hh.next, true); item = item##_next)

/* group.c */
void group_enter(struct group *group, enum group_state state, const struct group_turn *turn);
/* Returns the time that it is given. */
int64_t group_wake_by(struct group *group, int64_t time_ms);
/* Leaves the call in the slot, to be answered later. One that is there already is sent away. */
void call_keep(struct group_call *call, struct group_call **slot, struct group_turn *turn);
/* Answers the call in the slot, if there is one. */
void call_answer(struct group_call **slot, enum kafka_error error, struct group_turn *turn);
enum kafka_error call_refuse(struct group_call *call, enum kafka_error error, const char *problem);
/* Refuses growth that the turn has no room for, the slack aside. */
enum kafka_error call_check_room(const struct group *group, struct group_call *call,
                                 const struct group_turn *turn, int64_t growth_bytes);
/* The same with the slack too, so that those who are members already can still rebalance. */
enum kafka_error call_check_slack(struct group_call *call, const struct group_turn *turn,
                                  int64_t growth_bytes);
/* Replaces owned text with a copy, and keeps a count of the bytes. */
void text_set(struct slice *owned, struct slice text, int64_t *total_bytes);

/* members.c */
struct member *member_find(struct member *table, struct slice id);
struct member *member_find_static(const struct group *group, struct slice instance_id);
/* Finds the member that a request claims to come from. */
enum kafka_error member_identify(const struct group *group, struct slice id,
                                 struct slice instance_id, struct member **member);
struct member *member_add(struct group *group, const struct member_record *record);
void member_rename(struct group *group, struct member *member, struct slice id);
/* Neither may have a call waiting. */
void member_remove(struct group *group, struct member *member);
void members_clear(struct group *group);
struct member *member_invite(struct group *group, struct slice id);
void member_uninvite(struct group *group, struct member *invited);
void member_renew_session(struct group *group, struct member *member,
                          const struct group_turn *turn);
void member_set_joined(struct group *group, struct member *member, bool joined);

/* protocols.c */
void member_offer(struct group *group, struct member *member,
                  struct join_group_request_protocol_array protocols);
bool member_offers_same(const struct member *member,
                        struct join_group_request_protocol_array protocols);
/* Its metadata for the group's protocol. */
struct slice member_subscription(const struct group *group, const struct member *member);
bool protocols_overlap(const struct group *group,
                       struct join_group_request_protocol_array protocols);
/* Needs a member. */
struct slice protocols_choose(const struct group *group);

/* The topics that the members read. Where that is unknown, it is every topic. */
struct subscriptions {
    bool known;
    VECTOR(struct slice) topics;
};

bool group_is_of_consumers(const struct group *group);
struct subscriptions subscriptions_gather(const struct group *group);
bool subscriptions_have(const struct subscriptions *subscriptions, struct slice topic);

/* rebalance.c */
/* Starts a rebalance or, during the join phase, ends it if no one is missing. */
void rebalance(struct group *group, struct group_turn *turn);
/* Notes the cause of the rebalance that follows, unless one is under way. */
void rebalance_blame(struct group *group, const struct member *member, const char *cause);
/* Answers its calls with UNKNOWN_MEMBER_ID and removes it. The caller rebalances. */
void rebalance_expel(struct group *group, struct member *member, const char *cause,
                     struct group_turn *turn);
/* Tells a join about the present generation, and the leader about its members. */
void rebalance_describe(const struct group *group, const struct member *member,
                        struct group_call *call);
void rebalance_tick(struct group *group, struct group_turn *turn);

/* storing.c */
void membership_store(struct group *group, struct group_turn *turn);
/* Removes everything, from the log too. The group has no members. */
void group_erase(struct group *group, struct group_turn *turn);

/* offsets.c */
struct committed_topic *offsets_of_topic(const struct group *group, struct slice name);
/* Takes NULL too. */
struct committed *offsets_find(const struct committed_topic *topic, int32_t partition);
int64_t offset_size_bytes(const struct group *group, const struct offset_record *offset);
struct committed *offsets_set(struct group *group, const struct offset_record *offset);
/* With a turn, from the log too. It may free the topic. */
void offsets_remove(struct group *group, struct committed_topic *topic, struct committed *committed,
                    struct group_turn *turn);
void offsets_clear(struct group *group, struct group_turn *turn);
void offsets_expire(struct group *group, struct group_turn *turn);

/* offset_changes.c */
void offset_changes_note_commit(const struct group *group, struct committed *committed);
void offset_changes_note_removal(const struct group *group, const struct committed *committed);

/* pending.c */
void pending_add(struct group *group, int64_t producer_id, const struct offset_record *offset);
/* Those for one partition or, with NULL, all. */
void pending_remove(struct group *group, const struct offset_record *place);
/* Puts an error in the place of each offset that may be about to change. */
void pending_hide(const struct group *group,
                  const struct offset_fetch_response_topic_array *topics);
