#include "internal.h"

void coordinator_answer(struct group_call_list *calls, enum kafka_error error)
{
    struct group_call *call;

    while ((call = TAILQ_FIRST(calls)) != NULL) {
        TAILQ_REMOVE(calls, call, link);
        if (error != KAFKA_NONE)
            call->error = error;
        coordinator_call_of(call)->queued_in = NULL;
        coordinator_call_of(call)->done(coordinator_call_of(call));
    }
}

/* An answer can be far larger than its request, so it is counted until that has collected it. */
void coordinator_answer_later(struct coordinator *coordinator, struct group_call_list *calls)
{
    struct group_call *call;

    TAILQ_FOREACH(call, calls, link) {
        atomic_llong *allowance_bytes = coordinator_call_of(call)->allowance_bytes;
        int64_t size_bytes = (int64_t)call->arena.heap_bytes;

        if (size_bytes > 0 && allowance_bytes != NULL) {
            if (atomic_fetch_sub(allowance_bytes, size_bytes) < size_bytes)
                arena_free(&call->arena);
        } else if (size_bytes > 0) {
            coordinator_call_of(call)->charged_to =
                &shard_broker(coordinator->shard)->group_answer_bytes;
            atomic_fetch_add(coordinator_call_of(call)->charged_to, size_bytes);
        }
    }
    state_writer_hold(coordinator, calls);
}

void coordinator_collect(struct coordinator_call *call, struct arena *arena)
{
    if (call->charged_to != NULL)
        atomic_fetch_sub(call->charged_to, (int64_t)call->call.arena.heap_bytes);
    arena_adopt(arena, &call->call.arena);
}

static void refuse(struct coordinator_call *call, enum kafka_error error, const char *problem)
{
    call->call.error = error;
    call->call.problem = problem;
    call->done(call);
}

static void serve_or_refuse(struct coordinator *coordinator, struct coordinator_call *call)
{
    const struct broker *broker = shard_broker(coordinator->shard);

    if (call->allowance_bytes != NULL && atomic_load(call->allowance_bytes) < 0)
        refuse(call, KAFKA_COORDINATOR_LOAD_IN_PROGRESS, NULL);
    else if (coordinator->state == COORDINATOR_CLOSED ||
             log_is_offline(coordinator->partition->log))
        refuse(call, KAFKA_COORDINATOR_NOT_AVAILABLE, "the partition that stores it is offline");
    else if (!call->needs_no_disk && coordinator->writer.failing)
        refuse(call, KAFKA_COORDINATOR_NOT_AVAILABLE,
               "the partition that stores it cannot be written");
    else if (!call->needs_no_disk && atomic_load(&broker->group_answer_bytes) >
                                         broker->options.config->queued_max_reply_bytes)
        refuse(call, KAFKA_COORDINATOR_LOAD_IN_PROGRESS,
               "answers about groups fill queued.max.reply.bytes");
    else
        coordinator->kind->serve(coordinator, call);
}

static bool is_behind(const struct coordinator *coordinator)
{
    return coordinator->state == COORDINATOR_LOADING ||
           (state_writer_is_crowded(&coordinator->writer) && !coordinator->writer.failing);
}

void coordinator_serve(struct shard *shard, struct log_id id, struct coordinator_call *call)
{
    const struct partition *partition = partition_find(shard, id);
    struct coordinator *coordinator =
        partition != NULL && !partition->is_isolated ? partition_coordinator(partition) : NULL;

    if (coordinator != NULL && (coordinator->kind == &txn_kind) != (call->serve_txn != NULL))
        coordinator = NULL;
    if (coordinator == NULL || !leader_knows_high_watermark(partition->leader)) {
        refuse(call,
               coordinator == NULL ? KAFKA_NOT_COORDINATOR : KAFKA_COORDINATOR_LOAD_IN_PROGRESS,
               NULL);
        return;
    }

    bool must_wait = call->needs_no_disk
                         ? coordinator->state == COORDINATOR_LOADING
                         : is_behind(coordinator) || !TAILQ_EMPTY(&coordinator->waiting);

    if (must_wait) {
        call->queued_in = coordinator;
        TAILQ_INSERT_TAIL(&coordinator->waiting, &call->call, link);
    } else {
        serve_or_refuse(coordinator, call);
    }
}

void coordinator_catch_up(struct coordinator *coordinator)
{
    struct group_call *call;

    while (!is_behind(coordinator) && (call = TAILQ_FIRST(&coordinator->waiting)) != NULL) {
        TAILQ_REMOVE(&coordinator->waiting, call, link);
        coordinator_call_of(call)->queued_in = NULL;
        serve_or_refuse(coordinator, coordinator_call_of(call));
    }
}

void coordinator_withdraw(struct coordinator_call *call)
{
    if (call->queued_in != NULL)
        TAILQ_REMOVE(&call->queued_in->waiting, &call->call, link);
    else if (!group_withdraw(&call->call))
        return;
    call->queued_in = NULL;
    refuse(call, KAFKA_COORDINATOR_NOT_AVAILABLE, NULL);
}

void coordinator_finish_loading(struct coordinator *coordinator, bool loaded)
{
    coordinator->state = loaded ? COORDINATOR_READY : COORDINATOR_CLOSED;
    (loaded ? coordinator->kind->resume : coordinator->kind->drop_all)(coordinator);
    coordinator_catch_up(coordinator);
}

/* Deferred by whatever ends an operation of a coordinator that has been closed. */
static void free_if_idle(struct task *task)
{
    struct coordinator *coordinator = CONTAINER_OF(task, struct coordinator, free);
    struct loop *loop = coordinator->shard->loop;

    if (coordinator->writer.busy || coordinator->loader.busy || coordinator->marking_count > 0)
        return;
    timer_stop(loop, &coordinator->loader.next);
    timer_stop(loop, &coordinator->writer.retry);
    loop_cancel(loop, &coordinator->writer.advance);
    state_writer_free(&coordinator->writer);
    TAILQ_REMOVE(&coordinators_of(coordinator->shard)->all, coordinator, link);
    free(coordinator);
}

void coordinator_open(struct partition *partition)
{
    struct coordinator *coordinator = NEW(struct coordinator);

    partition_set_coordinator(partition, coordinator);
    coordinator->kind =
        slice_equal(partition->topic, slice_of_text(OFFSETS_TOPIC)) ? &group_kind : &txn_kind;
    coordinator->shard = partition->shard;
    coordinator->partition = partition;
    coordinator->id = partition->id;
    coordinator->free.run = free_if_idle;
    TAILQ_INIT(&coordinator->waiting);
    TAILQ_INSERT_TAIL(&coordinators_of(partition->shard)->all, coordinator, link);
    state_writer_init(&coordinator->writer);
    state_loader_start(coordinator);
}

/* Whatever is not written yet was promised to no one. */
void coordinator_close(struct partition *partition)
{
    struct coordinator *coordinator = partition_coordinator(partition);

    coordinator->kind->drop_all(coordinator);
    TAILQ_CONCAT(&coordinator->waiting, &coordinator->writer.writing_calls, link);
    TAILQ_CONCAT(&coordinator->waiting, &coordinator->writer.queued_calls, link);
    coordinator_answer(&coordinator->waiting, KAFKA_NOT_COORDINATOR);
    coordinator->state = COORDINATOR_CLOSED;
    coordinator->partition = NULL;
    partition_set_coordinator(partition, NULL);
    loop_defer(coordinator->shard->loop, &coordinator->free);
}
