/*
 * Keys are compared by edit distance, without their case and punctuation. A longer key may have
 * more typos.
 */
#include "spelling.h"

#include <ctype.h>

static struct spelling_letters letters_of(struct slice key)
{
    struct spelling_letters letters = {0};

    for (size_t i = 0; i < key.size && letters.count < SPELLING_MAX_LETTERS; i++)
        if (isalnum(key.data[i]))
            letters.text[letters.count++] = (char)tolower(key.data[i]);
    return letters;
}

static struct slice without_unit(struct slice key)
{
    static const char *const units[] = {".ms",      ".millis", ".sec",  ".secs",  ".seconds",
                                        ".minutes", ".hours",  ".days", ".weeks", ".size",
                                        ".kb",      ".mb",     ".gb"};
    const uint8_t *dot = key.size > 0 ? memrchr(key.data, '.', key.size) : NULL;
    size_t kept = dot ? (size_t)(dot - key.data) : key.size;

    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (slice_equal(slice_skip(key, kept), slice_of_text(units[i])))
            return slice_of(key.data, kept);
    return key;
}

struct spelling spelling_start(struct slice key)
{
    static const char prefix[] = "KAFKA_"; /* as container images name their variables */
    size_t length = strlen(prefix);

    if (key.size > length && memcmp(key.data, prefix, length) == 0)
        key = slice_skip(key, length);
    return (struct spelling){
        .distance = SIZE_MAX,
        .key = letters_of(key),
        .stem = letters_of(without_unit(key)),
    };
}

/* The fewest insertions, deletions, replacements and swaps of neighbours between two keys. */
static size_t count_typos(const struct spelling_letters *a, const struct spelling_letters *b)
{
    uint8_t cost[SPELLING_MAX_LETTERS + 1][SPELLING_MAX_LETTERS + 1];

    for (size_t i = 0; i <= a->count; i++) {
        for (size_t j = 0; j <= b->count; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }

            int best = cost[i - 1][j - 1] + (a->text[i - 1] != b->text[j - 1]);

            best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a->text[i - 1] == b->text[j - 2] &&
                a->text[i - 2] == b->text[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a->count][b->count];
}

static void suggest(struct spelling *spelling, const char *suggestion, size_t distance)
{
    if (distance < spelling->distance) {
        spelling->distance = distance;
        spelling->suggestion = suggestion;
    }
}

static void offer_typos(struct spelling *spelling, const char *known, const char *suggestion)
{
    struct spelling_letters letters = letters_of(slice_of_text(known));
    size_t allowed = (letters.count >= 5) + (letters.count >= 9) + (letters.count >= 20);

    if (spelling->key.count > letters.count + allowed ||
        letters.count > spelling->key.count + allowed)
        return;

    size_t typos = count_typos(&spelling->key, &letters);

    if (typos <= allowed)
        suggest(spelling, suggestion, typos);
}

void spelling_offer(struct spelling *spelling, const char *known)
{
    offer_typos(spelling, known, known);
}

/* Matches "retention.hours", "log.retention" and "log.retention.days" to log.retention.hours. */
static void offer_words(struct spelling *spelling, const char *known, const char *suggestion)
{
    const char *first_dot = strchr(known, '.'), *last_dot = strrchr(known, '.');

    if (first_dot == last_dot)
        return;

    struct spelling_letters tail = letters_of(slice_of_text(first_dot));
    struct spelling_letters head = letters_of(slice_of(known, (size_t)(last_dot - known)));

    if (strcmp(spelling->key.text, tail.text) == 0 || strcmp(spelling->stem.text, head.text) == 0)
        suggest(spelling, suggestion, SPELLING_WORD_DISTANCE);
}

void spelling_offer_settings(struct spelling *spelling, enum setting_level level)
{
    for (const struct setting *setting = settings; setting < settings + setting_count; setting++) {
        const char *names[] = {setting->name, setting->topic_name};
        const char *suggestion =
            level == LEVEL_BROKER ? setting->name : setting_primary(setting)->topic_name;

        for (size_t i = 0; i < COUNT_OF(names) && suggestion != NULL; i++) {
            if (names[i] != NULL) {
                offer_typos(spelling, names[i], suggestion);
                offer_words(spelling, names[i], suggestion);
            }
        }
    }
}
