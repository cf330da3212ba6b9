/* `millrace doctor`: prints every finding, and under each fault what mends it. */
#include "cli/commands.h"
#include "cli/common/host_checks.h"
#include "millrace/base/logger.h"

#include <stdio.h>

static const char usage[] =
    "Usage: millrace doctor [server.properties] [--override KEY=VALUE]...\n"
    "\n"
    "Checks whether this host suits a broker with these settings, and prints what mends each\n"
    "finding. It changes nothing. Run it as the broker's user; most of its commands need root.\n"
    "\n"
    "The exit status is 1 if the broker could not start, and 0 if there are only warnings.\n";

/* A path or a device's name is the user's text. */
static void print_line(const char *label, const char *topic, const char *text)
{
    char shown[8192];

    logger_escape(shown, sizeof(shown), slice_of_text(text));
    printf("%-4s  %-11s %s\n", label, topic, shown);
}

static int print_findings(const struct checkup *checkup)
{
    static const char *const labels[] = {"ok", "WARN", "FAIL"};
    int counts[COUNT_OF(labels)] = {0};

    VECTOR_EACH(finding, &checkup->findings) {
        print_line(labels[finding->verdict], finding->topic, finding->text);
        if (finding->remedy != NULL)
            print_line("", "  to mend:", finding->remedy);
        counts[finding->verdict]++;
    }
    printf("\n%d ok, %d warning%s, %d failure%s\n", counts[VERDICT_OK], counts[VERDICT_WARN],
           counts[VERDICT_WARN] == 1 ? "" : "s", counts[VERDICT_FAIL],
           counts[VERDICT_FAIL] == 1 ? "" : "s");
    return counts[VERDICT_FAIL] > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int examine(const char *path, const char *const *overrides, size_t override_count)
{
    struct checkup checkup = {0};
    struct config config;
    struct error error;

    if (!config_load(path, overrides, override_count, &config, &error)) {
        logger_error("%s", error.text);
        return EXIT_FAILURE;
    }

    struct dpdk_needs needs = doctor_dpdk_needs(&config);

    doctor_check_host(&checkup, &config);
    doctor_check_dpdk(&checkup, &needs);

    int status = print_findings(&checkup);

    checkup_free(&checkup);
    config_free(&config);
    return status;
}

int command_doctor(int argc, char **argv)
{
    return run_with_settings(argc, argv, usage, examine);
}
