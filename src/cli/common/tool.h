/*
 * The frame of every subcommand: it parses the options, answers --help and --version, reports
 * failures and chooses the exit status. It also has the small helpers that commands share. All of
 * it is for the main thread.
 */
#pragma once

#include "options.h"
#include "output.h"

enum { EXIT_USAGE = 2 };

struct tool {
    const char *help;
    struct command_syntax syntax;
    /* Optional. It checks how the options go together, and its failure is bad usage. */
    bool (*check)(struct common_options *options, struct error *error);

    /*
     * A command has one of these two. A failure of `run` is printed, and the exit status is then 1.
     * `run_for_status` reports its own failures and returns the exit status. It also stays in the C
     * locale, which a broker must do.
     */
    bool (*run)(struct common_options *options, struct error *error);
    int (*run_for_status)(struct common_options *options);
};

/* The part of a command's help that describes the options for connecting. */
#define TOOL_CLIENT_HELP                                                                      \
    "  -b, --bootstrap-server LIST   HOST:PORT, or several with commas (default: "            \
    "localhost:9092)\n"                                                                       \
    "  --command-config FILE         a file of client properties, by Java's or librdkafka's " \
    "names\n"                                                                                 \
    "  --command-property KEY=VALUE  one client property; may be repeated\n"

/*
 * `options` is the start of the command's own struct, with its defaults. Returns the exit status.
 */
int tool_main(const struct tool *tool, struct common_options *options, int argc, char **argv);

/*
 * Splits `text` into a new JSON array of trimmed strings, which need not be UTF-8. NULL gives an
 * empty array.
 */
json_t *tool_split(const char *text, char separator);

/*
 * Puts the keys of a Java properties file, unless `path` is NULL, and then the KEY=VALUE pairs into
 * a JSON object. A later value replaces an earlier one.
 */
MUST_CHECK bool tool_read_properties(json_t *object, const char *path, const text_vector *pairs,
                                     struct error *error);

/*
 * From now on, Ctrl-C and SIGTERM do not end the process. They are counted, and they make a blocked
 * call fail with EINTR. A command that then succeeds exits with 128 plus the signal's number.
 */
void tool_catch_interrupts(void);
int tool_interrupts(void);
/* From now on, they end the process again. */
void tool_release_interrupts(void);

/* Whether standard output is a pipe that nobody reads any more. */
bool tool_reader_is_gone(void);

int64_t tool_monotonic_ms(void);
