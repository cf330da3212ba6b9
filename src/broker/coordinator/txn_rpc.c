/*
 * Routes a transaction RPC and, if this broker leads its partition, carries it out on the shard
 * that owns that partition.
 */
#include "millrace/broker/txn_rpc.h"

#include "internal.h"

enum { MARKER_TIMEOUT_MS = 2000 };

/* What an RPC needs while it is with the partition's owner. */
struct txn_rpc_work {
    struct txn_rpc *rpc;
    struct coordinator_call call;

    struct partition_append append;
    byte_vector batch;
};

static void on_returned(struct message *message, struct loop *loop)
{
    struct txn_rpc *rpc = CONTAINER_OF(message, struct txn_rpc, message);

    (void)loop;
    rpc->done(rpc);
}

void txn_rpc_finish(struct shard *shard, struct txn_rpc *rpc, enum kafka_error error)
{
    rpc->error = error;
    rpc->message.run = on_returned;
    loop_send(shard->loop, rpc->sender_shard->loop, &rpc->message);
}

static void end_work(struct txn_rpc_work *work, enum kafka_error error)
{
    txn_rpc_finish(work->rpc->owner_shard, work->rpc, error);
    VECTOR_FREE(&work->batch);
    free(work);
}

static void on_answered(struct coordinator_call *call)
{
    struct txn_rpc_work *work = CONTAINER_OF(call, struct txn_rpc_work, call);

    if (call->kind == COORDINATOR_CALL_TXN && call->error == KAFKA_NONE)
        work->rpc->txn = call->txn.result;
    end_work(work, call->error);
}

static void on_appended(struct partition_append *append)
{
    end_work(CONTAINER_OF(append, struct txn_rpc_work, append), append->error);
}

static void on_arrived(struct message *message, struct loop *loop)
{
    struct txn_rpc *rpc = CONTAINER_OF(message, struct txn_rpc, message);
    const struct partition *partition = partition_find(rpc->owner_shard, rpc->to);
    struct txn_rpc_work *work = NEW(struct txn_rpc_work);
    struct marker marker = {.txn = rpc->txn, .commits = rpc->commits};

    work->rpc = rpc;
    if (rpc->kind == TXN_RPC_VERIFY) {
        work->call = (struct coordinator_call){
            .kind = COORDINATOR_CALL_TXN,
            .txn = {.kind = TXN_VERIFY_PARTITION,
                    .transactional_id = rpc->transactional_id,
                    .producer_id = rpc->txn.producer_id,
                    .epoch = rpc->txn.epoch,
                    .verify = rpc->partition},
            .done = on_answered,
        };
        coordinator_serve(rpc->owner_shard, rpc->to, &work->call);
    } else if (partition != NULL && topic_name_is_internal(partition->topic)) {
        /* The groups must apply this marker, in its order among their own records. */
        work->call = (struct coordinator_call){
            .kind = COORDINATOR_CALL_MARKER, .marker = marker, .done = on_answered};
        coordinator_serve(rpc->owner_shard, rpc->to, &work->call);
    } else {
        marker_build(&marker, loop_wall_ms(loop), &work->batch);
        work->append = (struct partition_append){.id = rpc->to,
                                                 .batch = work->batch.items,
                                                 .timeout_ms = MARKER_TIMEOUT_MS,
                                                 .done = on_appended,
                                                 .is_own = true,
                                                 .own_bytes = work->batch.count};
        partition_append(rpc->owner_shard, &work->append);
    }
}

static const struct topic_partition *find_partition(const struct shard *shard, struct log_id id)
{
    const struct topic *topic = image_find_id(shard->image, id.topic_id);

    return topic_has_partition(topic, id.partition) ? &topic->partitions[id.partition] : NULL;
}

void txn_rpc_run_here(struct shard *shard, struct txn_rpc *rpc)
{
    const struct topic *topic = image_find_id(shard->image, rpc->to.topic_id);
    int32_t owner = topic_has_partition(topic, rpc->to.partition)
                        ? shard_owner_of(shard, topic, rpc->to.partition)
                        : NO_SHARD;

    CHECK(loop_is_current(shard->loop));
    rpc->sender_shard = shard;
    if (owner == NO_SHARD || shard_is_quiescing(shard)) {
        txn_rpc_finish(shard, rpc, KAFKA_NOT_LEADER_OR_FOLLOWER);
        return;
    }
    rpc->owner_shard = shard->node->shards[owner];
    rpc->message.run = on_arrived;
    loop_send(shard->loop, rpc->owner_shard->loop, &rpc->message);
}

void txn_rpc_send(struct shard *shard, struct txn_rpc *rpc)
{
    const struct topic_partition *partition = find_partition(shard, rpc->to);
    int32_t leader =
        partition != NULL && partition->state != NULL ? partition->state->leader : NO_BROKER;

    CHECK(loop_is_current(shard->loop));
    rpc->sender_shard = shard;
    /* Without a leader, or during a stop, the local path gives the error. */
    if (leader == NO_BROKER || leader == shard->node->id || shard_is_quiescing(shard))
        txn_rpc_run_here(shard, rpc);
    else
        txn_rpc_sender_take(shard, leader, rpc);
}
