/*
 * A failure of the environment, in words for an operator. A function that can fail takes one as
 * its last argument and returns false. Callers add context; the last one logs it, once.
 */
#pragma once

#include "millrace/base/common.h"

struct error {
    int code; /* an errno value, or 0 */
    char text[1024];
};

void error_describe(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3);
void error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* These three evaluate to false, so that a function can end with `return error_set(...)`. */
#define error_set(error, ...) (error_describe(error, 0, __VA_ARGS__), error_false())
/* Appends the meaning of `code`, a positive errno value. */
#define error_system(error, code, ...) (error_describe(error, code, __VA_ARGS__), error_false())
/* Puts "<context>: " before the text. */
#define error_wrap(error, ...) (error_prefix(error, __VA_ARGS__), error_false())

static inline bool error_false(void)
{
    return false;
}
