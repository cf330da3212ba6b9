#include "millrace/broker/txn_rpc.h"

#include "internal.h"

enum { MARKER_TIMEOUT_MS = 2000 };

/* What an errand needs while it is with the partition's owner. */
struct txn_rpc_work {
    struct txn_rpc *txn_rpc;
    struct coordinator_call call;
    struct txn_request question;
    struct partition_append append;
    byte_vector batch;
};

static void on_returned(struct message *message, struct loop *loop)
{
    struct txn_rpc *txn_rpc = CONTAINER_OF(message, struct txn_rpc, message);

    (void)loop;
    txn_rpc->done(txn_rpc);
}

void txn_rpc_finish(struct shard *shard, struct txn_rpc *txn_rpc, enum kafka_error error)
{
    txn_rpc->error = error;
    txn_rpc->message.run = on_returned;
    loop_send(shard->loop, txn_rpc->home->loop, &txn_rpc->message);
}

static void end_work(struct txn_rpc_work *work, enum kafka_error error)
{
    txn_rpc_finish(work->txn_rpc->away, work->txn_rpc, error);
    VECTOR_FREE(&work->batch);
    free(work);
}

static void on_answered(struct coordinator_call *call)
{
    end_work(CONTAINER_OF(call, struct txn_rpc_work, call), call->call.error);
}

static void on_appended(struct partition_append *append)
{
    end_work(CONTAINER_OF(append, struct txn_rpc_work, append), append->error);
}

static void on_arrived(struct message *message, struct loop *loop)
{
    struct txn_rpc *txn_rpc = CONTAINER_OF(message, struct txn_rpc, message);
    const struct partition *partition = partition_find(txn_rpc->away, txn_rpc->to);
    struct txn_rpc_work *work = NEW(struct txn_rpc_work);
    struct txn_id *txn = &txn_rpc->marker.txn;

    work->txn_rpc = txn_rpc;
    if (txn_rpc->kind == TXN_RPC_VERIFY) {
        work->question =
            (struct txn_request){txn->producer_id, txn->epoch, {&txn_rpc->partition, 1}};
        work->call =
            (struct coordinator_call){{NULL, txn_rpc->transactional_id, &work->question, txn},
                                      .done = on_answered,
                                      txn_verify_partition};
        coordinator_serve(txn_rpc->away, txn_rpc->to, &work->call);
    } else if (partition != NULL && topic_name_is_internal(partition->topic)) {
        work->call = (struct coordinator_call){.done = on_answered, .marker = &txn_rpc->marker};
        coordinator_serve(txn_rpc->away, txn_rpc->to, &work->call);
    } else {
        marker_build(&txn_rpc->marker, loop_wall_ms(loop), &work->batch);
        work->append = (struct partition_append){txn_rpc->to,       work->batch.items,
                                                 MARKER_TIMEOUT_MS, .done = on_appended,
                                                 .is_own = true,    .own_bytes = work->batch.count};
        partition_append(txn_rpc->away, &work->append);
    }
}

static const struct topic_partition *find_place(const struct shard *shard, struct log_id id)
{
    const struct topic *topic = image_find_id(shard->image, id.topic_id);

    return topic_has_partition(topic, id.partition) ? &topic->partitions[id.partition] : NULL;
}

void txn_rpc_run_here(struct shard *shard, struct txn_rpc *txn_rpc)
{
    const struct topic *topic = image_find_id(shard->image, txn_rpc->to.topic_id);
    int32_t owner = topic_has_partition(topic, txn_rpc->to.partition)
                        ? shard_owner_of(shard, topic, txn_rpc->to.partition)
                        : NO_SHARD;

    txn_rpc->home = shard;
    if (owner == NO_SHARD || shard_is_quiescing(shard)) {
        txn_rpc_finish(shard, txn_rpc, KAFKA_NOT_LEADER_OR_FOLLOWER);
        return;
    }
    txn_rpc->away = shard->node->shards[owner];
    txn_rpc->message.run = on_arrived;
    loop_send(shard->loop, txn_rpc->away->loop, &txn_rpc->message);
}

void txn_rpc_send(struct shard *shard, struct txn_rpc *txn_rpc)
{
    const struct topic_partition *place = find_place(shard, txn_rpc->to);
    int32_t leader = place != NULL && place->state != NULL ? place->state->leader : NO_BROKER;

    txn_rpc->home = shard;
    if (leader == NO_BROKER || leader == shard->node->id || shard_is_quiescing(shard))
        txn_rpc_run_here(shard, txn_rpc);
    else
        txn_rpc_sender_take(shard, leader, txn_rpc);
}
