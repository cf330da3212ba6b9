/*
 * A reader of Java's properties format, which agrees with java.util.Properties. It knows nothing of
 * what the keys mean.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/error.h"

enum { PROPERTIES_MAX_BYTES = 4 << 20 };

struct property {
    const char *key;
    const char *value; /* trimmed, as Kafka does */
    int line;          /* where it starts, from 1 */
    bool bad_escape;   /* a \u that names no character was left as it stood */
    /* The line ends in a backslash and then spaces, so it looks continued but is not. */
    bool spaces_after_backslash;
};

struct properties {
    struct slice rest; /* UTF-8, with no zero bytes */
    int lines_read;
    struct arena *arena; /* holds the keys and values */
};

/* These read a file or bytes in UTF-8, UTF-16 with a byte-order mark, or ISO 8859-1. */
MUST_CHECK bool properties_open(struct properties *properties, const char *path,
                                struct arena *arena, struct error *error);
MUST_CHECK bool properties_init(struct properties *properties, struct slice bytes,
                                struct arena *arena, struct error *error);

/* Reads any text file in those encodings. The text is UTF-8, and a zero byte follows it. */
MUST_CHECK bool properties_read_text(const char *path, struct arena *arena, struct slice *text,
                                     struct error *error);

/* Reads the next key and value, or returns false at the end. */
bool properties_next(struct properties *properties, struct property *property);

/* Drops spaces and control characters from both ends, as Java's String.trim does. */
struct slice properties_trim(struct slice text);
