/* Builds the text of errors, and reports a failed CHECK. Text that does not fit is truncated. */
#include "millrace/base/error.h"

#include "millrace/base/log_writer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void check_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "millrace: bug at %s:%d: expected %s\n", file, line, condition);
    log_writer_finish();
    abort();
}

static void append_cause(struct error *error, const char *cause)
{
    size_t length = strlen(error->text);

    snprintf(error->text + length, sizeof(error->text) - length, ": %.*s",
             (int)(sizeof(error->text) - 3), cause);
}

void error_describe(struct error *error, int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error->text, sizeof(error->text), format, arguments);
    va_end(arguments);
    error->code = code;
    if (code != 0)
        append_cause(error, strerror(code));
}

void error_prefix(struct error *error, const char *format, ...)
{
    struct error cause = *error;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error->text, sizeof(error->text), format, arguments);
    va_end(arguments);
    append_cause(error, cause.text);
}
