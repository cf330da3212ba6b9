/*
 * The metrics of the broker as a whole and of its shards. The HTTP server's thread writes them
 * from a stats snapshot, and reads nothing that belongs to a shard.
 */
#include "exposition.h"
#include "millrace/base/logger.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define AT(field) offsetof(struct shard_stats, field)

/* clang-format off */
static const struct {
    const char *name, *type;
    size_t field;
    bool by_shard;
    const char *help;
} shard_numbers[] = {
    {"millrace_connections", "gauge", AT(connections), true, "Open connections."},
    {"millrace_connections_accepted_total", "counter", AT(server.accepted), false, "Connections accepted."},
    {"millrace_connections_refused_total", "counter", AT(refused_connections), false, "Connections refused at a limit."},
    {"millrace_connections_evicted_total", "counter", AT(server.evicted), false, "Connections closed for being too slow."},
    {"millrace_tls_failures_total", "counter", AT(server.tls_failures), false, "Connections on which TLS failed."},
    {"millrace_logins_total", "counter", AT(counters.logins), false, "SASL logins."},
    {"millrace_login_failures_total", "counter", AT(counters.failed_logins), false, "Logins refused."},
    {"millrace_denials_total", "counter", AT(counters.denials), false, "Operations that ACLs refused."},
    {"millrace_expired_unread_records_total", "counter", AT(counters.expired_records), false,
     "Records deleted before a group had read them, over all groups."},
    {"millrace_request_memory_bytes", "gauge", AT(server.request_bytes), true, "Memory held by requests."},
    {"millrace_reply_memory_bytes", "gauge", AT(server.reply_bytes), true, "Memory held by replies."},
    {"millrace_waiting_memory_bytes", "gauge", AT(server.waiting_bytes), true, "Memory held by fetch sessions and waiting requests."},
    {"millrace_cache_bytes", "gauge", AT(storage.cache_bytes), true, "Memory held by the tail cache."},
};
/* clang-format on */

static void write_shard_numbers(struct exposition *out, const struct stats_snapshot *snapshot)
{
    for (size_t i = 0; i < COUNT_OF(shard_numbers); i++) {
        int64_t sum = 0;

        expose_family(out, shard_numbers[i].name, shard_numbers[i].type, shard_numbers[i].help);
        VECTOR_EACH(shard, snapshot) {
            int64_t value = *(const int64_t *)((const char *)shard + shard_numbers[i].field);

            sum += value;
            if (!shard_numbers[i].by_shard)
                continue;
            expose_number_label(out, "shard", shard - snapshot->items);
            expose_count(out, value);
        }
        if (!shard_numbers[i].by_shard)
            expose_count(out, sum);
    }
}

static void write_shard_load(struct exposition *out, const struct stats_snapshot *snapshot)
{
    expose_family(out, "millrace_shard_cpu_seconds_total", "counter",
                  "CPU time of the shard's thread.");
    VECTOR_EACH(shard, snapshot) {
        expose_number_label(out, "shard", shard - snapshot->items);
        expose_seconds(out, shard->cpu_ns);
    }
    expose_family(out, "millrace_shard_partitions", "gauge", "Replicas that the shard owns.");
    VECTOR_EACH(shard, snapshot) {
        expose_number_label(out, "shard", shard - snapshot->items);
        expose_count(out, shard->partition_count);
    }
    expose_family(out, "millrace_dpdk", "untyped", "A counter of the shard's queue pair and TCP.");
    VECTOR_EACH(shard, snapshot) {
        VECTOR_EACH(counter, &shard->network) {
            expose_number_label(out, "shard", shard - snapshot->items);
            expose_label(out, "counter", slice_of_text(counter->name));
            expose_count(out, counter->value);
        }
    }
}

static void write_times(struct exposition *out, const struct stats_snapshot *snapshot)
{
    struct durations commits = {0};

    expose_family(out, "millrace_request_seconds", "histogram",
                  "From a request's arrival to its reply, with any wait.");
    for (size_t i = 0; i < API_COUNT; i++) {
        struct durations all = {0};

        VECTOR_EACH(shard, snapshot)
            durations_merge(&all, &shard->counters.request_times[i]);
        /* Produce and Fetch are always listed. Any other API appears with its first request. */
        if (durations_count(&all) == 0 && kafka_apis[i].key > API_FETCH)
            continue;
        expose_label(out, "api", slice_of_text(kafka_apis[i].name));
        expose_durations(out, &all);
    }
    VECTOR_EACH(shard, snapshot)
        durations_merge(&commits, &shard->storage.commit_times);
    expose_family(out, "millrace_journal_commit_seconds", "histogram",
                  "Writing and flushing one group commit's journal frame.");
    expose_durations(out, &commits);
}

static void write_errors_and_throttling(struct exposition *out,
                                        const struct stats_snapshot *snapshot)
{
    expose_family(out, "millrace_produce_errors_total", "counter", "Batches refused.");
    for (int code = 0; code < COUNTED_ERRORS; code++) {
        int64_t count = 0;

        VECTOR_EACH(shard, snapshot)
            count += shard->counters.produce_errors[code];
        /*
         * Prometheus's rate() misses the first rise of a series that has only just appeared. A full
         * disk gives this error, so it is listed from the start.
         */
        if (count == 0 && code != KAFKA_NOT_ENOUGH_REPLICAS)
            continue;
        expose_label(out, "error", slice_of_text(kafka_error_name(code)));
        expose_count(out, count);
    }
    expose_family(out, "millrace_throttled_seconds_total", "counter",
                  "Time that connections were held for their quotas.");
    for (int kind = 0; kind < QUOTA_KINDS; kind++) {
        int64_t time_ns = 0;

        VECTOR_EACH(shard, snapshot)
            time_ns += shard->counters.throttled_ns[kind];
        expose_label(out, "quota", slice_of_text(quota_kind_names[kind]));
        expose_seconds(out, time_ns);
    }
}

static void write_gauge(struct exposition *out, const char *name, int64_t value, const char *help)
{
    expose_family(out, name, "gauge", help);
    expose_count(out, value);
}

static void write_disks(struct exposition *out, const struct stats_snapshot *snapshot)
{
    static const char *const families[][2] = {
        {"millrace_log_dir_size_bytes", "The size of the folder's filesystem."},
        {"millrace_log_dir_free_bytes", "Its free space."},
        {"millrace_log_dir_floor_bytes", "The free space at which produce is refused."},
        {"millrace_log_dir_offline", "1 if the folder has failed."},
    };

    for (size_t family = 0; family < COUNT_OF(families); family++) {
        expose_family(out, families[family][0], "gauge", families[family][1]);
        for (size_t i = 0; i < snapshot->node->config->log_dir_count; i++) {
            const struct folder *folder = &snapshot->node->folders[i];
            int64_t values[] = {snapshot->spaces[i].total_bytes, snapshot->spaces[i].free_bytes,
                                folder->floor_bytes, atomic_load(&folder->offline)};

            expose_label(out, "dir", slice_of_text(folder->path));
            expose_count(out, values[family]);
        }
    }
    write_gauge(out, "millrace_stored_bytes", snapshot->used_bytes,
                "Record bytes in all replicas, as the disk budget counts them.");
    write_gauge(out, "millrace_disk_budget_exhausted", snapshot->is_over_budget,
                "1 while the budget has produce refused.");
    if (snapshot->budget_bytes >= 0)
        write_gauge(out, "millrace_disk_budget_bytes", snapshot->budget_bytes,
                    "log.disk.budget.bytes, if it is set.");
}

static void write_certificates(struct exposition *out, const struct node *node)
{
    static const char *const families[][2] = {
        {"millrace_certificate_expiry_timestamp_seconds",
         "When the first certificate in the listener's chain expires."},
        {"millrace_certificate_reload_failed",
         "1 while its files are bad, and an older certificate is in use."},
    };

    for (size_t family = 0; family < COUNT_OF(families); family++) {
        expose_family(out, families[family][0], "gauge", families[family][1]);
        for (size_t i = 0; i < node->config->listener_count; i++) {
            if (node->security->listeners[i].tls == NULL)
                continue;

            struct tls_status status = tls_status(node->security->listeners[i].tls);

            expose_label(out, "listener", slice_of_text(node->config->listeners[i].name));
            expose_count(out, family == 0 ? status.expiry_seconds : status.is_stale);
        }
    }
}

static int64_t count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int64_t count = -3; /* to leave out ".", ".." and the folder's own descriptor */

    if (folder == NULL)
        return 0;
    while (readdir(folder) != NULL)
        count++;
    closedir(folder);
    return count;
}

static int64_t resident_bytes(void)
{
    FILE *file = fopen("/proc/self/statm", "re");
    char line[128] = "";

    if (file == NULL)
        return 0;

    const char *second = fgets(line, sizeof(line), file) != NULL ? strchr(line, ' ') : NULL;

    fclose(file);
    return second != NULL ? strtoll(second, NULL, 10) * getpagesize() : 0;
}

/* These have the names that Prometheus's own client libraries give them. */
static void write_process(struct exposition *out)
{
    struct timespec used;
    struct rlimit files;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    getrlimit(RLIMIT_NOFILE, &files);
    expose_family(out, "process_cpu_seconds_total", "counter", "CPU time of the whole process.");
    expose_seconds(out, used.tv_sec * NS_PER_SECOND + used.tv_nsec);
    write_gauge(out, "process_resident_memory_bytes", resident_bytes(), "Resident memory.");
    write_gauge(out, "process_open_fds", count_descriptors(), "Open descriptors.");
    write_gauge(out, "process_max_fds", (int64_t)files.rlim_cur, "The limit on them.");
}

static void write_series_limits(struct exposition *out, const struct stats_snapshot *snapshot)
{
    static const char *const subjects[STATS_SUBJECTS] = {[STATS_REPLICAS] = "replicas",
                                                         [STATS_STATES] = "states",
                                                         [STATS_GROUPS] = "groups",
                                                         [STATS_OFFSETS] = "offsets"};

    expose_family(out, "millrace_metrics_summed", "gauge",
                  "1 while metrics.max.series has a set's partitions summed by topic.");
    for (size_t i = 0; i < STATS_SUBJECTS; i++) {
        if (i == STATS_GROUPS)
            continue;
        expose_label(out, "set", slice_of_text(subjects[i]));
        expose_count(out, snapshot->tables[i].is_summed);
    }
    expose_family(out, "millrace_metrics_truncated", "gauge",
                  "1 while metrics.max.series has only some of a set's topics or groups named.");
    for (size_t i = 0; i < STATS_SUBJECTS; i++) {
        expose_label(out, "set", slice_of_text(subjects[i]));
        expose_count(out, snapshot->tables[i].is_truncated);
    }
}

void metrics_write(const struct stats_snapshot *snapshot, const struct health_report *health,
                   byte_vector *text)
{
    struct exposition out = {.text = *text};

    expose_family(&out, "millrace_info", "gauge", "Always 1.");
    expose_label(&out, "version", slice_of_text(MILLRACE_VERSION));
    expose_label(&out, "cluster_id", slice_of_text(snapshot->node->cluster_id.text));
    expose_number_label(&out, "node_id", snapshot->node->id);
    expose_count(&out, 1);
    write_gauge(&out, "millrace_controller", snapshot->is_controller, "1 on the controller.");
    write_gauge(&out, "millrace_store_reachable", snapshot->store_works,
                "0 while etcd fails this broker's lease, reads, watch or writes.");
    write_gauge(&out, "millrace_offline_replicas", health->offline_partitions,
                "Partitions whose files on this broker are damaged or cannot be used.");
    write_gauge(&out, "millrace_disk_hung", health->disk_condition == DISK_HUNG,
                "1 while a call to a disk has taken longer than log.dir.io.timeout.ms.");
    write_gauge(&out, "millrace_broker_sick", health->is_sick,
                "1 while this broker has others lead, because a disk is or was just full or hung.");
    write_shard_numbers(&out, snapshot);
    write_shard_load(&out, snapshot);
    write_times(&out, snapshot);
    write_errors_and_throttling(&out, snapshot);
    write_disks(&out, snapshot);
    write_certificates(&out, snapshot->node);
    expose_family(&out, "millrace_log_lines_dropped_total", "counter",
                  "Lines of the broker's own log that standard error did not take.");
    expose_count(&out, logger_dropped_lines());
    write_process(&out);
    if (snapshot->is_controller)
        write_gauge(&out, "kafka_brokers", snapshot->live_brokers, "Brokers that are up.");
    write_series_limits(&out, snapshot);
    VECTOR_FREE(&out.labels);
    *text = out.text;
}
