/* A coordinator's life cycle, and the checks and answers that all of its calls have in common. */
#include "internal.h"

void coordinator_call_finish(struct coordinator_call *call, enum kafka_error error)
{
    if (error != KAFKA_NONE)
        call->error = error;
    call->coordinator = NULL;
    call->queue = NULL;
    call->done(call);
}

void coordinator_calls_finish(struct coordinator_call_list *calls, enum kafka_error error)
{
    struct coordinator_call *call;

    while ((call = TAILQ_FIRST(calls)) != NULL) {
        TAILQ_REMOVE(calls, call, link);
        coordinator_call_finish(call, error);
    }
}

int64_t coordinator_call_allowance_bytes(const struct coordinator_call *call)
{
    return call->allowance_bytes != NULL ? atomic_load(call->allowance_bytes) : INT64_MAX;
}

void coordinator_answer(struct coordinator *coordinator, struct coordinator_call *call)
{
    int64_t size_bytes = call->kind == COORDINATOR_CALL_GROUP
                             ? group_call_needed_bytes(&call->group)
                             : (int64_t)call->arena.heap_bytes;

    CHECK(coordinator->is_busy && call->queue == NULL);
    CHECK(size_bytes == 0 || call->allowance_bytes != NULL);
    /* The request will start over, so an answer that overdraws its allowance is freed at once. */
    if (size_bytes > 0 && atomic_fetch_sub(call->allowance_bytes, size_bytes) < size_bytes)
        arena_free(&call->arena);
    TAILQ_INSERT_TAIL(&coordinator->answered, call, link);
}

void coordinator_serve_or_refuse(struct coordinator *coordinator, struct coordinator_call *call)
{
    CHECK(coordinator->is_busy && coordinator->state != COORDINATOR_LOADING);
    if (coordinator_call_allowance_bytes(call) < 0) {
        /* The client never sees this error, because its request starts over. */
        coordinator_call_finish(call, KAFKA_COORDINATOR_LOAD_IN_PROGRESS);
    } else if (coordinator->state == COORDINATOR_UNAVAILABLE ||
               log_is_offline(coordinator->partition->log)) {
        call->problem = "the partition that stores it is offline";
        coordinator_call_finish(call, KAFKA_COORDINATOR_NOT_AVAILABLE);
    } else if (coordinator->writer.is_failing && !coordinator_call_is_heartbeat(call)) {
        call->problem = "the partition that stores it cannot be written";
        coordinator_call_finish(call, KAFKA_COORDINATOR_NOT_AVAILABLE);
    } else {
        coordinator->kind->serve(coordinator, call);
    }
}

void coordinator_serve(struct shard *shard, struct log_id id, struct coordinator_call *call)
{
    CHECK(loop_is_current(shard->loop));

    const struct partition *partition = partition_find(shard, id);
    struct coordinator *coordinator =
        partition != NULL && !partition->is_isolated ? partition_coordinator(partition) : NULL;
    const struct coordinator_kind *kind =
        call->kind == COORDINATOR_CALL_TXN ? &txn_coordinator_kind : &group_coordinator_kind;

    if (coordinator == NULL || coordinator->kind != kind)
        coordinator_call_finish(call, KAFKA_NOT_COORDINATOR);
    else if (!leader_knows_high_watermark(partition->leader))
        /* The load cannot begin before the followers have fetched, which may take long. */
        coordinator_call_finish(call, KAFKA_COORDINATOR_LOAD_IN_PROGRESS);
    else
        operations_submit_call(coordinator, call);
}

static void free_if_idle(struct task *task)
{
    struct coordinator *coordinator = CONTAINER_OF(task, struct coordinator, free);

    if (coordinator->writer.is_appending || coordinator->loader.is_reading ||
        coordinator->marker_sender_count > 0 || !operations_stop(coordinator))
        return;
    CHECK(coordinator->groups == NULL && coordinator->txns == NULL && coordinator->size_bytes == 0);
    timer_stop(coordinator->shard->loop, &coordinator->loader.next);
    state_writer_free(coordinator);
    TAILQ_REMOVE(&coordinators_of(coordinator->shard)->all, coordinator, link);
    free(coordinator);
}

void coordinator_free_if_closed(struct coordinator *coordinator)
{
    if (coordinator->partition == NULL)
        loop_defer(coordinator->shard->loop, &coordinator->free);
}

static void unload(struct coordinator_operation *operation)
{
    struct coordinator *coordinator = CONTAINER_OF(operation, struct coordinator, unload);

    coordinator->kind->unload(coordinator);
}

void coordinator_open(struct partition *partition)
{
    struct shard *shard = partition->shard;
    struct coordinator *coordinator = NEW(struct coordinator);
    bool is_of_groups = slice_equal(partition->topic, slice_of_text(OFFSETS_TOPIC));

    CHECK(loop_is_current(shard->loop));
    coordinator->kind = is_of_groups ? &group_coordinator_kind : &txn_coordinator_kind;
    coordinator->shard = shard;
    coordinator->partition = partition;
    coordinator->id = partition->id;
    coordinator->unload.run = unload;
    coordinator->free.run = free_if_idle;
    partition_set_coordinator(partition, coordinator);
    TAILQ_INSERT_TAIL(&coordinators_of(shard)->all, coordinator, link);
    operations_init(coordinator);
    state_writer_init(&coordinator->writer);
    state_loader_start(coordinator);
}

/* Records that are not durable yet may be dropped, since no answer that reveals them has left. */
void coordinator_close(struct partition *partition)
{
    struct coordinator *coordinator = partition_coordinator(partition);

    CHECK(loop_is_current(coordinator->shard->loop));
    coordinator->state = COORDINATOR_UNAVAILABLE;
    coordinator->partition = NULL;
    partition_set_coordinator(partition, NULL);
    operations_refuse_queued_calls(coordinator);
    state_writer_fail_calls(&coordinator->writer, KAFKA_NOT_COORDINATOR);
    operations_run(coordinator, &coordinator->unload, coordinator->size_bytes);
}
