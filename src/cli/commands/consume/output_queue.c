/*
 * Writes with write(2) and not through stdio, so that it knows exactly which records have left the
 * process.
 */
#include "consume.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

enum { FLUSH_BYTES = 64 * KIB, FLUSH_RECORDS = 1024, POLL_MS = 100 };

void output_queue_add(struct output_queue *queue, rd_kafka_message_t *message)
{
    VECTOR_PUSH(&queue->records,
                (struct queued_record){.message = message, .end = queue->bytes.count});
    if (queue->bytes.count >= FLUSH_BYTES || queue->records.count >= FLUSH_RECORDS)
        output_queue_flush(queue);
}

/* Returns how many bytes went out. */
static size_t write_out(struct output_queue *queue)
{
    size_t done = 0;

    while (done < queue->bytes.count && queue->failure == 0) {
        if (tool_interrupts() > 0) {
            queue->failure = EINTR;
            break;
        }

        ssize_t size = write(STDOUT_FILENO, queue->bytes.items + done, queue->bytes.count - done);

        if (size >= 0)
            done += size;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, POLL_MS);
        else if (errno != EINTR)
            queue->failure = errno;
    }
    return done;
}

void output_queue_flush(struct output_queue *queue)
{
    bool stopped_before = queue->failure != 0;
    size_t done = write_out(queue);

    VECTOR_EACH(record, &queue->records) {
        rd_kafka_message_t *message = record->message;

        if (record->end <= done && !stopped_before) {
            queue->written++;
            /*
             * This fails only for a partition that was revoked, whose next owner reads the record
             * again.
             */
            if (queue->commits)
                rd_kafka_offset_store(message->rkt, message->partition, message->offset);
        }
        rd_kafka_message_destroy(message);
    }
    queue->records.count = 0;
    queue->bytes.count = 0;
}

void output_queue_free(struct output_queue *queue)
{
    CHECK(queue->records.count == 0);
    VECTOR_FREE(&queue->records);
    VECTOR_FREE(&queue->bytes);
}
