/* `millrace cluster`: its options. describe.c shows the cluster, and change.c moves replicas. */
#include "cluster.h"
#include "cli/commands.h"

static const char help[] =
    "Usage: millrace cluster [OPTION]...\n"
    "Shows the brokers, and each partition that is offline or under-replicated, with its lag.\n"
    "\n"
    "To show more:\n"
    "  --partitions                  show every partition\n"
    "  --topic NAME                  show every partition of one topic\n"
    "\n"
    "To change the cluster:\n"
    "  --rebalance                   spread replicas evenly over racks and brokers, and then\n"
    "                                spread the leaders\n"
    "  --decommission ID             move every replica off a broker, and retire it for good\n"
    "  --allow-fewer-replicas        decommission it even if some topics must lose a replica\n"
    "  --dry-run                     print the moves, or why they are refused; change nothing\n"
    "  --throttle BYTES              limit the copying to and from each broker, per second\n"
    "\n"
    "Both changes wait until their moves have finished. After Ctrl-C the moves go on. Run the\n"
    "command again to wait for them and to remove the throttle.\n"
    "\n"
    "Connection and output:\n" TOOL_CLIENT_HELP
    "  --json                        print the result as JSON\n"
    "\n"
    "Examples:\n"
    "  millrace cluster --topic logs\n"
    "  millrace cluster --rebalance --throttle 50000000\n"
    "  millrace cluster --decommission 3 --dry-run\n";

#define AT(member) .field = offsetof(struct cluster_options, member)

static const struct tool_option table[] = {
    {"json", OPTION_FLAG, AT(common.json)},
    {"topic", OPTION_TEXT, AT(topic)},
    {"partitions", OPTION_FLAG, AT(partitions)},
    {"rebalance", OPTION_FLAG, AT(rebalance)},
    {"dry-run", OPTION_FLAG, AT(dry_run)},
    {"decommission", OPTION_NUMBER, AT(decommission), .least = 0, .most = INT32_MAX},
    {"allow-fewer-replicas", OPTION_FLAG, AT(allow_fewer_replicas)},
    {"throttle", OPTION_NUMBER, AT(throttle), .least = 1, .most = INT64_MAX},
};

static bool check(struct common_options *common, struct error *error)
{
    const struct cluster_options *options = (struct cluster_options *)common;
    int changes = options->rebalance + options->decommission.given;

    if (changes > 1)
        return error_set(error, "give --rebalance or --decommission, not both");
    if (changes > 0 && (options->partitions || options->topic != NULL))
        return error_set(error, "a change is to the whole cluster; --partitions and --topic only "
                                "choose what is shown");
    if (options->dry_run && changes == 0)
        return error_set(error, "--dry-run needs --rebalance or --decommission");
    if (options->allow_fewer_replicas && !options->decommission.given)
        return error_set(error, "--allow-fewer-replicas needs --decommission");
    return changes > 0 || !options->throttle.given ||
           error_set(error, "--throttle needs --rebalance or --decommission");
}

static bool act(struct admin_client *admin, const struct common_options *common,
                struct error *error)
{
    const struct cluster_options *options = (const struct cluster_options *)common;
    struct cluster_snapshot snapshot = {.admin = admin};

    if (!cluster_snapshot_open(&snapshot, error))
        return false;
    if (options->decommission.given)
        return cluster_decommission(&snapshot, options, error);
    return (options->rebalance ? cluster_rebalance : cluster_describe)(&snapshot, options, error);
}

static bool run(struct common_options *common, struct error *error)
{
    return admin_client_run(common, act, error);
}

int command_cluster(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table, .option_count = COUNT_OF(table)},
        .check = check,
        .run = run,
    };
    struct cluster_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
