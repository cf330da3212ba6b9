/* Parses a setting's value. The error for a bad one suggests the likely fix. */
#pragma once

#include "millrace/config/live.h"
#include "settings.h"

struct value_text {
    char text[160];
};

/*
 * `text` must be trimmed. Times come back in milliseconds, any allowed negative number as -1, and a
 * choice as its index.
 */
MUST_CHECK bool value_parse(const struct setting *setting, const char *text, int64_t *value,
                            struct error *error);

/* Refuses any value but the default, where a setting serves no other. */
MUST_CHECK bool value_check_served(const struct setting *setting, const char *text,
                                   struct error *error);

/* Checks that a list is `*`, or has only items of the form PARTITION:BROKER. */
MUST_CHECK bool value_check_replicas(struct slice list, struct error *error);

MUST_CHECK bool value_check_names(struct slice list, struct error *error);

/* What the setting takes, such as "1 to 1024". Empty for free text. */
struct value_text value_describe(const struct setting *setting);

/* What a number in the setting's unit is multiplied by when it is read. */
int64_t value_scale(const struct setting *setting);

/* Gives the word's position among the choices, whatever its case. */
MUST_CHECK bool value_find_choice(const char *const *choices, struct slice word, int64_t *value);

/* Escapes and shortens a user's text, so that it is safe to put in a message. */
struct value_text value_show(struct slice text);
