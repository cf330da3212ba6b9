/* Sends a transaction's marker to each of its partitions, once the decision is durable, until all
 * have it. */
#include "internal.h"
#include "millrace/base/logger.h"
#include "millrace/broker/txn_rpc.h"

enum { FIRST_PAUSE_MS = 10, LONGEST_PAUSE_MS = 500, WARN_AFTER_MS = 30 * 1000 };

struct marking {
    struct coordinator *coordinator;
    struct hosted_txn *hosted; /* NULL once it is abandoned */
    struct coordinator_call decision;
    bool is_decided;
    VECTOR(struct txn_rpc) txn_rpcs; /* those that have yet to succeed */
    size_t in_flight;
    struct timer pause;
    int64_t pause_ms;
    int64_t warn_ms;
};

static void end(struct marking *marking)
{
    struct coordinator *coordinator = marking->coordinator;

    timer_stop(coordinator->shard->loop, &marking->pause);
    VECTOR_FREE(&marking->txn_rpcs);
    free(marking);
    if (--coordinator->marking_count == 0 && coordinator->partition == NULL)
        loop_defer(coordinator->shard->loop, &coordinator->free);
}

static void try_later(struct marking *marking)
{
    marking->pause_ms = clamp(2 * marking->pause_ms, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    timer_start(marking->coordinator->shard->loop, &marking->pause, marking->pause_ms);
}

static void warn_if_stuck(struct marking *marking, const struct topic *topic,
                          const struct txn_rpc *txn_rpc)
{
    int64_t now_ms = loop_now_ms(marking->coordinator->shard->loop);

    if (now_ms < marking->warn_ms)
        return;
    marking->warn_ms = now_ms + WARN_AFTER_MS;
    logger_warn_limited("the transaction of \"%.*s\" cannot end until %.*s-%d takes its marker: %s",
                        SLICE_PRINT(txn_name(marking->hosted->txn)), SLICE_PRINT(topic->name),
                        txn_rpc->to.partition, kafka_error_name(txn_rpc->error));
}

/* A topic that has been deleted needs none. */
static void end_round(struct marking *marking)
{
    struct hosted_txn *hosted = marking->hosted;
    size_t kept = 0;

    VECTOR_EACH(txn_rpc, &marking->txn_rpcs) {
        const struct topic *topic =
            image_find_id(marking->coordinator->shard->image, txn_rpc->to.topic_id);

        if (txn_rpc->error == KAFKA_NONE || topic == NULL)
            continue;
        warn_if_stuck(marking, topic, txn_rpc);
        marking->txn_rpcs.items[kept++] = *txn_rpc;
    }
    if ((marking->txn_rpcs.count = kept) > 0) {
        try_later(marking);
        return;
    }
    end(marking);
    hosted_txn_complete(hosted);
}

static void on_txn_rpc_done(struct txn_rpc *txn_rpc)
{
    struct marking *marking = txn_rpc->owner;

    if (--marking->in_flight == 0)
        (marking->hosted != NULL ? end_round : end)(marking);
}

/* It may be called from within the writer, so the next step is left to the timer. */
static void on_decided(struct coordinator_call *call)
{
    struct marking *marking = CONTAINER_OF(call, struct marking, decision);

    marking->in_flight = 0;
    marking->is_decided = call->call.error == KAFKA_NONE;
    if (marking->hosted == NULL)
        end(marking);
    else if (marking->is_decided)
        timer_start(marking->coordinator->shard->loop, &marking->pause, 0);
    else
        try_later(marking);
}

static void await_decision(struct marking *marking)
{
    struct group_call_list calls = TAILQ_HEAD_INITIALIZER(calls);

    marking->in_flight = 1;
    marking->decision = (struct coordinator_call){.done = on_decided};
    TAILQ_INSERT_TAIL(&calls, &marking->decision.call, link);
    state_writer_hold(marking->coordinator, &calls);
}

static void begin_round(struct timer *timer)
{
    struct marking *marking = CONTAINER_OF(timer, struct marking, pause);

    if (!marking->is_decided) {
        await_decision(marking);
        return;
    }
    marking->in_flight = marking->txn_rpcs.count;
    VECTOR_EACH(txn_rpc, &marking->txn_rpcs)
        txn_rpc_send(marking->coordinator->shard, txn_rpc);
    if (marking->txn_rpcs.count == 0)
        end_round(marking);
}

void marking_begin(struct hosted_txn *hosted)
{
    struct shard *shard = hosted->coordinator->shard;
    struct marking *marking = hosted->marking = NEW(struct marking);

    *marking = (struct marking){hosted->coordinator, hosted, .pause.fire = begin_round,
                                .warn_ms = loop_now_ms(shard->loop) + WARN_AFTER_MS};
    hosted->coordinator->marking_count++;
    for (size_t i = 0; i < txn_partition_count(hosted->txn); i++) {
        struct txn_partition partition = txn_partition_at(hosted->txn, i);
        const struct topic *topic = image_find(shard->image, partition.topic);

        if (topic_has_partition(topic, partition.index))
            VECTOR_PUSH(&marking->txn_rpcs, (struct txn_rpc){TXN_RPC_WRITE_MARKER,
                                                             {topic->id, partition.index},
                                                             txn_marker(hosted->txn),
                                                             .done = on_txn_rpc_done,
                                                             marking});
    }
    await_decision(marking);
}

void marking_abandon(struct marking *marking)
{
    if (marking == NULL)
        return;
    marking->hosted = NULL;
    if (marking->in_flight == 0)
        end(marking);
}
