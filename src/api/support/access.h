/*
 * Authorizes a request against the ACLs in its shard's image. Only the request's shard may call
 * these. A handler must authorize before it reveals whether a resource exists.
 *
 * The request_may functions only answer, which suits leaving items out of a list. The check
 * functions also log and count a denial, and return the error for the client or KAFKA_NONE.
 */
#pragma once

#include "request.h"

/* An estimate of the time that one check takes. */
enum { ACCESS_CHECK_NS = 200 };

/* The operations that apply to each type of resource, as masks of `1 << operation`. */
enum { TOPIC_OPERATIONS = 0xdf8, GROUP_OPERATIONS = 0xd48, CLUSTER_OPERATIONS = 0x1fa0 };

/* The part of request_may that reads the ACLs. Handlers call request_may instead. */
bool request_acls_allow(const struct request *request, enum operation operation,
                        enum resource_type type, struct slice name);
/* Logs and counts a denial. It returns false, so that it can follow request_may and `||`. */
bool access_refuse(const struct request *request, enum operation operation, enum resource_type type,
                   struct slice name);

static inline bool request_may(const struct request *request, enum operation operation,
                               enum resource_type type, struct slice name)
{
    /*
     * Nearly every handler calls this for each item of a request, so their loops need no progress
     * report of their own.
     */
    progress_report(ACCESS_CHECK_NS);
    return request->client->is_unrestricted || request_acls_allow(request, operation, type, name);
}

static inline bool request_may_on_cluster(const struct request *request, enum operation operation)
{
    return request_may(request, operation, RESOURCE_CLUSTER, slice_of_text(CLUSTER_RESOURCE));
}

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
/* Like check_topic, but the same operation on the cluster also suffices. */
enum kafka_error check_topic_or_cluster(const struct request *request, enum operation operation,
                                        struct slice name);

/* Whether the client may perform the operation on at least one topic, existing or not. */
bool request_may_on_any_topic(const struct request *request, enum operation operation);

/* The operations in the mask `bits` that the client may perform, for authorized_operations. */
int32_t request_operations(const struct request *request, int32_t bits, enum resource_type type,
                           struct slice name);
/* The same for the cluster. It is 0 unless the client may describe the cluster. */
int32_t request_cluster_operations(const struct request *request);

/*
 * Authenticates another broker by the secret that it registered when it last started. It returns
 * NULL if the secret is wrong, or the id is unknown or this broker's own.
 */
const struct cluster_member *request_find_peer(const struct request *request, int32_t broker_id,
                                               struct uuid secret);
