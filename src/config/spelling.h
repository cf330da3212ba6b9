/* Finds the key that was probably meant. Start one with the unknown key, then offer known keys. */
#pragma once

#include "settings.h"

enum { SPELLING_MAX_LETTERS = 80 };

/* A key without its case and punctuation, so that LOG_DIRS and logDirs both read as log.dirs. */
struct spelling_letters {
    char text[SPELLING_MAX_LETTERS + 1];
    size_t count;
};

struct spelling {
    const char *suggestion; /* NULL while nothing is near */
    size_t distance;
    struct spelling_letters key;
    struct spelling_letters stem; /* the key without a last word that is a unit */
};

struct spelling spelling_start(struct slice key);
void spelling_offer(struct spelling *spelling, const char *known);

/* Also catches a missing word, a wrong unit, and a setting's name at the other level. */
void spelling_offer_settings(struct spelling *spelling, enum setting_level level);
