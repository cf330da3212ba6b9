/*
 * The operator's log: one line a message on standard error, from any thread. Control characters
 * and invalid UTF-8 are escaped, so text from a client cannot forge a line or drive a terminal.
 * In a serving broker no call here ever blocks: see log_writer.h.
 */
#pragma once

#include "millrace/base/slice.h"

#include <limits.h>
#include <stdatomic.h>

/*
 * A write to a pipe is atomic up to this size, so lines never mix. Longer messages are truncated.
 */
enum { LOGGER_LINE_MAX_BYTES = PIPE_BUF };

enum logger_level { LOGGER_INFO, LOGGER_WARN, LOGGER_ERROR, LOGGER_SILENT };

#define logger_info(...) logger_write(LOGGER_INFO, __VA_ARGS__)
#define logger_warn(...) logger_write(LOGGER_WARN, __VA_ARGS__)
#define logger_error(...) logger_write(LOGGER_ERROR, __VA_ARGS__)

void logger_write(enum logger_level level, const char *format, ...) PRINTF_LIKE(2);

/*
 * Use these for messages that a client can provoke. Each thread logs up to 20 a second at each
 * level, and only counts the rest.
 */
#define logger_info_limited(...) logger_write_limited(LOGGER_INFO, __VA_ARGS__)
#define logger_warn_limited(...) logger_write_limited(LOGGER_WARN, __VA_ARGS__)

void logger_write_limited(enum logger_level level, const char *format, ...) PRINTF_LIKE(2);

/* Drops messages below the level. Call it before starting threads. */
void logger_set_level(enum logger_level level);

/* The number of lines that were dropped because standard error did not accept them. */
int64_t logger_dropped_lines(void);

struct logger_setup {
    enum logger_level lowest_level;
    atomic_llong *dropped_lines;
};

/*
 * A shared object, such as the DPDK driver, has its own copy of the logger. Pass it the result of
 * logger_setup, and have it call logger_adopt before it logs anything.
 */
struct logger_setup logger_setup(void);
void logger_adopt(struct logger_setup other);

/* Formats a line of the log in `line`, with the time, the level and a newline. */
struct slice logger_format(char line[static LOGGER_LINE_MAX_BYTES], enum logger_level level,
                           const char *message);

/* Whether the log would show it unchanged: UTF-8 with no control character. */
bool text_is_printable(struct slice text);

/* Writes `text` with the log's escapes, truncated to fit and terminated. Returns the length. */
size_t logger_escape(char *out, size_t capacity, struct slice text);
