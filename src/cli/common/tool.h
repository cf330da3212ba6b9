/* The frame of a subcommand that takes the flags of one of Kafka's scripts. */
#pragma once

#include "millrace/base/arena.h"
#include "output.h"

typedef VECTOR(const char *) text_vector;

struct optional_number {
    bool given;
    int64_t value;
};

/* The kind decides the type of the option's field. */
enum option_kind {
    OPTION_FLAG,          /* bool */
    OPTION_ACTION,        /* none: exactly one action is needed, and `actions` is its bit */
    OPTION_TEXT,          /* const char * */
    OPTION_OPTIONAL_TEXT, /* const char *, which is "" if the option has no value */
    OPTION_NUMBER,        /* struct optional_number */
    OPTION_LIST,          /* text_vector, as it may be repeated */
    OPTION_PAIRS,         /* text_vector of KEY=VALUE */
    OPTION_PROPERTY,      /* none: it sets the client property that `text` names */
    OPTION_UNSERVED,      /* none: it is refused, and `text` says why */
};

struct tool_option {
    const char *name;
    enum option_kind kind;
    uint16_t field;
    uint16_t actions; /* those to which it applies, or 0 for all */
    const char *text;
    int64_t least, most;
};

/* The first member of every tool's options. */
struct common_options {
    int action;
    bool help, version, json;
    const char *servers;     /* NULL unless it was given */
    const char *client_file; /* likewise */
    text_vector client_properties;
    struct arena arena; /* lasts as long as the command */
};

struct tool {
    const char *help;
    const struct tool_option *options;
    size_t option_count;
    bool offline; /* it takes no client options, and takes bare arguments as its first option */
    /* A failure of the first, which may be NULL, is bad usage. */
    bool (*check)(struct common_options *options, struct error *error);
    bool (*run)(struct common_options *options, struct error *error);
};

#define TOOL_CLIENT_HELP                                                                   \
    "  -b, --bootstrap-server LIST   HOST:PORT, or several with commas (localhost:9092)\n" \
    "  --command-config FILE         client properties, by Java's or librdkafka's names\n" \
    "  --command-property KEY=VALUE  one such property; may be repeated\n"

/* `options` starts as zeroes. Returns the exit status. */
int tool_main(const struct tool *tool, struct common_options *options, int argc, char **argv);

MUST_CHECK bool tool_parse_number(const char *text, int64_t least, int64_t most, int64_t *number,
                                  struct error *error);

/* The trimmed pieces of `text`, as a JSON array. They need not be UTF-8. */
json_t *tool_split(const char *text, char separator);

/* Puts a Java properties file, if `path` is not NULL, and then KEY=VALUE pairs into an object. */
MUST_CHECK bool tool_read_properties(json_t *object, const char *path, const text_vector *pairs,
                                     struct error *error);

/* From now on Ctrl-C and SIGTERM are counted, and make a blocked call fail with EINTR. */
void tool_catch_interrupts(void);
int tool_interrupts(void);
/* From now on they end the process again. */
void tool_release_interrupts(void);

/* Whether standard output is a pipe that nobody reads any more. */
bool tool_reader_is_gone(void);

int64_t tool_monotonic_ms(void);
