/* `millrace consume`: its options, and the client properties that they come to. */
#include "consume.h"

#include "cli/commands.h"

#include <strings.h>

static const char help[] =
    "Usage: millrace consume --topic NAME [OPTION]...\n"
    "Prints records, one on each line, until Ctrl-C, as kafka-console-consumer.sh does.\n"
    "A pipe or a file gets the bytes unchanged. On a terminal, control characters are escaped.\n"
    "\n"
    "What to read:\n"
    "  --topic NAME                  one topic\n"
    "  --include PATTERN             every topic whose name matches a regular expression\n"
    "  --from-beginning              start at the oldest record (default: at the next new one)\n"
    "  --group NAME                  join this consumer group, resume from its offsets, and\n"
    "                                commit what has been printed\n"
    "  --partition N                 read only this partition\n"
    "  --offset N|earliest|latest    with --partition, where to start\n"
    "  --isolation-level LEVEL       read_committed or read_uncommitted (default)\n"
    "\n"
    "When to stop:\n"
    "  --max-messages N              after this many records\n"
    "  --timeout-ms MS               when no record has come for this long\n"
    "\n"
    "What to print:\n"
    "  --property KEY=VALUE          one of these properties of the formatter; may be repeated\n"
    "      print.timestamp, print.partition, print.offset, print.headers, print.key and\n"
    "      print.value are true or false. key.separator (default: a tab), line.separator,\n"
    "      headers.separator and null.literal are text.\n"
    "  --formatter-config FILE       a file of those properties\n"
    "  --key-deserializer CLASS, --value-deserializer CLASS\n"
    "                                Kafka's String, ByteArray, Short, Integer or Long class\n"
    "  --skip-message-on-error       skip a record that cannot be deserialized, and go on\n"
    "  --json                        print each record as one line of JSON, with every field\n"
    "\n"
    "Connection:\n" TOOL_CLIENT_HELP "  --consumer.config, --consumer-property\n"
    "                                other names for the last two\n"
    "\n"
    "Examples:\n"
    "  millrace consume --topic logs --from-beginning --timeout-ms 1000\n"
    "  millrace consume --topic users --group audit --property print.key=true\n"
    "  millrace consume --topic logs --partition 3 --offset 1200 --max-messages 1 --json\n";

#define AT(member) .field = offsetof(struct consume_options, member)

static const struct tool_option table[] = {
    {"topic", OPTION_TEXT, AT(topic)},
    {"include", OPTION_TEXT, AT(include)},
    {"whitelist", OPTION_TEXT, AT(include)},
    {"from-beginning", OPTION_FLAG, AT(from_beginning)},
    {"group", OPTION_TEXT, AT(group)},
    {"partition", OPTION_NUMBER, AT(partition), .most = INT32_MAX},
    {"offset", OPTION_TEXT, AT(offset)},
    {"isolation-level", OPTION_PROPERTY, .text = "isolation.level"},
    {"max-messages", OPTION_NUMBER, AT(max_messages), .least = -1, .most = INT64_MAX},
    {"timeout-ms", OPTION_NUMBER, AT(timeout_ms), .most = INT64_MAX / 2},
    {"property", OPTION_PAIRS, AT(style_pairs)},
    {"formatter-property", OPTION_PAIRS, AT(style_pairs)},
    {"formatter-config", OPTION_TEXT, AT(style_file)},
    {"formatter", OPTION_TEXT, AT(formatter)},
    {"key-deserializer", OPTION_TEXT, AT(style.key_class)},
    {"value-deserializer", OPTION_TEXT, AT(style.value_class)},
    {"skip-message-on-error", OPTION_FLAG, AT(skip_on_error)},
    {"json", OPTION_FLAG, AT(style.json)},
    {"consumer.config", OPTION_TEXT, AT(common.client_file)},
    {"consumer-property", OPTION_PAIRS, AT(common.client_properties)},
    {"enable-systest-events", OPTION_UNSUPPORTED, .text = "it is for Kafka's own tests"},
};

static bool check_start(struct consume_options *options, struct error *error)
{
    const char *offset = options->offset;

    options->start = options->from_beginning ? RD_KAFKA_OFFSET_BEGINNING : RD_KAFKA_OFFSET_END;
    if (options->partition.given && (options->topic == NULL || options->group != NULL))
        return error_set(error, "--partition needs --topic, and cannot go with --group");
    if (offset == NULL)
        return true;
    if (!options->partition.given || options->from_beginning)
        return error_set(error, "--offset needs --partition, and cannot go with --from-beginning");
    if (strcasecmp(offset, "earliest") == 0)
        options->start = RD_KAFKA_OFFSET_BEGINNING;
    else if (strcasecmp(offset, "latest") != 0)
        return options_parse_number(offset, 0, INT64_MAX, &options->start, error) ||
               error_wrap(error, "--offset must be earliest, latest or a number");
    return true;
}

static bool check(struct common_options *common, struct error *error)
{
    struct consume_options *options = (struct consume_options *)common;
    const char *formatter = options->formatter;

    if ((options->topic != NULL) == (options->include != NULL))
        return error_set(error, "give either --topic or --include");
    if (options->topic != NULL && options->topic[0] == '^')
        return error_set(error, "--topic takes a name; give a pattern with --include");
    if (formatter != NULL && strcmp(formatter, "kafka.tools.DefaultMessageFormatter") != 0 &&
        strcmp(formatter, "org.apache.kafka.tools.consumer.DefaultMessageFormatter") != 0)
        return error_set(error, "--formatter %s is not supported; only the default one is",
                         formatter);
    return check_start(options, error) &&
           record_style_read(&options->style, options->style_file, &options->style_pairs,
                             &common->arena, error) &&
           (options->include == NULL ||
            topic_pattern_compile(&options->pattern, options->include, error));
}

static void override_property(json_t *properties, const char *name, const char *value)
{
    json_object_del(properties, name);
    client_properties_default(properties, name, value);
}

static bool resolve_start(struct consume_options *options, json_t *properties, struct error *error)
{
    const char *reset = text_at(properties, "auto.offset.reset");

    if (options->from_beginning && reset != NULL && strcmp(reset, "earliest") != 0)
        return error_set(error, "--from-beginning contradicts auto.offset.reset=%s", reset);
    if (options->offset == NULL && reset != NULL && strcmp(reset, "earliest") == 0)
        options->start = RD_KAFKA_OFFSET_BEGINNING;
    /* If the user named an offset that is not in the log, that is reported and not skipped over. */
    if (options->start >= 0)
        client_properties_default(properties, "auto.offset.reset", "error");
    else
        client_properties_default(properties, "auto.offset.reset",
                                  options->start == RD_KAFKA_OFFSET_BEGINNING ? "earliest"
                                                                              : "latest");
    return true;
}

static bool resolve_group(const struct consume_options *options, json_t *properties, bool *in_group,
                          struct error *error)
{
    const char *group = text_at(properties, "group.id");
    const char *commits = text_at(properties, "enable.auto.commit");

    if (group != NULL && options->group != NULL && strcmp(group, options->group) != 0)
        return error_set(error, "--group contradicts group.id=%s", group);
    if (group != NULL && options->partition.given)
        return error_set(error, "--partition cannot go with group.id=%s", group);
    if (commits != NULL && strcasecmp(commits, "true") != 0 && strcasecmp(commits, "false") != 0)
        return error_set(error, "enable.auto.commit must be true or false");
    *in_group = group != NULL || options->group != NULL;
    /* librdkafka requires a group.id even of a consumer that never joins or commits. */
    client_properties_default(properties, "group.id",
                              options->group ? options->group : "console-consumer");
    override_property(properties, "enable.auto.commit",
                      *in_group && (commits == NULL || strcasecmp(commits, "true") == 0) ? "true"
                                                                                         : "false");
    /* The output queue stores an offset only once its record has been written out. */
    override_property(properties, "enable.auto.offset.store", "false");
    override_property(properties, "enable.partition.eof", "true");
    return true;
}

static bool run(struct common_options *common, struct error *error)
{
    struct consume_options *options = (struct consume_options *)common;
    /*
     * The fetch wait is short because a waiting fetch delays every other request on its connection.
     */
    json_t *properties = json_pack("{s:s, s:s, s:s}", "check.crcs", "true", "fetch.wait.max.ms",
                                   "100", "topic.metadata.refresh.interval.ms", "10000");
    bool in_group = false;

    if (options->include != NULL)
        client_properties_default(properties, "topic.blacklist", "^(" INTERNAL_TOPICS_PATTERN ")$");

    bool ok = client_properties_read(properties, common, error) &&
              resolve_start(options, properties, error) &&
              resolve_group(options, properties, &in_group, error) &&
              consume_receive(options, properties, in_group, error);

    if (options->include != NULL)
        regfree(&options->pattern);
    json_decref(properties);
    return ok;
}

int command_consume(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table, .option_count = COUNT_OF(table)},
        .check = check,
        .run = run,
    };
    struct consume_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
