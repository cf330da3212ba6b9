/*
 * RunTxnRpcs, Millrace's own API by which another broker sends markers and verifications for the
 * partitions that this one leads. See millrace/broker/txn_rpc.h.
 */
#include "api/support/access.h"
#include "handlers.h"
#include "millrace/broker/txn_rpc.h"

struct run_txn_rpcs {
    struct run_txn_rpcs_request in;
    struct run_txn_rpcs_response out;
    struct txn_rpc *rpcs;
};

static void on_done(struct txn_rpc *rpc)
{
    struct run_txn_rpcs *run = request_state(rpc->owner);

    run->out.results.items[rpc - run->rpcs] = (struct run_txn_rpcs_response_result){
        .error_code = (int16_t)rpc->error, .serial = rpc->txn.serial};
    request_resume(rpc->owner);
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
    /*
     * This connection must never wait for memory. The requests that hold it may be waiting for the
     * other broker, while that one's are waiting for these answers.
     */
    exchange_trust(&request->exchange);
    run->rpcs = ARENA_NEW(&request->arena, struct txn_rpc, run->in.txn_rpcs.count);
    VECTOR_EACH(in, &run->in.txn_rpcs) {
        struct txn_rpc *rpc = &run->rpcs[in - run->in.txn_rpcs.items];

        *rpc = (struct txn_rpc){
            .kind = in->kind == TXN_RPC_VERIFY ? TXN_RPC_VERIFY : TXN_RPC_WRITE_MARKER,
            .to = {.topic_id = in->to_topic_id, .partition = in->to_partition},
            .txn = {.producer_id = in->producer_id,
                    .epoch = in->producer_epoch,
                    .serial = in->serial},
            .commits = in->commits,
            .transactional_id = in->transactional_id,
            .partition = {.topic = in->topic, .index = in->partition},
            .done = on_done,
            .owner = request,
        };
        request->pending++;
        txn_rpc_run_here(request->shard, rpc);
    }
    return STEP_NEXT;
}

const struct handler run_txn_rpcs_handler = {HANDLER(run_txn_rpcs, start, step_reply)};
