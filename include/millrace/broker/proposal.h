/*
 * Changes to the metadata that clients ask for. A request's shard builds a proposal, and the
 * control thread validates it against the latest image and commits it to the store. Any broker can
 * do this, and not only the controller.
 */
#pragma once

#include "millrace/broker/shard.h"
#include "millrace/protocol/errors.h"

struct decommission;

/* All changes of a proposal are of one kind, which says which member of their union is in use. */
enum proposal_kind {
    PROPOSE_CREATE_TOPICS,     /* creation */
    PROPOSE_CREATE_PARTITIONS, /* new_partitions */
    PROPOSE_DELETE_TOPICS,     /* none */
    PROPOSE_TOPIC_CONFIGS,     /* configs */
    PROPOSE_BROKER_CONFIGS,    /* configs */
    PROPOSE_REASSIGNMENTS,     /* reassignment */
    PROPOSE_PREFERRED_LEADERS, /* none */
    PROPOSE_UNCLEAN_LEADERS,   /* none */
    PROPOSE_DECOMMISSION,      /* decommission */
    PROPOSE_RULES,             /* rule */
    PROPOSE_PRODUCER_ID,       /* The proposal has no changes, and returns `producer_id`. */
};

struct topic_creation {
    int32_t partition_count;
    struct placement placement;
    struct setting_edits edits;
    struct overrides overrides; /* Returned: the topic's own settings, as they were stored. */
};

struct new_partitions {
    int32_t total_count; /* The topic's partitions, the existing ones included. */
    struct placement placement;
};

struct config_change {
    struct setting_edits edits;
    /* For brokers' settings: it changes the default for all brokers, and not this broker's own. */
    bool is_cluster_default;
};

struct partition_reassignment {
    const int32_t *replicas; /* NULL cancels the reassignment that is in progress. */
    size_t replica_count;
};

/* An ACL, a SCRAM credential or a quota, in the form in which the store keeps it. */
struct rule_update {
    struct slice key;
    struct slice value; /* Null removes the rule. */
};

/* One item of a proposal. No two items of a proposal may change the same thing. */
struct metadata_change {
    /* The outcome. A change that already has an error when it is proposed is skipped. */
    enum kafka_error error;
    const char *message;

    /*
     * The topic, for kinds that have one. A creation gives the name and gets the id back. For the
     * other kinds the control thread goes by the id, in case the name has been reused.
     */
    struct slice name;
    struct uuid id;
    int32_t partition; /* Only for reassignments and elections. */

    union {
        struct topic_creation creation;
        struct new_partitions new_partitions;
        struct config_change configs;
        struct partition_reassignment reassignment;
        struct decommission *decommission;
        struct rule_update rule;
    };
};

struct metadata_changes {
    struct metadata_change *items;
    size_t count;
};

/* Sets the change's error and message, unless it has an error already. */
void change_refuse(struct metadata_change *change, enum kafka_error error, const char *message);

/*
 * From control_propose until `done`, the proposal and its changes belong to the control thread. By
 * `done`, every shard of this broker has an image that shows the changes that succeeded.
 */
struct proposal {
    enum proposal_kind kind;
    struct metadata_changes changes;
    bool validate_only;
    void (*done)(struct proposal *proposal); /* Runs on the shard that proposed it. */

    int64_t producer_id; /* Returned: an unused id, or -1 if this broker has none left. */
    struct arena arena;  /* Holds what is returned. The proposer frees it. */

    /* The rest is private to the control thread. The first four are positions in `changes`. */
    size_t checked_end;   /* Creations before this have had their names looked up in the store. */
    size_t committed_end; /* Changes before this are committed or refused. */
    size_t planned_end;   /* Changes before this are that too, or are in the commit in flight. */
    size_t awaited_end;   /* Changes before this may have yet to take effect. */
    int64_t deadline_ms;  /* It is answered by then even if some have not. */
    int64_t copy_ticket;
    struct control *control;
    struct loop *home;
    struct message message;
    TAILQ_ENTRY(proposal) link;
};

/* Sends the proposal from this shard's thread to the control thread. */
void control_propose(struct shard *shard, struct proposal *proposal);
