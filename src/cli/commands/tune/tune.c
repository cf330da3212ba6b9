/* `millrace tune`: runs trials of each shard count that is worth trying, and reports the best. */
#include "tune.h"
#include "cli/commands.h"
#include "millrace/config/machine.h"

#include <poll.h>
#include <signal.h>
#include <sys/stat.h>

static const char help[] =
    "Usage: millrace tune [server.properties] [OPTION]...\n"
    "Finds the best shard count for this host. It puts a temporary broker under load with more\n"
    "and more shards, and prints the settings to use. Run it while the host is otherwise idle.\n"
    "\n"
    "That broker takes the file's settings that affect speed, and writes to scratch folders on\n"
    "the disks of log.dirs. It never uses the file's data, ports, keys, NIC or cluster.\n"
    "\n"
    "Options:\n"
    "  --override KEY=VALUE a setting that takes precedence over the file; may be repeated\n"
    "  --dir FOLDER         a folder on the disk that will hold the records (default: those of\n"
    "                       log.dirs, or . without a file); the trials need 6 GB there, and\n"
    "                       remove their files afterwards\n"
    "  --interface NAME     the NIC that clients will use, so that shards are placed near it\n"
    "  --workload NAME      keyed: 2 KiB batches over many partitions (default)\n"
    "                       bulk: 1 MiB batches\n"
    "                       single: one record in each request\n"
    "                       tail: bulk, while consumers read the new records\n"
    "                       fetch: consumers read a backlog of up to 2 GiB\n"
    "                       tls: bulk, over TLS\n"
    "  --tls                run any workload over TLS; it needs no certificate\n"
    "  --listener NAME      use TLS if this listener does, and with its cipher suites (default:\n"
    "                       the first listener with TLS, or else the first)\n"
    "  --seconds N          how long to measure each trial (default: 5)\n"
    "  --repeats N          the trials of each shard count, from 2 to 100 (default: 3)\n"
    "  --json               print the result as JSON\n"
    "\n"
    "Examples:\n"
    "  millrace tune /etc/millrace/server.properties --interface eth0\n"
    "  millrace tune --dir /mnt/nvme --workload bulk --seconds 20\n"
    "  millrace tune server.properties --workload fetch --tls\n";

struct tune_options {
    struct common_options common;
    const char *path, *folder, *interface, *listener;
    text_vector overrides;
    size_t workload;
    bool tls;
    struct optional_number seconds, repeats;
};

#define AT(member) .field = offsetof(struct tune_options, member)

enum { DEFAULT_SECONDS = 5, DEFAULT_REPEATS = 3, PARTITIONS_PER_SHARD = 4, CLIENTS_PER_SHARD = 2 };
enum { QUIET_CHECK_MS = 500 };
static const double BUSY_CPUS = 0.3;

/* The first is the default. */
static const struct workload workloads[] = {
    {"keyed", "2 KiB batches", .preset = "keyed"},
    {"bulk", "1 MiB batches", .preset = "bulk"},
    {"single", "one record in each request", .preset = "single"},
    {"tail", "1 MiB batches, read as they arrive", .preset = "tail", .counts_consumers = true},
    {"fetch", "a backlog of 1 MiB batches", .preset = "bulk", .size.consumers = 3,
     .counts_consumers = true, .reads_backlog = true},
    {"tls", "1 MiB batches", .preset = "bulk", .needs_tls = true},
};

static bool parse_workload(const struct tool_option *option, const char *text, void *field,
                           struct error *error)
{
    (void)option;
    for (size_t i = 0; i < COUNT_OF(workloads); i++) {
        if (strcmp(text, workloads[i].name) == 0) {
            *(size_t *)field = i;
            return true;
        }
    }
    return error_set(error, "it must be bulk, keyed or single to produce, tail or fetch to "
                            "consume, or tls");
}

static const struct tool_option table[] = {
    {"override", OPTION_PAIRS, AT(overrides)},
    {"dir", OPTION_TEXT, AT(folder)},
    {"interface", OPTION_TEXT, AT(interface)},
    {"workload", OPTION_CUSTOM, AT(workload), .parse = parse_workload},
    {"tls", OPTION_FLAG, AT(tls)},
    {"listener", OPTION_TEXT, AT(listener)},
    {"seconds", OPTION_NUMBER, AT(seconds), .least = 1, .most = 3600},
    {"repeats", OPTION_NUMBER, AT(repeats), .least = 2, .most = TRIALS_MAX},
    {"json", OPTION_FLAG, AT(common.json)},
};
static const struct tool_option operand = {.kind = OPTION_TEXT, AT(path)};

/* An operand that is a folder stands for --dir. */
static bool check(struct common_options *common, struct error *error)
{
    struct tune_options *options = (struct tune_options *)common;
    struct stat status;

    if (options->path == NULL || stat(options->path, &status) < 0 || !S_ISDIR(status.st_mode))
        return true;
    if (options->folder != NULL)
        return error_set(error, "%s is a folder, not a file of settings", options->path);
    options->folder = options->path;
    options->path = NULL;
    return true;
}

/* The operator's broker may be running, and must not be starved of memory. */
static bool check_memory(const struct config *config, struct error *error)
{
    int64_t available_bytes = counters_available_memory_bytes("/proc");

    return config->cache_bytes <= available_bytes ||
           error_set(error,
                     "cache.bytes is %" PRId64 " MiB, but only %" PRId64 " MiB of memory is "
                     "available; stop the broker, or lower it with --override",
                     config->cache_bytes / MIB, available_bytes / MIB);
}

static bool make_scratch(const struct tune_options *options, const struct config *config,
                         struct scratch *scratch, struct error *error)
{
    bool has_log_dirs = options->path != NULL ||
                        overrides_find(config->given, "log.dirs").data != NULL ||
                        overrides_find(config->given, "log.dir").data != NULL;

    /*
     * The trials stop 1 GiB before a broker on the same disk would refuse records. By default it
     * does so at 1 GiB or less.
     */
    if (has_log_dirs)
        scratch->kept_free_bytes =
            clamp(config->log_dir_min_free_bytes, GIB, INT64_MAX - GIB) + GIB;
    if (options->folder != NULL || !has_log_dirs)
        return scratch_add_in(scratch, options->folder ?: ".", error);
    for (size_t i = 0; i < config->log_dir_count; i++)
        if (!scratch_add_near(scratch, config->log_dirs[i], error))
            return false;
    return true;
}

/* The suites of TLS 1.2 name the kind of key that they need. */
static bool make_keystore(struct trial_plan *plan, struct arena *arena, struct error *error)
{
    const char *suites = plan->settings->cipher_suites;

    if (!plan->settings->uses_tls)
        return true;
    CHECK(plan->scratch->folders.items != NULL);
    plan->keystore = WORD(arena, "%s/keystore.pem", plan->scratch->folders.items[0]);
    return certificate_write(plan->keystore, suites != NULL && strstr(suites, "_RSA_") != NULL,
                             error);
}

/* Shards are placed near the disk of the first log folder. */
static bool probe(struct tune_options *options, const device_vector *disks,
                  struct cpu_topology *topology, struct error *error)
{
    struct machine machine;

    CHECK(disks->items != NULL);
    if (!machine_probe(&machine, &options->common.arena, error))
        return false;
    *topology = (struct cpu_topology){.quota = machine.cpu_quota,
                                      .disk_node = topology_find_disk_node("/sys", disks->items[0]),
                                      .nic_node = NO_NODE};
    for (size_t i = 0; i < machine.cpu_count; i++)
        topology_add_cpu(topology, "/sys", machine.cpus[i]);
    if (options->interface != NULL &&
        !topology_find_nic_node("/sys", options->interface, &topology->nic_node, error))
        return false;
    topology_rank(topology);
    return true;
}

/* Each trial is checked for other work too. This warning saves the operator from waiting for it. */
static void warn_if_busy(const struct cpu_topology *topology)
{
    struct cpu_assignment all = topology_assign(topology, (int)topology->cpus.count);
    struct counter_sources sources = {.proc = "/proc", .devices = &(device_vector){0}};
    struct host_counters before = counters_read(&sources);

    poll(NULL, 0, QUIET_CHECK_MS);

    struct host_counters after = counters_read(&sources);
    double cpus = counters_compare(&before, &after, &all).shards.others * (double)all.shards.count;

    if (cpus >= BUSY_CPUS)
        output_note("warning: other work is using %.1f CPUs, so these figures may mislead", cpus);
    counters_free(&before);
    counters_free(&after);
    cpu_assignment_free(&all);
}

/* A connection stays on one shard, so a load with few clients could not use many shards. */
static struct load_size scale_load(struct load_size size, int most_shards)
{
    return (struct load_size){
        .partitions = MAX(size.partitions, PARTITIONS_PER_SHARD * most_shards),
        .producers = MAX(size.producers, CLIENTS_PER_SHARD * most_shards),
        .consumers = size.consumers > 0 ? MAX(size.consumers, most_shards) : 0};
}

/* The first trial shows the preset's size. If that is too small for this host, it is run again. */
static bool run_trial(struct trial_plan *plan, const struct cpu_assignment *cpus, int most_shards,
                      struct trial *trial, struct error *error)
{
    struct load_size size, *wanted = &plan->workload.size;

    if (!trial_run(plan, cpus, trial, &size, error))
        return false;
    *wanted = scale_load(size, most_shards);
    if (memcmp(wanted, &size, sizeof(size)) == 0)
        return true;
    output_note("repeating it with a load that can use %d shards", most_shards);
    return trial_run(plan, cpus, trial, &size, error);
}

/*
 * The counts take turns. A change in the host, such as a cloud disk that runs out of burst credit,
 * then shows as spread, and not as a difference between the counts.
 */
static bool sweep(struct trial_plan *plan, const struct cpu_topology *topology,
                  result_vector *results, struct error *error)
{
    int_vector counts = topology_shard_counts(topology);
    size_t total = counts.count * plan->repeats;
    struct trial *trials = NEW_ARRAY(struct trial, total);
    bool ok = true;

    for (size_t i = 0; ok && i < total; i++) {
        size_t row = i % counts.count, repeat = i / counts.count;
        struct cpu_assignment assignment = topology_assign(topology, counts.items[row]);

        output_note("trial %zu of %zu: shard.count=%d", i + 1, total, counts.items[row]);
        ok = run_trial(plan, &assignment, VECTOR_LAST(&counts),
                       &trials[row * plan->repeats + repeat], error);
        cpu_assignment_free(&assignment);
    }
    for (size_t row = 0; ok && row < counts.count; row++)
        VECTOR_PUSH(results, trials_summarise(counts.items[row], &trials[row * plan->repeats],
                                              plan->repeats));
    free(trials);
    VECTOR_FREE(&counts);
    return ok;
}

/* A lost terminal must not leave gigabytes behind either, so SIGHUP is treated like Ctrl-C. */
static void catch_interrupts(void)
{
    struct sigaction interrupt, hangup;

    tool_catch_interrupts();
    sigaction(SIGINT, NULL, &interrupt);
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &interrupt, NULL);
}

static bool tune(struct tune_options *options, const struct trial_settings *settings,
                 struct error *error)
{
    struct scratch scratch = {0};
    struct cpu_topology topology = {0};
    result_vector results = {0};
    struct trial_plan plan = {.settings = settings,
                              .scratch = &scratch,
                              .workload = workloads[options->workload],
                              .seconds = options->seconds.value ?: DEFAULT_SECONDS,
                              .repeats = (size_t)options->repeats.value ?: DEFAULT_REPEATS};

    catch_interrupts();

    bool ok = make_scratch(options, &settings->config, &scratch, error) &&
              probe(options, &scratch.devices, &topology, error) &&
              make_keystore(&plan, &options->common.arena, error);

    if (ok) {
        warn_if_busy(&topology);
        ok = sweep(&plan, &topology, &results, error);
    }
    if (ok)
        report_print(&plan, &topology, &results, options->common.json);
    scratch_remove(&scratch);
    VECTOR_FREE(&results);
    VECTOR_FREE(&topology.cpus);
    return ok || tool_interrupts() > 0;
}

static bool run(struct common_options *common, struct error *error)
{
    struct tune_options *options = (struct tune_options *)common;
    struct settings_request request = {.path = options->path,
                                       .overrides = &options->overrides,
                                       .listener = options->listener,
                                       .needs_tls =
                                           options->tls || workloads[options->workload].needs_tls};
    struct trial_settings settings;
    bool ok = trial_settings_load(&settings, &request, error) &&
              check_memory(&settings.config, error) && tune(options, &settings, error);

    trial_settings_free(&settings);
    return ok;
}

int command_tune(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table,
                   .option_count = COUNT_OF(table),
                   .offline = true,
                   .operand = &operand},
        .check = check,
        .run = run,
    };
    struct tune_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
