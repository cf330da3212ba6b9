/* The topics and brokers whose settings DescribeConfigs and the two AlterConfigs calls name. */
#pragma once

#include "request.h"

/* A topic has the same number here as in ACLs. */
enum { RESOURCE_BROKER = 4 };

/* The scope is valid until the request next waits. `change` gets the name and the id, or the error.
 */
struct setting_scope resource_find(const struct request *request, enum operation operation,
                                   int8_t type, struct slice name, struct metadata_change *change);

struct alteration {
    int8_t type;
    struct slice name;
    struct setting_edits edits;
    struct metadata_change *change; /* the outcome */
};

/* All zeroes, but for the items. */
struct alterations {
    struct alteration *items;
    size_t count;
    bool validate_only;
    struct metadata_changes topics;
    struct metadata_changes brokers;
};

/* Two steps' worth. The first checks them all. */
void alterations_propose_topics(struct request *request, struct alterations *alterations);
void alterations_propose_brokers(struct request *request, const struct alterations *alterations);

/* A guess at the time that it takes to describe one resource's settings. */
enum { RESOURCE_NS = 5000 };
