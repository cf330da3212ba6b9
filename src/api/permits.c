#include "permits.h"

#include "group_calls.h"
#include "millrace/storage/transactions.h"

static void take_answer(struct permit *permit, enum kafka_error error)
{
    permit->error = error == KAFKA_PRODUCER_FENCED ? KAFKA_INVALID_PRODUCER_EPOCH : error;
    permit->is_in_doubt = error != KAFKA_NONE && error != KAFKA_PRODUCER_FENCED &&
                          error != KAFKA_INVALID_TXN_STATE &&
                          error != KAFKA_INVALID_PRODUCER_ID_MAPPING;
    permit->all->is_in_doubt |= permit->is_in_doubt;
    permit->granted = error == KAFKA_NONE ? &permit->errand.marker.txn : NULL;
}

static void on_answered(struct errand *errand)
{
    take_answer(CONTAINER_OF(errand, struct permit, errand), errand->error);
    request_resume(errand->owner);
}

struct permit *permits_add(struct permits *permits, struct request *request,
                           const struct topic *topic, int32_t partition, struct txn_id txn)
{
    struct permit *permit = ARENA_NEW(&request->arena, struct permit, 1);

    permit->errand = (struct errand){
        ERRAND_VOUCH, .marker = {txn},
        .partition = {arena_copy(&request->arena, topic->name), partition}, on_answered, request};
    permit->all = permits;
    permit->next = permits->first;
    calls_add(&permits->looks, &permit->look, topic, partition);
    return permits->first = permit;
}

static void look_on_owner(struct partition_call *call, struct shard *owner)
{
    struct permit *permit = CONTAINER_OF(call, struct permit, look);
    const struct partition *partition = partition_find(owner, call->id);

    permit->is_open = partition_check(partition, -1) == KAFKA_NONE &&
                      log_open_epoch(partition->log, permit->errand.marker.txn.producer_id) >= 0;
    partition_call_finish(call);
}

void permits_look(struct permits *permits, struct request *request)
{
    if (permits->first != NULL)
        calls_send_each(&permits->looks, request, look_on_owner);
}

void permits_ask(struct permits *permits, struct request *request, struct slice transactional_id)
{
    if (permits->first == NULL)
        return;

    struct topic_place place = state_place(request, TRANSACTIONS_TOPIC, transactional_id);

    for (struct permit *permit = permits->first; permit != NULL; permit = permit->next) {
        if (permit->is_open)
            continue;
        if (place.topic == NULL) {
            take_answer(permit, KAFKA_COORDINATOR_NOT_AVAILABLE);
            continue;
        }
        permit->errand.to = (struct log_id){place.topic->id, place.index};
        permit->errand.transactional_id = transactional_id;
        request->pending++;
        errand_send(request->shard, &permit->errand);
    }
}
