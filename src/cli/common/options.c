/*
 * The options that all commands share and the command's own are joined into one table, from which
 * getopt_long's arguments are built.
 */
#include "options.h"

#include <errno.h>
#include <getopt.h>

#define AT(member) .field = offsetof(struct common_options, member)

enum {
    MAX_OPTIONS = 48,
    /* getopt_long returns this for a word that is not an option. */
    KEY_OPERAND = 1,
    /*
     * It returns this plus the index in the table for a long option. The values must differ, or it
     * would take an ambiguous prefix for its first match.
     */
    KEY_FIRST_LONG = 256,
};

static const struct tool_option general_options[] = {
    {"help", OPTION_FLAG, AT(help), .letter = 'h'},
    {"version", OPTION_FLAG, AT(version)},
};

static const struct tool_option client_options[] = {
    {"bootstrap-server", OPTION_TEXT, AT(servers), .letter = 'b'},
    {"command-config", OPTION_TEXT, AT(client_file)},
    {"command-property", OPTION_PAIRS, AT(client_properties)},
    {"zookeeper", OPTION_UNSUPPORTED, .text = "give a broker with --bootstrap-server"},
};

struct options_parser {
    const struct command_syntax *syntax;
    struct common_options *options;
    const struct tool_option *table[MAX_OPTIONS];
    bool given[MAX_OPTIONS];
    size_t count;
    const char *mode; /* the word that should name a mode, or NULL */
};

bool options_parse_number(const char *text, int64_t least, int64_t most, int64_t *number,
                          struct error *error)
{
    char *end;

    errno = 0;
    *number = strtoll(text, &end, 10);
    if (end == text || *end != '\0')
        return error_set(error, "\"%s\" is not a whole number", text);
    return (errno == 0 && *number >= least && *number <= most) ||
           error_set(error, "%s is not from %" PRId64 " to %" PRId64, text, least, most);
}

bool options_parse_choice(const char *const *names, const char *text, int *index,
                          struct error *error)
{
    for (*index = 0; names[*index] != NULL; ++*index)
        if (strcmp(names[*index], text) == 0)
            return true;

    struct arena arena = {0};
    struct slice list = slice_of_text(names[0]);

    for (size_t i = 1; names[i] != NULL; i++)
        list = arena_format(&arena, "%.*s%s%s", SLICE_PRINT(list),
                            names[i + 1] != NULL ? ", " : " or ", names[i]);
    error_describe(error, 0, "must be %.*s", SLICE_PRINT(list));
    arena_free(&arena);
    return false;
}

static void *field_of(struct common_options *options, const struct tool_option *option)
{
    return (char *)options + option->field;
}

static bool set_value(const struct options_parser *parser, const struct tool_option *option,
                      const char *text, struct error *error)
{
    struct common_options *options = parser->options;
    bool may_repeat = parser->syntax->last_value_wins;
    void *field = field_of(options, option);
    struct optional_number *number = field;

    if (*text == '\0' && option->kind != OPTION_OPTIONAL_TEXT)
        return error_set(error, "its value is empty");
    switch (option->kind) {
    case OPTION_NUMBER:
        if (number->given && !may_repeat)
            return error_set(error, "it may be given only once");
        number->given = true;
        return options_parse_number(text, option->least, option->most, &number->value, error);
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
        CHECK(option->kind == OPTION_TEXT || option->kind == OPTION_OPTIONAL_TEXT);
        if (*(const char **)field != NULL && !may_repeat)
            return error_set(error, "it may be given only once");
        *(const char **)field = text;
        return true;
    }
}

static bool take_option(const struct options_parser *parser, const struct tool_option *option,
                        char **argv, struct error *error)
{
    const char *text = optarg;

    if (option->kind == OPTION_UNSUPPORTED)
        return error_set(error, "--%s is not supported: %s", option->name, option->text);
    if (option->kind == OPTION_ACTION) {
        parser->options->action |= option->actions;
        return true;
    }
    if (option->kind == OPTION_FLAG) {
        *(bool *)field_of(parser->options, option) = true;
        return true;
    }
    if (text == NULL) {
        /* getopt finds an optional value only after "=". Kafka's scripts take the next word too. */
        text = argv[optind] != NULL && argv[optind][0] != '-' ? argv[optind++] : "";
    } else if (text == argv[optind - 1] && strncmp(text, "--", 2) == 0) {
        /* The value was forgotten, and getopt has taken the next option for it. */
        return error_set(error, "--%s needs a value", option->name);
    }
    if (option->kind == OPTION_CUSTOM)
        return option->parse(option, text, field_of(parser->options, option), error) ||
               error_wrap(error, "--%s \"%s\"", option->name, text);
    return set_value(parser, option, text, error) || error_wrap(error, "--%s", option->name);
}

static bool take_operand(struct options_parser *parser, const char *word, struct error *error)
{
    const struct tool_option *operand = parser->syntax->operand;

    if (parser->syntax->modes != NULL && parser->mode == NULL) {
        parser->mode = word;
        return true;
    }
    if (operand == NULL || *word == '\0' ||
        (operand->kind == OPTION_TEXT &&
         *(const char **)field_of(parser->options, operand) != NULL))
        return error_set(error, "unexpected argument \"%s\"", word);
    return set_value(parser, operand, word, error);
}

static int argument_rule(enum option_kind kind)
{
    if (kind == OPTION_FLAG || kind == OPTION_ACTION)
        return no_argument;
    if (kind == OPTION_OPTIONAL_TEXT || kind == OPTION_UNSUPPORTED)
        return optional_argument;
    return required_argument;
}

/* Describes the word for which getopt_long returned ':' or '?'. */
static bool refuse_word(const struct options_parser *parser, int key, const char *word,
                        struct error *error)
{
    if (key == ':')
        return error_set(error, "%s needs a value", word);
    if (optopt >= KEY_FIRST_LONG)
        return error_set(error, "--%s takes no value",
                         parser->table[optopt - KEY_FIRST_LONG]->name);
    if (optopt != 0)
        return error_set(error, "unknown option -%c", optopt);
    /* The value is left out, since it may be a password. */
    return error_set(error, "unknown option %.*s", (int)strcspn(word, "="), word);
}

static size_t index_of_key(const struct options_parser *parser, int key)
{
    size_t index = 0;

    if (key >= KEY_FIRST_LONG)
        index = key - KEY_FIRST_LONG;
    else
        while (index < parser->count && parser->table[index]->letter != key)
            index++;
    CHECK(index < parser->count);
    return index;
}

static bool read_words(struct options_parser *parser, int argc, char **argv, struct error *error)
{
    struct option long_options[MAX_OPTIONS + 1] = {0};
    /* With "-" getopt returns operands in their place, and with ":" it prints no errors itself. */
    char short_options[sizeof("-:") + 2 * MAX_OPTIONS] = "-:", *end = strchr(short_options, '\0');

    for (size_t i = 0; i < parser->count; i++) {
        const struct tool_option *option = parser->table[i];

        long_options[i] = (struct option){.name = option->name,
                                          .has_arg = argument_rule(option->kind),
                                          .val = KEY_FIRST_LONG + (int)i};
        if (option->letter != 0)
            *end++ = option->letter;
        if (option->letter != 0 && long_options[i].has_arg == required_argument)
            *end++ = ':';
    }
    for (int key; (key = getopt_long(argc, argv, short_options, long_options, NULL)) != -1;) {
        if (key == ':' || key == '?')
            return refuse_word(parser, key, argv[optind - 1], error);
        if (key == KEY_OPERAND) {
            if (!take_operand(parser, optarg, error))
                return false;
            continue;
        }

        size_t index = index_of_key(parser, key);

        parser->given[index] = true;
        if (!take_option(parser, parser->table[index], argv, error))
            return false;
    }
    /* Whatever follows "--" is an operand. */
    for (int i = optind; i < argc; i++)
        if (!take_operand(parser, argv[i], error))
            return false;
    return true;
}

/* Fails if an option was given that does not go with the action, which the user wrote as `name`. */
static bool check_options_apply(const struct options_parser *parser, const char *name,
                                struct error *error)
{
    for (size_t i = 0; i < parser->count; i++) {
        const struct tool_option *option = parser->table[i];

        if (parser->given[i] && option->actions != 0 &&
            !(option->actions & parser->options->action))
            return error_set(error, "--%s does not apply to %s", option->name, name);
    }
    return true;
}

static bool check_mode(const struct options_parser *parser, struct error *error)
{
    struct error cause;
    int index;

    if (!options_parse_choice(parser->syntax->modes, parser->mode ?: "", &index, &cause))
        return error_set(error, "the mode %s", cause.text);
    parser->options->action = 1 << index;
    return check_options_apply(parser, parser->mode, error);
}

static bool check_action(const struct options_parser *parser, struct error *error)
{
    struct arena *arena = &parser->options->arena;
    const char *names = NULL;

    for (size_t i = 0; i < parser->count; i++) {
        const struct tool_option *option = parser->table[i];

        if (option->kind != OPTION_ACTION)
            continue;

        const char *name = (char *)arena_format(arena, "--%s", option->name).data;

        /* If several actions were given, their bits together equal no single one. */
        if (option->actions == parser->options->action)
            return check_options_apply(parser, name, error);
        names = names == NULL ? name : (char *)arena_format(arena, "%s, %s", names, name).data;
    }
    return names == NULL || error_set(error, "give exactly one of %s", names);
}

static void add_options(struct options_parser *parser, const struct tool_option *options,
                        size_t count)
{
    CHECK(parser->count + count <= MAX_OPTIONS);
    for (size_t i = 0; i < count; i++)
        parser->table[parser->count++] = &options[i];
}

bool options_parse(const struct command_syntax *syntax, struct common_options *options, int argc,
                   char **argv, struct error *error)
{
    struct options_parser parser = {.syntax = syntax, .options = options};

    CHECK(syntax->operand == NULL || syntax->modes == NULL);
    add_options(&parser, general_options, COUNT_OF(general_options));
    if (!syntax->offline)
        add_options(&parser, client_options, COUNT_OF(client_options));
    add_options(&parser, syntax->options, syntax->option_count);
    if (!read_words(&parser, argc, argv, error))
        return false;
    if (options->help || options->version)
        return true;
    return syntax->modes != NULL ? check_mode(&parser, error) : check_action(&parser, error);
}

void options_free(const struct command_syntax *syntax, struct common_options *options)
{
    for (size_t i = 0; i < syntax->option_count; i++) {
        const struct tool_option *option = &syntax->options[i];
        text_vector *list = field_of(options, option);

        if (option->kind == OPTION_LIST || option->kind == OPTION_PAIRS)
            VECTOR_FREE(list);
    }
    VECTOR_FREE(&options->client_properties);
    arena_free(&options->arena);
}
