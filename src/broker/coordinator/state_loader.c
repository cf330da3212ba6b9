/*
 * Rebuilds a new coordinator's state machines from its partition, up to the high watermark. Reads
 * alternate with operations that restore what was read. Calls wait until the load has ended.
 */
#include "broker/broker_state.h"
#include "broker/control.h"
#include "internal.h"
#include "millrace/base/logger.h"

#include <inttypes.h>

enum {
    READ_BYTES = 128 * KIB,
    /* Restoring a byte of records takes about as long as copying so many. */
    RESTORE_WORK_PER_BYTE = 8,
    RETRY_MS = 1000,
    POLL_MS = 10,
};

/*
 * Serving with part of the state would send consumers back to older offsets, and could reverse the
 * outcomes of transactions. So the coordinator refuses every call instead.
 */
static void give_up(struct coordinator *coordinator, const char *problem)
{
    logger_error("%s-%d cannot be read from offset %" PRId64
                 ", so its %s are unavailable until it is "
                 "mended and has a new leader, or the broker is restarted: %s",
                 coordinator->kind->topic, coordinator->id.partition,
                 coordinator->loader.read.offset, coordinator->kind->subjects, problem);
    coordinator->state = COORDINATOR_UNAVAILABLE;
    operations_run(coordinator, &coordinator->unload, coordinator->size_bytes);
}

/* Returns what is wrong with the first batch of these bytes, or NULL. */
static const char *restore_batch(struct coordinator *coordinator, struct slice batch)
{
    const struct coordinator_kind *kind = coordinator->kind;
    struct batch_header header = batch_header_read(batch.data);
    struct record_reader reader;
    struct record stored;
    struct marker marker;
    bool is_understood = true;

    if (batch_is_control(&header)) {
        if (marker_parse(batch, &marker) && kind->restore_marker != NULL)
            kind->restore_marker(coordinator, &marker);
        return NULL;
    }

    /* The shard's own decompressor may be used by other work inside a report of progress. */
    struct decompressor *decompressor =
        batch_codec_of(&header) != CODEC_NONE ? decompressor_create() : NULL;

    record_reader_open(&reader, decompressor, batch, INT32_MAX);
    while (is_understood && record_reader_next(&reader, &stored)) {
        is_understood = kind->restore(coordinator, &header, &stored);
        progress_report(500);
    }
    record_reader_close(&reader);
    decompressor_destroy(decompressor);
    return is_understood ? reader.problem : "a record is in an unknown format";
}

static const char *restore_batches(struct coordinator *coordinator, const struct log_bytes *bytes)
{
    byte_vector joined = {0};
    const char *problem = NULL;

    VECTOR_RESERVE(&joined, (size_t)bytes->size_bytes);
    VECTOR_EACH(piece, &bytes->pieces)
        progress_copy(pack_room(&joined, (size_t)piece->size_bytes),
                      piece->buffer->data + piece->position, (size_t)piece->size_bytes);
    for (struct slice rest = packed(&joined); problem == NULL && rest.size > 0;) {
        struct batch_header header = batch_header_read(rest.data);

        problem = restore_batch(coordinator, rest);
        if (problem == NULL)
            coordinator->loader.read.offset = batch_last_offset(&header) + 1;
        rest = slice_skip(rest, (size_t)header.size_bytes);
    }
    VECTOR_FREE(&joined);
    return problem;
}

static void restore(struct coordinator_operation *operation)
{
    struct coordinator *coordinator = CONTAINER_OF(operation, struct coordinator, loader.restore);
    struct log_read *read = &coordinator->loader.read;
    struct loop *loop = coordinator->shard->loop;
    const char *problem = read->status == READ_DAMAGED ? "it is damaged" : NULL;

    if (coordinator->state == COORDINATOR_LOADING && read->status == READ_OK)
        problem = restore_batches(coordinator, &read->bytes);
    log_bytes_release(&read->bytes, loop_io(loop)->disk);
    coordinator->loader.is_reading = false;
    /* It may have been closed during the read, or inside a report of progress just now. */
    if (coordinator->state != COORDINATOR_LOADING)
        return;
    if (problem != NULL)
        give_up(coordinator, problem);
    else
        timer_start(loop, &coordinator->loader.next,
                    read->status == READ_FAILED || read->status == READ_REPAIRING ? RETRY_MS : 0);
}

static void on_read(struct log_read *read)
{
    struct coordinator *coordinator = CONTAINER_OF(read, struct coordinator, loader.read);
    /* A small read may hold a marker or a tombstone that affects much of what is loaded. */
    int64_t work_bytes = read->bytes.size_bytes * RESTORE_WORK_PER_BYTE + coordinator->size_bytes;

    operations_run(coordinator, &coordinator->loader.restore, work_bytes);
}

/*
 * A topic that the image lacks is taken for deleted, so it loses its offsets and gets no markers.
 * But this broker's watch of the metadata may only have missed it. So in that case the load waits
 * until the control thread has read all the metadata again.
 */
static void finish(struct coordinator_operation *operation)
{
    struct coordinator *coordinator = CONTAINER_OF(operation, struct coordinator, loader.finish);
    struct state_loader *loader = &coordinator->loader;
    bool needs_reload =
        loader->reload_ticket != 0 || coordinator->kind->has_unknown_topic(coordinator);

    if (coordinator->state != COORDINATOR_LOADING)
        return;
    if (needs_reload &&
        !control_has_reloaded(shard_broker(coordinator->shard)->control, &loader->reload_ticket)) {
        timer_start(coordinator->shard->loop, &loader->next, POLL_MS);
        return;
    }
    coordinator->state = COORDINATOR_READY;
    coordinator->kind->resume(coordinator);
}

static void read_next(struct timer *timer)
{
    struct coordinator *coordinator = CONTAINER_OF(timer, struct coordinator, loader.next);
    struct log_read *read = &coordinator->loader.read;

    if (coordinator->state != COORDINATOR_LOADING)
        return;

    struct log *log = coordinator->partition->log;

    *read = (struct log_read){.offset = MAX(read->offset, log_offsets(log).start),
                              .max_bytes = READ_BYTES,
                              .at_least_one = true,
                              .in_memory = true,
                              .done = on_read};
    if (log_is_offline(log)) {
        give_up(coordinator, "the partition is offline");
    } else if (!leader_knows_high_watermark(coordinator->partition->leader)) {
        /* Records that the last coordinator acknowledged may still be above the high watermark. */
        timer_start(coordinator->shard->loop, timer, POLL_MS);
    } else if (log_backlog(log, read->offset, READ_BYTES, ISOLATION_HIGH_WATERMARK)
                   .readable_bytes == 0) {
        operations_run(coordinator, &coordinator->loader.finish, coordinator->size_bytes);
    } else {
        coordinator->loader.is_reading = true;
        log_read_stored(log, read);
    }
}

void state_loader_start(struct coordinator *coordinator)
{
    coordinator->loader.restore.run = restore;
    coordinator->loader.finish.run = finish;
    coordinator->loader.next.fire = read_next;
    timer_start(coordinator->shard->loop, &coordinator->loader.next, 0);
}
