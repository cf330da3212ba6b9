/*
 * Each line is formatted on the caller's stack and written with one write(2), so the logger needs
 * no lock.
 */
#include "millrace/base/logger.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { LIMITED_PER_SECOND = 20 };

static atomic_llong own_dropped_lines;
static struct logger_setup setup = {.dropped_lines = &own_dropped_lines};

struct logger_setup logger_setup(void)
{
    return setup;
}

void logger_adopt(struct logger_setup other)
{
    setup = other;
}

void logger_set_level(enum logger_level level)
{
    setup.lowest_level = level;
}

int64_t logger_dropped_lines(void)
{
    return atomic_load(setup.dropped_lines);
}

/* The length of the printable UTF-8 character that starts `text`, or 0. */
static size_t printable_length(struct slice text)
{
    /* Lower code points are overlong encodings or, in two bytes, the C1 control characters. */
    static const uint32_t smallest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    uint8_t lead = text.data[0];

    if (lead < 0x80)
        return lead >= ' ' && lead != 0x7f;

    size_t length = 2 + (lead >= 0xe0) + (lead >= 0xf0);
    uint32_t point = lead & (0x7fU >> length);

    if (lead < 0xc0 || lead > 0xf4 || length > text.size)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((text.data[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (text.data[i] & 0x3f);
    }

    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    /* Line and paragraph separators, and the controls of bidirectional text. */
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

struct slice logger_format(char line[static LOGGER_LINE_MAX_BYTES], enum logger_level level,
                           const char *message)
{
    static const char *const names[] = {"INFO", "WARN", "ERROR"};
    struct timespec now;
    struct tm calendar;

    clock_gettime(CLOCK_REALTIME, &now);

    size_t size = strftime(line, LOGGER_LINE_MAX_BYTES, "%FT%T", gmtime_r(&now.tv_sec, &calendar));

    size += snprintf(line + size, LOGGER_LINE_MAX_BYTES - size, ".%03ldZ %-5s ",
                     now.tv_nsec / NS_PER_MS, names[level]);
    size += logger_escape(line + size, LOGGER_LINE_MAX_BYTES - size, slice_of_text(message));
    line[size++] = '\n';
    return slice_of(line, size);
}

__attribute__((format(printf, 2, 0))) static void write_line(enum logger_level level,
                                                             const char *format, va_list arguments)
{
    char message[LOGGER_LINE_MAX_BYTES], buffer[LOGGER_LINE_MAX_BYTES];

    if (level < setup.lowest_level)
        return;
    vsnprintf(message, sizeof(message), format, arguments);

    struct slice line = logger_format(buffer, level, message);

    if (write(STDERR_FILENO, line.data, line.size) != (ssize_t)line.size)
        atomic_fetch_add(setup.dropped_lines, 1);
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
