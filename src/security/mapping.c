/*
 * A rule is DEFAULT or RULE:pattern/replacement/, optionally followed by L or U to change the case.
 * Patterns are compiled with PCRE2 and must match the whole subject, as in Kafka.
 */
#include "mapping.h"

#include "millrace/base/vector.h"
#include "millrace/security/rules.h"
#include "subject.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <unicase.h>

#define SEPARATORS ", \t\r\n"

struct mapping_rule {
    pcre2_code *pattern;      /* NULL for DEFAULT, which keeps the subject */
    pcre2_code *byte_pattern; /* the same, for OpenSSL's spelling, which is matched byte by byte */
    char *replacement;
    enum { CASE_KEPT, CASE_LOWER, CASE_UPPER } new_case;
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

/*
 * Consumes the text up to and including the next unescaped slash, and returns what came before the
 * slash. Returns null if there is no such slash.
 */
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
    uint32_t whole = PCRE2_ANCHORED | PCRE2_ENDANCHORED;
    PCRE2_SIZE place;
    int code;

    if (replacement.data == NULL)
        return false;
    if (skip(text, "L"))
        rule->new_case = CASE_LOWER;
    else if (skip(text, "U"))
        rule->new_case = CASE_UPPER;
    rule->replacement = memory_format("%.*s", SLICE_PRINT(replacement));
    rule->pattern =
        pcre2_compile(pattern.data, pattern.size, whole | PCRE2_UTF, &code, &place, NULL);
    rule->byte_pattern = pcre2_compile(pattern.data, pattern.size, whole, &code, &place, NULL);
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
        pcre2_code_free(rule->byte_pattern);
        free(rule->replacement);
    }
    VECTOR_FREE(&mapping->rules);
    free(mapping);
}

/*
 * Java changes the case of any Unicode letter. Principals from OpenSSL's spelling change only ASCII
 * letters, so that they still match the ACLs that were stored for them.
 */
static char *make_principal(const struct mapping_rule *rule, uint8_t *name, size_t size,
                            enum spelling spelling)
{
    bool is_lower = rule->new_case == CASE_LOWER;
    uint8_t *changed = NULL;

    if (rule->new_case != CASE_KEPT && spelling == SPELLING_OPENSSL) {
        for (size_t i = 0; i < size; i++)
            name[i] = is_lower ? tolower(name[i]) : toupper(name[i]);
    } else if (rule->new_case != CASE_KEPT) {
        changed = (is_lower ? u8_tolower : u8_toupper)(name, size, NULL, NULL, NULL, &size);
        CHECK(changed != NULL);
    }

    char *principal = memory_format(USER_PREFIX "%.*s", (int)size, changed ?: name);

    free(changed);
    return principal;
}

/* NULL unless the rule matches the whole subject. */
static char *apply_rule(const struct mapping_rule *rule, const char *subject,
                        enum spelling spelling)
{
    const pcre2_code *pattern = spelling == SPELLING_OPENSSL ? rule->byte_pattern : rule->pattern;
    PCRE2_UCHAR name[RULE_NAME_MAX_BYTES + 1];
    PCRE2_SIZE size = sizeof(name);

    if (rule->pattern == NULL)
        return memory_format(USER_PREFIX "%s", subject);
    if (pattern == NULL ||
        pcre2_substitute(pattern, (PCRE2_SPTR)subject, PCRE2_ZERO_TERMINATED, 0,
                         PCRE2_SUBSTITUTE_EXTENDED | PCRE2_SUBSTITUTE_UNSET_EMPTY, NULL, NULL,
                         (PCRE2_SPTR)rule->replacement, PCRE2_ZERO_TERMINATED, name, &size) <= 0)
        return NULL;
    return make_principal(rule, name, size, spelling);
}

struct mapping_match {
    char *principal; /* NULL if no rule matches */
    size_t rule;     /* the index of the first rule that matches, or the number of rules */
    bool has_equals_in_value;
};

static struct mapping_match find_match(const struct mapping *mapping, const X509 *certificate,
                                       enum spelling spelling)
{
    char *subject = subject_spell(certificate, spelling);
    struct mapping_match match = {.has_equals_in_value = strstr(subject, "\\=") != NULL};

    while (match.rule < mapping->rules.count &&
           (match.principal = apply_rule(&mapping->rules.items[match.rule], subject, spelling)) ==
               NULL)
        match.rule++;
    free(subject);
    return match;
}

/* Takes ownership of the alias's text. An alias that is null or a duplicate is dropped. */
static void add_alias(struct aliases *aliases, const char *principal, struct alias alias)
{
    bool is_new =
        alias.principal.data != NULL && !slice_equal(alias.principal, slice_of_text(principal));

    VECTOR_EACH(other, aliases)
        is_new = is_new && !slice_equal(other->principal, alias.principal);
    if (!is_new) {
        free((void *)alias.principal.data);
        return;
    }
    CHECK(aliases->count < COUNT_OF(aliases->items));
    aliases->items[aliases->count++] = alias;
}

/*
 * A rule may have been written for Java's spelling of a subject or for OpenSSL's, and its purpose
 * may be to keep a certificate from reaching a later rule. So only the first rule that matches
 * either spelling gives the user any rights. Names from later rules become aliases that grant
 * nothing.
 */
char *mapping_apply(const struct mapping *mapping, const X509 *certificate, struct aliases *aliases)
{
    struct mapping_match java = find_match(mapping, certificate, SPELLING_JAVA);
    struct mapping_match openssl = find_match(mapping, certificate, SPELLING_OPENSSL);
    char *principal = openssl.rule < java.rule ? openssl.principal : java.principal;

    if (principal == NULL)
        return NULL;
    if (openssl.rule < java.rule) {
        add_alias(aliases, principal, (struct alias){.principal = slice_of_text(java.principal)});
    } else {
        /* OpenSSL leaves "=" unescaped, so a pattern could take O=CN=admin for a common name. */
        bool may_mislead =
            java.has_equals_in_value && mapping->rules.items[java.rule].pattern != NULL;
        bool grants = openssl.rule == java.rule && !may_mislead;

        add_alias(aliases, principal,
                  (struct alias){.principal = slice_of_text(openssl.principal),
                                 .grants = grants,
                                 .used_to_grant = !grants});
    }

    struct mapping_match older = find_match(mapping, certificate, SPELLING_OLDER_JAVA);

    add_alias(aliases, principal, (struct alias){.principal = slice_of_text(older.principal)});
    return principal;
}
