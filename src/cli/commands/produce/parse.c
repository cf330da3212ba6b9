/* Divides a line into headers, key and value, by the rules of Kafka's console producer. */
#include "cli/common/line_format.h"
#include "produce.h"

#define AT(field) offsetof(struct line_style, field)

static const struct style_property known[] = {
    {"parse.key", true, AT(parse_key)},
    {"key.separator", false, AT(key_separator)},
    {"parse.headers", true, AT(parse_headers)},
    {"headers.delimiter", false, AT(headers_delimiter)},
    {"headers.separator", false, AT(headers_separator)},
    {"headers.key.separator", false, AT(headers_key_separator)},
    {"null.marker", false, AT(null_marker)},
    {"ignore.error", true, AT(ignore_error)},
    {NULL},
};

bool line_style_read(struct line_style *style, const char *path, const text_vector *pairs,
                     struct arena *arena, struct error *error)
{
    *style = (struct line_style){.key_separator = "\t",
                                 .headers_delimiter = "\t",
                                 .headers_separator = ",",
                                 .headers_key_separator = ":"};
    if (!style_read(style, known, path, pairs, arena, error))
        return false;
    if (!*style->key_separator || !*style->headers_delimiter || !*style->headers_separator ||
        !*style->headers_key_separator)
        return error_set(error, "a separator or delimiter is empty");
    return (strcmp(style->headers_delimiter, style->headers_separator) != 0 &&
            strcmp(style->headers_delimiter, style->headers_key_separator) != 0 &&
            strcmp(style->headers_separator, style->headers_key_separator) != 0) ||
           error_set(error, "headers.delimiter, headers.separator and headers.key.separator must "
                            "all differ");
}

/*
 * Takes the text before the separator off `rest`, with the separator. If there is none, it takes
 * nothing and returns the null slice.
 */
static struct slice take_until(struct slice *rest, const char *separator)
{
    const uint8_t *found = memmem(rest->data, rest->size, separator, strlen(separator));
    struct slice taken = slice_of(found ? rest->data : NULL, found ? found - rest->data : 0);

    if (found != NULL)
        *rest = slice_skip(*rest, taken.size + strlen(separator));
    return taken;
}

static struct slice unless_marked(const struct line_style *style, struct slice field)
{
    bool marked = style->null_marker && slice_equal(field, slice_of_text(style->null_marker));

    return marked ? slice_of(NULL, 0) : field;
}

static bool add_header(const struct line_style *style, struct slice pair,
                       rd_kafka_headers_t *headers, struct error *error)
{
    struct slice name = take_until(&pair, style->headers_key_separator);
    struct slice value = name.data != NULL ? unless_marked(style, pair) : name;

    if (name.data == NULL && !style->ignore_error)
        return error_set(error, "a header has no \"%s\"", style->headers_key_separator);
    if (name.data == NULL)
        name = pair;
    else if (unless_marked(style, name).data == NULL)
        return error_set(error, "a header's name cannot be null");
    rd_kafka_header_add(headers, (const char *)name.data, (ssize_t)name.size, value.data,
                        (ssize_t)value.size);
    return true;
}

static bool add_headers(const struct line_style *style, struct slice text,
                        rd_kafka_headers_t *headers, struct error *error)
{
    while (text.size > 0) {
        struct slice pair = take_until(&text, style->headers_separator);

        if (!add_header(style, pair.data != NULL ? pair : text, headers, error))
            return false;
        if (pair.data == NULL)
            break;
    }
    return true;
}

bool line_parse(const struct line_style *style, struct slice line, struct parsed_line *parsed,
                struct error *error)
{
    struct slice none = slice_of(NULL, 0);
    struct slice headers =
        style->parse_headers ? take_until(&line, style->headers_delimiter) : none;
    struct slice key = style->parse_key ? take_until(&line, style->key_separator) : none;

    if (style->parse_headers && headers.data == NULL && !style->ignore_error)
        return error_set(error, "it has no headers.delimiter (\"%s\")", style->headers_delimiter);
    if (style->parse_key && key.data == NULL && !style->ignore_error)
        return error_set(error, "it has no key.separator (%s)",
                         strcmp(style->key_separator, "\t") == 0 ? "a tab" : style->key_separator);
    *parsed =
        (struct parsed_line){.key = unless_marked(style, key), .value = unless_marked(style, line)};
    if (unless_marked(style, headers).data == NULL)
        return true;
    parsed->headers = rd_kafka_headers_new(1);
    if (add_headers(style, headers, parsed->headers, error))
        return true;
    rd_kafka_headers_destroy(parsed->headers);
    return false;
}
