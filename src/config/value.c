/*
 * It accepts only what Kafka would. Forms such as "1GB" are recognised only so that the error can
 * say what to write instead.
 */
#include "value.h"

#include "millrace/config/properties.h"

#include "millrace/base/logger.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define SECOND_MS ((int64_t)1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)

static const struct {
    const char *expected;
    int64_t scale;
} units[] = {
    [UNIT_NONE] = {"a whole number", 1},
    [UNIT_BYTES] = {"a whole number of bytes", 1},
    [UNIT_MS] = {"a whole number of milliseconds", 1},
    [UNIT_MINUTES] = {"a whole number of minutes", MINUTE_MS},
    [UNIT_HOURS] = {"a whole number of hours", HOUR_MS},
};

/* The units that people write after a number. */
static const struct {
    const char *spellings;
    bool is_time;
    int64_t scale;
} suffixes[] = {
    {" b byte bytes ", false, 1},
    {" k kb ki kib ", false, KIB},
    {" m mb mi mib ", false, MIB},
    {" g gb gi gib ", false, GIB},
    {" t tb ti tib ", false, 1024 * GIB},
    {" ms ", true, 1},
    {" s sec second seconds ", true, SECOND_MS},
    {" m min minute minutes ", true, MINUTE_MS},
    {" h hr hour hours ", true, HOUR_MS},
    {" d day days ", true, DAY_MS},
    {" w week weeks ", true, 7 * DAY_MS},
};

int64_t value_scale(const struct setting *setting)
{
    return units[setting->unit].scale;
}

struct value_text value_show(struct slice text)
{
    struct value_text shown;

    logger_escape(shown.text, sizeof(shown.text), text);
    return shown;
}

static struct value_text describe_choices(const char *const *choices)
{
    struct value_text out = {""};

    for (size_t i = 0; choices[i] != NULL; i++) {
        size_t used = strlen(out.text);
        const char *joint = choices[i + 1] ? ", " : " or ";

        snprintf(out.text + used, sizeof(out.text) - used, "%s%s", i > 0 ? joint : "", choices[i]);
    }
    return out;
}

struct value_text value_describe(const struct setting *setting)
{
    struct value_text out = {""};
    const char *negative = setting->negative ? "-1, or " : "";

    switch (setting->type) {
    case SETTING_INTEGER:
        if (setting->max == INT64_MAX)
            snprintf(out.text, sizeof(out.text), "%s%" PRId64 " or more", negative, setting->min);
        else
            snprintf(out.text, sizeof(out.text), "%s%" PRId64 " to %" PRId64, negative,
                     setting->min, setting->max);
        break;
    case SETTING_BOOLEAN:
        return (struct value_text){"true or false"};
    case SETTING_CHOICE:
        return describe_choices(setting->choices);
    case SETTING_FLAGS:
        snprintf(out.text, sizeof(out.text), "%.100s, or both with a comma",
                 describe_choices(setting->choices).text);
        break;
    case SETTING_RATIO:
        return (struct value_text){"a number from 0 to 1"};
    case SETTING_RATE:
        return (struct value_text){"1 or more"};
    case SETTING_REPLICAS:
    case SETTING_NAMES:
    case SETTING_TEXT:
        break;
    }
    return out;
}

/* The size of a suffix in bytes or milliseconds, or 0. */
static int64_t suffix_scale(const char *suffix, enum setting_unit unit)
{
    char word[16];

    if (suffix[0] == '\0')
        return units[unit].scale;
    if (unit == UNIT_NONE || snprintf(word, sizeof(word), " %s ", suffix) >= (int)sizeof(word))
        return 0;
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (suffixes[i].is_time == (unit != UNIT_BYTES) && strcasestr(suffixes[i].spellings, word))
            return suffixes[i].scale;
    return 0;
}

static bool starts_digit_group(const char *text)
{
    return text[0] != '\0' && strchr(",_' ", text[0]) && strspn(text + 1, "0123456789") == 3;
}

/* What was probably meant by the likes of "1GB", "7 days" or "1,000,000". */
static bool guess_integer(const char *text, enum setting_unit unit, int64_t *guess)
{
    int64_t number = 0;

    if (!isdigit((uint8_t)text[0]))
        return false;
    for (; isdigit((uint8_t)text[0]) || starts_digit_group(text); text++) {
        if (isdigit((uint8_t)text[0]) && (__builtin_mul_overflow(number, 10, &number) ||
                                          __builtin_add_overflow(number, text[0] - '0', &number)))
            return false;
    }

    int64_t scale = suffix_scale(text + strspn(text, " "), unit);

    if (scale == 0 || __builtin_mul_overflow(number, scale, &number))
        return false;
    *guess = number / units[unit].scale;
    return number % units[unit].scale == 0;
}

static bool parse_integer(const struct setting *setting, const char *text, int64_t *value,
                          struct error *error)
{
    struct value_text shown = value_show(slice_of_text(text));
    const char *expected = units[setting->unit].expected;
    int64_t guess;
    char *end;

    errno = 0;

    int64_t number = strtoll(text, &end, 10);
    bool overflowed = errno == ERANGE;

    if (end == text || *end != '\0') {
        if (guess_integer(text, setting->unit, &guess))
            return error_set(error, "\"%s\" is not %s; write %" PRId64, shown.text, expected,
                             guess);
        return error_set(error, "\"%s\" is not %s; use %s", shown.text, expected,
                         value_describe(setting).text);
    }
    if (number < 0 && setting->negative != NULL) {
        *value = -1;
        return true;
    }
    if (overflowed || number < setting->min || number > setting->max)
        return error_set(error, "%s is out of range; use %s", shown.text,
                         overflowed ? "a smaller number" : value_describe(setting).text);
    *value = number * units[setting->unit].scale;
    return true;
}

bool value_find_choice(const char *const *choices, struct slice word, int64_t *value)
{
    for (*value = 0; word.data != NULL && choices[*value] != NULL; ++*value)
        if (strlen(choices[*value]) == word.size &&
            strncasecmp(choices[*value], (const char *)word.data, word.size) == 0)
            return true;
    return false;
}

bool list_take_item(struct slice *list, struct slice *item)
{
    while (list->size > 0) {
        const uint8_t *comma = memchr(list->data, ',', list->size);
        size_t size = comma ? (size_t)(comma - list->data) : list->size;

        *item = properties_trim(slice_of(list->data, size));
        *list = slice_skip(*list, size + (comma != NULL));
        if (item->size > 0)
            return true;
    }
    return false;
}

static bool take_digits(struct slice *text)
{
    size_t size = text->size;

    while (text->size > 0 && isdigit(text->data[0]))
        *text = slice_skip(*text, 1);
    return text->size < size;
}

static bool is_replica(struct slice text)
{
    if (!take_digits(&text) || text.size == 0 || text.data[0] != ':')
        return false;
    text = slice_skip(text, 1);
    return take_digits(&text) && text.size == 0;
}

bool value_check_replicas(struct slice list, struct error *error)
{
    struct slice item;

    if (slice_equal(list, slice_of_text("*")))
        return true;
    while (list_take_item(&list, &item))
        if (!is_replica(item))
            return error_set(error, "\"%s\" is not PARTITION:BROKER; use a list of those, or *",
                             value_show(item).text);
    return true;
}

bool value_check_names(struct slice list, struct error *error)
{
    return text_is_printable(list) ||
           error_set(error, "\"%s\" is not printable UTF-8", value_show(list).text);
}

static bool parse_flags(const char *const *choices, struct slice list, int64_t *value)
{
    struct slice word;
    int64_t bit;

    while (list_take_item(&list, &word)) {
        if (!value_find_choice(choices, word, &bit))
            return false;
        *value |= (int64_t)1 << bit;
    }
    return true;
}

/* Returns NaN, which fails every comparison, if the text is not a number. */
static double parse_double(const char *text)
{
    char *end;
    double number = strtod(text, &end);

    return end != text && *end == '\0' ? number : NAN;
}

static bool parse_ratio(const char *text, int64_t *ppm)
{
    double ratio = parse_double(text);
    bool valid = ratio >= 0 && ratio <= 1;

    *ppm = valid ? (int64_t)(ratio * 1e6 + 0.5) : 0;
    return valid;
}

static bool parse_rate(const char *text, int64_t *value)
{
    double rate = parse_double(text);

    *value = rate >= 1 && rate < 1e18 ? (int64_t)rate : INT64_MAX;
    return rate >= 1;
}

/*
 * Refuses trailing comments and quotes. They work in other formats, but a properties file would
 * make them part of the value.
 */
static bool check_punctuation(const char *text, struct error *error)
{
    static const char *const quotes[] = {"\"", "'", "\u201c", "\u2018"};

    if (text[0] == '#' || strstr(text, " #") || strstr(text, "\t#") || strstr(text, " //"))
        return error_set(error, "a comment cannot follow a value; give it a line of its own, "
                                "starting with #");
    for (size_t i = 0; i < COUNT_OF(quotes); i++)
        if (strncmp(text, quotes[i], strlen(quotes[i])) == 0)
            return error_set(error, "quotes would be part of the value; remove them");
    return true;
}

bool value_parse(const struct setting *setting, const char *text, int64_t *value,
                 struct error *error)
{
    static const char *const booleans[] = {"false", "true", NULL};
    bool valid = true;

    *value = 0;
    /* The loader has expanded its own values already. A password from a provider may be anything.
     */
    if (!setting->secret && strstr(text, "${"))
        return error_set(error, "${...} is not expanded here; write the value itself");
    if (!setting->secret && !check_punctuation(text, error))
        return false;
    switch (setting->type) {
    case SETTING_INTEGER:
        return parse_integer(setting, text, value, error);
    case SETTING_BOOLEAN:
        valid = value_find_choice(booleans, slice_of_text(text), value);
        break;
    case SETTING_CHOICE:
        valid = value_find_choice(setting->choices, slice_of_text(text), value);
        break;
    case SETTING_FLAGS:
        valid = parse_flags(setting->choices, slice_of_text(text), value);
        break;
    case SETTING_RATIO:
        valid = parse_ratio(text, value);
        break;
    case SETTING_RATE:
        valid = parse_rate(text, value);
        break;
    case SETTING_REPLICAS:
    case SETTING_NAMES:
    case SETTING_TEXT:
        break;
    }
    return valid || error_set(error, "\"%s\" is not valid; use %s",
                              value_show(slice_of_text(text)).text, value_describe(setting).text);
}

bool value_check_served(const struct setting *setting, const char *text, struct error *error)
{
    if (setting->only_default == NULL || strcasecmp(text, setting->default_value) == 0)
        return true;
    return error_set(error, "\"%s\" is not supported: %s; use %s",
                     value_show(slice_of_text(text)).text, setting->only_default,
                     setting->default_value);
}
