/*
 * Starts a connection's receives and sends, on its shard.
 *
 * The kernel copies the bytes of every transfer that a turn of the loop starts before the next turn
 * begins. If a hundred connections each moved megabytes at once, all other clients would wait tens
 * of milliseconds for every step of a request. So a large transfer is cut into parts, and each part
 * is charged to its connection's share of the shard's time. Small transfers start at once.
 */
#include "connection.h"

enum {
    LARGE_BYTES = 128 * KIB,
    PART_BYTES = 2 * MIB,
    /* This is roughly how fast the kernel copies. */
    BYTES_PER_NS = 5,
    RECEIVE_PENALTY_MAX = 16,
};

static struct scheduler *scheduler_of(const struct connection *connection)
{
    return loop_scheduler(connection->server->loop);
}

static int64_t expected_receive_bytes(const struct connection *connection)
{
    return MIN((int64_t)connection->receive.capacity, connection->transfers.recent_receive_bytes);
}

/*
 * One consumer reads what all the producers write. With only one producer's share it would fall out
 * of the cache, and read from the disk at twice the cost. So while sends are waiting, the waiting
 * receives together get half as much time as one sender.
 */
static int receive_penalty(const struct server *server)
{
    return server->queued_sends > 0 ? MIN(2 * server->queued_receives, RECEIVE_PENALTY_MAX) : 1;
}

static void run_receive(struct sliced_task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, transfers.receive_task);

    scheduler_charge(scheduler_of(connection), expected_receive_bytes(connection) / BYTES_PER_NS,
                     receive_penalty(connection->server));
    connection->server->queued_receives--;
    connection->stream->receive(connection->stream, &connection->receive);
}

/*
 * How much a receive will bring is not known, so the connection's recent ones stand in for it. The
 * capacity is limited to a few times that guess. A client on a slow link therefore never queues,
 * and one that suddenly sends much cannot take long without being charged.
 */
void transfer_receive(struct connection *connection)
{
    struct transfers *transfers = &connection->transfers;
    int64_t most_bytes = clamp(4 * transfers->recent_receive_bytes, LARGE_BYTES, PART_BYTES);

    connection->receive.capacity = MIN(connection->receive.capacity, (size_t)most_bytes);
    if (expected_receive_bytes(connection) >= LARGE_BYTES) {
        connection->server->queued_receives++;
        scheduler_submit(scheduler_of(connection), &transfers->receive_task);
    } else {
        connection->stream->receive(connection->stream, &connection->receive);
    }
}

void transfer_note_received(struct connection *connection, int64_t size_bytes)
{
    int64_t *recent_bytes = &connection->transfers.recent_receive_bytes;

    /* It falls gradually, since the last part of a frame is short even on a fast link. */
    *recent_bytes = MAX(size_bytes, *recent_bytes / 2);
}

static void run_send(struct sliced_task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, transfers.send_task);
    struct transfers *transfers = &connection->transfers;

    scheduler_charge(scheduler_of(connection), transfers->part_bytes / BYTES_PER_NS, 1);
    connection->server->queued_sends--;
    connection->stream->send(connection->stream, &transfers->send);
}

/* Pieces of files count for nothing, because the kernel's own threads splice them. */
static void send_part(struct connection *connection, struct piece *first)
{
    struct transfers *transfers = &connection->transfers;
    struct piece *end = connection->pieces.items + connection->pieces.count, *next = first;
    int64_t size_bytes = 0;

    CHECK(first < end);
    for (; next < end && size_bytes < PART_BYTES; next++)
        size_bytes += next->buffer != NULL ? next->size_bytes : 0;
    transfers->rest = (struct piece){0};
    /* A piece is cut only if the rest is worth a send of its own. */
    if (size_bytes > PART_BYTES + LARGE_BYTES) {
        struct piece *last = next - 1;

        transfers->rest = *last;
        transfers->rest.size_bytes = size_bytes - PART_BYTES;
        last->size_bytes -= transfers->rest.size_bytes;
        transfers->rest.position += last->size_bytes;
        size_bytes -= transfers->rest.size_bytes;
    }
    transfers->part_bytes = size_bytes;
    transfers->send.pieces = first;
    transfers->send.piece_count = (size_t)(next - first);
    transfers->send.sent_bytes = 0;
    if (size_bytes >= LARGE_BYTES) {
        connection->server->queued_sends++;
        scheduler_submit(scheduler_of(connection), &transfers->send_task);
    } else {
        connection->stream->send(connection->stream, &transfers->send);
    }
}

static void on_part_sent(struct stream_send *send, int result)
{
    struct connection *connection = CONTAINER_OF(send, struct connection, transfers.send);
    struct transfers *transfers = &connection->transfers;
    piece_vector *pieces = &connection->pieces;
    size_t next = (size_t)(send->pieces - pieces->items) + send->piece_count;

    transfers->earlier_parts_bytes += send->sent_bytes;
    if (transfers->rest.size_bytes > 0)
        pieces->items[--next] = transfers->rest;
    if (result < 0 || next == pieces->count)
        connection_take_send_result(connection, result);
    else
        send_part(connection, &pieces->items[next]);
}

void transfer_send(struct connection *connection)
{
    connection->transfers.earlier_parts_bytes = 0;
    send_part(connection, connection->pieces.items);
}

int64_t transfer_sent_bytes(const struct connection *connection)
{
    return connection->transfers.earlier_parts_bytes + connection->transfers.send.sent_bytes;
}

void transfers_init(struct transfers *transfers)
{
    transfers->receive_task = (struct sliced_task){.run = run_receive, .share = &transfers->share};
    transfers->send_task = (struct sliced_task){.run = run_send, .share = &transfers->share};
    transfers->send.done = on_part_sent;
}
