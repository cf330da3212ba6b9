/*
 * The command line that `serve` and `doctor` share: [server.properties] [--override KEY=VALUE]...
 */
#pragma once

#include "tool.h"

struct settings_arguments {
    struct common_options common;
    const char *path; /* NULL if no file was named */
    text_vector overrides;
};

/* Parses such a command line, and passes `run` the start of a struct settings_arguments. */
int settings_command_main(int argc, char **argv, const char *help,
                          int (*run)(struct common_options *options));
