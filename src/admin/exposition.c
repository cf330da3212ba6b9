/* Text that comes from clients goes only through expose_label, which escapes it. */
#include "exposition.h"

#include "millrace/base/logger.h"

#include <stdarg.h>
#include <stdio.h>

enum { PIECE_MAX_BYTES = 512 };

/* Only for the broker's own text, which is known to be short. */
static void PRINTF_LIKE(2) add(byte_vector *text, const char *format, ...)
{
    va_list arguments;

    VECTOR_RESERVE(text, PIECE_MAX_BYTES);
    va_start(arguments, format);

    int size = vsnprintf((char *)text->items + text->count, PIECE_MAX_BYTES, format, arguments);

    va_end(arguments);
    CHECK(size >= 0 && size < PIECE_MAX_BYTES);
    text->count += size;
}

void expose_family(struct exposition *out, const char *name, const char *type, const char *help)
{
    out->name = name;
    out->type = type;
    out->help = help;
}

/*
 * A name with control characters or invalid UTF-8 is shown byte by byte, with \xNN. So is one that
 * itself holds "\x", or two groups could become one series, and fail the whole scrape.
 */
void expose_label(struct exposition *out, const char *name, struct slice value)
{
    bool is_plain = value.size == 0 ||
                    (text_is_printable(value) && memmem(value.data, value.size, "\\x", 2) == NULL);

    add(&out->labels, "%s%s=\"", out->labels.count > 0 ? "," : "", name);
    for (size_t i = 0; i < value.size; i++) {
        uint8_t byte = value.data[i];

        if (!is_plain && (byte < ' ' || byte > '~' || byte == '\\'))
            add(&out->labels, "\\\\x%02x", byte);
        else if (byte == '"' || byte == '\\')
            add(&out->labels, "\\%c", byte);
        else
            VECTOR_PUSH(&out->labels, byte);
    }
    VECTOR_PUSH(&out->labels, '"');
}

void expose_number_label(struct exposition *out, const char *name, int64_t value)
{
    add(&out->labels, "%s%s=\"%" PRId64 "\"", out->labels.count > 0 ? "," : "", name, value);
}

static void begin_sample(struct exposition *out, const char *suffix)
{
    if (out->help != NULL)
        add(&out->text, "# HELP %s %s\n# TYPE %s %s\n", out->name, out->help, out->name, out->type);
    out->help = NULL;
    add(&out->text, "%s%s%s", out->name, suffix, out->labels.count > 0 ? "{" : "");
    pack_bytes(&out->text, packed(&out->labels));
    add(&out->text, "%s ", out->labels.count > 0 ? "}" : "");
}

void expose_count(struct exposition *out, int64_t value)
{
    begin_sample(out, "");
    add(&out->text, "%" PRId64 "\n", value);
    out->labels.count = 0;
}

static void add_seconds(byte_vector *text, int64_t time_ns)
{
    add(text, "%.6f\n", (double)time_ns / 1e9);
}

void expose_seconds(struct exposition *out, int64_t time_ns)
{
    begin_sample(out, "");
    add_seconds(&out->text, time_ns);
    out->labels.count = 0;
}

void expose_durations(struct exposition *out, const struct durations *durations)
{
    size_t own_labels = out->labels.count;
    int64_t count = 0;

    for (size_t i = 0; i <= DURATION_BOUNDS; i++, out->labels.count = own_labels) {
        char bound[16] = "+Inf";

        if (i < DURATION_BOUNDS)
            snprintf(bound, sizeof(bound), "%g", (double)duration_bounds_us[i] / 1e6);
        expose_label(out, "le", slice_of_text(bound));
        begin_sample(out, "_bucket");
        add(&out->text, "%" PRId64 "\n", count += durations->counts[i]);
    }
    begin_sample(out, "_sum");
    add_seconds(&out->text, durations->sum_ns);
    begin_sample(out, "_count");
    add(&out->text, "%" PRId64 "\n", count);
    out->labels.count = 0;
}
