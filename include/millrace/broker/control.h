/* Changes to the metadata. A shard proposes them, and the control thread alone makes them. */
#pragma once

#include "millrace/broker/shard.h"
#include "millrace/metadata/catalog.h"
#include "millrace/protocol/errors.h"

/* One topic of a proposal. No two may name the same topic; one that has an error is skipped. */
struct topic_change {
    enum kafka_error error;
    const char *message;

    struct uuid id; /* given for a deletion, and returned by a creation */
    struct slice name;
    int32_t partition_count;
    struct topic_config config;
    const struct topic_override *overrides;
    size_t override_count;
};

enum proposal_kind { PROPOSE_CREATE_TOPICS, PROPOSE_DELETE_TOPICS, PROPOSE_PRODUCER_ID };

/* The proposer leaves it alone until `done`, by which time every shard sees the change. */
struct proposal {
    enum proposal_kind kind;
    struct topic_change *changes;
    size_t change_count;
    bool validate_only;
    void (*done)(struct proposal *proposal);

    int64_t producer_id; /* -1 if the store failed */

    /* Private. */
    struct control *control;
    struct loop *home;
    struct message message;
    STAILQ_ENTRY(proposal) link;
};

void control_propose(struct shard *shard, struct proposal *proposal);
