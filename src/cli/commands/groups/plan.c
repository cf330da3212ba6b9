/* Reads and writes the CSV of --export and --from-file: [GROUP,]TOPIC,PARTITION,OFFSET. */
#include "groups.h"
#include "millrace/config/properties.h"

#include <unistd.h>

/*
 * Takes one field, and leaves `text` at the comma or the line's end. Returns false if other text
 * follows a closing quote.
 */
static bool take_field(const char **text, json_t *fields)
{
    const char *next = *text + strspn(*text, " \t");
    byte_vector quoted = {0};
    struct slice field;

    if (*next == '"') {
        for (next++; *next != '\0' && (*next != '"' || *++next == '"'); next++)
            VECTOR_PUSH(&quoted, *next);
        field = packed(&quoted);
        *text = next + strspn(next, " \t");
    } else {
        field = properties_trim(slice_of(next, strcspn(next, ",\r\n")));
        *text = next + strcspn(next, ",\r\n");
    }
    json_array_append_new(fields,
                          json_stringn_nocheck(field.size ? (char *)field.data : "", field.size));
    VECTOR_FREE(&quoted);
    return strchr(",\r\n", **text) != NULL;
}

static bool add_line(json_t *rows, const json_t *fields, struct error *error)
{
    size_t count = json_array_size(fields);
    int64_t partition, offset;

    if (count == 1 && json_string_length(json_array_get(fields, 0)) == 0)
        return true;
    if (count != 3 && count != 4)
        return error_set(error, "it is not TOPIC,PARTITION,OFFSET, with or without a group first");
    if (!options_parse_number(json_string_value(json_array_get(fields, count - 2)), 0, INT32_MAX,
                              &partition, error) ||
        !options_parse_number(json_string_value(json_array_get(fields, count - 1)), 0, INT64_MAX,
                              &offset, error))
        return false;
    json_array_append_new(rows, json_pack("{s:O*, s:O, s:I, s:I}", "group",
                                          count == 4 ? json_array_get(fields, 0) : NULL, "topic",
                                          json_array_get(fields, count - 3), "partition",
                                          (json_int_t)partition, "new_offset", (json_int_t)offset));
    return true;
}

static bool add_lines(json_t *rows, const char *text, const char *path, struct error *error)
{
    for (int line = 1; *text != '\0'; line++) {
        json_t *fields = json_array();
        bool ok;

        while ((ok = take_field(&text, fields)) && *text == ',')
            text++;
        ok = ok ? add_line(rows, fields, error) : error_set(error, "text follows a closing quote");
        json_decref(fields);
        if (!ok)
            return error_wrap(error, "%s:%d", path, line);
        text += *text == '\r';
        text += *text == '\n';
    }
    return true;
}

json_t *plan_read(const char *path, struct error *error)
{
    json_t *rows = json_array();
    struct arena arena = {0};
    struct slice text;
    /* A spreadsheet may save the file with a byte-order mark, or in UTF-16. */
    bool ok = properties_read_text(path, &arena, &text, error) &&
              add_lines(rows, (const char *)text.data, path, error);

    arena_free(&arena);
    if (!ok)
        json_decref(rows);
    return ok ? rows : NULL;
}

static void add_group(byte_vector *line, const char *name)
{
    bool quoted = *name == '\0' || strpbrk(name, ",\" \t\r\n") != NULL;

    pack_bytes(line, slice_of_text(quoted ? "\"" : ""));
    for (; *name != '\0'; name++)
        pack_bytes(line, *name == '"' ? slice_of_text("\"\"") : slice_of(name, 1));
    pack_bytes(line, slice_of_text(quoted ? "\"," : ","));
}

void plan_print(const json_t *rows, bool with_group)
{
    bool terminal = isatty(STDOUT_FILENO);
    byte_vector group = {0};

    EACH_JSON(row, rows) {
        group.count = 0;
        if (with_group)
            add_group(&group, text_at(row, "group"));

        char *line = memory_format("%.*s%s,%" PRId64 ",%" PRId64, SLICE_PRINT(packed(&group)),
                                   text_at(row, "topic"), number_at(row, "partition"),
                                   number_at(row, "new_offset"));

        if (terminal)
            output_line("%s", line);
        else
            puts(line);
        free(line);
    }
    VECTOR_FREE(&group);
}
