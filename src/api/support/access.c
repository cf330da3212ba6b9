/*
 * The ACLs are matched in security/. This file supplies the client's identity, applies
 * allow.everyone.if.no.acl.found, and chooses the error codes.
 */
#include "access.h"

#include <sodium.h>

static struct requester requester_of(const struct request *request)
{
    return (struct requester){.principal = request->client->principal,
                              .aliases = &request->client->aliases,
                              .address = address_host_bytes(exchange_peer(&request->exchange))};
}

bool request_acls_allow(const struct request *request, enum operation operation,
                        enum resource_type type, struct slice name)
{
    struct requester requester = requester_of(request);
    enum acl_verdict verdict =
        acls_authorize(request->shard->image->rules, &requester, operation, type, name);

    return verdict == ACL_ALLOWED || (verdict == ACL_NONE_FOUND &&
                                      request->shard->node->config->authorizer.allows_without_acl);
}

bool access_refuse(const struct request *request, enum operation operation, enum resource_type type,
                   struct slice name)
{
    request->shard->counters.denials++;
    request_warn(request, "%.200s is not allowed %s on %s \"%.*s\"",
                 request->client->principal.data, operation_names[operation],
                 resource_type_names[type], SLICE_PRINT(name));
    return false;
}

enum kafka_error check_group(const struct request *request, enum operation operation,
                             struct slice id)
{
    return request_may(request, operation, RESOURCE_GROUP, id) ||
                   access_refuse(request, operation, RESOURCE_GROUP, id)
               ? KAFKA_NONE
               : KAFKA_GROUP_AUTHORIZATION_FAILED;
}

enum kafka_error check_txn(const struct request *request, enum operation operation, struct slice id)
{
    return request_may(request, operation, RESOURCE_TRANSACTIONAL_ID, id) ||
                   access_refuse(request, operation, RESOURCE_TRANSACTIONAL_ID, id)
               ? KAFKA_NONE
               : KAFKA_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
}

enum kafka_error check_cluster(const struct request *request, enum operation operation)
{
    return request_may_on_cluster(request, operation) ||
                   access_refuse(request, operation, RESOURCE_CLUSTER,
                                 slice_of_text(CLUSTER_RESOURCE))
               ? KAFKA_NONE
               : KAFKA_CLUSTER_AUTHORIZATION_FAILED;
}

enum kafka_error check_topic_or_cluster(const struct request *request, enum operation operation,
                                        struct slice name)
{
    return request_may_on_cluster(request, operation) ? KAFKA_NONE
                                                      : check_topic(request, operation, name);
}

bool request_may_on_any_topic(const struct request *request, enum operation operation)
{
    struct requester requester = requester_of(request);

    /* No ACL can name the empty topic, so it stands for any topic without ACLs of its own. */
    return request_may(request, operation, RESOURCE_TOPIC, slice_of_text("")) ||
           acls_allow_any(request->shard->image->rules, &requester, operation, RESOURCE_TOPIC);
}

int32_t request_operations(const struct request *request, int32_t bits, enum resource_type type,
                           struct slice name)
{
    for (enum operation operation = OPERATION_READ; bits >> operation != 0; operation++)
        if ((bits & 1 << operation) && !request_may(request, operation, type, name))
            bits &= ~(1 << operation);
    return bits;
}

int32_t request_cluster_operations(const struct request *request)
{
    return request_may_on_cluster(request, OPERATION_DESCRIBE)
               ? request_operations(request, CLUSTER_OPERATIONS, RESOURCE_CLUSTER,
                                    slice_of_text(CLUSTER_RESOURCE))
               : 0;
}

const struct cluster_member *request_find_peer(const struct request *request, int32_t broker_id,
                                               struct uuid secret)
{
    const struct cluster_member *member = roster_find(request->shard->image->roster, broker_id);

    /* The comparison takes constant time, so that its timing reveals nothing of the secret. */
    return member != NULL && member->id != request->shard->node->id &&
                   !uuid_is_zero(member->secret) &&
                   sodium_memcmp(&secret, &member->secret, sizeof(secret)) == 0
               ? member
               : NULL;
}
