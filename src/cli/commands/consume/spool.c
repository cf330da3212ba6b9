#include "consume.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

enum { FLUSH_BYTES = 64 * KIB, FLUSH_RECORDS = 1024, POLL_MS = 100 };

void spool_add(struct spool *spool, rd_kafka_message_t *message)
{
    VECTOR_PUSH(&spool->records, (struct spooled){message, spool->bytes.count});
    if (spool->bytes.count >= FLUSH_BYTES || spool->records.count >= FLUSH_RECORDS)
        spool_flush(spool);
}

/* Returns how many bytes went out. */
static size_t write_out(struct spool *spool)
{
    size_t done = 0;

    while (done < spool->bytes.count && spool->failure == 0) {
        if (tool_interrupts() > 0) {
            spool->failure = EINTR;
            break;
        }

        ssize_t size = write(STDOUT_FILENO, spool->bytes.items + done, spool->bytes.count - done);

        if (size >= 0)
            done += size;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){STDOUT_FILENO, POLLOUT}, 1, POLL_MS);
        else if (errno != EINTR)
            spool->failure = errno;
    }
    return done;
}

void spool_flush(struct spool *spool)
{
    bool stopped_before = spool->failure != 0;
    size_t done = write_out(spool);

    VECTOR_EACH(record, &spool->records) {
        rd_kafka_message_t *message = record->message;

        if (record->end <= done && !stopped_before) {
            spool->written++;
            /* This fails only for a partition that was taken away, whose next owner repeats it. */
            if (spool->commits)
                rd_kafka_offset_store(message->rkt, message->partition, message->offset);
        }
        rd_kafka_message_destroy(message);
    }
    spool->records.count = 0;
    spool->bytes.count = 0;
}

void spool_free(struct spool *spool)
{
    CHECK(spool->records.count == 0);
    VECTOR_FREE(&spool->records);
    VECTOR_FREE(&spool->bytes);
}
