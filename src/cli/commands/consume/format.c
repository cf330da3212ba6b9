/* Writes a record as Kafka's DefaultMessageFormatter does, or as a line of JSON. */
#include "cli/common/line_format.h"
#include "consume.h"
#include "millrace/base/bytes.h"

#include <unistd.h>

#define AT(field) offsetof(struct record_style, field)

static const struct style_property known[] = {
    {"print.timestamp", true, AT(timestamp)},
    {"print.partition", true, AT(partition)},
    {"print.offset", true, AT(offset)},
    {"print.headers", true, AT(headers)},
    {"print.key", true, AT(key)},
    {"print.value", true, AT(value)},
    {"key.separator", false, AT(key_separator)},
    {"line.separator", false, AT(line_separator)},
    {"headers.separator", false, AT(headers_separator)},
    {"null.literal", false, AT(null_literal)},
    {"key.deserializer", false, AT(key_class)},
    {"value.deserializer", false, AT(value_class)},
    {"headers.deserializer", false, AT(header_class)},
    {NULL},
};

static bool read_class(const char *name, int *bytes, struct error *error)
{
    static const struct {
        const char *name;
        int bytes;
    } classes[] = {{"StringDeserializer", 0},
                   {"ByteArrayDeserializer", 0},
                   {"ShortDeserializer", 2},
                   {"IntegerDeserializer", 4},
                   {"LongDeserializer", 8}};
    static const char package[] = "org.apache.kafka.common.serialization.";

    if (name == NULL)
        return true;
    if (strncmp(name, package, strlen(package)) == 0)
        name += strlen(package);
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        *bytes = classes[i].bytes;
        if (strcmp(name, classes[i].name) == 0)
            return true;
    }
    return error_set(error,
                     "%s is not supported; Kafka's String, ByteArray, Short, Integer and "
                     "Long deserializers are",
                     name);
}

bool record_style_read(struct record_style *style, const char *path, const text_vector *pairs,
                       struct arena *arena, struct error *error)
{
    style->value = true;
    style->key_separator = "\t";
    style->line_separator = "\n";
    style->headers_separator = ",";
    style->null_literal = "null";
    style->terminal = isatty(STDOUT_FILENO);
    return style_read(style, known, path, pairs, arena, error) &&
           read_class(style->key_class, &style->key_bytes, error) &&
           read_class(style->value_class, &style->value_bytes, error) &&
           read_class(style->header_class, &style->header_bytes, error);
}

/* The state of formatting one record. */
struct line_writer {
    const struct record_style *style;
    byte_vector *out;
    struct error *error;
    bool started, ok;
};

/*
 * Reads the field as an integer, unless `width` is 0 or the field is null. A field of another size
 * fails the record.
 */
static bool read_integer(struct line_writer *writer, struct slice field, int width, int64_t *number)
{
    if (width == 0 || field.data == NULL)
        return false;
    if (field.size != (size_t)width) {
        writer->ok = error_set(writer->error, "a field of %zu bytes is not an integer of %d",
                               field.size, width);
        return false;
    }
    if (width == 2)
        *number = load_i16(field.data);
    else if (width == 4)
        *number = load_i32(field.data);
    else
        *number = load_i64(field.data);
    return true;
}

static void add_text(struct line_writer *writer, const char *text)
{
    pack_bytes(writer->out, slice_of_text(text));
}

static void add_number(struct line_writer *writer, const char *label, int64_t number)
{
    char text[48];

    snprintf(text, sizeof(text), "%s%" PRId64, label, number);
    add_text(writer, text);
}

/* Escapes a field for a terminal. Tabs and newlines are harmless, so they are left as they are. */
static void add_escaped(byte_vector *out, struct slice field)
{
    size_t start = 0;

    for (size_t i = 0; i < field.size; i++) {
        if (field.data[i] != '\t' && field.data[i] != '\n')
            continue;
        output_escape(out, slice_of(field.data + start, i - start));
        VECTOR_PUSH(out, field.data[i]);
        start = i + 1;
    }
    output_escape(out, slice_skip(field, start));
}

static void add_field(struct line_writer *writer, struct slice field, int width)
{
    int64_t number;

    if (field.data == NULL)
        add_text(writer, writer->style->null_literal);
    else if (read_integer(writer, field, width, &number))
        add_number(writer, "", number);
    else if (writer->style->terminal)
        add_escaped(writer->out, field);
    else
        pack_bytes(writer->out, field);
}

/* Returns `wanted`. If that is true and a field came before, it first adds the separator. */
static bool begin(struct line_writer *writer, bool wanted)
{
    if (wanted && writer->started)
        add_text(writer, writer->style->key_separator);
    writer->started |= wanted;
    return wanted;
}

static bool header_at(rd_kafka_message_t *message, size_t index, const char **name,
                      struct slice *value)
{
    rd_kafka_headers_t *headers;
    const void *data;

    if (rd_kafka_message_headers(message, &headers) ||
        rd_kafka_header_get_all(headers, index, name, &data, &value->size))
        return false;
    value->data = data;
    return true;
}

static void add_headers(struct line_writer *writer, rd_kafka_message_t *message)
{
    struct slice value;
    const char *name;
    size_t count = 0;

    for (; header_at(message, count, &name, &value); count++) {
        add_text(writer, count > 0 ? writer->style->headers_separator : "");
        add_field(writer, slice_of_text(name), 0);
        add_text(writer, ":");
        add_field(writer, value, writer->style->header_bytes);
    }
    add_text(writer, count == 0 ? "NO_HEADERS" : "");
}

static void add_plain(struct line_writer *writer, rd_kafka_message_t *message)
{
    const struct record_style *style = writer->style;
    rd_kafka_timestamp_type_t type;
    int64_t timestamp = rd_kafka_message_timestamp(message, &type);

    if (begin(writer, style->timestamp))
        add_number(writer,
                   type == RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME ? "LogAppendTime:" : "CreateTime:",
                   timestamp);
    if (begin(writer, style->partition))
        add_number(writer, "Partition:", message->partition);
    if (begin(writer, style->offset))
        add_number(writer, "Offset:", message->offset);
    if (begin(writer, style->headers))
        add_headers(writer, message);
    if (begin(writer, style->key))
        add_field(writer, slice_of(message->key, message->key_len), style->key_bytes);
    if (begin(writer, style->value))
        add_field(writer, slice_of(message->payload, message->len), style->value_bytes);
    add_text(writer, style->line_separator);
}

static json_t *json_field(struct line_writer *writer, struct slice field, int width)
{
    int64_t number;

    return read_integer(writer, field, width, &number) ? json_integer(number) : output_bytes(field);
}

static void add_json(struct line_writer *writer, rd_kafka_message_t *message)
{
    const struct record_style *style = writer->style;
    json_t *headers = json_array();
    struct slice value;
    const char *name;

    for (size_t i = 0; header_at(message, i, &name, &value); i++)
        json_array_append_new(headers, json_pack("{s:o, s:o}", "key", output_name(name), "value",
                                                 json_field(writer, value, style->header_bytes)));

    json_t *record = json_pack(
        "{s:o, s:i, s:I, s:o, s:o, s:o, s:o}", "topic",
        output_name(rd_kafka_topic_name(message->rkt)), "partition", message->partition, "offset",
        (json_int_t)message->offset, "timestamp",
        output_number(rd_kafka_message_timestamp(message, NULL)), "headers", headers, "key",
        json_field(writer, slice_of(message->key, message->key_len), style->key_bytes), "value",
        json_field(writer, slice_of(message->payload, message->len), style->value_bytes));

    output_format_json(writer->out, record, JSON_COMPACT);
    json_decref(record);
}

bool record_format(const struct record_style *style, rd_kafka_message_t *message, byte_vector *out,
                   struct error *error)
{
    struct line_writer writer = {.style = style, .out = out, .error = error, .ok = true};
    size_t before = out->count;

    (style->json ? add_json : add_plain)(&writer, message);
    if (writer.ok)
        return true;
    out->count = before;
    return error_wrap(error, "%s-%d at offset %" PRId64, rd_kafka_topic_name(message->rkt),
                      message->partition, message->offset);
}
