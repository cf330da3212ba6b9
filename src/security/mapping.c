#include "mapping.h"

#include "millrace/base/vector.h"
#include "millrace/security/rules.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>

#define SEPARATORS ", \t\r\n"

struct mapping_rule {
    pcre2_code *pattern; /* NULL for DEFAULT, which keeps the subject */
    char *replacement;
    int (*change_case)(int);
};

struct mapping {
    VECTOR(struct mapping_rule) rules;
};

static bool skip(const char **text, const char *word)
{
    bool found = strncmp(*text, word, strlen(word)) == 0;

    *text += found ? strlen(word) : 0;
    return found;
}

/* Takes what precedes the next slash that is not escaped, and that. Null if there is none. */
static struct slice take_part(const char **text)
{
    const char *start = *text, *end = start;

    for (; *end != '/'; end += end[0] == '\\' && end[1] != '\0' ? 2 : 1)
        if (*end == '\0')
            return slice_of(NULL, 0);
    *text = end + 1;
    return slice_of(start, end - start);
}

static bool take_rule(const char **text, struct mapping_rule *rule)
{
    if (skip(text, "DEFAULT"))
        return true;
    if (!skip(text, "RULE:"))
        return false;

    struct slice pattern = take_part(text), replacement = take_part(text);
    PCRE2_SIZE place;
    int code;

    if (replacement.data == NULL)
        return false;
    rule->change_case = skip(text, "L") ? tolower : skip(text, "U") ? toupper : NULL;
    rule->replacement = memory_format("%.*s", SLICE_PRINT(replacement));
    rule->pattern = pcre2_compile(pattern.data, pattern.size, PCRE2_ANCHORED | PCRE2_ENDANCHORED,
                                  &code, &place, NULL);
    return rule->pattern != NULL;
}

struct mapping *mapping_create(const char *rules, struct error *error)
{
    struct mapping *mapping = NEW(struct mapping);

    while (*(rules += strspn(rules, SEPARATORS)) != '\0') {
        VECTOR_PUSH(&mapping->rules, (struct mapping_rule){0});
        if (!take_rule(&rules, &VECTOR_LAST(&mapping->rules))) {
            error_describe(error, 0,
                           "ssl.principal.mapping.rules: rule %zu is neither DEFAULT nor "
                           "RULE:pattern/replacement/ with a valid pattern",
                           mapping->rules.count);
            mapping_destroy(mapping);
            return NULL;
        }
    }
    return mapping;
}

void mapping_destroy(struct mapping *mapping)
{
    if (mapping == NULL)
        return;
    VECTOR_EACH(rule, &mapping->rules) {
        pcre2_code_free(rule->pattern);
        free(rule->replacement);
    }
    VECTOR_FREE(&mapping->rules);
    free(mapping);
}

char *mapping_apply(const struct mapping *mapping, const char *subject)
{
    VECTOR_EACH(rule, &mapping->rules) {
        PCRE2_UCHAR name[RULE_NAME_MAX_BYTES + 1];
        PCRE2_SIZE size = sizeof(name);

        if (rule->pattern == NULL)
            return memory_format("%s", subject);
        if (pcre2_substitute(rule->pattern, (PCRE2_SPTR)subject, PCRE2_ZERO_TERMINATED, 0,
                             PCRE2_SUBSTITUTE_EXTENDED | PCRE2_SUBSTITUTE_UNSET_EMPTY, NULL, NULL,
                             (PCRE2_SPTR)rule->replacement, PCRE2_ZERO_TERMINATED, name,
                             &size) <= 0)
            continue;
        for (size_t i = 0; i < size && rule->change_case != NULL; i++)
            name[i] = rule->change_case(name[i]);
        return memory_format("%s", name);
    }
    return NULL;
}
