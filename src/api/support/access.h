/* What the ACLs let a request do. Ask before looking a thing up, so that a refusal reveals nothing.
 */
#pragma once

#include "request.h"

enum { ACCESS_CHECK_NS = 200 };

/* Kafka's bits for the operations that apply to each resource. */
enum { TOPIC_OPERATIONS = 0xdf8, GROUP_OPERATIONS = 0xd48, CLUSTER_OPERATIONS = 0x1fa0 };

bool acls_let(const struct request *request, enum operation operation, enum resource_type type,
              struct slice name);
/* Logs and counts a refusal, and returns false. */
bool access_refuse(const struct request *request, enum operation operation, enum resource_type type,
                   struct slice name);

/* For leaving things out of a list, which is no refusal. */
static inline bool request_may(const struct request *request, enum operation operation,
                               enum resource_type type, struct slice name)
{
    /* Nearly every handler asks this about each thing that a request names. */
    progress_report(ACCESS_CHECK_NS);
    return request->client->is_unrestricted || acls_let(request, operation, type, name);
}

static inline bool request_may_on_cluster(const struct request *request, enum operation operation)
{
    return request_may(request, operation, RESOURCE_CLUSTER, slice_of_text(CLUSTER_RESOURCE));
}

/* These give the error for the client, or none. */
static inline enum kafka_error check_topic(const struct request *request, enum operation operation,
                                           struct slice name)
{
    return request_may(request, operation, RESOURCE_TOPIC, name) ||
                   access_refuse(request, operation, RESOURCE_TOPIC, name)
               ? KAFKA_NONE
               : KAFKA_TOPIC_AUTHORIZATION_FAILED;
}

enum kafka_error check_group(const struct request *request, enum operation operation,
                             struct slice id);
enum kafka_error check_txn(const struct request *request, enum operation operation,
                           struct slice id);
enum kafka_error check_cluster(const struct request *request, enum operation operation);
/* The same, where the right on the cluster will do too. */
enum kafka_error check_topic_or_cluster(const struct request *request, enum operation operation,
                                        struct slice name);

/* Whether it may do that to some topic. */
bool request_may_on_any_topic(const struct request *request, enum operation operation);

/* Those of the bits that it may do. */
int32_t request_operations(const struct request *request, int32_t bits, enum resource_type type,
                           struct slice name);
int32_t request_cluster_operations(const struct request *request);

/* The broker whose present run has this secret, if it is another than this one. */
const struct cluster_member *request_find_peer(const struct request *request, int32_t broker_id,
                                               struct uuid secret);
