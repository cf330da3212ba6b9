/*
 * The grammar is: MODULE FLAG {NAME=VALUE} ";". The flag, such as `required`, is not interpreted.
 */
#include "millrace/config/jaas.h"

#define SPACES " \t\r\n"
#define USER_PREFIX "user_"

/*
 * Takes a bare or a quoted word, and the spaces around it. Within quotes, a backslash escapes the
 * next character. Returns NULL if there is no word, or its quote is not closed.
 */
static const char *take_word(const char **text, struct arena *arena)
{
    const char *next = *text + strspn(*text, SPACES);
    char quote = *next;

    if (quote != '"' && quote != '\'') {
        size_t size = strcspn(next, SPACES "=;");

        *text = next + size + strspn(next + size, SPACES);
        return size > 0 ? (const char *)arena_copy(arena, slice_of(next, size)).data : NULL;
    }

    const char *end = ++next;

    for (; *end != quote; end += end[0] == '\\' && end[1] != '\0' ? 2 : 1)
        if (*end == '\0')
            return NULL;

    char *word = arena_allocate(arena, end - next + 1);

    for (char *out = word; next < end; next++)
        *out++ = *next == '\\' ? *++next : *next;
    *text = end + 1 + strspn(end + 1, SPACES);
    return word;
}

static bool take_option(const char **text, struct arena *arena, struct jaas *jaas)
{
    const char *name = take_word(text, arena);

    if (name == NULL || *(*text)++ != '=')
        return false;

    const char *value = take_word(text, arena);

    if (strcmp(name, "username") == 0)
        jaas->own.user = value;
    else if (strcmp(name, "password") == 0)
        jaas->own.password = value;
    else if (strncmp(name, USER_PREFIX, strlen(USER_PREFIX)) == 0)
        VECTOR_PUSH(&jaas->users,
                    (struct login){.user = name + strlen(USER_PREFIX), .password = value});
    return value != NULL;
}

bool jaas_parse(const char *text, struct arena *arena, struct jaas *jaas, struct error *error)
{
    const char *module = take_word(&text, arena);

    if (module == NULL ||
        !(strstr(module, "PlainLoginModule") || strstr(module, "ScramLoginModule")))
        return error_set(error, "it must start with Kafka's PlainLoginModule or ScramLoginModule");
    if (take_word(&text, arena) == NULL || *text == '=')
        return error_set(error, "the word `required` must follow the module");
    for (int number = 1; *text != ';'; number++) {
        if (*text == '\0')
            return error_set(error, "it must end with a semicolon; to go on to another line, end "
                                    "this one with a backslash");
        if (!take_option(&text, arena, jaas))
            return error_set(error, "option %d is not name=\"value\"", number);
    }
    if (text[1 + strspn(text + 1, SPACES)] != '\0')
        return error_set(error, "text follows its semicolon");
    return (jaas->own.user == NULL) == (jaas->own.password == NULL) ||
           error_set(error, "it needs both a username and a password, or neither");
}
