#include "millrace/broker/errand.h"

#include "internal.h"

enum { MARKER_TIMEOUT_MS = 2000 };

/* What an errand needs while it is with the partition's owner. */
struct errand_work {
    struct errand *errand;
    struct coordinator_call call;
    struct txn_request question;
    struct partition_append append;
    byte_vector batch;
};

static void on_returned(struct message *message, struct loop *loop)
{
    struct errand *errand = CONTAINER_OF(message, struct errand, message);

    (void)loop;
    errand->done(errand);
}

void errand_finish(struct shard *shard, struct errand *errand, enum kafka_error error)
{
    errand->error = error;
    errand->message.run = on_returned;
    loop_send(shard->loop, errand->home->loop, &errand->message);
}

static void end_work(struct errand_work *work, enum kafka_error error)
{
    errand_finish(work->errand->away, work->errand, error);
    VECTOR_FREE(&work->batch);
    free(work);
}

static void on_answered(struct coordinator_call *call)
{
    end_work(CONTAINER_OF(call, struct errand_work, call), call->call.error);
}

static void on_appended(struct partition_append *append)
{
    end_work(CONTAINER_OF(append, struct errand_work, append), append->error);
}

static void on_arrived(struct message *message, struct loop *loop)
{
    struct errand *errand = CONTAINER_OF(message, struct errand, message);
    const struct partition *partition = partition_find(errand->away, errand->to);
    struct errand_work *work = NEW(struct errand_work);
    struct txn_id *txn = &errand->marker.txn;

    work->errand = errand;
    if (errand->kind == ERRAND_VOUCH) {
        work->question =
            (struct txn_request){txn->producer_id, txn->epoch, {&errand->partition, 1}};
        work->call = (struct coordinator_call){
            {NULL, errand->transactional_id, &work->question, txn}, .done = on_answered, txn_vouch};
        coordinator_serve(errand->away, errand->to, &work->call);
    } else if (partition != NULL && topic_name_is_internal(partition->topic)) {
        work->call = (struct coordinator_call){.done = on_answered, .marker = &errand->marker};
        coordinator_serve(errand->away, errand->to, &work->call);
    } else {
        marker_build(&errand->marker, loop_wall_ms(loop), &work->batch);
        work->append = (struct partition_append){errand->to,        work->batch.items,
                                                 MARKER_TIMEOUT_MS, .done = on_appended,
                                                 .is_own = true,    .own_bytes = work->batch.count};
        partition_append(errand->away, &work->append);
    }
}

static const struct topic_partition *find_place(const struct shard *shard, struct log_id id)
{
    const struct topic *topic = image_find_id(shard->image, id.topic_id);

    return topic_has_partition(topic, id.partition) ? &topic->partitions[id.partition] : NULL;
}

void errand_run_here(struct shard *shard, struct errand *errand)
{
    const struct topic_partition *place = find_place(shard, errand->to);

    errand->home = shard;
    if (place == NULL || place->shard == NO_SHARD || shard->quiesced != NULL) {
        errand_finish(shard, errand, KAFKA_NOT_LEADER_OR_FOLLOWER);
        return;
    }
    errand->away = shard->node->shards[place->shard];
    errand->message.run = on_arrived;
    loop_send(shard->loop, errand->away->loop, &errand->message);
}

void errand_send(struct shard *shard, struct errand *errand)
{
    const struct topic_partition *place = find_place(shard, errand->to);
    int32_t leader = place != NULL && place->state != NULL ? place->state->leader : NO_BROKER;

    errand->home = shard;
    if (leader == NO_BROKER || leader == shard->node->id || shard->quiesced != NULL)
        errand_run_here(shard, errand);
    else
        courier_take(shard, leader, errand);
}
