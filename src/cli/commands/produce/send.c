/*
 * The main loop of `millrace produce`. Every line that is read is accounted for: either the broker
 * acknowledges it, or it is counted as failed.
 */
#include "produce.h"

#include <unistd.h>

enum { POLL_MS = 100, MAX_NAMED_FAILURES = 10 };

struct line_sender {
    const struct produce_options *options;
    struct rdkafka_client client;
    struct lines lines;
    int64_t written, failed;
    int64_t uncertain; /* failed lines that were sent, and may have been stored */
    bool must_stop;    /* a failure means that no more lines are to be sent */
};

static void fail_line(struct line_sender *sender, int64_t number, const char *reason)
{
    if (++sender->failed <= MAX_NAMED_FAILURES)
        output_note("line %" PRId64 ": %s", number, reason);
}

static void fail_record(struct line_sender *sender, int64_t number, rd_kafka_resp_err_t code)
{
    char fatal[512];

    if (code == RD_KAFKA_RESP_ERR__FATAL &&
        rd_kafka_fatal_error(sender->client.handle, fatal, sizeof(fatal)))
        fail_line(sender, number, fatal);
    else if (code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
             code == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC)
        fail_line(sender, number, "the topic does not exist");
    else if (code == RD_KAFKA_RESP_ERR_INVALID_RECORD)
        fail_line(sender, number, "the broker refused its batch; a compacted topic needs keys");
    else
        fail_line(sender, number, rdkafka_error_text(code, NULL));
    sender->must_stop |=
        code != RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE && code != RD_KAFKA_RESP_ERR_INVALID_RECORD;
}

static void on_delivery(rd_kafka_t *handle, const rd_kafka_message_t *message, void *opaque)
{
    struct line_sender *sender = ((struct rdkafka_client *)opaque)->owner;

    (void)handle;
    if (!message->err) {
        sender->written++;
        return;
    }
    sender->uncertain += rd_kafka_message_status(message) != RD_KAFKA_MSG_STATUS_NOT_PERSISTED;
    fail_record(sender, (intptr_t)message->_private, message->err);
}

/* The first Ctrl-C only stops the reading. The second also gives up on the lines in flight. */
static bool is_abandoned(void)
{
    return tool_interrupts() > 1;
}

static void drain(struct line_sender *sender)
{
    rd_kafka_t *handle = sender->client.handle;
    bool told = false;

    while (!is_abandoned() && rd_kafka_flush(handle, POLL_MS)) {
        if (tool_interrupts() > 0 && !told)
            output_note("waiting for the broker's answers; press Ctrl-C again to give up");
        told = tool_interrupts() > 0;
    }
    if (is_abandoned()) {
        rd_kafka_purge(handle, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
        rd_kafka_flush(handle, 10 * POLL_MS);
    }
}

static void send_record(struct line_sender *sender, const struct parsed_line *line)
{
    rd_kafka_t *handle = sender->client.handle;
    rd_kafka_resp_err_t code;

    for (;;) {
        code = rd_kafka_producev(handle, RD_KAFKA_V_TOPIC(sender->options->topic),
                                 RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
                                 RD_KAFKA_V_KEY(line->key.data, line->key.size),
                                 RD_KAFKA_V_VALUE((void *)line->value.data, line->value.size),
                                 RD_KAFKA_V_OPAQUE((void *)(intptr_t)sender->lines.number),
                                 RD_KAFKA_V_HEADERS(line->headers), RD_KAFKA_V_END);
        if (code != RD_KAFKA_RESP_ERR__QUEUE_FULL || sender->must_stop || is_abandoned())
            break;
        /* A record that does not fit an empty queue never will. */
        if (rd_kafka_outq_len(handle) == 0) {
            code = RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
            break;
        }
        rd_kafka_poll(handle, POLL_MS);
    }
    if (code && line->headers != NULL)
        rd_kafka_headers_destroy(line->headers);
    if (code)
        fail_record(sender, sender->lines.number, code);
    if (sender->options->sync)
        drain(sender);
}

static void send_lines(struct line_sender *sender)
{
    enum line_status status;
    struct parsed_line parsed;
    struct error error;
    struct slice line;

    while (!sender->must_stop && !is_abandoned() &&
           (status = lines_next(&sender->lines, &line)) != LINE_NONE) {
        if (status == LINE_TOO_LONG) {
            fail_line(sender, sender->lines.number, "it is longer than 64 MiB");
        } else if (line_parse(&sender->options->style, line, &parsed, &error)) {
            send_record(sender, &parsed);
        } else {
            /* Stopping here lets the user fix this line, and resume from it. */
            fail_line(sender, sender->lines.number, error.text);
            sender->must_stop = true;
        }
    }
}

static void report(const struct line_sender *sender)
{
    int64_t taken = sender->lines.number, lost = taken - sender->written;
    bool complete = sender->lines.ended && !lines_has_rest(&sender->lines);

    if (sender->options->common.json) {
        json_t *counts = json_pack("{s:I, s:I, s:b}", "written", (json_int_t)sender->written,
                                   "failed", (json_int_t)lost, "complete", complete);

        output_json(counts);
        json_decref(counts);
    }
    if (lost > 0)
        output_problem("%" PRId64 " of %" PRId64 " lines were not written to \"%s\"", lost, taken,
                       sender->options->topic);
    else if (!complete || isatty(STDIN_FILENO))
        output_note("wrote %" PRId64 " record%s to \"%s\"", taken, taken == 1 ? "" : "s",
                    sender->options->topic);
    if (sender->uncertain + lost - sender->failed > 0)
        output_note("%" PRId64 " of those got no answer, and may be there after all",
                    sender->uncertain + lost - sender->failed);
    if (!complete && (!isatty(STDIN_FILENO) || lines_has_rest(&sender->lines)))
        output_note("any input after line %" PRId64 " was not sent", taken);
}

bool produce_send(const struct produce_options *options, json_t *properties, struct error *error)
{
    struct line_sender sender = {.options = options, .client.owner = &sender};
    rd_kafka_conf_t *conf = rd_kafka_conf_new();

    rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);

    bool ok = rdkafka_open(&sender.client, RD_KAFKA_PRODUCER, conf, properties, error);

    if (ok) {
        if (isatty(STDIN_FILENO))
            output_note("each line becomes a record in \"%s\"; Ctrl-D ends", options->topic);
        tool_catch_interrupts();
        while (ok && !sender.lines.ended && !sender.must_stop && tool_interrupts() == 0) {
            ok = lines_fill(&sender.lines, POLL_MS, error);
            if (ok)
                send_lines(&sender);
            rd_kafka_poll(sender.client.handle, 0);
        }
        drain(&sender);
        tool_release_interrupts();
        report(&sender);
    }
    rdkafka_close(&sender.client);
    lines_free(&sender.lines);
    return ok;
}
