#include "options.h"

#include <getopt.h>

#define AT(field) offsetof(struct common_options, field)

enum { MAX_OPTIONS = 48, FIRST_LONG = 256, HELP = 0, OFFLINE_OPTIONS = 2, SERVERS = 2 };

static const struct tool_option common[] = {
    [HELP] = {"help", OPTION_FLAG, AT(help)},
    {"version", OPTION_FLAG, AT(version)},
    [SERVERS] = {"bootstrap-server", OPTION_TEXT, AT(servers)},
    {"command-config", OPTION_TEXT, AT(client_file)},
    {"command-property", OPTION_PAIRS, AT(client_properties)},
    {"zookeeper", OPTION_UNSERVED, .text = "give a broker with --bootstrap-server"},
};

struct parser {
    struct common_options *options;
    const struct tool_option *table[MAX_OPTIONS];
    bool given[MAX_OPTIONS];
    size_t count;
};

static void *field_of(struct common_options *options, const struct tool_option *option)
{
    return (char *)options + option->field;
}

static bool set_value(struct common_options *options, const struct tool_option *option,
                      const char *text, struct error *error)
{
    void *field = field_of(options, option);
    struct optional_number *number = field;

    if (*text == '\0' && option->kind != OPTION_OPTIONAL_TEXT)
        return error_set(error, "its value is empty");
    switch (option->kind) {
    case OPTION_NUMBER:
        if (number->given)
            return error_set(error, "it may be given only once");
        number->given = true;
        return tool_parse_number(text, option->least, option->most, &number->value, error);
    case OPTION_PROPERTY:
        VECTOR_PUSH(&options->client_properties,
                    (char *)arena_format(&options->arena, "%s=%s", option->text, text).data);
        return true;
    case OPTION_PAIRS:
    case OPTION_LIST:
        VECTOR_PUSH((text_vector *)field, text);
        return option->kind == OPTION_LIST || (*text != '=' && strchr(text, '=') != NULL) ||
               error_set(error, "\"%s\" is not KEY=VALUE", text);
    default:
        if (*(const char **)field != NULL)
            return error_set(error, "it may be given only once");
        *(const char **)field = text;
        return true;
    }
}

/* As in Kafka's scripts, an optional value may be the next word. */
static bool take_option(struct common_options *options, const struct tool_option *option,
                        char **argv, struct error *error)
{
    const char *text = optarg;

    if (option->kind == OPTION_UNSERVED)
        return error_set(error, "--%s is not supported: %s", option->name, option->text);
    if (option->kind == OPTION_ACTION) {
        options->action |= option->actions;
        return true;
    }
    if (option->kind == OPTION_FLAG) {
        *(bool *)field_of(options, option) = true;
        return true;
    }
    if (text == NULL)
        text = argv[optind] != NULL && argv[optind][0] != '-' ? argv[optind++] : "";
    else if (text == argv[optind - 1] && strncmp(text, "--", 2) == 0)
        return error_set(error, "--%s needs a value", option->name);
    return set_value(options, option, text, error) || error_wrap(error, "--%s", option->name);
}

static int argument_rule(enum option_kind kind)
{
    if (kind == OPTION_FLAG || kind == OPTION_ACTION)
        return no_argument;
    return kind == OPTION_OPTIONAL_TEXT || kind == OPTION_UNSERVED ? optional_argument
                                                                   : required_argument;
}

static bool refuse_word(const struct parser *parser, int key, const char *word, struct error *error)
{
    if (key == ':')
        return error_set(error, "%s needs a value", word);
    if (optopt >= FIRST_LONG)
        return error_set(error, "--%s takes no value", parser->table[optopt - FIRST_LONG]->name);
    if (optopt != 0)
        return error_set(error, "unknown option -%c", optopt);
    return error_set(error, "unknown option %.*s", (int)strcspn(word, "="), word);
}

static bool read_words(struct parser *parser, const struct tool *tool, int argc, char **argv,
                       struct error *error)
{
    struct option long_options[MAX_OPTIONS + 1] = {0};
    const char *short_options = tool->offline ? "-:h" : "-:hb:";

    for (size_t i = 0; i < parser->count; i++)
        long_options[i] = (struct option){
            parser->table[i]->name, argument_rule(parser->table[i]->kind), NULL, FIRST_LONG + i};
    for (int key; (key = getopt_long(argc, argv, short_options, long_options, NULL)) != -1;) {
        if (key == ':' || key == '?')
            return refuse_word(parser, key, argv[optind - 1], error);
        if (key == 1 && !tool->offline)
            return error_set(error, "unexpected argument \"%s\"", optarg);

        size_t index = key == 1     ? OFFLINE_OPTIONS
                       : key == 'h' ? HELP
                       : key == 'b' ? SERVERS
                                    : key - FIRST_LONG;

        CHECK(parser->table[index] != NULL);
        parser->given[index] = true;
        if (!take_option(parser->options, parser->table[index], argv, error))
            return false;
    }
    return optind >= argc || error_set(error, "unexpected argument \"%s\"", argv[optind]);
}

static bool check_action(const struct parser *parser, struct error *error)
{
    struct common_options *options = parser->options;
    const char *names = NULL, *chosen = NULL;

    for (size_t i = 0; i < parser->count; i++) {
        const struct tool_option *option = parser->table[i];

        if (option->kind != OPTION_ACTION)
            continue;
        names = (char *)arena_format(&options->arena, "%s%s--%s", names ? names : "",
                                     names ? ", " : "", option->name)
                    .data;
        if (option->actions == options->action)
            chosen = option->name;
    }
    if (names != NULL && chosen == NULL)
        return error_set(error, "give exactly one of %s", names);
    for (size_t i = 0; i < parser->count; i++) {
        const struct tool_option *option = parser->table[i];

        if (parser->given[i] && option->actions != 0 && !(option->actions & options->action))
            return error_set(error, "--%s does not apply to --%s", option->name, chosen);
    }
    return true;
}

bool options_parse(const struct tool *tool, struct common_options *options, int argc, char **argv,
                   struct error *error)
{
    struct parser parser = {.options = options};

    CHECK(COUNT_OF(common) + tool->option_count <= MAX_OPTIONS);
    for (size_t i = 0; i < (tool->offline ? OFFLINE_OPTIONS : COUNT_OF(common)); i++)
        parser.table[parser.count++] = &common[i];
    for (size_t i = 0; i < tool->option_count; i++)
        parser.table[parser.count++] = &tool->options[i];
    return read_words(&parser, tool, argc, argv, error) &&
           (options->help || options->version ||
            (check_action(&parser, error) && (tool->check == NULL || tool->check(options, error))));
}

void options_free(const struct tool *tool, struct common_options *options)
{
    for (size_t i = 0; i < tool->option_count; i++) {
        text_vector *list = field_of(options, &tool->options[i]);

        if (tool->options[i].kind == OPTION_LIST || tool->options[i].kind == OPTION_PAIRS)
            VECTOR_FREE(list);
    }
    VECTOR_FREE(&options->client_properties);
    arena_free(&options->arena);
}
