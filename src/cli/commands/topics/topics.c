/* `millrace topics`: its options, --list, and the choice of topics for the other actions. */
#include "topics.h"

#include "cli/commands.h"

static const char help[] =
    "Usage: millrace topics ACTION [OPTION]...\n"
    "Lists, describes, creates, grows and deletes topics, as kafka-topics.sh does.\n"
    "\n"
    "Actions:\n"
    "  --list                        print the topics' names, one on each line\n"
    "  --describe                    show their settings, partitions and replicas\n"
    "  --create                      create a topic\n"
    "  --alter                       add partitions; to change settings, use `millrace configs`\n"
    "  --delete                      delete topics, with all their records\n"
    "\n"
    "Which topics:\n"
    "  --topic NAME                  a topic's name, or else a pattern such as 'logs-.*'\n"
    "  --exclude-internal            leave out internal topics, such as __consumer_offsets\n"
    "  --if-exists                   succeed even if no topic matches\n"
    "  --if-not-exists               with --create, succeed even if the topic exists\n"
    "\n"
    "With --create or --alter:\n"
    "  --partitions N                the total number (default: the broker's num.partitions)\n"
    "  --replica-assignment LIST     the brokers of each partition; 1:2,2:3 puts partition 0 on\n"
    "                                brokers 1 and 2, and partition 1 on brokers 2 and 3\n"
    "\n"
    "With --create:\n"
    "  --replication-factor N        (default: the broker's default.replication.factor)\n"
    "  --config KEY=VALUE            a setting for the topic; may be repeated\n"
    "\n"
    "With --describe, to show only some topics or partitions:\n"
    "  --topics-with-overrides, --unavailable-partitions, --under-replicated-partitions,\n"
    "  --under-min-isr-partitions, --at-min-isr-partitions\n"
    "\n"
    "Connection and output:\n" TOOL_CLIENT_HELP
    "  --json                        print the result as JSON\n"
    "\n"
    "Examples:\n"
    "  millrace topics --create --topic logs --partitions 6 --config retention.ms=86400000\n"
    "  millrace topics --describe --topic logs\n"
    "  millrace topics --alter --topic logs --partitions 12\n"
    "  millrace topics --delete --topic 'test-.*' --if-exists\n";

#define AT(member) .field = offsetof(struct topics_options, member)

enum {
    GROWING = TOPICS_CREATE | TOPICS_ALTER,
    MAX_PARTITIONS = 100000, /* librdkafka's limits */
    MAX_REPLICAS = 10000,
};

static const struct tool_option table[] = {
    {"list", OPTION_ACTION, .actions = TOPICS_LIST},
    {"describe", OPTION_ACTION, .actions = TOPICS_DESCRIBE},
    {"create", OPTION_ACTION, .actions = TOPICS_CREATE},
    {"alter", OPTION_ACTION, .actions = TOPICS_ALTER},
    {"delete", OPTION_ACTION, .actions = TOPICS_DELETE},
    {"json", OPTION_FLAG, AT(common.json)},
    {"topic", OPTION_TEXT, AT(topic)},
    {"exclude-internal", OPTION_FLAG, AT(exclude_internal),
     .actions = TOPICS_LIST | TOPICS_DESCRIBE},
    {"if-exists", OPTION_FLAG, AT(if_exists),
     .actions = TOPICS_DESCRIBE | TOPICS_ALTER | TOPICS_DELETE},
    {"if-not-exists", OPTION_FLAG, AT(if_not_exists), .actions = TOPICS_CREATE},
    {"partitions", OPTION_NUMBER, AT(partitions), .actions = GROWING, .least = 1,
     .most = MAX_PARTITIONS},
    {"replica-assignment", OPTION_TEXT, AT(assignment), .actions = GROWING},
    {"replication-factor", OPTION_NUMBER, AT(replication_factor), .actions = TOPICS_CREATE,
     .least = 1, .most = MAX_REPLICAS},
    {"config", OPTION_PAIRS, AT(settings), .actions = GROWING},
    {"topics-with-overrides", OPTION_FLAG, AT(with_overrides), .actions = TOPICS_DESCRIBE},
    {"unavailable-partitions", OPTION_FLAG, AT(unavailable), .actions = TOPICS_DESCRIBE},
    {"under-replicated-partitions", OPTION_FLAG, AT(under_replicated), .actions = TOPICS_DESCRIBE},
    {"under-min-isr-partitions", OPTION_FLAG, AT(under_min_isr), .actions = TOPICS_DESCRIBE},
    {"at-min-isr-partitions", OPTION_FLAG, AT(at_min_isr), .actions = TOPICS_DESCRIBE},
    {"delete-config", OPTION_UNSUPPORTED, .text = "use `millrace configs --alter --delete-config`"},
    {"topic-id", OPTION_UNSUPPORTED, .text = "name the topic with --topic"},
    {"partition-size-limit-per-response", OPTION_UNSUPPORTED, .text = "replies are not paged"},
};

static bool check(struct common_options *common, struct error *error)
{
    const struct topics_options *options = (struct topics_options *)common;
    json_t *assignment = topics_parse_assignment(options->assignment, error);
    int64_t assigned = (int64_t)json_array_size(assignment);

    if (assignment == NULL)
        return error_wrap(error, "--replica-assignment");
    json_decref(assignment);
    if (options->topic == NULL && !(common->action & (TOPICS_LIST | TOPICS_DESCRIBE)))
        return error_set(error, "name the topic with --topic");
    if (common->action == TOPICS_CREATE && assigned > 0 &&
        (options->partitions.given || options->replication_factor.given))
        return error_set(error, "--replica-assignment replaces --partitions and "
                                "--replication-factor");
    if (common->action != TOPICS_ALTER)
        return true;
    if (options->settings.count > 0)
        return error_set(error, "to change a setting, use `millrace configs --alter --add-config`");
    if (!options->partitions.given)
        return error_set(error, "--alter needs --partitions");
    return assigned == 0 || assigned == options->partitions.value ||
           error_set(error, "--replica-assignment must list every partition, old and new");
}

/*
 * --topic is a pattern only if no topic has that exact name, so deleting a.b does not delete a-b
 * too. A pattern never changes an internal topic.
 */
static bool choose(json_t *chosen, json_t *topics, const struct topics_options *options,
                   struct error *error)
{
    bool exact = options->topic != NULL && json_object_get(topics, options->topic) != NULL;
    bool changing = options->common.action & (TOPICS_ALTER | TOPICS_DELETE);
    bool skip_internal = options->exclude_internal || (changing && !exact);
    json_t *rows, *leaders;
    const char *name;
    regex_t pattern;

    if (!topic_pattern_compile(&pattern, options->topic != NULL ? options->topic : ".*", error))
        return false;
    rows = json_array();
    json_object_foreach(topics, name, leaders)
        if ((exact ? strcmp(name, options->topic) : regexec(&pattern, name, 0, NULL, 0)) == 0 &&
            !(skip_internal && topic_name_is_internal(name)))
            json_array_append_new(rows, json_pack("{s:s}", "name", name));
    regfree(&pattern);
    output_sort(rows, "name", NULL);
    EACH_JSON(row, rows)
        json_array_append(chosen, json_object_get(row, "name"));
    json_decref(rows);
    return json_array_size(chosen) > 0 || options->topic == NULL || options->if_exists ||
           options->common.action == TOPICS_LIST ||
           error_set(error, "topic \"%s\" does not exist", options->topic);
}

static bool act(struct rdkafka_client *client, const struct topics_options *options,
                const json_t *names, struct error *error)
{
    if (options->common.action == TOPICS_DESCRIBE)
        return topics_run_describe(client, options, names, error);
    if (options->common.action == TOPICS_ALTER && json_array_size(names) > 0)
        return topics_run_alter(client, options, names, error);
    if (options->common.action == TOPICS_DELETE && json_array_size(names) > 0)
        return topics_run_delete(client, options, names, error);
    if (options->common.json)
        output_json(names);
    else
        EACH_JSON(name, names)
            output_line("%s", json_string_value(name));
    return true;
}

static bool run(struct common_options *common, struct error *error)
{
    const struct topics_options *options = (struct topics_options *)common;
    struct rdkafka_client client = {0};
    json_t *topics = NULL, *names = json_array();
    bool ok = rdkafka_open_admin(&client, common, error);

    if (ok && common->action == TOPICS_CREATE) {
        ok = topics_run_create(&client, options, error);
    } else if (ok) {
        topics = rdkafka_fetch_leaders(&client, error);
        ok = topics != NULL && choose(names, topics, options, error) &&
             act(&client, options, names, error);
    }
    json_decref(topics);
    json_decref(names);
    rdkafka_close(&client);
    return ok;
}

int command_topics(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table, .option_count = COUNT_OF(table)},
        .check = check,
        .run = run,
    };
    struct topics_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
