/* Reads a setting's value. A bad one is described with its likely fix. */
#pragma once

#include "millrace/config/live.h"
#include "settings.h"

struct value_text {
    char text[160];
};

/* `text` is trimmed. Times come back in milliseconds, and any allowed negative number as -1. */
MUST_CHECK bool value_parse(const struct setting *setting, const char *text, int64_t *value,
                            struct error *error);

/* Refuses any value but the default, where a setting serves no other. */
MUST_CHECK bool value_check_served(const struct setting *setting, const char *text,
                                   struct error *error);

/* `*`, or a list of PARTITION:BROKER. */
MUST_CHECK bool value_check_replicas(struct slice list, struct error *error);

MUST_CHECK bool value_check_names(struct slice list, struct error *error);

/* What the setting takes, such as "1 to 1024". Empty for free text. */
struct value_text value_describe(const struct setting *setting);

/* What a number in the setting's unit is multiplied by when it is read. */
int64_t value_scale(const struct setting *setting);

/* Gives the word's position among the choices, whatever its case. */
MUST_CHECK bool value_find_choice(const char *const *choices, struct slice word, int64_t *value);

/* Someone's text, made safe and short enough to put in a message. */
struct value_text value_show(struct slice text);
