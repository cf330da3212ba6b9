/*
 * Appends the state machines' records to the coordinator's partition, in order, and finishes each
 * call once every record before it is committed. Records that are made while an append is in flight
 * form the next one, so busy groups share their flushes.
 *
 * The machines cannot be rolled back. So a write that fails is retried for as long as the
 * coordinator is open, and calls are refused meanwhile.
 */
#include "internal.h"
#include "millrace/base/logger.h"

enum { FULL_WRITE_BYTES = MIB, RETRY_MS = 1000, TIMEOUT_MS = 5000 };

bool state_writer_has_backlog(const struct state_writer *writer)
{
    /* There is a second write only if it was split off for being full. */
    return batch_queue_size(&writer->queued) >= FULL_WRITE_BYTES ||
           TAILQ_FIRST(&writer->writes) != TAILQ_LAST(&writer->writes, state_write_list);
}

bool state_writer_is_idle(const struct state_writer *writer)
{
    return batch_queue_size(&writer->queued) == 0 && TAILQ_EMPTY(&writer->writes);
}

void state_writer_hold(struct coordinator *coordinator, struct coordinator_call_list *calls)
{
    struct state_writer *writer = &coordinator->writer;

    if (coordinator->partition == NULL) {
        coordinator_calls_finish(calls, KAFKA_NOT_COORDINATOR);
    } else if (writer->is_failing) {
        coordinator_calls_finish(calls, KAFKA_COORDINATOR_NOT_AVAILABLE);
    } else if (batch_queue_size(&writer->queued) > 0) {
        TAILQ_CONCAT(&writer->queued_calls, calls, link);
        loop_defer(coordinator->shard->loop, &writer->advance);
    } else if (!TAILQ_EMPTY(&writer->writes)) {
        struct state_write *last = TAILQ_LAST(&writer->writes, state_write_list);

        TAILQ_CONCAT(&last->calls, calls, link);
    } else {
        coordinator_calls_finish(calls, KAFKA_NONE);
    }
}

void state_writer_fail_calls(struct state_writer *writer, enum kafka_error error)
{
    struct state_write *write;

    TAILQ_FOREACH(write, &writer->writes, link)
        coordinator_calls_finish(&write->calls, error);
    coordinator_calls_finish(&writer->queued_calls, error);
}

static void take_queued(struct state_writer *writer)
{
    struct state_write *write = NEW(struct state_write);

    batch_queue_seal(&writer->queued);
    write->batches = writer->queued.sealed;
    writer->queued.sealed = (byte_vector){0};
    TAILQ_INIT(&write->calls);
    TAILQ_CONCAT(&write->calls, &writer->queued_calls, link);
    TAILQ_INSERT_TAIL(&writer->writes, write, link);
}

void state_writer_split(struct coordinator *coordinator)
{
    struct state_writer *writer = &coordinator->writer;

    if (writer->queued.sealed.count < FULL_WRITE_BYTES)
        return;
    take_queued(writer);
    loop_defer(coordinator->shard->loop, &writer->advance);
}

static void free_first_write(struct state_writer *writer)
{
    struct state_write *write = TAILQ_FIRST(&writer->writes);

    CHECK(TAILQ_EMPTY(&write->calls));
    TAILQ_REMOVE(&writer->writes, write, link);
    VECTOR_FREE(&write->batches);
    free(write);
}

static void on_appended(struct partition_append *append)
{
    struct coordinator *coordinator = CONTAINER_OF(append, struct coordinator, writer.append);
    struct state_writer *writer = &coordinator->writer;

    writer->is_appending = false;
    if (coordinator->partition == NULL) {
        coordinator_free_if_closed(coordinator);
        return;
    }
    loop_defer(coordinator->shard->loop, &writer->advance);
    if (append->error == KAFKA_NONE) {
        writer->is_failing = false;
        coordinator_calls_finish(&TAILQ_FIRST(&writer->writes)->calls, KAFKA_NONE);
        free_first_write(writer);
        return;
    }
    if (!writer->is_failing)
        logger_warn_limited("cannot write to %s-%d, so its %s are at a standstill: %s",
                            coordinator->kind->topic, coordinator->id.partition,
                            coordinator->kind->subjects,
                            append->message ?: kafka_error_name(append->error));
    writer->is_failing = true;
    state_writer_fail_calls(writer, KAFKA_COORDINATOR_NOT_AVAILABLE);
    timer_start(coordinator->shard->loop, &writer->retry, RETRY_MS);
}

static void append_first_write(struct coordinator *coordinator)
{
    struct state_writer *writer = &coordinator->writer;
    const byte_vector *batches = &TAILQ_FIRST(&writer->writes)->batches;
    /*
     * If the last try failed with its batches already in the log, this one only waits for them.
     * Appending them again could put a transaction's offsets after its own marker.
     */
    bool has_landed = writer->is_failing && writer->append.has_landed;

    writer->is_appending = true;
    writer->append = (struct partition_append){
        .id = coordinator->id,
        .batch = batches->items,
        .timeout_ms = TIMEOUT_MS,
        .names_epoch = true,
        .leader_epoch = coordinator->partition->leader_epoch,
        .done = on_appended,
        .is_own = true,
        .own_bytes = has_landed ? 0 : batches->count,
        .has_landed = has_landed,
    };
    partition_append(coordinator->shard, &writer->append);
}

static void advance(struct task *task)
{
    struct coordinator *coordinator = CONTAINER_OF(task, struct coordinator, writer.advance);
    struct state_writer *writer = &coordinator->writer;

    if (coordinator->state != COORDINATOR_READY)
        return;
    if (!writer->is_appending && !timer_is_running(&writer->retry)) {
        /* A busy coordinator is still adding records. Its end defers this task again. */
        if (TAILQ_EMPTY(&writer->writes) && batch_queue_size(&writer->queued) > 0 &&
            !coordinator->is_busy)
            take_queued(writer);
        if (!TAILQ_EMPTY(&writer->writes))
            append_first_write(coordinator);
    }
    operations_schedule(coordinator);
}

static void on_retry(struct timer *timer)
{
    advance(&CONTAINER_OF(timer, struct state_writer, retry)->advance);
}

void state_writer_init(struct state_writer *writer)
{
    TAILQ_INIT(&writer->queued_calls);
    TAILQ_INIT(&writer->writes);
    writer->advance.run = advance;
    writer->retry.fire = on_retry;
}

void state_writer_free(struct coordinator *coordinator)
{
    struct state_writer *writer = &coordinator->writer;

    CHECK(!writer->is_appending && TAILQ_EMPTY(&writer->queued_calls));
    timer_stop(coordinator->shard->loop, &writer->retry);
    loop_cancel(coordinator->shard->loop, &writer->advance);
    batch_queue_free(&writer->queued);
    while (!TAILQ_EMPTY(&writer->writes))
        free_first_write(writer);
}
