/* The name of each error code and whether it is retriable, in a table indexed by the code. */
#include "millrace/protocol/errors.h"

struct error_row {
    const char *name;
    bool retriable;
};

#define ERROR_ROW(name, code, retriable) [(code)-KAFKA_UNKNOWN_SERVER_ERROR] = {#name, retriable},

static const struct error_row rows[] = {KAFKA_ERRORS(ERROR_ROW)};

static struct error_row find_row(int code)
{
    size_t index = (size_t)((int64_t)code - KAFKA_UNKNOWN_SERVER_ERROR);

    return index < COUNT_OF(rows)
               ? rows[index]
               : (struct error_row){.name = "UNKNOWN_ERROR_CODE", .retriable = false};
}

const char *kafka_error_name(int code)
{
    return find_row(code).name;
}

bool kafka_error_is_retriable(int code)
{
    return find_row(code).retriable;
}
