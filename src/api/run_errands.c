#include "access.h"
#include "handlers.h"
#include "millrace/broker/errand.h"

struct run_errands {
    struct run_errands_request in;
    struct run_errands_response out;
    struct errand *errands;
};

static void on_done(struct errand *errand)
{
    struct run_errands *run = request_state(errand->owner);

    run->out.results.items[errand - run->errands] =
        (struct run_errands_response_result){(int16_t)errand->error, errand->marker.txn.serial};
    request_resume(errand->owner);
}

static enum step start(struct request *request)
{
    struct run_errands *run = request_state(request);

    run->out.results =
        run_errands_response_result_array_create(&request->arena, run->in.errands.count);
    if (request_find_peer(request, run->in.replica_id, run->in.replica_secret) == NULL) {
        request_warn(request, "it asks as broker %d, and has not shown that it is",
                     run->in.replica_id);
        VECTOR_EACH(result, &run->out.results)
            result->error_code = KAFKA_CLUSTER_AUTHORIZATION_FAILED;
        return STEP_REPLY;
    }
    /* The requests that fill this broker's memory may be waiting for the other's errands. */
    exchange_trust(&request->exchange);
    run->errands = ARENA_NEW(&request->arena, struct errand, run->in.errands.count);
    VECTOR_EACH(in, &run->in.errands) {
        struct errand *errand = &run->errands[in - run->in.errands.items];

        *errand = (struct errand){in->kind == ERRAND_VOUCH ? ERRAND_VOUCH : ERRAND_MARK,
                                  {in->to_topic_id, in->to_partition},
                                  {{in->producer_id, in->producer_epoch, in->serial}, in->commits},
                                  in->transactional_id,
                                  {in->topic, in->partition},
                                  on_done,
                                  request};
        request->pending++;
        errand_run_here(request->shard, errand);
    }
    return STEP_NEXT;
}

const struct handler run_errands_handler = {HANDLER(run_errands, start, step_reply)};
