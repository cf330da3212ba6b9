/* `millrace tune`: runs a trial for each shard count that is worth trying, and reports the best. */
#include "tune.h"
#include "cli/commands.h"
#include "cli/common/tool.h"
#include "millrace/config/machine.h"

#include <errno.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static const char help[] =
    "Usage: millrace tune [OPTION]...\n"
    "Finds the best shard count for this host. It puts a temporary broker under load with more\n"
    "and more shards, and prints the settings to use. Run it while the host is otherwise idle.\n"
    "\n"
    "Options:\n"
    "  --dir FOLDER         a folder on the disk that will hold the records (default: .); the\n"
    "                       trials need 6 GB there, and remove their files afterwards\n"
    "  --interface NAME     the NIC that clients will use, so that shards are placed near it\n"
    "  --workload NAME      keyed: 2 KiB batches over many partitions (default)\n"
    "                       bulk: 1 MiB batches\n"
    "                       single: one record in each request\n"
    "  --seconds N          how long to measure each shard count (default: 5)\n"
    "  --json               print the result as JSON\n"
    "\n"
    "Examples:\n"
    "  millrace tune --dir /mnt/nvme --interface eth0\n"
    "  millrace tune --workload bulk --seconds 20\n";

struct tune_options {
    struct common_options common;
    const char *folder, *interface, *workload;
    struct optional_number seconds;
};

#define AT(member) .field = offsetof(struct tune_options, member)
#define SYSFS "/sys"

enum { DEFAULT_SECONDS = 5, PARTITIONS_PER_SHARD = 4, PRODUCERS_PER_SHARD = 2, BAR_WIDTH = 30 };
enum { QUIET_CHECK_MS = 500 };
static const double BUSY_CPUS = 0.3;
static const int64_t SCRATCH_BYTES = 6 * (int64_t)1e9;

static const struct tool_option table[] = {
    {"dir", OPTION_TEXT, AT(folder)},
    {"interface", OPTION_TEXT, AT(interface)},
    {"workload", OPTION_TEXT, AT(workload)},
    {"seconds", OPTION_NUMBER, AT(seconds), .least = 1, .most = 3600},
    {"json", OPTION_FLAG, AT(common.json)},
};

/* These have the same shapes as the workloads of bench/compare. */
static const struct workload workloads[] = {
    {"keyed", "200", "2KiB", 16, 1000, 100},
    {"bulk", "1KiB", "1MiB", 1, 16, 4},
    {"single", "200", "1", 1, 16, 500},
};

static const struct {
    const char *name, *advice;
} limits[] = {
    [LIMIT_SHARDS] = {"shards", "The shards were the limit."},
    [LIMIT_GENERATOR] =
        {"generator",
         "The load generator was the limit, so more shards may serve real clients better. To\n"
         "find out, run `millrace bench` from other hosts."},
    [LIMIT_DISK] = {"disk", "The disk was the limit: shards and generator both had CPU to spare."},
};

static const struct workload *find_workload(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(workloads); i++)
        if (name == NULL || strcmp(name, workloads[i].name) == 0)
            return &workloads[i];
    return NULL;
}

static bool check(struct common_options *common, struct error *error)
{
    return find_workload(((struct tune_options *)common)->workload) != NULL ||
           error_set(error, "--workload is bulk, keyed or single");
}

static bool probe(struct tune_options *options, struct cpu_topology *topology, struct error *error)
{
    struct machine machine;
    struct statvfs space;
    struct stat status;

    if (stat(options->folder, &status) < 0 || statvfs(options->folder, &space) < 0)
        return error_system(error, errno, "cannot use %s", options->folder);
    if (strchr(options->folder, ',') != NULL)
        return error_set(error, "a log folder cannot have a comma in its path");
    if ((double)space.f_bavail * (double)space.f_frsize < (double)SCRATCH_BYTES)
        return error_set(error, "%s has less than 6 GB free", options->folder);
    if (!machine_probe(&machine, &options->common.arena, error))
        return false;
    *topology = (struct cpu_topology){.quota = machine.cpu_quota,
                                      .disk_node = topology_find_disk_node(SYSFS, status.st_dev),
                                      .nic_node = NO_NODE};
    for (size_t i = 0; i < machine.cpu_count; i++)
        topology_add_cpu(topology, SYSFS, machine.cpus[i]);
    if (options->interface != NULL &&
        !topology_find_nic_node(SYSFS, options->interface, &topology->nic_node, error))
        return false;
    topology_rank(topology);
    return true;
}

static bool sweep(const struct tune_options *options, const struct cpu_topology *topology,
                  const char *scratch, trial_vector *trials, struct error *error)
{
    int_vector counts = topology_shard_counts(topology);
    char *folder = memory_format("%s/data", scratch);
    struct trial_plan plan = {.folder = folder,
                              .workload = *find_workload(options->workload),
                              .seconds = options->seconds.value ?: DEFAULT_SECONDS};
    bool ok = true;

    plan.workload.partitions =
        MAX(plan.workload.partitions, PARTITIONS_PER_SHARD * VECTOR_LAST(&counts));
    plan.workload.producers =
        MAX(plan.workload.producers, PRODUCERS_PER_SHARD * VECTOR_LAST(&counts));
    for (size_t i = 0; ok && i < counts.count; i++) {
        struct cpu_assignment assignment = topology_assign(topology, counts.items[i]);
        struct trial trial;

        output_note("trial %zu of %zu", i + 1, counts.count);
        if ((ok = trial_run(&plan, &assignment, &trial, error)))
            VECTOR_PUSH(trials, trial);
        cpu_assignment_free(&assignment);
    }
    free(folder);
    VECTOR_FREE(&counts);
    return ok;
}

static json_t *cpus_of(const struct cpu_topology *topology, const struct trial *trial)
{
    struct cpu_assignment assignment = topology_assign(topology, trial->shard_count);
    char *text = cpus_format(&assignment.shards);
    json_t *cpus = json_string(text);

    free(text);
    cpu_assignment_free(&assignment);
    return cpus;
}

static json_t *describe(const struct cpu_topology *topology, const trial_vector *trials)
{
    const struct trial *chosen = trials_choose(trials);
    json_t *rows = json_array();

    VECTOR_EACH(each, trials)
        json_array_append_new(rows, json_pack("{s:i, s:I, s:I, s:i, s:i, s:s}", "shards",
                                              each->shard_count, "mb/s", (json_int_t)each->mb_per_s,
                                              "p99_us", (json_int_t)(each->p99_ms * 1000),
                                              "shards_busy", (int)(each->shards_busy * 100),
                                              "generator_busy", (int)(each->generator_busy * 100),
                                              "limit", limits[trial_limit(each)].name));
    return json_pack("{s:{s:i, s:i, s:i, s:o, s:o, s:o}, s:o, s:i, s:o}", "host", "cpus",
                     (int)topology->cpus.count, "cores", (int)topology_count_cores(topology),
                     "numa_nodes", (int)topology_count_nodes(topology), "cpu_quota",
                     output_number(topology->quota < INT64_MAX ? topology->quota : -1), "disk_node",
                     output_number(topology->disk_node), "nic_node",
                     output_number(topology->nic_node), "trials", rows, "shard.count",
                     chosen->shard_count, "shard.cpus", cpus_of(topology, chosen));
}

/*
 * The advice comes from the trial after the chosen one, since that shows why more shards did not
 * help.
 */
static void print(json_t *report, const trial_vector *trials)
{
    const struct trial *chosen = trials_choose(trials);
    json_t *rows = json_object_get(report, "trials"),
           *host = json_pack("[O]", json_object_get(report, "host"));
    char bar[BAR_WIDTH + 1];
    double best = 1;

    CHECK(trials->items != NULL);
    VECTOR_EACH(each, trials)
        best = MAX(best, each->mb_per_s);
    memset(bar, '#', BAR_WIDTH);
    EACH_JSON(row, rows)
        json_object_set_new(
            row, "rate",
            json_stringn(bar, (size_t)(BAR_WIDTH * trials->items[row_index].mb_per_s / best)));
    output_table(host, "cpus cores numa_nodes cpu_quota disk_node nic_node");
    putchar('\n');
    output_table(rows, "shards mb/s rate p99_us shards_busy generator_busy limit");
    printf("\n%s\n\nshard.count=%d\nshard.cpus=%s\n",
           limits[trial_limit(MIN(chosen + 1, &VECTOR_LAST(trials)))].advice, chosen->shard_count,
           text_at(report, "shard.cpus"));
    json_decref(host);
}

static double busy_seconds(void)
{
    FILE *file = fopen("/proc/stat", "re");
    char line[256] = "", *next = line + strlen("cpu");
    int64_t ticks = 0;

    if (file == NULL)
        return 0;
    /* The first three numbers are the ticks in user, nice and system mode. */
    if (fgets(line, sizeof(line), file) != NULL)
        for (int i = 0; i < 3; i++)
            ticks += strtoll(next, &next, 10);
    fclose(file);
    return (double)ticks / (double)sysconf(_SC_CLK_TCK);
}

/*
 * Shards that wait for a CPU look just like shards that wait for the disk, so other work would
 * mislead the analysis.
 */
static void warn_if_busy(void)
{
    double before = busy_seconds();

    poll(NULL, 0, QUIET_CHECK_MS);

    double cpus = (busy_seconds() - before) * 1000 / QUIET_CHECK_MS;

    if (cpus >= BUSY_CPUS)
        output_note("warning: other work is using %.1f CPUs, so these figures may mislead", cpus);
}

static bool tune(struct tune_options *options, const struct cpu_topology *topology,
                 struct error *error)
{
    char *scratch =
        (char *)arena_format(&options->common.arena, "%s/millrace-tune-XXXXXX", options->folder)
            .data;
    trial_vector trials = {0};

    warn_if_busy();
    tool_catch_interrupts();
    if (mkdtemp(scratch) == NULL)
        return error_system(error, errno, "cannot make a folder in %s", options->folder);

    bool ok = sweep(options, topology, scratch, &trials, error);
    json_t *report = ok ? describe(topology, &trials) : NULL;

    folder_remove(scratch);
    if (ok && options->common.json)
        output_json(report);
    else if (ok)
        print(report, &trials);
    json_decref(report);
    VECTOR_FREE(&trials);
    return ok || tool_interrupts() > 0;
}

static bool run(struct common_options *common, struct error *error)
{
    struct tune_options *options = (struct tune_options *)common;
    struct cpu_topology topology = {0};

    options->folder = options->folder ?: ".";

    bool ok = probe(options, &topology, error) && tune(options, &topology, error);

    VECTOR_FREE(&topology.cpus);
    return ok;
}

int command_tune(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table,
                   .option_count = COUNT_OF(table),
                   .offline = true,
                   .operand = &table[0]},
        .check = check,
        .run = run,
    };
    struct tune_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
