#include "txn_verification.h"

#include "group_calls.h"
#include "millrace/storage/transactions.h"

static void take_answer(struct txn_verification *verified_txn, enum kafka_error error)
{
    verified_txn->error = error == KAFKA_PRODUCER_FENCED ? KAFKA_INVALID_PRODUCER_EPOCH : error;
    verified_txn->is_in_doubt = error != KAFKA_NONE && error != KAFKA_PRODUCER_FENCED &&
                                error != KAFKA_INVALID_TXN_STATE &&
                                error != KAFKA_INVALID_PRODUCER_ID_MAPPING;
    verified_txn->all->is_in_doubt |= verified_txn->is_in_doubt;
    verified_txn->granted = error == KAFKA_NONE ? &verified_txn->txn_rpc.marker.txn : NULL;
}

static void on_answered(struct txn_rpc *txn_rpc)
{
    take_answer(CONTAINER_OF(txn_rpc, struct txn_verification, txn_rpc), txn_rpc->error);
    request_resume(txn_rpc->owner);
}

struct txn_verification *txn_verifications_add(struct txn_verifications *verifications,
                                               struct request *request, const struct topic *topic,
                                               int32_t partition, struct txn_id txn)
{
    struct txn_verification *verified_txn = ARENA_NEW(&request->arena, struct txn_verification, 1);

    verified_txn->txn_rpc = (struct txn_rpc){
        TXN_RPC_VERIFY, .marker = {txn},
        .partition = {arena_copy(&request->arena, topic->name), partition}, on_answered, request};
    verified_txn->all = verifications;
    verified_txn->next = verifications->first;
    calls_add(request->shard, &verifications->looks, &verified_txn->look, topic, partition);
    return verifications->first = verified_txn;
}

static void look_on_owner(struct partition_call *call, struct shard *owner)
{
    struct txn_verification *verified_txn = CONTAINER_OF(call, struct txn_verification, look);
    const struct partition *partition = partition_find(owner, call->id);

    verified_txn->is_open =
        partition_check(partition, -1) == KAFKA_NONE &&
        log_open_epoch(partition->log, verified_txn->txn_rpc.marker.txn.producer_id) >= 0;
    partition_call_finish(call);
}

void txn_verifications_look(struct txn_verifications *verifications, struct request *request)
{
    if (verifications->first != NULL)
        calls_send_each(&verifications->looks, request, look_on_owner);
}

void txn_verifications_ask(struct txn_verifications *verifications, struct request *request,
                           struct slice transactional_id)
{
    if (verifications->first == NULL)
        return;

    struct topic_place place = state_place(request, TRANSACTIONS_TOPIC, transactional_id);

    for (struct txn_verification *verified_txn = verifications->first; verified_txn != NULL;
         verified_txn = verified_txn->next) {
        if (verified_txn->is_open)
            continue;
        if (place.topic == NULL) {
            take_answer(verified_txn, KAFKA_COORDINATOR_NOT_AVAILABLE);
            continue;
        }
        verified_txn->txn_rpc.to = (struct log_id){place.topic->id, place.index};
        verified_txn->txn_rpc.transactional_id = transactional_id;
        request->pending++;
        txn_rpc_send(request->shard, &verified_txn->txn_rpc);
    }
}
