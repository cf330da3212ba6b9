/*
 * The one parser of command lines. Each command declares its options in a table, and the parser
 * stores their values in that command's struct, which starts with a struct common_options.
 *
 * As with getopt_long, a value follows a space or an equals sign, and an option may be shortened to
 * any prefix that is unambiguous.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/error.h"
#include "millrace/base/vector.h"

typedef VECTOR(const char *) text_vector;

struct optional_number {
    bool given;
    int64_t value;
};

/* An option's kind decides the type of its field, which each comment here starts with. */
enum option_kind {
    OPTION_FLAG,          /* bool */
    OPTION_ACTION,        /* none; exactly one action must be given, and `actions` is its bit */
    OPTION_TEXT,          /* const char * */
    OPTION_OPTIONAL_TEXT, /* const char *, which is "" if the option is given without a value */
    OPTION_NUMBER,        /* struct optional_number, from `least` to `most` */
    OPTION_LIST,          /* text_vector; the option may be repeated */
    OPTION_PAIRS,         /* text_vector; the same, and each value must be KEY=VALUE */
    OPTION_CUSTOM,        /* whatever `parse` stores */
    OPTION_PROPERTY,      /* none; it sets the client property that `text` names */
    OPTION_UNSUPPORTED,   /* none; it is a flag of Kafka's that is refused, and `text` says why */
};

struct tool_option {
    const char *name; /* without the dashes */
    enum option_kind kind;
    uint16_t field;   /* an offset in the command's struct of options */
    uint16_t actions; /* the bits of the actions or modes that it applies to, or 0 for all */
    char letter;      /* its short form, or 0 */
    const char *text;
    int64_t least, most;
    bool (*parse)(const struct tool_option *option, const char *text, void *field,
                  struct error *error);
};

/* What a command accepts, beside --help and --version. */
struct command_syntax {
    const struct tool_option *options;
    size_t option_count;
    /* The command connects to no broker, so it lacks --bootstrap-server and the client options. */
    bool offline;
    /*
     * An option with one value may be repeated, and its last value counts. Kafka's scripts refuse
     * that, so the commands that stand in for them do too.
     */
    bool last_value_wins;
    /*
     * A word that is not an option is refused, unless the command has one of these two. Either it
     * is a value of `operand`, or it is the one of `modes` that is the command's action. The modes
     * end with NULL, and the nth has the bit 1 << n.
     */
    const struct tool_option *operand;
    const char *const *modes;
};

/* The first member of every command's options. Text that was not given is NULL. */
struct common_options {
    int action; /* the bit of the chosen action or mode */
    bool help, version, json;
    const char *servers;
    const char *client_file;
    text_vector client_properties; /* each is KEY=VALUE */
    struct arena arena;            /* lasts as long as the command */
};

/*
 * Fields of options that are not given are left as they were. With --help or --version, the action
 * is not checked. Call options_free afterwards, whatever the result. A process may parse only once,
 * since getopt keeps global state.
 */
MUST_CHECK bool options_parse(const struct command_syntax *syntax, struct common_options *options,
                              int argc, char **argv, struct error *error);
void options_free(const struct command_syntax *syntax, struct common_options *options);

/* Reads a whole decimal number from `least` to `most`. */
MUST_CHECK bool options_parse_number(const char *text, int64_t least, int64_t most, int64_t *number,
                                     struct error *error);

/* Finds `text` among `names`, which end with NULL. The error lists them: "must be a, b or c". */
MUST_CHECK bool options_parse_choice(const char *const *names, const char *text, int *index,
                                     struct error *error);
