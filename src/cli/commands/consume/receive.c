/*
 * The main loop of `millrace consume`. It moves records from librdkafka to the output queue,
 * decides when to stop, and then commits what was written.
 */
#include "cli/common/partitions.h"
#include "consume.h"

#include <errno.h>
#include <unistd.h>

enum { POLL_MS = 100, CATCH_UP_TIMEOUT_MS = 60000 };

struct record_receiver {
    const struct consume_options *options;
    struct rdkafka_client client;
    struct partition_finder finder;
    struct output_queue queue;
    int64_t taken;
    bool assigned;         /* false while a member waits for its assignment */
    json_t *finished;      /* the set of partitions that have been read to their end */
    int64_t idle_since_ms; /* when the polls began to come back empty, or INT64_MAX */
};

/*
 * The queue is flushed first, so that the commit for revoked partitions covers all that was
 * printed.
 */
static void on_rebalance(rd_kafka_t *handle, rd_kafka_resp_err_t event,
                         rd_kafka_topic_partition_list_t *partitions, void *opaque)
{
    struct record_receiver *receiver = ((struct rdkafka_client *)opaque)->owner;
    bool given = event == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
    rd_kafka_error_t *failure = NULL;

    output_queue_flush(&receiver->queue);
    if (strcmp(rd_kafka_rebalance_protocol(handle), "COOPERATIVE") != 0)
        rd_kafka_assign(handle, given ? partitions : NULL);
    else if (given)
        failure = rd_kafka_incremental_assign(handle, partitions);
    else
        failure = rd_kafka_incremental_unassign(handle, partitions);
    if (failure != NULL) {
        output_note("warning: %s", rd_kafka_error_string(failure));
        rd_kafka_error_destroy(failure);
    }
    for (int i = 0; i < partitions->cnt; i++)
        partitions_remove(receiver->finished, partitions->elems[i].topic,
                          partitions->elems[i].partition);
    receiver->assigned = given;
    receiver->idle_since_ms = INT64_MAX;
}

static void on_commit(rd_kafka_t *handle, rd_kafka_resp_err_t code,
                      rd_kafka_topic_partition_list_t *offsets, void *opaque)
{
    (void)handle, (void)offsets, (void)opaque;
    if (code && code != RD_KAFKA_RESP_ERR__NO_OFFSET)
        output_note("warning: a commit failed, so records may be repeated: %s",
                    rdkafka_error_text(code, NULL));
}

static bool take_event(const rd_kafka_message_t *event, struct error *error)
{
    const char *reason = rdkafka_error_text(event->err, rd_kafka_message_errstr(event));

    if (event->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
        return true;
    /* librdkafka recovers from these by itself. */
    if (event->err == RD_KAFKA_RESP_ERR__MAX_POLL_EXCEEDED ||
        event->err == RD_KAFKA_RESP_ERR__TRANSPORT || event->err == RD_KAFKA_RESP_ERR__TIMED_OUT) {
        output_note("warning: %s", reason);
        return true;
    }
    if (event->rkt == NULL || event->partition < 0)
        return error_set(error, "%s", reason);
    return error_set(error, "%s-%d: %s", rd_kafka_topic_name(event->rkt), event->partition, reason);
}

static bool take(struct record_receiver *receiver, rd_kafka_message_t *message, struct error *error)
{
    bool ok = message->err ? take_event(message, error)
                           : record_format(&receiver->options->style, message,
                                           &receiver->queue.bytes, error);

    if (!ok && !message->err && receiver->options->skip_on_error) {
        output_note("skipped %s", error->text);
        ok = true;
    }
    if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
        partitions_row(receiver->finished, rd_kafka_topic_name(message->rkt), message->partition);
    if (ok && !message->err) {
        if (receiver->options->timeout_ms.given)
            partitions_remove(receiver->finished, rd_kafka_topic_name(message->rkt),
                              message->partition);
        receiver->idle_since_ms = INT64_MAX;
        receiver->taken++;
        output_queue_add(&receiver->queue, message);
    } else {
        rd_kafka_message_destroy(message);
    }
    return ok;
}

static bool is_caught_up(const struct record_receiver *receiver)
{
    rd_kafka_topic_partition_list_t *list;

    if (!receiver->assigned || rd_kafka_assignment(receiver->client.handle, &list))
        return false;

    bool all = true;

    for (int i = 0; all && i < list->cnt; i++)
        all = partitions_find(receiver->finished, list->elems[i].topic, list->elems[i].partition);
    rd_kafka_topic_partition_list_destroy(list);
    return all;
}

static const char *describe_absence(const struct consume_options *options, struct error *error)
{
    if (options->topic != NULL)
        error_describe(error, 0, "topic \"%s\" does not exist", options->topic);
    else
        error_describe(error, 0, "no topic matches \"%s\"", options->include);
    return error->text;
}

enum idle_state { IDLE_KEEP_WAITING, IDLE_FINISHED, IDLE_FAILED };

/*
 * Is called when a poll brought nothing. No records come while a group rebalances or a broker is
 * down either. So --timeout-ms counts as success only once every assigned partition has been read
 * to its end.
 */
static enum idle_state check_idle_timeout(struct record_receiver *receiver, struct error *error)
{
    const struct optional_number *timeout_ms = &receiver->options->timeout_ms;
    int64_t now_ms = tool_monotonic_ms();

    receiver->idle_since_ms = MIN(receiver->idle_since_ms, now_ms);

    int64_t overdue_ms = now_ms - receiver->idle_since_ms - timeout_ms->value;

    if (!timeout_ms->given || overdue_ms < 0)
        return IDLE_KEEP_WAITING;
    if (!receiver->finder.found) {
        describe_absence(receiver->options, error);
        return IDLE_FAILED;
    }
    if (receiver->client.all_down &&
        partition_finder_update(&receiver->finder, error) != LOOKUP_DONE)
        return IDLE_FAILED;
    if (is_caught_up(receiver))
        return IDLE_FINISHED;
    error_describe(error, 0, "gave up waiting for the group or the partitions' leaders");
    return overdue_ms < CATCH_UP_TIMEOUT_MS ? IDLE_KEEP_WAITING : IDLE_FAILED;
}

static bool wants_more(const struct record_receiver *receiver)
{
    const struct optional_number *most = &receiver->options->max_messages;

    return tool_interrupts() == 0 && receiver->queue.failure == 0 &&
           (!most->given || most->value < 0 || receiver->taken < most->value);
}

static bool receive(struct record_receiver *receiver, struct error *error)
{
    struct output_queue *queue = &receiver->queue;
    enum idle_state idle_state = IDLE_KEEP_WAITING;

    if (partition_finder_update(&receiver->finder, error) != LOOKUP_DONE)
        return false;
    if (!receiver->finder.found)
        output_note("%s yet; waiting", describe_absence(receiver->options, error));
    while (idle_state == IDLE_KEEP_WAITING && wants_more(receiver)) {
        bool holding = queue->records.count > 0;
        rd_kafka_message_t *message =
            rd_kafka_consumer_poll(receiver->client.handle, holding ? 0 : POLL_MS);

        if (message != NULL && !take(receiver, message, error))
            return false;
        if (message == NULL && holding)
            output_queue_flush(queue);
        else if (message == NULL && tool_reader_is_gone())
            queue->failure = EPIPE;
        else if (message == NULL)
            idle_state = check_idle_timeout(receiver, error);
        if (idle_state == IDLE_KEEP_WAITING && !holding &&
            tool_monotonic_ms() >= receiver->finder.next_ms &&
            partition_finder_update(&receiver->finder, error) == LOOKUP_REFUSED)
            return false;
    }
    return idle_state != IDLE_FAILED;
}

static void finish(struct record_receiver *receiver)
{
    struct output_queue *queue = &receiver->queue;
    rd_kafka_t *handle = receiver->client.handle;

    output_queue_flush(queue);
    /*
     * If no broker is up, the commit takes a long time to fail, so Ctrl-C must be able to end it.
     */
    tool_release_interrupts();
    if (queue->failure != 0 && queue->failure != EPIPE && queue->failure != EINTR)
        output_problem("cannot write the output: %s", strerror(queue->failure));

    rd_kafka_resp_err_t code = queue->commits ? rd_kafka_commit(handle, NULL, 0) : 0;

    if (code && code != RD_KAFKA_RESP_ERR__NO_OFFSET)
        output_problem("cannot commit, so the group will get some records again: %s",
                       rdkafka_error_text(code, NULL));
    if (receiver->finder.in_group)
        rd_kafka_consumer_close(handle);
    if (isatty(STDERR_FILENO) && queue->failure != EPIPE)
        output_note("read %" PRId64 " record%s", queue->written, queue->written == 1 ? "" : "s");
}

bool consume_receive(const struct consume_options *options, json_t *properties, bool in_group,
                     struct error *error)
{
    struct record_receiver receiver = {
        .options = options,
        .client.owner = &receiver,
        .finder = {.client = &receiver.client, .options = options, .in_group = in_group},
        .assigned = !in_group,
        .finished = json_object(),
        .idle_since_ms = INT64_MAX,
        .queue.commits = strcmp(text_at(properties, "enable.auto.commit"), "true") == 0,
    };
    rd_kafka_conf_t *conf = rd_kafka_conf_new();

    if (in_group) {
        rd_kafka_conf_set_rebalance_cb(conf, on_rebalance);
        rd_kafka_conf_set_offset_commit_cb(conf, on_commit);
    }

    bool ok = rdkafka_open(&receiver.client, RD_KAFKA_CONSUMER, conf, properties, error);

    if (ok) {
        rd_kafka_poll_set_consumer(receiver.client.handle);
        tool_catch_interrupts();
        ok = receive(&receiver, error);
        finish(&receiver);
    }
    rdkafka_close(&receiver.client);
    output_queue_free(&receiver.queue);
    json_decref(receiver.finder.followed);
    json_decref(receiver.finished);
    return ok;
}
