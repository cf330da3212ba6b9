/*
 * A request's calls to groups or to transactional ids, each of which is served on the shard of its
 * coordinator. These functions run on the request's shard.
 *
 * A handler adds its calls in one step, sends and collects them with the steps below, and makes its
 * response from the items in a last step.
 */
#pragma once

#include "calls.h"
#include "millrace/broker/coordinator.h"

struct coordinator_item {
    struct partition_call partition; /* of the internal topic */
    struct coordinator_call call;
    struct coordinator_item *next;    /* in the order added */
    _Alignas(16) uint8_t memory[176]; /* the start of the call's arena, enough for a small answer */
};

/* A handler that adds its calls in the steps listed last, and then responds in `answer`. */
#define COORDINATOR_HANDLER(state, answer, ...)                                             \
    HANDLER(state, __VA_ARGS__, coordinator_calls_send, coordinator_calls_collect, answer), \
        .hurry = coordinator_calls_hurry

enum step coordinator_calls_send(struct request *request);
/* It logs the calls' problems. It may make the request start over, or close its connection. */
enum step coordinator_calls_collect(struct request *request);
void coordinator_calls_hurry(struct request *request);

/* Proposes the internal topic if it does not exist. If that fails, calls to it get an error. */
void request_create_internal_topic(struct request *request, const char *name);
/* A step that does so for the offsets topic. */
enum step step_create_offsets_topic(struct request *request);

/*
 * Each adds one item. Its call is not sent, and has an error instead, if the ACLs forbid the
 * operation, if `refusal` is not KAFKA_NONE, or if this broker cannot be the coordinator.
 */
void request_call_group(struct request *request, enum operation operation, enum kafka_error refusal,
                        struct group_call call);
void request_call_txn(struct request *request, enum operation operation, enum kafka_error refusal,
                      struct txn_call call);

/*
 * Adds an item with a copy of the call for each partition of its internal topic. The error is
 * NOT_COORDINATOR for those that this broker does not lead. No ACL is checked.
 */
void request_call_each_coordinator(struct request *request, const struct coordinator_call *call);

/* NULL if no call was added. */
struct coordinator_item *request_first_item(const struct request *request);

/* Declares `item`, a pointer to each of the request's items in turn, and reports progress. */
#define COORDINATOR_ITEM_EACH(item, request)                                              \
    for (const struct coordinator_item *item = request_first_item(request); item != NULL; \
         item = item->next, progress_report_item())

/* The error of a request that has one call. */
static inline int16_t request_call_error(const struct request *request)
{
    return (int16_t)request_first_item(request)->call.error;
}

/* The same, but versions that predate PRODUCER_FENCED get INVALID_PRODUCER_EPOCH in its place. */
int16_t request_txn_error(const struct request *request, int first_version_with_fenced);

struct internal_partition {
    const struct topic *topic; /* NULL if it has not been created */
    int32_t index;
};

/* The partition of that internal topic which holds a group or a transactional id. */
struct internal_partition request_locate_id(const struct request *request, const char *topic_name,
                                            struct slice id);

/* Returns false, with a warning, if a request names more groups or ids than it may. */
MUST_CHECK bool request_check_id_count(const struct request *request, size_t count);

/* For the APIs that refuse an empty group id. As in Kafka, some others accept it. */
static inline enum kafka_error group_id_error(struct slice group_id)
{
    return group_id.size > 0 ? KAFKA_NONE : KAFKA_INVALID_GROUP_ID;
}
