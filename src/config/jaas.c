/*
 * An entry is: MODULE FLAG {NAME=VALUE} ";". The flag, such as `required`, is not interpreted. A
 * file has sections, each of which is: NAME "{" {ENTRY} "}" ";". Java's comments may come between
 * words.
 */
#include "millrace/config/jaas.h"

#include "millrace/config/properties.h"

#define SPACES " \t\r\n"
#define USER_PREFIX "user_"

struct parser {
    const char *next; /* never at a space or a comment */
    struct arena *arena;
};

static void move_to(struct parser *parser, const char *next)
{
    for (const char *end;;) {
        next += strspn(next, SPACES);
        if (strncmp(next, "//", 2) == 0)
            next += strcspn(next, "\r\n");
        else if (strncmp(next, "/*", 2) == 0)
            next = (end = strstr(next + 2, "*/")) != NULL ? end + 2 : strchr(next, '\0');
        else
            break;
    }
    parser->next = next;
}

static bool take_mark(struct parser *parser, char mark)
{
    if (*parser->next != mark)
        return false;
    move_to(parser, parser->next + 1);
    return true;
}

/*
 * Takes a quoted word, or a bare one that ends before any of `ends`. Within quotes, a backslash
 * escapes the next character. Returns NULL if there is no word, or its quote is not closed.
 */
static const char *take_word(struct parser *parser, const char *ends)
{
    const char *next = parser->next;
    char quote = *next;

    if (quote != '"' && quote != '\'') {
        size_t size = strcspn(next, ends);

        move_to(parser, next + size);
        return size > 0 ? (const char *)arena_copy(parser->arena, slice_of(next, size)).data : NULL;
    }

    const char *end = ++next;

    for (; *end != quote; end += end[0] == '\\' && end[1] != '\0' ? 2 : 1)
        if (*end == '\0')
            return NULL;

    char *word = arena_allocate(parser->arena, end - next + 1);

    for (char *out = word; next < end; next++)
        *out++ = *next == '\\' ? *++next : *next;
    move_to(parser, end + 1);
    return word;
}

static bool take_option(struct parser *parser, struct jaas *jaas)
{
    const char *name = take_word(parser, SPACES "=;");
    const char *value = name && take_mark(parser, '=') ? take_word(parser, SPACES "=;") : NULL;

    if (value == NULL)
        return false;
    if (strcmp(name, "username") == 0)
        jaas->own.user = value;
    else if (strcmp(name, "password") == 0)
        jaas->own.password = value;
    else if (strncmp(name, USER_PREFIX, strlen(USER_PREFIX)) == 0)
        VECTOR_PUSH(&jaas->users,
                    (struct login){.user = name + strlen(USER_PREFIX), .password = value});
    return true;
}

/* Takes a login module's name, and returns a bit for each mechanism that it serves. */
static unsigned take_module(struct parser *parser)
{
    const char *module = take_word(parser, SPACES "=;") ?: "";

    if (strstr(module, "ScramLoginModule"))
        return 1U << MECHANISM_SCRAM_256 | 1U << MECHANISM_SCRAM_512;
    return strstr(module, "PlainLoginModule") ? 1U << MECHANISM_PLAIN : 0;
}

/* Takes the rest of an entry, after its module. */
static bool take_options(struct parser *parser, struct jaas *jaas, const char *semicolon_advice,
                         struct error *error)
{
    if (take_word(parser, SPACES "=;") == NULL || *parser->next == '=')
        return error_set(error, "the word `required` must follow the module");
    for (int number = 1; !take_mark(parser, ';'); number++) {
        if (*parser->next == '\0' || *parser->next == '}')
            return error_set(error, "%s", semicolon_advice);
        if (!take_option(parser, jaas))
            return error_set(error, "option %d is not name=\"value\"", number);
    }
    return true;
}

static bool check_login(struct login login, struct error *error)
{
    return (login.user == NULL) == (login.password == NULL) ||
           error_set(error, "it needs both a username and a password, or neither");
}

bool jaas_parse(const char *text, struct arena *arena, struct jaas *jaas, struct error *error)
{
    struct parser parser = {.arena = arena};

    move_to(&parser, text);
    if (take_module(&parser) == 0)
        return error_set(error, "it must start with Kafka's PlainLoginModule or ScramLoginModule");
    return take_options(&parser, jaas,
                        "it must end with a semicolon; to go on to another line, end this one "
                        "with a backslash",
                        error) &&
           (*parser.next == '\0' || error_set(error, "text follows its semicolon")) &&
           check_login(jaas->own, error);
}

/* Java would replace ${...} by one of the JVM's properties. It must not become the password. */
static bool check_literal(const char *password, struct error *error)
{
    return password == NULL || strstr(password, "${") == NULL ||
           error_set(error, "${...} is not expanded in a JAAS file; use sasl.jaas.config for that");
}

static bool keep_entry(const struct jaas *entry, struct jaas *jaas, struct error *error)
{
    if (!check_login(entry->own, error) || !check_literal(entry->own.password, error))
        return false;
    if (jaas->own.user == NULL)
        jaas->own = entry->own;
    else if (entry->own.user != NULL)
        VECTOR_PUSH(&jaas->users, entry->own);
    VECTOR_EACH(user, &entry->users) {
        if (!check_literal(user->password, error))
            return false;
        VECTOR_PUSH(&jaas->users, *user);
    }
    return true;
}

/* Takes what follows a section's name, and keeps the entries that serve any of the mechanisms. */
static bool take_section(struct parser *parser, unsigned mechanisms, struct jaas *jaas,
                         struct error *error)
{
    if (!take_mark(parser, '{'))
        return error_set(error, "a section must start with its name and {");
    while (!take_mark(parser, '}')) {
        if (*parser->next == '\0')
            return error_set(error, "the section must end with };");

        struct jaas entry = {0};
        bool is_wanted = (take_module(parser) & mechanisms) != 0;
        bool ok = take_options(parser, &entry, "the entry must end with a semicolon", error) &&
                  (!is_wanted || keep_entry(&entry, jaas, error));

        VECTOR_FREE(&entry.users);
        if (!ok)
            return false;
    }
    return take_mark(parser, ';') || error_set(error, "the section must end with };");
}

static int line_of(const char *text, const char *place)
{
    int line = 1;

    for (; text < place; text++)
        line += text[0] == '\n' || (text[0] == '\r' && text[1] != '\n');
    return line;
}

bool jaas_read_section(const char *path, struct jaas_section *section, struct arena *arena,
                       struct jaas *jaas, struct error *error)
{
    struct parser parser = {.arena = arena};
    struct slice text;

    if (!properties_read_text(path, arena, &text, error))
        return false;
    for (move_to(&parser, (const char *)text.data); *parser.next != '\0';) {
        bool is_wanted = strcmp(take_word(&parser, SPACES "{") ?: "", section->name) == 0;

        section->is_found |= is_wanted;
        if (!take_section(&parser, is_wanted ? section->mechanisms : 0, jaas, error))
            return error_wrap(error, "%s, line %d", path,
                              line_of((const char *)text.data, parser.next));
    }
    return true;
}
