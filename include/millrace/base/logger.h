/*
 * The operator's log: one line a message on standard error, from any thread. Control characters
 * and invalid UTF-8 are escaped, so text from a client cannot forge a line or drive a terminal.
 */
#pragma once

#include "millrace/base/slice.h"

enum logger_level { LOGGER_INFO, LOGGER_WARN, LOGGER_ERROR, LOGGER_SILENT };

#define logger_info(...) logger_write(LOGGER_INFO, __VA_ARGS__)
#define logger_warn(...) logger_write(LOGGER_WARN, __VA_ARGS__)
#define logger_error(...) logger_write(LOGGER_ERROR, __VA_ARGS__)

void logger_write(enum logger_level level, const char *format, ...) PRINTF_LIKE(2);

/* Messages that clients can provoke. A thread logs 20 of each a second, and counts the rest. */
#define logger_info_limited(...) logger_write_limited(LOGGER_INFO, __VA_ARGS__)
#define logger_warn_limited(...) logger_write_limited(LOGGER_WARN, __VA_ARGS__)

void logger_write_limited(enum logger_level level, const char *format, ...) PRINTF_LIKE(2);

/* Drops messages below the level. Call it before starting threads. */
void logger_set_level(enum logger_level level);
enum logger_level logger_level(void);

/* Whether the log would show it unchanged: UTF-8 with no control character. */
bool text_is_printable(struct slice text);

/* Writes `text` as the log would show it, cut to fit and terminated. Returns the length. */
size_t logger_escape(char *out, size_t capacity, struct slice text);
