#include "api/support/access.h"
#include "handlers.h"
#include "millrace/broker/txn_rpc.h"

struct run_txn_rpcs {
    struct run_txn_rpcs_request in;
    struct run_txn_rpcs_response out;
    struct txn_rpc *txn_rpcs;
};

static void on_done(struct txn_rpc *txn_rpc)
{
    struct run_txn_rpcs *run = request_state(txn_rpc->owner);

    run->out.results.items[txn_rpc - run->txn_rpcs] =
        (struct run_txn_rpcs_response_result){(int16_t)txn_rpc->error, txn_rpc->marker.txn.serial};
    request_resume(txn_rpc->owner);
}

static enum step start(struct request *request)
{
    struct run_txn_rpcs *run = request_state(request);

    run->out.results =
        run_txn_rpcs_response_result_array_create(&request->arena, run->in.txn_rpcs.count);
    if (request_find_peer(request, run->in.replica_id, run->in.replica_secret) == NULL) {
        request_warn(request, "it asks as broker %d, and has not shown that it is",
                     run->in.replica_id);
        VECTOR_EACH(result, &run->out.results)
            result->error_code = KAFKA_CLUSTER_AUTHORIZATION_FAILED;
        return STEP_REPLY;
    }
    /* The requests that fill this broker's memory may be waiting for the other's errands. */
    exchange_trust(&request->exchange);
    run->txn_rpcs = ARENA_NEW(&request->arena, struct txn_rpc, run->in.txn_rpcs.count);
    VECTOR_EACH(in, &run->in.txn_rpcs) {
        struct txn_rpc *txn_rpc = &run->txn_rpcs[in - run->in.txn_rpcs.items];

        *txn_rpc =
            (struct txn_rpc){in->kind == TXN_RPC_VERIFY ? TXN_RPC_VERIFY : TXN_RPC_WRITE_MARKER,
                             {in->to_topic_id, in->to_partition},
                             {{in->producer_id, in->producer_epoch, in->serial}, in->commits},
                             in->transactional_id,
                             {in->topic, in->partition},
                             on_done,
                             request};
        request->pending++;
        txn_rpc_run_here(request->shard, txn_rpc);
    }
    return STEP_NEXT;
}

const struct handler run_txn_rpcs_handler = {HANDLER(run_txn_rpcs, start, step_reply)};
