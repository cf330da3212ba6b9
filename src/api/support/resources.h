/*
 * The topics and brokers whose settings DescribeConfigs, AlterConfigs and IncrementalAlterConfigs
 * name. Kafka calls them config resources. Only the request's shard may call these.
 */
#pragma once

#include "request.h"

/* Kafka's ConfigResource.Type for a broker. For a topic it equals the ACLs' RESOURCE_TOPIC. */
enum { RESOURCE_BROKER = 4 };

/*
 * Authorizes the operation on a resource, and looks up its settings. `change` gets the name and a
 * topic's id, or else the error. The scope points into the shard's image, so it is valid only until
 * the step returns.
 */
struct setting_scope resource_find(const struct request *request, enum operation operation,
                                   int8_t type, struct slice name, struct metadata_change *change);

/* A request's edits to one resource. */
struct alteration {
    int8_t type;
    struct slice name;
    struct setting_edits edits;
    struct metadata_change *change; /* set by alterations_propose_topics; it gets the outcome */
};

/* Zero it, and set the first three members. */
struct alterations {
    struct alteration *items;
    size_t count;
    bool validate_only;
    struct metadata_changes topics;
    struct metadata_changes brokers;
};

/*
 * A proposal holds one kind of change, so a handler calls these in two consecutive steps. The first
 * validates every resource, brokers too. After the second, each item's `change` has its outcome.
 */
void alterations_propose_topics(struct request *request, struct alterations *alterations);
void alterations_propose_brokers(struct request *request, const struct alterations *alterations);

/* An estimate of the time that it takes to describe one resource's settings. */
enum { RESOURCE_NS = 5000 };
