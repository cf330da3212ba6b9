/*
 * What the commands print, on the main thread. A result is built as JSON, and then printed as that
 * or as a table. Text from clients and brokers is escaped wherever a person reads it, so it cannot
 * control a terminal.
 */
#pragma once

#include "millrace/base/error.h"
#include "millrace/base/packing.h"

#include <jansson.h>

/* Names the subcommand in every later message. */
void output_start(const char *command);

/*
 * Both print one line on standard error. After a problem the command may go on, but its exit status
 * will be 1.
 */
void output_note(const char *format, ...) PRINTF_LIKE(1);
void output_problem(const char *format, ...) PRINTF_LIKE(1);
bool output_had_problem(void);

/* Appends `text` with its control characters and invalid UTF-8 as \xNN. */
void output_escape(byte_vector *out, struct slice text);
/* Prints the text, escaped, and a newline. */
void output_line(const char *format, ...) PRINTF_LIKE(1);

/* Makes a JSON string of a name, which is escaped only if it is not UTF-8. NULL gives null. */
json_t *output_name(const char *name);
/*
 * Makes a JSON string if the bytes are UTF-8, and {"hex": ...} if not. The null slice gives null.
 */
json_t *output_bytes(struct slice bytes);
/* Makes a JSON integer, or null of a negative number, which is Kafka's way to say "none". */
json_t *output_number(int64_t number);

/* Appends a value for people: lists with commas, objects as k=v, and null as `nothing`. */
void output_format(byte_vector *out, json_t *value, const char *nothing);
/* Appends a value as JSON, and a newline. */
void output_format_json(byte_vector *out, const json_t *value, size_t flags);

/*
 * Prints an array of objects as a table. `columns` lists their keys, with spaces between. The key
 * a_b gets the heading A-B.
 */
void output_table(const json_t *rows, const char *columns);
void output_json(const json_t *value);
/* Prints the rows as JSON or as a table. A table without rows is left out. */
void output_rows(const json_t *rows, const char *columns, bool as_json);

/* Sorts an array of objects by keys that hold strings or integers. `second_key` may be NULL. */
void output_sort(json_t *rows, const char *first_key, const char *second_key);

static inline const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static inline int64_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* Loops over a JSON array, which may be NULL. It declares `item` and `item_index`. */
#define EACH_JSON(item, array)                                                   \
    for (size_t item##_index = 0, item##_more = 1; item##_more; item##_more = 0) \
        for (json_t * item; (item = json_array_get(array, item##_index)) != NULL; item##_index++)
