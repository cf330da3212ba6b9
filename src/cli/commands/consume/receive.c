/* The loop that takes records from the library to the spool, and its orderly end. */
#include "cli/common/partitions.h"
#include "consume.h"

#include <errno.h>
#include <unistd.h>

enum { POLL_MS = 100, BACKLOG_PATIENCE_MS = 60000 };

struct receiver {
    const struct consume_options *options;
    struct client client;
    struct finder finder;
    struct spool spool;
    int64_t taken;
    bool assigned;     /* false while a member awaits its share */
    json_t *finished;  /* the set of partitions that have been read to their end */
    int64_t active_ms; /* when the silence began, or INT64_MAX if it has not */
};

/* What was written is stored first, so that the commit on the way out covers it. */
static void on_rebalance(rd_kafka_t *handle, rd_kafka_resp_err_t event,
                         rd_kafka_topic_partition_list_t *partitions, void *opaque)
{
    struct receiver *receiver = ((struct client *)opaque)->owner;
    bool given = event == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
    rd_kafka_error_t *failure = NULL;

    spool_flush(&receiver->spool);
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
    receiver->active_ms = INT64_MAX;
}

static void on_commit(rd_kafka_t *handle, rd_kafka_resp_err_t code,
                      rd_kafka_topic_partition_list_t *offsets, void *opaque)
{
    (void)handle, (void)offsets, (void)opaque;
    if (code && code != RD_KAFKA_RESP_ERR__NO_OFFSET)
        output_note("warning: a commit failed, so records may be repeated: %s",
                    client_reason(code, NULL));
}

static bool take_event(const rd_kafka_message_t *event, struct error *error)
{
    const char *reason = client_reason(event->err, rd_kafka_message_errstr(event));

    if (event->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
        return true;
    /* The library gets over these by itself. */
    if (event->err == RD_KAFKA_RESP_ERR__MAX_POLL_EXCEEDED ||
        event->err == RD_KAFKA_RESP_ERR__TRANSPORT || event->err == RD_KAFKA_RESP_ERR__TIMED_OUT) {
        output_note("warning: %s", reason);
        return true;
    }
    if (event->rkt == NULL || event->partition < 0)
        return error_set(error, "%s", reason);
    return error_set(error, "%s-%d: %s", rd_kafka_topic_name(event->rkt), event->partition, reason);
}

static bool take(struct receiver *receiver, rd_kafka_message_t *message, struct error *error)
{
    bool ok = message->err ? take_event(message, error)
                           : record_format(&receiver->options->style, message,
                                           &receiver->spool.bytes, error);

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
        receiver->active_ms = INT64_MAX;
        receiver->taken++;
        spool_add(&receiver->spool, message);
    } else {
        rd_kafka_message_destroy(message);
    }
    return ok;
}

static bool is_caught_up(const struct receiver *receiver)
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

enum silence { SILENCE_GOES_ON, SILENCE_IS_THE_END, SILENCE_IS_A_FAULT };

/*
 * --timeout-ms ends a run well only if there is no more: joining a group, a pause in fetching and a
 * lost broker are silent too.
 */
static enum silence judge_silence(struct receiver *receiver, struct error *error)
{
    const struct optional_number *timeout_ms = &receiver->options->timeout_ms;
    int64_t now_ms = tool_monotonic_ms();

    receiver->active_ms = MIN(receiver->active_ms, now_ms);

    int64_t overdue_ms = now_ms - receiver->active_ms - timeout_ms->value;

    if (!timeout_ms->given || overdue_ms < 0)
        return SILENCE_GOES_ON;
    if (!receiver->finder.found) {
        describe_absence(receiver->options, error);
        return SILENCE_IS_A_FAULT;
    }
    if (receiver->client.all_down && finder_look(&receiver->finder, error) != FINDING_DONE)
        return SILENCE_IS_A_FAULT;
    if (is_caught_up(receiver))
        return SILENCE_IS_THE_END;
    error_describe(error, 0, "gave up waiting for the group or the partitions' leaders");
    return overdue_ms < BACKLOG_PATIENCE_MS ? SILENCE_GOES_ON : SILENCE_IS_A_FAULT;
}

static bool wants_more(const struct receiver *receiver)
{
    const struct optional_number *most = &receiver->options->max_messages;

    return tool_interrupts() == 0 && receiver->spool.failure == 0 &&
           (!most->given || most->value < 0 || receiver->taken < most->value);
}

static bool receive(struct receiver *receiver, struct error *error)
{
    struct spool *spool = &receiver->spool;
    enum silence silence = SILENCE_GOES_ON;

    if (finder_look(&receiver->finder, error) != FINDING_DONE)
        return false;
    if (!receiver->finder.found)
        output_note("%s yet; waiting", describe_absence(receiver->options, error));
    while (silence == SILENCE_GOES_ON && wants_more(receiver)) {
        bool holding = spool->records.count > 0;
        rd_kafka_message_t *message =
            rd_kafka_consumer_poll(receiver->client.handle, holding ? 0 : POLL_MS);

        if (message != NULL && !take(receiver, message, error))
            return false;
        if (message == NULL && holding)
            spool_flush(spool);
        else if (message == NULL && tool_reader_is_gone())
            spool->failure = EPIPE;
        else if (message == NULL)
            silence = judge_silence(receiver, error);
        if (silence == SILENCE_GOES_ON && !holding &&
            tool_monotonic_ms() >= receiver->finder.next_ms &&
            finder_look(&receiver->finder, error) == FINDING_REFUSED)
            return false;
    }
    return silence != SILENCE_IS_A_FAULT;
}

static void finish(struct receiver *receiver)
{
    struct spool *spool = &receiver->spool;
    rd_kafka_t *handle = receiver->client.handle;

    spool_flush(spool);
    /* Without a broker the commit takes long to fail, so Ctrl-C must work again. */
    tool_release_interrupts();
    if (spool->failure != 0 && spool->failure != EPIPE && spool->failure != EINTR)
        output_problem("cannot write the output: %s", strerror(spool->failure));

    rd_kafka_resp_err_t code = spool->commits ? rd_kafka_commit(handle, NULL, 0) : 0;

    if (code && code != RD_KAFKA_RESP_ERR__NO_OFFSET)
        output_problem("cannot commit, so the group will get some records again: %s",
                       client_reason(code, NULL));
    if (receiver->finder.in_group)
        rd_kafka_consumer_close(handle);
    if (isatty(STDERR_FILENO) && spool->failure != EPIPE)
        output_note("read %" PRId64 " record%s", spool->written, spool->written == 1 ? "" : "s");
}

bool consume_receive(const struct consume_options *options, json_t *properties, bool in_group,
                     struct error *error)
{
    struct receiver receiver = {
        options,
        .client.owner = &receiver,
        .finder = {&receiver.client, options, in_group},
        .assigned = !in_group,
        .finished = json_object(),
        .active_ms = INT64_MAX,
        .spool.commits = strcmp(text_at(properties, "enable.auto.commit"), "true") == 0,
    };
    rd_kafka_conf_t *conf = rd_kafka_conf_new();

    if (in_group) {
        rd_kafka_conf_set_rebalance_cb(conf, on_rebalance);
        rd_kafka_conf_set_offset_commit_cb(conf, on_commit);
    }

    bool ok = client_open(&receiver.client, RD_KAFKA_CONSUMER, conf, properties, error);

    if (ok) {
        rd_kafka_poll_set_consumer(receiver.client.handle);
        tool_catch_interrupts();
        ok = receive(&receiver, error);
        finish(&receiver);
    }
    client_close(&receiver.client);
    spool_free(&receiver.spool);
    json_decref(receiver.finder.followed);
    json_decref(receiver.finished);
    return ok;
}
