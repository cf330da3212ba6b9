/* Prints the results as JSON, or as text whose last two lines are the settings to use. */
#include "tune.h"

#include <stdio.h>

enum { BAR_WIDTH = 30, LINE_WIDTH = 100 };

static const struct {
    const char *name, *advice;
} limits[LIMIT_COUNT] = {
    [LIMIT_UNCLEAR] = {"unclear", "it is unclear which resource was the limit. No single one was "
                                  "seen to run out in most of the trials."},
    [LIMIT_SHARDS] = {"shards", "the shards were the limit: the broker filled its CPUs."},
    [LIMIT_GENERATOR] = {"generator",
                         "the load generator was the limit, or took CPU from the shards. More "
                         "shards may serve real clients better. To find out, run `millrace bench` "
                         "from other hosts."},
    [LIMIT_DISK] = {"disk", "the disk was the limit: it was busy most of the time, while the "
                            "shards and the generator had idle CPUs."},
    [LIMIT_OTHERS] = {"other-processes", "other processes were the limit: they took CPU or disk "
                                         "time that the trials needed."},
    [LIMIT_STEAL] = {"steal", "steal was the limit: the hypervisor took CPU time that the trials "
                              "needed."},
    [LIMIT_THROTTLING] = {"throttling",
                          "the cgroup's CPU quota was the limit. The load generator shares that "
                          "quota, so the broker alone may go faster."},
};

static json_int_t rounded(double figure)
{
    return (json_int_t)(figure + 0.5);
}

static void put(json_t *row, const char *key, double figure)
{
    json_object_set_new(row, key, json_integer(rounded(figure)));
}

static json_t *describe_result(const struct shard_result *result)
{
    const struct spread *rate = &result->mb_per_s;
    json_t *row = json_object();

    put(row, "shards", result->shard_count);
    put(row, "mb/s", rate->median);
    put(row, "min_mb/s", rate->least);
    put(row, "max_mb/s", rate->most);
    put(row, "spread", rate->median > 0 ? 100 * (rate->most - rate->least) / rate->median : 0);
    put(row, "records/s", result->records_per_s.median);
    put(row, "p99_us", 1000 * result->p99_ms.median);
    put(row, "min_p99_us", 1000 * result->p99_ms.least);
    put(row, "max_p99_us", 1000 * result->p99_ms.most);
    put(row, "shards_busy", 100 * result->shards_busy);
    put(row, "generator_busy", 100 * result->generator_busy);
    json_object_set_new(row, "disk_busy",
                        output_number(result->knows_disk ? rounded(100 * result->disk_busy) : -1));
    put(row, "others", 100 * result->others);
    put(row, "steal", 100 * result->stolen);
    put(row, "throttled", 100 * result->throttled);
    json_object_set_new(row, "limit", json_string(limits[result->limit].name));
    return row;
}

static json_t *describe_warnings(const result_vector *results)
{
    json_t *warnings = json_array();
    unsigned disturbances = 0;
    double others = 0, stolen = 0;

    VECTOR_EACH(result, results) {
        disturbances |= result->disturbances;
        others = MAX(others, result->others);
        stolen = MAX(stolen, result->stolen);
    }
    if (disturbances & DISTURBED_BY_CPU_USE)
        json_array_append_new(
            warnings,
            json_sprintf("Other processes used up to %.0f%% of a trial's CPUs.", 100 * others));
    if (disturbances & DISTURBED_BY_STEAL)
        json_array_append_new(
            warnings,
            json_sprintf("The hypervisor took up to %.0f%% of a trial's CPUs.", 100 * stolen));
    if (disturbances & DISTURBED_BY_DISK_USE)
        json_array_append_new(
            warnings, json_string("A third or more of the disk's traffic was not the trial's."));
    return warnings;
}

static json_t *describe_host(const struct cpu_topology *topology)
{
    return json_pack(
        "{si si si so so so}", "cpus", (int)topology->cpus.count, "cores",
        (int)topology_count_cores(topology), "numa_nodes", (int)topology_count_nodes(topology),
        "cpu_quota", output_number(topology->quota < INT64_MAX ? topology->quota : -1), "disk_node",
        output_number(topology->disk_node), "nic_node", output_number(topology->nic_node));
}

static json_t *describe_workload(const struct trial_plan *plan)
{
    const struct workload *workload = &plan->workload;

    return json_pack("{ss si si si ss sb so sI si}", "name", workload->name, "partitions",
                     workload->size.partitions, "producers", workload->size.producers, "consumers",
                     workload->size.consumers, "payload", plan_compresses(plan) ? "log" : "random",
                     "tls", plan->keystore != NULL, "listener",
                     output_name(plan->settings->listener->name), "seconds",
                     (json_int_t)plan->seconds, "repeats", (int)plan->repeats);
}

static json_t *describe(const struct trial_plan *plan, const struct cpu_topology *topology,
                        const result_vector *results, const struct shard_choice *choice)
{
    struct cpu_assignment assignment = topology_assign(topology, choice->chosen->shard_count);
    json_t *rows = json_array(), *folders = json_array(), *warnings = describe_warnings(results);
    char *cpus = cpus_format(&assignment.shards);

    VECTOR_EACH(result, results)
        json_array_append_new(rows, describe_result(result));
    VECTOR_EACH(folder, &plan->scratch->folders)
        json_array_append_new(folders, output_name(*folder));

    json_t *report = json_pack(
        "{so so sO so so sb so sb si ss}", "host", describe_host(topology), "workload",
        describe_workload(plan), "settings", plan->settings->report, "folders", folders, "trials",
        rows, "trusted", json_array_size(warnings) == 0, "warnings", warnings, "within_spread",
        choice->is_within_spread, "shard.count", choice->chosen->shard_count, "shard.cpus", cpus);

    free(cpus);
    cpu_assignment_free(&assignment);
    return report;
}

/* Prints the text escaped, and broken at spaces so that the lines fit. It frees the text. */
static void print_wrapped(int indent, char *text)
{
    for (const char *rest = text; *rest != '\0'; rest += strspn(rest, " ")) {
        size_t length = strlen(rest), room = (size_t)(LINE_WIDTH - indent);
        const char *space = length > room ? memrchr(rest, ' ', room + 1) : NULL;

        if (length > room)
            length = space != NULL ? (size_t)(space - rest) : strcspn(rest, " ");
        output_line("%*s%.*s", indent, "", (int)length, rest);
        rest += length;
    }
    free(text);
}

static void print_settings(const json_t *settings)
{
    json_t *used = json_object_get(settings, "used"), *value;
    const char *key;

    if (json_object_size(used) == 0)
        puts("Settings used: the defaults");
    else
        puts("Settings used:");
    json_object_foreach(used, key, value)
        output_line("  %s=%s", key, json_string_value(value));
    EACH_JSON(group, json_object_get(settings, "set_aside")) {
        byte_vector keys = {0};

        EACH_JSON(name, json_object_get(group, "keys")) {
            pack_bytes(&keys, slice_of_text(name_index > 0 ? ", " : ""));
            pack_bytes(&keys, slice_of_text(json_string_value(name)));
        }
        VECTOR_PUSH(&keys, '\0');
        printf("%s  %s:\n", group_index == 0 ? "Settings set aside:\n" : "",
               text_at(group, "reason"));
        print_wrapped(4, (char *)keys.items);
    }
}

static void print_plan(const struct trial_plan *plan)
{
    const struct workload *workload = &plan->workload;

    printf("Workload: %s (%s), %s\n", workload->name, workload->description,
           plan->keystore != NULL ? "over TLS" : "without TLS");
    printf("  %d partitions, %d producers", workload->size.partitions, workload->size.producers);
    if (workload->size.consumers > 0)
        printf(", %d consumers; the rates are the consumers' in all", workload->size.consumers);
    putchar('\n');
    if (plan_compresses(plan))
        puts("  The records are log lines, and the broker has to compress every batch.");
    VECTOR_EACH(folder, &plan->scratch->folders)
        output_line("Scratch folder: %s", *folder);
}

/* Adds a bar to each row, and turns its percentages into text with their unit. */
static void print_results(const struct trial_plan *plan, json_t *rows, double best_mb_per_s)
{
    static const char *const percentages[] = {
        "spread", "shards_busy", "generator_busy", "disk_busy", "others", "steal", "throttled"};
    char bar[BAR_WIDTH];

    memset(bar, '#', sizeof(bar));
    EACH_JSON(row, rows) {
        json_int_t width = BAR_WIDTH * number_at(row, "mb/s") / MAX(rounded(best_mb_per_s), 1);

        json_object_set_new(row, "rate", json_stringn(bar, (size_t)MIN(width, BAR_WIDTH)));
        for (const char *const *key = percentages; key < percentages + COUNT_OF(percentages); key++)
            if (json_is_integer(json_object_get(row, *key)))
                json_object_set_new(row, *key, json_sprintf("%" PRId64 "%%", number_at(row, *key)));
    }
    printf("\nThe medians of %zu trials of %s%" PRId64 " s, and the range of their rates:\n",
           plan->repeats, plan->workload.reads_backlog ? "up to " : "", plan->seconds);
    output_table(rows, "shards mb/s min_mb/s max_mb/s spread records/s p99_us rate");
    puts("\nWhere the time went:");
    output_table(rows, "shards shards_busy generator_busy disk_busy others steal throttled limit");
}

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

static void print_conclusion(const json_t *report, const result_vector *results,
                             const struct shard_choice *choice)
{
    const struct shard_result *chosen = choice->chosen, *fastest = choice->fastest;
    /* The count after the chosen one shows why more shards did not help. */
    const struct shard_result *next = MIN(chosen + 1, &VECTOR_LAST(results));

    putchar('\n');
    print_wrapped(0, memory_format("With %d shard%s, %s", next->shard_count,
                                   plural(next->shard_count), limits[next->limit].advice));
    if (choice->is_within_spread)
        print_wrapped(
            0, memory_format("%d shards had a higher median than %d, but the difference is within "
                             "the spread, so it is no reason to use more. A larger --seconds may "
                             "tell them apart.",
                             fastest->shard_count, chosen->shard_count));
    EACH_JSON(warning, json_object_get(report, "warnings"))
        printf("%s  %s\n",
               warning_index == 0 ? "\nWARNING: The host was too busy for this result to be "
                                    "trusted. Try again when it is idle.\n"
                                  : "",
               json_string_value(warning));
    printf("\nshard.count=%d\nshard.cpus=%s\n", chosen->shard_count, text_at(report, "shard.cpus"));
}

void report_print(const struct trial_plan *plan, const struct cpu_topology *topology,
                  const result_vector *results, bool as_json)
{
    struct shard_choice choice = results_choose(results);
    json_t *report = describe(plan, topology, results, &choice);
    json_t *host = json_pack("[O]", json_object_get(report, "host"));

    if (as_json) {
        output_json(report);
    } else {
        output_table(host, "cpus cores numa_nodes cpu_quota disk_node nic_node");
        putchar('\n');
        print_plan(plan);
        print_settings(plan->settings->report);
        print_results(plan, json_object_get(report, "trials"), choice.fastest->mb_per_s.median);
        print_conclusion(report, results, &choice);
    }
    json_decref(host);
    json_decref(report);
}
