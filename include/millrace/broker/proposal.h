/* Changes to the metadata. A shard proposes them, and the control thread commits them. */
#pragma once

#include "millrace/broker/shard.h"
#include "millrace/protocol/errors.h"

/*
 * One topic or partition of a proposal or, for settings, this broker (by any name) or every broker
 * (by none). No two may name the same. One that has an error is skipped.
 */
struct metadata_change {
    enum kafka_error error;
    const char *message;
    struct uuid id; /* returned by a creation, and given otherwise */
    struct slice name;
    int32_t partition_count; /* 0 leaves a revised topic's as it is */
    struct setting_edits edits;
    struct overrides overrides; /* returned by a creation */

    /* For new partitions. A move gives only the ids, and with NULL it is cancelled. */
    struct placement placement;
    int32_t partition; /* of a move or an election */
    struct decommission *decommission;

    struct slice value; /* of a rule, whose key is the name; null removes it */
};

struct metadata_changes {
    struct metadata_change *items;
    size_t count;
};

/* Keeps the first refusal. */
void change_refuse(struct metadata_change *change, enum kafka_error error, const char *message);

enum proposal_kind {
    PROPOSE_CREATE_TOPICS,
    PROPOSE_REVISE_TOPICS,
    PROPOSE_DELETE_TOPICS,
    PROPOSE_SETTINGS,
    PROPOSE_MOVES,
    PROPOSE_PREFERRED_LEADERS,
    PROPOSE_UNCLEAN_LEADERS,
    PROPOSE_DECOMMISSION,
    PROPOSE_RULES,
    PROPOSE_PRODUCER_ID,
};

/* The proposer leaves it alone until `done`, by which time every shard sees the change. */
struct proposal {
    enum proposal_kind kind;
    struct metadata_changes changes;
    bool validate_only;
    void (*done)(struct proposal *proposal);

    int64_t producer_id; /* -1 if the store failed */
    struct arena arena;  /* holds what is returned, and is the proposer's to free */

    /* Private. */
    size_t committed; /* of its changes */
    size_t judged;
    size_t confirmed; /* of its creations: any topic in their way has been seen in the store */
    int64_t deadline_ms;
    int64_t copy_ticket;
    struct control *control;
    struct loop *home;
    struct message message;
    TAILQ_ENTRY(proposal) link;
};

void control_propose(struct shard *shard, struct proposal *proposal);
