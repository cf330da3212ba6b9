/* `millrace configs`: its options, and --describe. alter.c has --alter. */
#include "configs.h"

#include "cli/commands.h"

static const char help[] =
    "Usage: millrace configs ACTION ENTITY [OPTION]...\n"
    "Shows and changes the settings of topics and brokers, as kafka-configs.sh does.\n"
    "\n"
    "Actions:\n"
    "  --describe                    show the settings that were set on the entity itself\n"
    "  --alter                       change some settings, and keep the others\n"
    "\n"
    "Entity:\n"
    "  --topic NAME, --broker ID     one topic, or one broker\n"
    "  --entity-type topics|brokers  the type of entity; with --describe and no name, all of them\n"
    "  --entity-name NAME            the topic's name or the broker's id\n"
    "  --entity-default              the dynamic defaults that apply to all brokers\n"
    "  --broker-defaults             short for --entity-type brokers --entity-default\n"
    "\n"
    "With --describe:\n"
    "  --all                         show every setting in force, and where its value comes from\n"
    "\n"
    "With --alter:\n"
    "  --add-config K=V,K=[V,V]      set these; put a value that is a list in brackets\n"
    "  --add-config-file FILE        set those in a properties file\n"
    "  --delete-config K,K           remove these, so that their defaults apply again\n"
    "\n"
    "Connection and output:\n" TOOL_CLIENT_HELP
    "  --json                        print the result as JSON\n"
    "\n"
    "Examples:\n"
    "  millrace configs --describe --topic logs --all\n"
    "  millrace configs --alter --topic logs --add-config retention.ms=3600000\n"
    "  millrace configs --alter --topic users --add-config 'cleanup.policy=[compact,delete]'\n"
    "  millrace configs --alter --broker 1 --delete-config log.retention.ms\n";

#define AT(member) .field = offsetof(struct configs_options, member)

enum { DESCRIBE = 1, ALTER = 2 };

static const char other_entity[] = "only topics and brokers have settings here";

static const struct tool_option table[] = {
    {"describe", OPTION_ACTION, .actions = DESCRIBE},
    {"alter", OPTION_ACTION, .actions = ALTER},
    {"json", OPTION_FLAG, AT(common.json)},
    {"entity-type", OPTION_TEXT, AT(type)},
    {"entity-name", OPTION_TEXT, AT(name)},
    {"entity-default", OPTION_FLAG, AT(entity_default)},
    {"topic", OPTION_TEXT, AT(topic)},
    {"broker", OPTION_TEXT, AT(broker)},
    {"broker-defaults", OPTION_FLAG, AT(broker_defaults)},
    {"all", OPTION_FLAG, AT(all), .actions = DESCRIBE},
    {"add-config", OPTION_LIST, AT(added), .actions = ALTER},
    {"add-config-file", OPTION_TEXT, AT(added_file), .actions = ALTER},
    {"delete-config", OPTION_LIST, AT(deleted), .actions = ALTER},
    {"bootstrap-controller", OPTION_UNSUPPORTED, .text = "give a broker with --bootstrap-server"},
    {"broker-logger", OPTION_UNSUPPORTED, .text = other_entity},
    {"client", OPTION_UNSUPPORTED, .text = "see `millrace quotas`"},
    {"client-defaults", OPTION_UNSUPPORTED, .text = "see `millrace quotas`"},
    {"client-metrics", OPTION_UNSUPPORTED, .text = other_entity},
    {"group", OPTION_UNSUPPORTED, .text = other_entity},
    {"ip", OPTION_UNSUPPORTED, .text = other_entity},
    {"ip-defaults", OPTION_UNSUPPORTED, .text = other_entity},
    {"user", OPTION_UNSUPPORTED, .text = "see `millrace users` and `millrace quotas`"},
    {"user-defaults", OPTION_UNSUPPORTED, .text = "see `millrace users` and `millrace quotas`"},
};

/* Reduces the several ways to name an entity to `resource`, `level`, `noun` and `name`. */
static bool resolve_entity(struct configs_options *options, struct error *error)
{
    int types = !!options->type + !!options->topic + !!options->broker + options->broker_defaults;
    int64_t id;

    if (types != 1)
        return error_set(error, "give exactly one of --topic, --broker, --broker-defaults and "
                                "--entity-type");
    if (!!options->name + options->entity_default + !options->type > 1)
        return error_set(error, "--entity-name and --entity-default each go alone with "
                                "--entity-type");
    if (options->type == NULL) {
        options->type = options->topic != NULL ? "topics" : "brokers";
        options->name = options->topic != NULL ? options->topic : options->broker;
        options->entity_default = options->broker_defaults;
    }
    if (strcmp(options->type, "topics") == 0) {
        options->resource = RD_KAFKA_RESOURCE_TOPIC;
        options->level = RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG;
        options->noun = "topic";
        return !options->entity_default ||
               error_set(error, "topics have no --entity-default; theirs are broker settings");
    }
    if (strcmp(options->type, "brokers") != 0)
        return error_set(error, "--entity-type %s is not supported: %s", options->type,
                         other_entity);
    options->resource = RD_KAFKA_RESOURCE_BROKER;
    options->level = options->entity_default ? RD_KAFKA_CONFIG_SOURCE_DYNAMIC_DEFAULT_BROKER_CONFIG
                                             : RD_KAFKA_CONFIG_SOURCE_DYNAMIC_BROKER_CONFIG;
    options->noun = "broker";
    return options->name == NULL || options_parse_number(options->name, 0, INT32_MAX, &id, error) ||
           error_wrap(error, "the broker's id");
}

static bool check(struct common_options *common, struct error *error)
{
    struct configs_options *options = (struct configs_options *)common;

    if (!resolve_entity(options, error))
        return false;
    if (common->action == DESCRIBE)
        return true;
    if (options->name == NULL && !options->entity_default)
        return error_set(error, "--alter needs --entity-name or --entity-default");
    return options->added.count + options->deleted.count > 0 || options->added_file != NULL ||
           error_set(error, "--alter needs --add-config, --add-config-file or --delete-config");
}

/*
 * Lists the entities to describe. It checks that a named one exists, because a request for an
 * unknown broker would only time out.
 */
static bool find_entities(json_t *names, struct rdkafka_client *client,
                          const struct configs_options *options, struct error *error)
{
    const rd_kafka_metadata_t *metadata =
        rdkafka_fetch_metadata(client, NULL, client->timeout_ms, error);
    bool topics = options->resource == RD_KAFKA_RESOURCE_TOPIC;

    if (metadata == NULL)
        return false;
    for (int i = 0; i < (topics ? metadata->topic_cnt : metadata->broker_cnt); i++) {
        json_t *name = topics ? output_name(metadata->topics[i].topic)
                              : json_sprintf("%d", metadata->brokers[i].id);

        /* Any broker can report the defaults, so only the first is asked. */
        if (options->name != NULL ? strcmp(options->name, json_string_value(name)) == 0
                                  : !options->entity_default || i == 0)
            json_array_append(names, name);
        json_decref(name);
    }
    rd_kafka_metadata_destroy(metadata);
    return options->name == NULL || json_array_size(names) > 0 ||
           error_set(error, "%s \"%s\" does not exist", options->noun, options->name);
}

static void add_rows(json_t *rows, const struct configs_options *options, const char *entity,
                     const json_t *settings)
{
    json_t *own = configs_set_at_source(settings, options->level), *value;
    const char *name;

    if (options->all && !options->entity_default) {
        EACH_JSON(setting, settings) {
            json_t *row = json_pack("{s:s}", options->noun, entity);

            json_object_update(row, setting);
            json_array_append_new(rows, row);
        }
    } else {
        json_object_foreach(own, name, value)
            json_array_append_new(rows, json_pack("{s:s, s:s, s:O, s:s}", options->noun,
                                                  options->entity_default ? "default" : entity,
                                                  "name", name, "value", value, "source",
                                                  rd_kafka_ConfigSource_name(options->level)));
    }
    json_decref(own);
}

static bool describe(struct rdkafka_client *client, const struct configs_options *options,
                     const json_t *names, struct error *error)
{
    json_t *described = rdkafka_describe_configs(client, options->resource, names, error),
           *settings;
    const char *entity;
    char columns[64];

    if (described == NULL)
        return false;

    json_t *rows = json_array();

    json_object_foreach(described, entity, settings)
        add_rows(rows, options, entity, settings);
    output_sort(rows, options->noun, "name");
    snprintf(columns, sizeof(columns), "%s name %svalue", options->noun,
             options->all ? "source " : "");
    output_rows(rows, columns, options->common.json);
    if (json_array_size(rows) == 0 && !options->common.json && !output_had_problem())
        output_note("nothing is set there%s",
                    options->all || options->entity_default ? "" : "; --all shows the defaults");
    json_decref(rows);
    json_decref(described);
    return true;
}

static bool run(struct common_options *common, struct error *error)
{
    const struct configs_options *options = (struct configs_options *)common;

    if (common->action == ALTER)
        return configs_run_alter(options, error);

    struct rdkafka_client client = {0};
    json_t *names = json_array();
    bool ok = rdkafka_open_admin(&client, common, error) &&
              find_entities(names, &client, options, error) &&
              describe(&client, options, names, error);

    json_decref(names);
    rdkafka_close(&client);
    return ok;
}

int command_configs(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table, .option_count = COUNT_OF(table)},
        .check = check,
        .run = run,
    };
    struct configs_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
