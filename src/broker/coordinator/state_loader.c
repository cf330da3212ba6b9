#include "internal.h"
#include "millrace/base/logger.h"

#include <inttypes.h>

/* What is parsed before the shard's other work gets a turn. */
enum { READ_BYTES = 128 * KIB, RETRY_MS = 1000, POLL_MS = 10 };

/* Serving without it would send consumers back to older offsets, and undo decisions. */
static void give_up(struct coordinator *coordinator, const char *problem)
{
    logger_error("%s-%d cannot be read from offset %" PRId64
                 ", so its %s are unavailable until it is "
                 "mended and has a new leader, or the broker is restarted: %s",
                 coordinator->kind->topic, coordinator->id.partition,
                 coordinator->loader.read.offset, coordinator->kind->subjects, problem);
    coordinator_finish_loading(coordinator, false);
}

/* Returns what is wrong, or NULL. */
static const char *load_batch(struct coordinator *coordinator, struct slice batch)
{
    const struct coordinator_kind *kind = coordinator->kind;
    struct batch_header header = batch_header_read(batch.data);
    struct record_reader reader;
    struct record stored;
    struct marker marker;
    bool understood = true;

    if (batch_is_control(&header)) {
        if (marker_parse(batch, &marker) && kind->restore_marker != NULL)
            kind->restore_marker(coordinator, &marker);
        return NULL;
    }
    record_reader_open(&reader, coordinator->shard->decompressor, batch, INT32_MAX);
    while (understood && record_reader_next(&reader, &stored))
        understood = kind->restore(coordinator, &header, &stored);
    record_reader_close(&reader);
    return understood ? reader.problem : "a record is in an unknown format";
}

static const char *load_batches(struct coordinator *coordinator, const struct log_bytes *bytes)
{
    byte_vector joined = {0};
    const char *problem = NULL;

    VECTOR_EACH(piece, &bytes->pieces)
        pack_bytes(&joined,
                   slice_of(piece->buffer->data + piece->position, (size_t)piece->size_bytes));
    for (struct slice rest = packed(&joined); problem == NULL && rest.size > 0;) {
        struct batch_header header = batch_header_read(rest.data);

        problem = load_batch(coordinator, rest);
        if (problem == NULL)
            coordinator->loader.read.offset = batch_last_offset(&header) + 1;
        rest = slice_skip(rest, (size_t)header.size_bytes);
    }
    VECTOR_FREE(&joined);
    return problem;
}

static void on_read(struct log_read *read)
{
    struct coordinator *coordinator = CONTAINER_OF(read, struct coordinator, loader.read);
    struct loop *loop = coordinator->shard->loop;
    bool loading = coordinator->state == COORDINATOR_LOADING;
    const char *problem = read->status == READ_DAMAGED ? "it is damaged" : NULL;

    coordinator->loader.busy = false;
    if (coordinator->partition == NULL)
        loop_defer(loop, &coordinator->free);
    if (loading && read->status == READ_OK)
        problem = load_batches(coordinator, &read->bytes);
    log_bytes_release(&read->bytes, loop_io(loop)->disk);
    if (loading && problem != NULL)
        give_up(coordinator, problem);
    else if (loading)
        timer_start(loop, &coordinator->loader.next,
                    read->status == READ_FAILED || read->status == READ_REPAIRING ? RETRY_MS : 0);
}

/* An unknown topic loses its offsets and markers. First make sure that no watch has skipped it. */
static void finish_when_sure(struct coordinator *coordinator)
{
    struct state_loader *loader = &coordinator->loader;
    bool has_doubt = loader->list_ticket != 0 || coordinator->kind->names_unknown(coordinator);

    if (has_doubt &&
        !control_has_reloaded(shard_broker(coordinator->shard)->control, &loader->list_ticket))
        timer_start(coordinator->shard->loop, &loader->next, POLL_MS);
    else
        coordinator_finish_loading(coordinator, true);
}

static void read_next(struct timer *timer)
{
    struct coordinator *coordinator = CONTAINER_OF(timer, struct coordinator, loader.next);
    struct log_read *read = &coordinator->loader.read;

    if (coordinator->state != COORDINATOR_LOADING)
        return;

    struct log *log = coordinator->partition->log;

    *read = (struct log_read){MAX(read->offset, log_offsets(log).start), READ_BYTES,
                              .at_least_one = true, .in_memory = true, .done = on_read};
    if (log_is_offline(log)) {
        give_up(coordinator, "the partition is offline");
    } else if (!leader_knows_high_watermark(coordinator->partition->leader)) {
        /* Commits that the last coordinator answered may still lie above it. */
        timer_start(coordinator->shard->loop, timer, POLL_MS);
    } else if (log_backlog(log, read->offset, READ_BYTES, ISOLATION_HIGH_WATERMARK)
                   .readable_bytes == 0) {
        finish_when_sure(coordinator);
    } else {
        coordinator->loader.busy = true;
        log_read_stored(log, read);
    }
}

void state_loader_start(struct coordinator *coordinator)
{
    coordinator->loader.next.fire = read_next;
    timer_start(coordinator->shard->loop, &coordinator->loader.next, 0);
}
