#include "coordinating.h"
#include "millrace/base/logger.h"

enum { CROWDED_BYTES = MIB, RETRY_MS = 1000, TIMEOUT_MS = 5000 };

bool offsets_writer_is_crowded(const struct offsets_writer *writer)
{
    return group_batches_size(&writer->queued) >= CROWDED_BYTES;
}

void offsets_writer_hold(struct coordinator *coordinator, struct group_call_list *calls)
{
    struct offsets_writer *writer = &coordinator->writer;

    if (writer->failing) {
        coordinator_answer(calls, KAFKA_COORDINATOR_NOT_AVAILABLE);
    } else if (group_batches_size(&writer->queued) > 0) {
        TAILQ_CONCAT(&writer->queued_calls, calls, link);
        loop_defer(coordinator->shard->loop, &writer->advance);
    } else if (writer->writing.count > 0) {
        TAILQ_CONCAT(&writer->writing_calls, calls, link);
    } else {
        coordinator_answer(calls, KAFKA_NONE);
    }
}

/* The batch may land yet, and then the retry repeats it, which changes nothing. */
static void fail(struct coordinator *coordinator)
{
    struct offsets_writer *writer = &coordinator->writer;

    if (!writer->failing)
        logger_warn_limited("cannot write to " OFFSETS_TOPIC
                            "-%d, so its groups can neither commit nor rebalance: %s",
                            coordinator->id.partition,
                            writer->append.message ?: kafka_error_name(writer->append.error));
    writer->failing = true;
    coordinator_answer(&writer->writing_calls, KAFKA_COORDINATOR_NOT_AVAILABLE);
    coordinator_answer(&writer->queued_calls, KAFKA_COORDINATOR_NOT_AVAILABLE);
    timer_start(coordinator->shard->loop, &writer->retry, RETRY_MS);
}

static void on_appended(struct partition_append *append)
{
    struct coordinator *coordinator = CONTAINER_OF(append, struct coordinator, writer.append);
    struct offsets_writer *writer = &coordinator->writer;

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
    writer->written_bytes += (size_t)batch_header_read(append->batch).size_bytes;
    if (writer->written_bytes < writer->writing.count)
        return;
    VECTOR_FREE(&writer->writing);
    coordinator_answer(&writer->writing_calls, KAFKA_NONE);
}

static void take_queued(struct offsets_writer *writer)
{
    group_batches_seal(&writer->queued);
    writer->writing = writer->queued.sealed;
    writer->written_bytes = 0;
    writer->queued = (struct group_batches){0};
    TAILQ_CONCAT(&writer->writing_calls, &writer->queued_calls, link);
}

static void write_next(struct coordinator *coordinator)
{
    struct offsets_writer *writer = &coordinator->writer;

    if (writer->writing.count == 0)
        take_queued(writer);
    if (writer->writing.count == 0)
        return;
    writer->busy = true;
    writer->append = (struct partition_append){coordinator->id,
                                               writer->writing.items + writer->written_bytes,
                                               TIMEOUT_MS,
                                               .done = on_appended,
                                               .leader_epoch = coordinator->partition->leader_epoch,
                                               .names_epoch = true};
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
    advance(&CONTAINER_OF(timer, struct offsets_writer, retry)->advance);
}

void offsets_writer_init(struct offsets_writer *writer)
{
    TAILQ_INIT(&writer->queued_calls);
    TAILQ_INIT(&writer->writing_calls);
    writer->advance.run = advance;
    writer->retry.fire = on_retry;
}

void offsets_writer_free(struct offsets_writer *writer)
{
    group_batches_free(&writer->queued);
    VECTOR_FREE(&writer->writing);
}
