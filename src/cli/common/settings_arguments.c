/* The command line that `serve` and `doctor` share: a settings file, and overrides. */
#include "cli/commands.h"
#include "millrace/base/vector.h"

#include <getopt.h>
#include <stdio.h>

int run_with_settings(int argc, char **argv, const char *usage, settings_user *run)
{
    static const struct option options[] = {
        {"override", required_argument, NULL, 'o'}, {"help", no_argument, NULL, 'h'}, {0}};
    VECTOR(const char *) overrides = {0};
    int option, status;

    while ((option = getopt_long(argc, argv, "h", options, NULL)) == 'o')
        VECTOR_PUSH(&overrides, optarg);
    if (option == -1 && argc - optind <= 1) {
        status = run(argv[optind], overrides.items, overrides.count);
    } else {
        fputs(usage, option == 'h' ? stdout : stderr);
        status = option == 'h' ? EXIT_SUCCESS : EXIT_USAGE;
    }
    VECTOR_FREE(&overrides);
    return status;
}
