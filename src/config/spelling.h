/*
 * Suggests the key that was probably meant by an unknown one. Call spelling_start with the unknown
 * key, offer it the known keys, and then read `suggestion`.
 */
#pragma once

#include "settings.h"

enum {
    SPELLING_MAX_LETTERS = 80,
    /* A key with a missing or wrong word ranks behind one with three typos, the most allowed. */
    SPELLING_WORD_DISTANCE = 4,
};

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

/*
 * Offers every setting of a level. Beside typos, it catches a missing word, a wrong unit, and a
 * topic's name used for the broker's or the reverse.
 */
void spelling_offer_settings(struct spelling *spelling, enum setting_level level);
