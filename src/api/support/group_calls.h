/* A request's calls to groups or to transactional ids, each on the shard that coordinates it. */
#pragma once

#include "calls.h"
#include "millrace/broker/coordinator.h"

struct group_item {
    struct partition_call call;
    struct coordinator_call work;
    struct group_item *next;          /* in the request's order */
    _Alignas(16) uint8_t memory[256]; /* enough for a small answer */
};

/* The handler of a group API, which has one step to make its calls and one to answer. */
#define GROUP_HANDLER(state, ask, answer)                                                        \
    HANDLER(state, groups_begin, groups_create_topic, ask, groups_send, groups_collect, answer), \
        .hurry = groups_hurry

#define TXN_HANDLER(state, ...) HANDLER(state, txns_begin, __VA_ARGS__), .hurry = groups_hurry

enum step groups_begin(struct request *request);
enum step txns_begin(struct request *request);
enum step groups_create_topic(struct request *request); /* if there is none; it may fail */
enum step groups_send(struct request *request);
enum step groups_collect(struct request *request);
void groups_hurry(struct request *request);

/* Adds a call, unless it has an error or the ACLs forbid it. Either way, the handler's last step
 * answers it. */
struct group_item *groups_call(struct request *request, enum operation operation,
                               struct group_call call);

struct group_item *txns_call(struct request *request, enum operation operation, txn_service *serve,
                             struct group_call call);

/* The same for all that this broker has, with one item a partition. `out` is the head of a list. */
void groups_call_each(struct request *request, txn_service *serve_txn, struct group_call call);

struct topic_place {
    const struct topic *topic; /* NULL if it has not been made */
    int32_t index;
};

/* The partition of an internal topic that holds an id. */
struct topic_place state_place(const struct request *request, const char *topic, struct slice id);

/* False, with a warning, if a request names more groups than it may. */
MUST_CHECK bool groups_check_count(const struct request *request, size_t count);

struct group_item *groups_first(const struct request *request);

static inline int16_t group_item_error(const struct group_item *item)
{
    return (int16_t)item->work.call.error;
}

/* Only those that a consumer without a group sends take an empty id. */
static inline enum kafka_error group_id_error(struct slice group_id)
{
    return group_id.size > 0 ? KAFKA_NONE : KAFKA_INVALID_GROUP_ID;
}

/* Older versions have one error for every bad epoch. */
static inline int16_t txn_item_error(const struct request *request, int first_version_with_fenced)
{
    int16_t error = group_item_error(groups_first(request));

    return (int16_t)(error == KAFKA_PRODUCER_FENCED &&
                             request_version(request) < first_version_with_fenced
                         ? KAFKA_INVALID_PRODUCER_EPOCH
                         : error);
}
