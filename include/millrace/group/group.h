/*
 * A consumer group of Kafka's classic protocol, with its offsets. A pure state machine: calls,
 * time and stored records go in, and answers and records to store come out.
 *
 *   dead -> empty -> preparing -> completing -> stable -> preparing ...
 *           no one   members       the leader    members
 *           in it    join          assigns       heartbeat
 *
 * A change takes effect at once. So the caller must hold an answer back until every record that
 * came out before it, or with it, is durable.
 */
#pragma once

#include "millrace/group/offset_changes.h"
#include "millrace/group/records.h"
#include "millrace/metadata/image.h"
#include "millrace/protocol/errors.h"
#include "millrace/protocol/messages.h"

#include <sys/queue.h>

struct group;
struct group_call;

TAILQ_HEAD(group_call_list, group_call);

/* One event's view of the world, and its effects. */
struct group_turn {
    const struct config *config;
    const struct image *image;
    int64_t now_ms; /* monotonic */
    int64_t wall_ms;
    int64_t room_bytes;  /* by how much the group may grow */
    int64_t slack_bytes; /* how much of that is kept for the members that it has */
    bool keeps_offsets;  /* none may expire for now */

    struct batch_queue *records;
    struct group_call_list answered;
};

typedef enum kafka_error group_service(struct group *group, struct group_call *call,
                                       struct group_turn *turn);

/* A request in a group's hands. Zero the rest. What it points to is borrowed until it is answered.
 */
struct group_call {
    group_service *serve;
    struct slice group_id;
    const void *in;
    void *out; /* with its defaults; after an error, some of it may be filled in */

    enum kafka_error error;
    const char *problem;      /* static text for the operator, where a limit was the cause */
    struct arena arena;       /* for what `out` points to */
    const struct txn_id *txn; /* of a commit that is part of a transaction */

    TAILQ_ENTRY(group_call) link; /* the caller's, while the group does not have the call */
    struct group_call **waiting;  /* private */
    bool kept;
};

struct group_join {
    const struct join_group_request *request;
    struct slice client_id;
    struct slice client_host;
    struct uuid random;
    bool can_ask_again;       /* it understands MEMBER_ID_REQUIRED */
    bool can_skip_assignment; /* it understands skip_assignment */
};

struct group_listing {
    struct list_groups_response_group group;
    struct group_listing *next;
};

/* The services, with their `in` and `out`. "Listed" means with an item for each that was asked. */
group_service group_join;          /* struct group_join, and the response */
group_service group_sync;          /* the request and the response */
group_service group_heartbeat;     /* in: the request */
group_service group_leave;         /* out: the response, with its members listed */
group_service group_commit;        /* the request, and the response with its partitions listed */
group_service group_fetch_offsets; /* out: the response's topics, listed, or null for all */
group_service group_fetch_stable;  /* the same, with an error where a transaction has a newer one */
group_service group_delete_offsets; /* out: the response, with its partitions listed */
group_service group_describe;       /* out: one group of the response */
group_service group_list;           /* a set of states, and a list of struct group_listing */
group_service group_delete;

size_t group_member_count(const struct group *group);
/*
 * Has a new group note each change to its offsets there. NULL ends that, for a group whose list is
 * about to be freed.
 */
void group_track_offsets(struct group *group, struct offset_changes *changes);

/* The set of states that a filter names. An empty filter names all. */
unsigned group_states_named(struct wire_string_array names);

/* A group starts dead, which is how one that does not exist behaves. */
struct group *group_create(struct slice id);
/* No call may be waiting in it. */
void group_destroy(struct group *group);

struct slice group_id(const struct group *group);
bool group_is_dead(const struct group *group);
int64_t group_size_bytes(const struct group *group);

/* How the last rebalance ended. The texts last until the group's next event. */
struct group_outcome {
    int32_t generation; /* 0 while a rebalance is under way, or before this group has had one */
    size_t member_count;
    const char *culprit;
    const char *cause;
};

struct group_outcome group_outcome(const struct group *group);

/* The call is answered in this turn or, if it is a join or a sync, perhaps in a later one. */
void group_serve(struct group *group, struct group_call *call, struct group_turn *turn);

/* Gives a call back unanswered, if it is waiting. Its member carries on as if it still were. */
bool group_withdraw(struct group_call *call);

/* The same for every call that is waiting, each into the list. */
void group_withdraw_all(struct group *group, struct group_call_list *calls);

/* When group_tick is next needed. */
int64_t group_wake_ms(const struct group *group);
void group_tick(struct group *group, struct group_turn *turn);

/* Commits or drops the offsets that the marker's producer has pending. */
void group_end_transaction(struct group *group, const struct marker *marker);

/* Loading: each record, with its transaction's producer or -1, and each marker, and then
 * group_resume. */
void group_restore(struct group *group, const struct group_record *record, int64_t producer_id);
void group_resume(struct group *group, struct group_turn *turn);

bool group_has_unknown_topic(const struct group *group, const struct image *image);
/* Removes the offsets of topics that the turn's image lacks. */
void group_forget_deleted_topics(struct group *group, struct group_turn *turn);

/* The partition of the offsets topic that holds a group, by Kafka's rule. */
int32_t group_partition(struct slice group_id, int32_t partition_count);
