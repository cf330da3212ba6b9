/* The file is the command's one operand. */
#include "settings_arguments.h"

#define AT(member) .field = offsetof(struct settings_arguments, member)

/* The settings' loader checks each override, so that it can report all bad settings together. */
static const struct tool_option table[] = {{"override", OPTION_LIST, AT(overrides)}};
static const struct tool_option file = {.kind = OPTION_TEXT, AT(path)};

int settings_command_main(int argc, char **argv, const char *help,
                          int (*run)(struct common_options *options))
{
    struct tool tool = {
        .help = help,
        .syntax = {.options = table,
                   .option_count = COUNT_OF(table),
                   .offline = true,
                   .operand = &file},
        .run_for_status = run,
    };
    struct settings_arguments arguments = {0};

    return tool_main(&tool, &arguments.common, argc, argv);
}
