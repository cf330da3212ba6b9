#include "millrace/base/logger.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

enum { MESSAGE_MAX_BYTES = 4096, LIMITED_PER_SECOND = 20 };

static enum logger_level lowest_level;

enum logger_level logger_level(void)
{
    return lowest_level;
}

void logger_set_level(enum logger_level level)
{
    lowest_level = level;
}

/* The length of the printable UTF-8 character that starts `text`, or 0. */
static size_t printable_length(struct slice text)
{
    static const uint32_t smallest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    uint8_t lead = text.data[0];

    if (lead < 0x80)
        return lead >= ' ' && lead != 0x7f;

    size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    uint32_t point = lead & (0x7fU >> length);

    if (lead < 0xc0 || lead > 0xf4 || length > text.size)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((text.data[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (text.data[i] & 0x3f);
    }

    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    bool moves_text = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);

    return point >= smallest[length] && point <= 0x10ffff && !surrogate && !moves_text ? length : 0;
}

bool text_is_printable(struct slice text)
{
    for (size_t length; text.size > 0; text = slice_skip(text, length))
        if ((length = printable_length(text)) == 0)
            return false;
    return true;
}

size_t logger_escape(char *out, size_t capacity, struct slice text)
{
    size_t used = 0;

    while (text.size > 0 && used + sizeof("\\xff") <= capacity) {
        size_t length = printable_length(text);

        memcpy(out + used, text.data, length);
        used += length ? length
                       : (size_t)snprintf(out + used, capacity - used, "\\x%02x", text.data[0]);
        text = slice_skip(text, MAX(length, 1U));
    }
    out[used] = '\0';
    return used;
}

__attribute__((format(printf, 2, 0))) static void write_line(enum logger_level level,
                                                             const char *format, va_list arguments)
{
    static const char *const names[] = {"INFO", "WARN", "ERROR"};
    char message[MESSAGE_MAX_BYTES], escaped[MESSAGE_MAX_BYTES], date[32];
    struct timespec now;
    struct tm calendar;

    if (level < lowest_level)
        return;
    vsnprintf(message, sizeof(message), format, arguments);
    logger_escape(escaped, sizeof(escaped), slice_of_text(message));
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof(date), "%FT%T", gmtime_r(&now.tv_sec, &calendar));
    fprintf(stderr, "%s.%03ldZ %-5s %s\n", date, now.tv_nsec / NS_PER_MS, names[level], escaped);
}

void logger_write(enum logger_level level, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_line(level, format, arguments);
    va_end(arguments);
}

void logger_write_limited(enum logger_level level, const char *format, ...)
{
    static _Thread_local struct {
        time_t second;
        unsigned seen;
    } counts[LOGGER_SILENT];
    time_t now = time(NULL);
    va_list arguments;

    if (now != counts[level].second) {
        if (counts[level].seen > LIMITED_PER_SECOND)
            logger_write(level, "%u more %s about clients or partitions were not logged",
                         counts[level].seen - LIMITED_PER_SECOND,
                         level == LOGGER_INFO ? "notes" : "warnings");
        counts[level].second = now;
        counts[level].seen = 0;
    }
    if (++counts[level].seen > LIMITED_PER_SECOND)
        return;
    va_start(arguments, format);
    write_line(level, format, arguments);
    va_end(arguments);
}
