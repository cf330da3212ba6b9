/* Parses the times and durations that --reset-offsets takes. */
#include "groups.h"

#include <ctype.h>
#include <time.h>

/* Reads ".5" as 500, if it is there. Digits beyond the third are dropped. */
static int64_t take_milliseconds(const char **text)
{
    int64_t milliseconds = 0;

    if (**text != '.' || !isdigit((unsigned char)(*text)[1]))
        return 0;
    for (int scale = 100; isdigit((unsigned char)*++*text); scale /= 10)
        milliseconds += (**text - '0') * scale;
    return milliseconds;
}

bool time_parse_datetime(const char *text, int64_t *time_ms, struct error *error)
{
    struct tm calendar = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &calendar);
    int64_t milliseconds = rest != NULL ? take_milliseconds(&rest) : 0;
    int day = calendar.tm_mday;

    if (rest != NULL && *rest != '\0')
        rest = strptime(rest, "%z", &zone);
    *time_ms = (timegm(&calendar) - zone.tm_gmtoff) * 1000 + milliseconds;
    /*
     * timegm turns 30 February into a day in March, so the day is compared. A negative timestamp
     * would mean the earliest or latest offset to ListOffsets.
     */
    return (rest != NULL && *rest == '\0' && calendar.tm_mday == day && *time_ms >= 0) ||
           error_set(error, "\"%s\" is not a time since 1970 such as 2024-05-01T12:00:00.000",
                     text);
}

bool time_parse_duration(const char *text, int64_t *duration_ms, struct error *error)
{
    static const struct {
        char letter;
        int64_t ms;
    } units[] = {{'D', 86400000}, {'H', 3600000}, {'M', 60000}, {'S', 1000}};
    const char *rest = text + (toupper(*text) == 'P');
    bool found = false, in_time = false;

    *duration_ms = 0;
    for (size_t i = 0; rest != text && i < COUNT_OF(units); i++) {
        if (i == 1 && toupper(*rest) == 'T') {
            in_time = true;
            found = false;
            rest++;
        }

        size_t digits = strspn(rest, "0123456789");
        const char *end = rest + digits;
        int64_t milliseconds = units[i].letter == 'S' ? take_milliseconds(&end) : 0;

        /* Before the T, an M would mean months. */
        if (digits == 0 || digits > 10 || toupper(*end) != units[i].letter || in_time != (i > 0))
            continue;
        *duration_ms += strtoll(rest, NULL, 10) * units[i].ms + milliseconds;
        rest = end + 1;
        found = true;
    }
    return (found && *rest == '\0') ||
           error_set(error, "\"%s\" is not a duration such as PT15M or P1DT12H", text);
}
