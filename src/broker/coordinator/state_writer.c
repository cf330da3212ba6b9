#include "internal.h"
#include "millrace/base/logger.h"

enum { CROWDED_BYTES = MIB, RETRY_MS = 1000, TIMEOUT_MS = 5000 };

bool state_writer_is_crowded(const struct state_writer *writer)
{
    return batch_queue_size(&writer->queued) >= CROWDED_BYTES;
}

void state_writer_hold(struct coordinator *coordinator, struct group_call_list *calls)
{
    struct state_writer *writer = &coordinator->writer;

    if (writer->failing) {
        coordinator_answer(calls, KAFKA_COORDINATOR_NOT_AVAILABLE);
    } else if (batch_queue_size(&writer->queued) > 0) {
        TAILQ_CONCAT(&writer->queued_calls, calls, link);
        loop_defer(coordinator->shard->loop, &writer->advance);
    } else if (writer->writing.count > 0) {
        TAILQ_CONCAT(&writer->writing_calls, calls, link);
    } else {
        coordinator_answer(calls, KAFKA_NONE);
    }
}

static void fail(struct coordinator *coordinator)
{
    struct state_writer *writer = &coordinator->writer;

    if (!writer->failing)
        logger_warn_limited("cannot write to %s-%d, so its %s are at a standstill: %s",
                            coordinator->kind->topic, coordinator->id.partition,
                            coordinator->kind->subjects,
                            writer->append.message ?: kafka_error_name(writer->append.error));
    writer->failing = true;
    coordinator_answer(&writer->writing_calls, KAFKA_COORDINATOR_NOT_AVAILABLE);
    coordinator_answer(&writer->queued_calls, KAFKA_COORDINATOR_NOT_AVAILABLE);
    timer_start(coordinator->shard->loop, &writer->retry, RETRY_MS);
}

static void on_appended(struct partition_append *append)
{
    struct coordinator *coordinator = CONTAINER_OF(append, struct coordinator, writer.append);
    struct state_writer *writer = &coordinator->writer;

    writer->busy = false;
    if (coordinator->partition == NULL) {
        loop_defer(coordinator->shard->loop, &coordinator->free);
        return;
    }
    loop_defer(coordinator->shard->loop, &writer->advance);
    if (append->error != KAFKA_NONE) {
        fail(coordinator);
        return;
    }
    writer->failing = false;
    VECTOR_FREE(&writer->writing);
    coordinator_answer(&writer->writing_calls, KAFKA_NONE);
}

static void take_queued(struct state_writer *writer)
{
    batch_queue_seal(&writer->queued);
    writer->writing = writer->queued.sealed;
    writer->append.has_landed = false;
    writer->queued = (struct batch_queue){0};
    TAILQ_CONCAT(&writer->writing_calls, &writer->queued_calls, link);
}

static void write_next(struct coordinator *coordinator)
{
    struct state_writer *writer = &coordinator->writer;

    if (writer->writing.count == 0)
        take_queued(writer);
    if (writer->writing.count == 0)
        return;

    /* Batches that are in the log are only waited for. A repeat could follow its own marker. */
    bool has_landed = writer->append.has_landed;

    writer->busy = true;
    writer->append = (struct partition_append){coordinator->id,
                                               writer->writing.items,
                                               TIMEOUT_MS,
                                               .names_epoch = true,
                                               .leader_epoch = coordinator->partition->leader_epoch,
                                               .done = on_appended,
                                               .is_own = true,
                                               .own_bytes = has_landed ? 0 : writer->writing.count,
                                               .has_landed = has_landed};
    partition_append(coordinator->shard, &writer->append);
}

static void advance(struct task *task)
{
    struct coordinator *coordinator = CONTAINER_OF(task, struct coordinator, writer.advance);

    if (coordinator->state != COORDINATOR_READY)
        return;
    if (!coordinator->writer.busy && !timer_is_running(&coordinator->writer.retry))
        write_next(coordinator);
    coordinator_catch_up(coordinator);
}

static void on_retry(struct timer *timer)
{
    advance(&CONTAINER_OF(timer, struct state_writer, retry)->advance);
}

void state_writer_init(struct state_writer *writer)
{
    TAILQ_INIT(&writer->queued_calls);
    TAILQ_INIT(&writer->writing_calls);
    writer->advance.run = advance;
    writer->retry.fire = on_retry;
}

void state_writer_free(struct state_writer *writer)
{
    batch_queue_free(&writer->queued);
    VECTOR_FREE(&writer->writing);
}
