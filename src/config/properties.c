/*
 * The whole input is first converted to UTF-8. Each property is then read in three steps, as in
 * Java: join continued lines, split the key from the value, and resolve the escapes.
 */
#include "millrace/config/properties.h"

#include "millrace/base/whole_file.h"

#include <iconv.h>

enum { UTF8_GROWTH = 2, UNICODE_ESCAPE_BYTES = 6 };

static bool starts_with(struct slice text, const char *prefix)
{
    return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

/* Appends `in` as UTF-8, or returns false and appends nothing. */
static bool convert(const char *encoding, struct slice in, byte_vector *out)
{
    iconv_t converter = iconv_open("UTF-8", encoding);

    if ((intptr_t)converter == -1)
        return false;

    size_t room = in.size * UTF8_GROWTH;

    VECTOR_RESERVE(out, room);

    char *from = (char *)in.data, *to = (char *)out->items + out->count;
    bool converted = iconv(converter, &from, &in.size, &to, &room) != (size_t)-1;

    iconv_close(converter);
    if (converted)
        out->count = (size_t)(to - (char *)out->items);
    return converted;
}

static bool decode(struct slice bytes, byte_vector *text)
{
    if (starts_with(bytes, "\xff\xfe") || starts_with(bytes, "\xfe\xff"))
        return convert("UTF-16", bytes, text);
    if (starts_with(bytes, "\xef\xbb\xbf"))
        bytes = slice_skip(bytes, 3);
    /* ISO 8859-1 is the format's own encoding, but editors now save UTF-8. */
    return convert("UTF-8", bytes, text) || convert("ISO-8859-1", bytes, text);
}

bool properties_init(struct properties *properties, struct slice bytes, struct arena *arena,
                     struct error *error)
{
    byte_vector text = {0};
    bool is_text = decode(bytes, &text) && memchr(text.items, 0, text.count) == NULL;

    *properties = (struct properties){
        .rest = arena_copy(arena, slice_of(text.items, text.count)),
        .arena = arena,
    };
    VECTOR_FREE(&text);
    return is_text || error_set(error, "this is not a text file; save it as UTF-8");
}

bool properties_open(struct properties *properties, const char *path, struct arena *arena,
                     struct error *error)
{
    byte_vector bytes = {0};
    bool opened = whole_file_read(path, PROPERTIES_MAX_BYTES, &bytes, error) &&
                  properties_init(properties, slice_of(bytes.items, bytes.count), arena, error);

    VECTOR_FREE(&bytes);
    return opened || error_wrap(error, "%s", path);
}

bool properties_read_text(const char *path, struct arena *arena, struct slice *text,
                          struct error *error)
{
    struct properties file;

    if (!properties_open(&file, path, arena, error))
        return false;
    *text = file.rest;
    return true;
}

struct slice properties_trim(struct slice text)
{
    while (text.size > 0 && text.data[0] <= ' ')
        text = slice_skip(text, 1);
    while (text.size > 0 && text.data[text.size - 1] <= ' ')
        text.size--;
    return text;
}

static bool is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\f';
}

static struct slice skip_blanks(struct slice text)
{
    while (text.size > 0 && is_blank(text.data[0]))
        text = slice_skip(text, 1);
    return text;
}

/* One line of the file, without its indentation and its ending. */
static struct slice take_line(struct properties *properties)
{
    struct slice line = slice_of(properties->rest.data, 0);

    line.size = strcspn((const char *)line.data, "\r\n");

    struct slice rest = slice_skip(properties->rest, line.size);

    properties->rest = slice_skip(rest, starts_with(rest, "\r\n") ? 2 : MIN(rest.size, 1U));
    properties->lines_read++;
    return skip_blanks(line);
}

static bool ends_in_lone_backslash(struct slice line)
{
    size_t count = 0;

    while (count < line.size && line.data[line.size - 1 - count] == '\\')
        count++;
    return count % 2 == 1;
}

/* Joins continued lines, and passes over comments and blank lines. Empty at the end. */
static void take_logical_line(struct properties *properties, byte_vector *joined, int *first_line)
{
    while (properties->rest.size > 0) {
        struct slice line = take_line(properties);

        if (joined->count == 0) {
            *first_line = properties->lines_read;
            if (line.size == 0 || line.data[0] == '#' || line.data[0] == '!')
                continue;
        }

        bool continued = ends_in_lone_backslash(line);

        VECTOR_RESERVE(joined, line.size);
        memcpy(joined->items + joined->count, line.data, line.size);
        joined->count += line.size - continued;
        if (!continued)
            return;
    }
}

/* Reads the \uXXXX that starts `text` into two big-endian bytes. */
static bool read_code_unit(struct slice text, uint8_t unit[2])
{
    char digits[5] = "";

    if (text.size < UNICODE_ESCAPE_BYTES || !starts_with(text, "\\u"))
        return false;
    memcpy(digits, text.data + 2, 4);

    unsigned long value = strtoul(digits, NULL, 16);

    unit[0] = (uint8_t)(value >> 8);
    unit[1] = (uint8_t)value;
    return strspn(digits, "0123456789abcdefABCDEF") == 4 && value != 0;
}

/* Appends the character of one \uXXXX, or of a surrogate pair. Returns the bytes used, or 0. */
static size_t unescape_unicode(struct slice text, byte_vector *out)
{
    uint8_t units[4];

    for (size_t count = 1; count <= 2; count++) {
        if (!read_code_unit(text, &units[2 * (count - 1)]))
            break;
        if (convert("UTF-16BE", slice_of(units, 2 * count), out))
            return count * UNICODE_ESCAPE_BYTES;
        text = slice_skip(text, UNICODE_ESCAPE_BYTES);
    }
    return 0;
}

static struct slice unescape(struct slice text, struct arena *arena, bool *bad_escape)
{
    static const char letters[] = "tnrf", meanings[] = "\t\n\r\f";
    byte_vector out = {0};

    VECTOR_RESERVE(&out, text.size);
    while (text.size > 0) {
        size_t used = 1;

        if (starts_with(text, "\\u")) {
            used = unescape_unicode(text, &out);
            if (used == 0) {
                *bad_escape = true;
                VECTOR_PUSH(&out, text.data[used++]);
            }
        } else if (text.data[0] == '\\' && text.size > 1) {
            const char *letter = strchr(letters, text.data[used++]);

            VECTOR_PUSH(&out, letter ? (uint8_t)meanings[letter - letters] : text.data[1]);
        } else {
            VECTOR_PUSH(&out, text.data[0]);
        }
        text = slice_skip(text, used);
    }

    struct slice copy = arena_copy(arena, slice_of(out.items, out.count));

    VECTOR_FREE(&out);
    return copy;
}

static bool is_separator(uint8_t byte)
{
    return byte == '=' || byte == ':';
}

static void split(struct slice line, struct arena *arena, struct property *property)
{
    struct slice key = slice_of(line.data, 0);

    while (key.size < line.size && !is_blank(line.data[key.size]) &&
           !is_separator(line.data[key.size]))
        key.size = MIN(key.size + (line.data[key.size] == '\\' ? 2 : 1), line.size);

    struct slice value = skip_blanks(slice_skip(line, key.size));

    if (value.size > 0 && is_separator(value.data[0]))
        value = slice_skip(value, 1);
    property->spaces_after_backslash = ends_in_lone_backslash(properties_trim(value));
    property->key = (const char *)unescape(key, arena, &property->bad_escape).data;
    value = properties_trim(unescape(value, arena, &property->bad_escape));
    property->value = (const char *)arena_copy(arena, value).data;
}

bool properties_next(struct properties *properties, struct property *property)
{
    byte_vector line = {0};

    *property = (struct property){0};
    take_logical_line(properties, &line, &property->line);

    bool found = line.count > 0;

    if (found)
        split(slice_of(line.items, line.count), properties->arena, property);
    VECTOR_FREE(&line);
    return found;
}
