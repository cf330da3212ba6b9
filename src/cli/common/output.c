/*
 * A table is formatted in two passes over its rows: the first finds each column's width, and the
 * second prints.
 */
#include "output.h"

#include "millrace/base/logger.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>
#include <wchar.h>

enum { MAX_COLUMNS = 12, COLUMN_GAP = 2, MAX_PADDED_WIDTH = 120 };

static const char *command_name;
static bool had_problem;
static size_t json_flags;

void output_start(const char *command)
{
    command_name = command;
    /* JSON may leave some control characters unescaped, and a terminal would obey them. */
    json_flags = isatty(STDOUT_FILENO) ? JSON_ENSURE_ASCII : 0;
}

void output_escape(byte_vector *out, struct slice text)
{
    size_t room = (text.size + 1) * sizeof("\\xff");

    VECTOR_RESERVE(out, room);
    out->count += logger_escape((char *)out->items + out->count, room, text);
}

__attribute__((format(printf, 2, 0))) static void print_escaped(FILE *file, const char *format,
                                                                va_list arguments)
{
    byte_vector line = {0};
    char *text;

    CHECK(vasprintf(&text, format, arguments) >= 0);
    output_escape(&line, slice_of_text(text));
    if (file == stderr) {
        fflush(stdout);
        fprintf(file, "millrace %s: %.*s\n", command_name, SLICE_PRINT(packed(&line)));
    } else {
        fprintf(file, "%.*s\n", SLICE_PRINT(packed(&line)));
    }
    free(text);
    VECTOR_FREE(&line);
}

void output_note(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_escaped(stderr, format, arguments);
    va_end(arguments);
}

void output_problem(const char *format, ...)
{
    va_list arguments;

    had_problem = true;
    va_start(arguments, format);
    print_escaped(stderr, format, arguments);
    va_end(arguments);
}

bool output_had_problem(void)
{
    return had_problem;
}

void output_line(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_escaped(stdout, format, arguments);
    va_end(arguments);
}

json_t *output_name(const char *name)
{
    json_t *value = name != NULL ? json_string(name) : json_null();
    byte_vector escaped = {0};

    if (value != NULL)
        return value;
    output_escape(&escaped, slice_of_text(name));
    value = json_stringn((char *)escaped.items, escaped.count);
    VECTOR_FREE(&escaped);
    return value;
}

json_t *output_bytes(struct slice bytes)
{
    json_t *value = bytes.data ? json_stringn((const char *)bytes.data, bytes.size) : json_null();

    if (value != NULL || bytes.data == NULL)
        return value;

    char *hex = memory_allocate(2 * bytes.size);

    for (size_t i = 0; i < 2 * bytes.size; i++)
        hex[i] = "0123456789abcdef"[bytes.data[i / 2] >> (i % 2 ? 0 : 4) & 0xf];
    value = json_pack("{s:s%}", "hex", hex, 2 * bytes.size);
    free(hex);
    return value;
}

json_t *output_number(int64_t number)
{
    return number < 0 ? json_null() : json_integer(number);
}

static void add_text(byte_vector *out, const char *text)
{
    pack_bytes(out, slice_of_text(text));
}

/*
 * Formats an object as k=v,k=v. A value that is a list goes in brackets, as --add-config takes it.
 */
static void format_object(byte_vector *out, json_t *object, const char *nothing)
{
    const char *key, *separator = "";
    json_t *value;

    json_object_foreach(object, key, value) {
        bool is_list = json_is_array(value) ||
                       (json_is_string(value) && strchr(json_string_value(value), ',') != NULL);

        add_text(out, separator);
        output_escape(out, slice_of_text(key));
        add_text(out, is_list ? "=[" : "=");
        output_format(out, value, nothing);
        add_text(out, is_list ? "]" : "");
        separator = ",";
    }
}

void output_format(byte_vector *out, json_t *value, const char *nothing)
{
    char number[24];

    if (json_is_string(value)) {
        output_escape(out, slice_of(json_string_value(value), json_string_length(value)));
    } else if (json_is_integer(value)) {
        snprintf(number, sizeof(number), "%lld", json_integer_value(value));
        add_text(out, number);
    } else if (json_is_boolean(value)) {
        add_text(out, json_is_true(value) ? "true" : "false");
    } else if (json_is_array(value)) {
        EACH_JSON(item, value) {
            add_text(out, item_index > 0 ? "," : "");
            output_format(out, item, nothing);
        }
    } else if (json_is_object(value)) {
        format_object(out, value, nothing);
    } else {
        add_text(out, nothing);
    }
}

static int add_piece(const char *piece, size_t size, void *out)
{
    pack_bytes(out, slice_of(piece, size));
    return 0;
}

void output_format_json(byte_vector *out, const json_t *value, size_t flags)
{
    CHECK(json_dump_callback(value, add_piece, out, flags | json_flags) == 0);
    add_text(out, "\n");
}

void output_json(const json_t *value)
{
    byte_vector text = {0};

    output_format_json(&text, value, JSON_INDENT(2));
    fwrite(text.items, 1, text.count, stdout);
    VECTOR_FREE(&text);
}

/* Row 0 is the heading. No cell is empty, so that awk counts the columns rightly. */
static void format_cell(byte_vector *cell, const json_t *rows, size_t row, struct slice key)
{
    cell->count = 0;
    if (row > 0)
        output_format(
            cell, json_object_getn(json_array_get(rows, row - 1), (char *)key.data, key.size), "-");
    for (size_t i = 0; row == 0 && i < key.size; i++)
        VECTOR_PUSH(cell, key.data[i] == '_' ? '-' : toupper(key.data[i]));
    if (cell->count == 0)
        add_text(cell, "-");
}

/* How many columns of a terminal the text takes. */
static int width_of(struct slice text)
{
    mbstate_t state = {0};
    int width = 0;

    while (text.size > 0) {
        wchar_t character = L'?';
        size_t size = mbrtowc(&character, (const char *)text.data, text.size, &state);

        width += abs(wcwidth(character));
        text = slice_skip(text, size >= 1 && size <= text.size ? size : 1);
    }
    return width;
}

void output_table(const json_t *rows, const char *columns)
{
    struct slice keys[MAX_COLUMNS];
    int widths[MAX_COLUMNS] = {0};
    byte_vector cell = {0};
    size_t count = 0;

    for (; *columns != '\0'; columns += strspn(columns, " ")) {
        CHECK(count < MAX_COLUMNS);
        keys[count] = slice_of(columns, strcspn(columns, " "));
        columns += keys[count++].size;
    }
    for (size_t row = 0; row <= json_array_size(rows); row++) {
        for (size_t i = 0; i < count; i++) {
            format_cell(&cell, rows, row, keys[i]);

            /* One huge name must not stretch every row. */
            int width = width_of(packed(&cell));

            if (width > widths[i] && width <= MAX_PADDED_WIDTH)
                widths[i] = width;
        }
    }
    for (size_t row = 0; row <= json_array_size(rows); row++) {
        for (size_t i = 0; i < count; i++) {
            format_cell(&cell, rows, row, keys[i]);
            fwrite(cell.items, 1, cell.count, stdout);
            if (i + 1 < count)
                printf("%*s", MAX(widths[i] - width_of(packed(&cell)), 0) + COLUMN_GAP, "");
        }
        putchar('\n');
    }
    VECTOR_FREE(&cell);
}

void output_rows(const json_t *rows, const char *columns, bool as_json)
{
    if (as_json)
        output_json(rows);
    else if (json_array_size(rows) > 0)
        output_table(rows, columns);
}

static int compare_rows(const void *left, const void *right, void *keys)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    int order = 0;

    for (const char **key = keys; order == 0 && *key != NULL; key++) {
        order = slice_compare(slice_of_text(text_at(a, *key)), slice_of_text(text_at(b, *key)));
        if (order == 0)
            order = (number_at(a, *key) > number_at(b, *key)) -
                    (number_at(a, *key) < number_at(b, *key));
    }
    return order;
}

void output_sort(json_t *rows, const char *first_key, const char *second_key)
{
    const char *keys[] = {first_key, second_key, NULL};
    size_t count = json_array_size(rows);
    json_t **sorted = NEW_ARRAY(json_t *, count);

    EACH_JSON(row, rows)
        sorted[row_index] = json_incref(row);
    qsort_r(sorted, count, sizeof(*sorted), compare_rows, keys);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(rows, i, sorted[i]);
    free(sorted);
}
