/* A verification is a transaction RPC to the coordinator's partition, on any broker. */
#include "txn_verification.h"

#include "coordinator_calls.h"
#include "millrace/storage/transactions.h"

static void take_answer(struct txn_verification *verification, enum kafka_error error)
{
    /* Neither Produce nor TxnOffsetCommit has PRODUCER_FENCED among its errors. */
    verification->error = error == KAFKA_PRODUCER_FENCED ? KAFKA_INVALID_PRODUCER_EPOCH : error;
    verification->is_in_doubt = error != KAFKA_NONE && error != KAFKA_PRODUCER_FENCED &&
                                error != KAFKA_INVALID_TXN_STATE &&
                                error != KAFKA_INVALID_PRODUCER_ID_MAPPING;
    verification->all->is_in_doubt |= verification->is_in_doubt;
    verification->verified = error == KAFKA_NONE ? &verification->rpc.txn : NULL;
}

static void on_answered(struct txn_rpc *rpc)
{
    take_answer(CONTAINER_OF(rpc, struct txn_verification, rpc), rpc->error);
    request_resume(rpc->owner);
}

struct txn_verification *txn_verifications_add(struct txn_verifications *verifications,
                                               struct request *request, const struct topic *topic,
                                               int32_t partition, struct txn_id txn)
{
    struct txn_verification *verification = ARENA_NEW(&request->arena, struct txn_verification, 1);

    verification->rpc = (struct txn_rpc){
        .kind = TXN_RPC_VERIFY,
        .txn = txn,
        .partition = {.topic = arena_copy(&request->arena, topic->name), .index = partition},
        .done = on_answered,
        .owner = request};
    verification->all = verifications;
    verification->next = verifications->first;
    calls_add(request->shard, &verifications->owner_calls, &verification->owner_call, topic,
              partition);
    return verifications->first = verification;
}

static void check_on_owner(struct partition_call *call, struct shard *owner)
{
    struct txn_verification *verification = CONTAINER_OF(call, struct txn_verification, owner_call);
    const struct partition *partition = partition_find(owner, call->id);

    verification->is_open = partition_check(partition, -1) == KAFKA_NONE &&
                            log_open_epoch(partition->log, verification->rpc.txn.producer_id) >= 0;
    partition_call_finish(call);
}

void txn_verifications_find_open(struct txn_verifications *verifications, struct request *request)
{
    if (verifications->first != NULL)
        calls_send_each(&verifications->owner_calls, request, check_on_owner);
}

void txn_verifications_ask(struct txn_verifications *verifications, struct request *request,
                           struct slice transactional_id)
{
    if (verifications->first == NULL)
        return;

    struct internal_partition location =
        request_locate_id(request, TRANSACTIONS_TOPIC, transactional_id);

    for (struct txn_verification *verification = verifications->first; verification != NULL;
         verification = verification->next) {
        if (verification->is_open)
            continue;
        if (location.topic == NULL) {
            take_answer(verification, KAFKA_COORDINATOR_NOT_AVAILABLE);
            continue;
        }
        verification->rpc.to =
            (struct log_id){.topic_id = location.topic->id, .partition = location.index};
        verification->rpc.transactional_id = transactional_id;
        request->pending++;
        txn_rpc_send(request->shard, &verification->rpc);
    }
}
