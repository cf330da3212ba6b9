/* The parts of `millrace produce`. */
#pragma once

#include "cli/common/rdkafka_client.h"

enum { PRODUCE_MAX_LINE_BYTES = 64 << 20 };

/* Standard input, read as lines. Start with all zeroes. */
struct lines {
    int64_t number; /* of the latest line */
    bool ended;

    /* Private. */
    byte_vector bytes;
    size_t start, scanned;
    bool too_long;
};

enum line_status {
    LINE_READ,
    LINE_TOO_LONG, /* the line was skipped */
    LINE_NONE,     /* no whole line is left until lines_fill reads more */
};

/*
 * Reads once, if input arrives within the timeout. Lines that were returned before become invalid.
 */
MUST_CHECK bool lines_fill(struct lines *lines, int timeout_ms, struct error *error);
/* The line comes without its LF or CRLF, and the first without a byte-order mark. */
enum line_status lines_next(struct lines *lines, struct slice *line);
/* Whether any input has been read that lines_next has not yet returned. */
bool lines_has_rest(const struct lines *lines);
void lines_free(struct lines *lines);

struct line_style {
    bool parse_key, parse_headers, ignore_error;
    const char *key_separator, *headers_delimiter, *headers_separator, *headers_key_separator;
    const char *null_marker; /* may be NULL */
};

struct parsed_line {
    struct slice key, value;     /* either may be null */
    rd_kafka_headers_t *headers; /* owned by the caller; may be NULL */
};

MUST_CHECK bool line_style_read(struct line_style *style, const char *path,
                                const text_vector *pairs, struct arena *arena, struct error *error);
MUST_CHECK bool line_parse(const struct line_style *style, struct slice line,
                           struct parsed_line *parsed, struct error *error);

struct produce_options {
    struct common_options common;
    const char *topic, *codec, *style_file;
    text_vector style_pairs;
    bool sync;
    struct line_style style;
};

/* Sends standard input. `properties` are the client's. */
MUST_CHECK bool produce_send(const struct produce_options *options, json_t *properties,
                             struct error *error);
