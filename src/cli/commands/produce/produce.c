/* `millrace produce`: its options, and the client properties that they come to. */
#include "produce.h"

#include "cli/commands.h"

static const char help[] =
    "Usage: millrace produce --topic NAME [OPTION]...\n"
    "Writes each line of standard input as a record, as kafka-console-producer.sh does.\n"
    "The exit status is 0 only if the broker acknowledged every line.\n"
    "\n"
    "How lines are read:\n"
    "  --property KEY=VALUE          one of these properties; may be repeated\n"
    "      parse.key=true            each line is a key, key.separator (a tab) and a value\n"
    "      parse.headers=true        each line starts with headers, as h1:v1,h2:v2 and a tab;\n"
    "                                headers.key.separator, headers.separator and\n"
    "                                headers.delimiter change those three characters\n"
    "      null.marker=TEXT          a field with this text is null, as a tombstone's value is\n"
    "      ignore.error=true         take a line that lacks a separator as a value, and go on\n"
    "  --reader-config FILE          a file of those properties\n"
    "\n"
    "How records are sent:\n"
    "  --compression-codec [NAME]    none (default), gzip, snappy, lz4 or zstd; alone, gzip\n"
    "  --sync                        wait for each acknowledgement before sending the next record\n"
    "  --request-required-acks N     all (default), 1 or 0\n"
    "  --timeout MS                  how long a batch waits to fill, as linger.ms (default: 5)\n"
    "  --batch-size BYTES            the size of a full batch (default: 16384)\n"
    "  --max-memory-bytes, --max-partition-memory-bytes, --message-send-max-retries,\n"
    "  --retry-backoff-ms, --request-timeout-ms, --max-block-ms, --metadata-expiry-ms and\n"
    "  --socket-buffer-size set the same client properties as in Kafka's script.\n"
    "\n"
    "Connection and output:\n" TOOL_CLIENT_HELP "  --producer.config, --producer-property\n"
    "                                other names for the last two\n"
    "  --json                        at the end, print how many lines were written, as JSON\n"
    "\n"
    "Examples:\n"
    "  echo hello | millrace produce --topic greetings\n"
    "  millrace produce --topic logs --compression-codec zstd < access.log\n"
    "  millrace produce --topic users --property parse.key=true --property key.separator=:\n";

#define AT(member) .field = offsetof(struct produce_options, member)

static const struct tool_option table[] = {
    {"topic", OPTION_TEXT, AT(topic)},
    {"json", OPTION_FLAG, AT(common.json)},
    {"broker-list", OPTION_TEXT, AT(common.servers)},
    {"producer.config", OPTION_TEXT, AT(common.client_file)},
    {"producer-property", OPTION_PAIRS, AT(common.client_properties)},
    {"property", OPTION_PAIRS, AT(style_pairs)},
    {"reader-property", OPTION_PAIRS, AT(style_pairs)},
    {"reader-config", OPTION_TEXT, AT(style_file)},
    {"compression-codec", OPTION_OPTIONAL_TEXT, AT(codec)},
    {"sync", OPTION_FLAG, AT(sync)},
    {"request-required-acks", OPTION_PROPERTY, .text = "acks"},
    {"timeout", OPTION_PROPERTY, .text = "linger.ms"},
    {"batch-size", OPTION_PROPERTY, .text = "batch.size"},
    {"max-partition-memory-bytes", OPTION_PROPERTY, .text = "batch.size"},
    {"max-memory-bytes", OPTION_PROPERTY, .text = "buffer.memory"},
    {"message-send-max-retries", OPTION_PROPERTY, .text = "retries"},
    {"retry-backoff-ms", OPTION_PROPERTY, .text = "retry.backoff.ms"},
    {"request-timeout-ms", OPTION_PROPERTY, .text = "request.timeout.ms"},
    {"max-block-ms", OPTION_PROPERTY, .text = "max.block.ms"},
    {"metadata-expiry-ms", OPTION_PROPERTY, .text = "metadata.max.age.ms"},
    {"socket-buffer-size", OPTION_PROPERTY, .text = "send.buffer.bytes"},
    {"line-reader", OPTION_UNSUPPORTED, .text = "Java classes cannot be loaded"},
};

static bool check(struct common_options *common, struct error *error)
{
    struct produce_options *options = (struct produce_options *)common;

    if (options->topic == NULL)
        return error_set(error, "name the topic with --topic");
    return line_style_read(&options->style, options->style_file, &options->style_pairs,
                           &common->arena, error);
}

/* As in Java, a setting that rules idempotence out turns it off, unless it was asked for. */
static void choose_idempotence(json_t *properties)
{
    static const char in_flight_name[] = "max.in.flight.requests.per.connection";
    const char *acks = text_at(properties, "acks"), *retries = text_at(properties, "retries");
    const char *in_flight = text_at(properties, in_flight_name);
    bool possible = (strcmp(acks, "all") == 0 || strcmp(acks, "-1") == 0) &&
                    (retries == NULL || strcmp(retries, "0") != 0) &&
                    (in_flight == NULL || strtol(in_flight, NULL, 10) <= 5);

    client_properties_default(properties, "enable.idempotence", possible ? "true" : "false");
    /* Otherwise a retry could reorder the lines. */
    if (strcmp(text_at(properties, "enable.idempotence"), "true") != 0)
        client_properties_default(properties, in_flight_name, "1");
}

static bool run(struct common_options *common, struct error *error)
{
    const struct produce_options *options = (struct produce_options *)common;
    /*
     * These follow Java's defaults, except that the limit on a record's size is left to the broker.
     */
    json_t *properties = json_pack(
        "{s:s, s:s, s:s, s:s, s:s, s:s, s:s}", "acks", "all", "partitioner", "murmur2_random",
        "batch.size", "16384", "delivery.timeout.ms", "120000", "message.max.bytes", "100000000",
        "queue.buffering.max.kbytes", "131072", "topic.metadata.propagation.max.ms", "3000");
    bool ok = client_properties_read(properties, common, error);

    if (options->codec != NULL)
        json_object_set_new(properties, "compression.type",
                            output_name(*options->codec != '\0' ? options->codec : "gzip"));
    choose_idempotence(properties);
    /* Lines are counted by their delivery reports, so every report is needed. */
    json_object_del(properties, "delivery.report.only.error");
    ok = ok && produce_send(options, properties, error);
    json_decref(properties);
    return ok;
}

int command_produce(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table, .option_count = COUNT_OF(table)},
        .check = check,
        .run = run,
    };
    struct produce_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
