/* `millrace doctor`: prints every finding of the host checks, with a remedy under each problem. */
#include "cli/commands.h"
#include "cli/common/host_checks.h"
#include "cli/common/settings_arguments.h"
#include "millrace/base/logger.h"

#include <stdio.h>

static const char help[] =
    "Usage: millrace doctor [server.properties] [--override KEY=VALUE]...\n"
    "\n"
    "Checks whether this host suits a broker with these settings, and prints how to fix each\n"
    "problem. It changes nothing. Run it as the user that will run the broker. Most of the\n"
    "commands that it suggests need root.\n"
    "\n"
    "The exit status is 1 if the broker could not start, and 0 if there are only warnings.\n";

/* The text is escaped, because it may hold a path or a device's name that the user gave. */
static void print_line(const char *label, const char *subject, const char *text)
{
    char shown[8192];

    logger_escape(shown, sizeof(shown), slice_of_text(text));
    printf("%-4s  %-11s %s\n", label, subject, shown);
}

static int print_findings(const struct host_report *report)
{
    static const char *const labels[] = {"ok", "WARN", "FAIL"};
    int counts[COUNT_OF(labels)] = {0};

    VECTOR_EACH(finding, &report->findings) {
        print_line(labels[finding->severity], finding->subject, finding->text);
        if (finding->remedy != NULL)
            print_line("", "  to mend:", finding->remedy);
        counts[finding->severity]++;
    }
    printf("\n%d ok, %d warning%s, %d failure%s\n", counts[SEVERITY_OK], counts[SEVERITY_WARN],
           counts[SEVERITY_WARN] == 1 ? "" : "s", counts[SEVERITY_FAIL],
           counts[SEVERITY_FAIL] == 1 ? "" : "s");
    return counts[SEVERITY_FAIL] > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run_checks(struct common_options *options)
{
    const struct settings_arguments *arguments = (struct settings_arguments *)options;
    struct host_report report = {0};
    struct config config;
    struct error error;

    if (!config_load(arguments->path, arguments->overrides.items, arguments->overrides.count,
                     &config, &error)) {
        logger_error("%s", error.text);
        return EXIT_FAILURE;
    }

    struct dpdk_needs needs = host_dpdk_needs(&config);

    host_check_basics(&report, &config);
    host_check_dpdk(&report, &needs);

    int status = print_findings(&report);

    host_report_free(&report);
    config_free(&config);
    return status;
}

int command_doctor(int argc, char **argv)
{
    return settings_command_main(argc, argv, help, run_checks);
}
