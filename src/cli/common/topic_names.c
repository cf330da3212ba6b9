/*
 * Kafka's patterns are Java's. Their common forms are translated for regcomp, and escapes that it
 * would misread are refused.
 */
#include "topic_names.h"

#include "millrace/base/packing.h"

#include <ctype.h>
#include <stdio.h>

/* librdkafka 2.0 does not pass on Metadata's is_internal flag, so this goes by the name. */
bool topic_name_is_internal(const char *topic)
{
    return strcmp(topic, "__consumer_offsets") == 0 || strcmp(topic, "__transaction_state") == 0 ||
           strcmp(topic, "__share_group_state") == 0;
}

char *topic_pattern_expand(const char *pattern)
{
    byte_vector out = {0};
    bool in_set = false, in_count = false;

    pack_bytes(&out, slice_of_text("^("));
    for (const char *next = pattern; *next != '\0'; next++) {
        in_set = *next == '[' || (in_set && *next != ']');
        in_count = *next == '{' || (in_count && *next != '}');
        if (next[0] == '\\' && (next[1] == 'd' || next[1] == 'w')) {
            pack_bytes(&out, slice_of_text(in_set ? "" : "["));
            pack_bytes(&out, slice_of_text(*++next == 'd' ? "0-9" : "0-9A-Za-z_"));
            pack_bytes(&out, slice_of_text(in_set ? "" : "]"));
        } else if (*next != ' ') {
            VECTOR_PUSH(&out, *next == ',' && !in_set && !in_count ? '|' : *next);
        }
    }
    pack_bytes(&out, slice_of(")$", sizeof(")$")));
    return (char *)out.items;
}

bool topic_pattern_compile(regex_t *compiled, const char *pattern, struct error *error)
{
    char *expanded = topic_pattern_expand(pattern), reason[128] = "";
    int code = 0;

    /*
     * POSIX would take Java's other escapes, such as \s, for letters, and match the wrong topics.
     */
    for (const char *next = expanded; (next = strchr(next, '\\')) != NULL; next += 2)
        if (isalpha((unsigned char)next[1]))
            snprintf(reason, sizeof(reason), "\\%c is not supported", next[1]);
    if (reason[0] == '\0' && (code = regcomp(compiled, expanded, REG_EXTENDED | REG_NOSUB)) != 0)
        regerror(code, compiled, reason, sizeof(reason));
    free(expanded);
    return reason[0] == '\0' || error_set(error, "bad pattern \"%s\": %s", pattern, reason);
}
