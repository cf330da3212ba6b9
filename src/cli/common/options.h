/* Reads a command line by a tool's table of options. */
#pragma once

#include "tool.h"

/* Call options_free afterwards, whatever the result. */
MUST_CHECK bool options_parse(const struct tool *tool, struct common_options *options, int argc,
                              char **argv, struct error *error);
void options_free(const struct tool *tool, struct common_options *options);
