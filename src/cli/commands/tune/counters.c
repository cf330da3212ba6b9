/* proc(5) and the kernel's Documentation/block/stat.rst describe the files that are read here. */
#include "counters.h"

#include "millrace/config/machine.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

enum { LINE_BYTES = 512, SECTOR_BYTES = 512 };

/* The fields of a CPU's line in /proc/stat, and of a block device's stat file. */
enum { CPU_NUMBER, CPU_IDLE = 4, CPU_IOWAIT, CPU_IRQ, CPU_SOFTIRQ, CPU_STEAL, CPU_FIELDS };
enum { DISK_READ = 2, DISK_WRITTEN = 6, DISK_BUSY_MS = 9, DISK_QUEUED_MS, DISK_FIELDS };

static FILE *open_in(const char *folder, const char *name)
{
    char *path = memory_format("%s/%s", folder, name);
    FILE *file = fopen(path, "re");

    free(path);
    return file;
}

static bool parse_fields(const char *text, double *fields, size_t count)
{
    for (char *end; count > 0; count--, text = end) {
        *fields++ = (double)strtoull(text, &end, 10);
        if (end == text)
            return false;
    }
    return true;
}

/* The number that follows `key` at the start of a line. */
static double read_keyed(const char *folder, const char *name, const char *key)
{
    FILE *file = open_in(folder, name);
    char line[LINE_BYTES];
    double number = 0;

    if (file == NULL)
        return 0;
    while (fgets(line, sizeof(line), file) != NULL)
        if (strncmp(line, key, strlen(key)) == 0)
            parse_fields(line + strlen(key), &number, 1);
    fclose(file);
    return number;
}

int64_t counters_available_memory_bytes(const char *proc)
{
    return (int64_t)read_keyed(proc, "meminfo", "MemAvailable:") * KIB ?: INT64_MAX;
}

static void read_cpus(struct host_counters *counters, const char *proc)
{
    FILE *file = open_in(proc, "stat");
    double tick_seconds = 1 / (double)sysconf(_SC_CLK_TCK), fields[CPU_FIELDS];
    char line[LINE_BYTES];

    if (file == NULL)
        return;
    /* The first line has the sums and no CPU's number. CPUs that are offline have no line. */
    while (fgets(line, sizeof(line), file) != NULL && strncmp(line, "cpu", strlen("cpu")) == 0) {
        const char *numbers = line + strlen("cpu");

        if (!isdigit((uint8_t)*numbers) || !parse_fields(numbers, fields, CPU_FIELDS) ||
            fields[CPU_NUMBER] >= MACHINE_MAX_CPUS)
            continue;
        while (counters->cpus.count <= (size_t)fields[CPU_NUMBER])
            VECTOR_PUSH(&counters->cpus, (struct cpu_counters){0});
        counters->cpus.items[(size_t)fields[CPU_NUMBER]] = (struct cpu_counters){
            .idle_seconds = (fields[CPU_IDLE] + fields[CPU_IOWAIT]) * tick_seconds,
            .interrupt_seconds = (fields[CPU_IRQ] + fields[CPU_SOFTIRQ]) * tick_seconds,
            .stolen_seconds = fields[CPU_STEAL] * tick_seconds};
    }
    fclose(file);
}

/* Filesystems such as btrfs, ZFS and overlayfs have a device number with no statistics. */
static struct device_counters read_device(const char *sys, dev_t device)
{
    char *name = memory_format("dev/block/%u:%u/stat", major(device), minor(device));
    FILE *file = open_in(sys, name);
    struct device_counters counters = {0};
    double fields[DISK_FIELDS];
    char line[LINE_BYTES];

    free(name);
    if (file == NULL)
        return counters;
    if (fgets(line, sizeof(line), file) != NULL && parse_fields(line, fields, DISK_FIELDS))
        counters = (struct device_counters){.is_known = true,
                                            .busy_seconds = fields[DISK_BUSY_MS] / 1e3,
                                            .queued_seconds = fields[DISK_QUEUED_MS] / 1e3,
                                            .bytes = (fields[DISK_READ] + fields[DISK_WRITTEN]) *
                                                     SECTOR_BYTES};
    fclose(file);
    return counters;
}

/* Version 2 of cgroups counts in microseconds, and version 1 in nanoseconds. */
static void add_throttling(const char *cgroup, void *seconds)
{
    *(double *)seconds += read_keyed(cgroup, "cpu.stat", "throttled_usec ") / 1e6 +
                          read_keyed(cgroup, "cpu.stat", "throttled_time ") / 1e9;
}

static double read_throttled_seconds(const char *proc)
{
    char *groups = memory_format("%s/self/cgroup", proc);
    char *mounts = memory_format("%s/self/mountinfo", proc);
    double seconds = 0;

    machine_walk_cgroups(&(struct cgroup_walk){.groups_path = groups,
                                               .mounts_path = mounts,
                                               .controller = "cpu",
                                               .visit = add_throttling,
                                               .argument = &seconds});
    free(groups);
    free(mounts);
    return seconds;
}

static double seconds_on(clockid_t clock)
{
    struct timespec now = {0};

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double cpu_seconds_of(pid_t process)
{
    clockid_t clock;

    return process > 0 && clock_getcpuclockid(process, &clock) == 0 ? seconds_on(clock) : 0;
}

struct host_counters counters_read(const struct counter_sources *sources)
{
    char *io = memory_format("%d/io", (int)sources->broker);
    struct host_counters counters = {
        .now_seconds = seconds_on(CLOCK_MONOTONIC),
        .broker_seconds = cpu_seconds_of(sources->broker),
        .generator_seconds = cpu_seconds_of(sources->generator),
    };

    read_cpus(&counters, sources->proc);
    VECTOR_EACH(device, sources->devices)
        VECTOR_PUSH(&counters.devices, read_device(sources->sys, *device));
    counters.broker_disk_bytes = read_keyed(sources->proc, io, "read_bytes:") +
                                 read_keyed(sources->proc, io, "write_bytes:");
    counters.throttled_seconds = read_throttled_seconds(sources->proc);
    free(io);
    return counters;
}

void counters_free(struct host_counters *counters)
{
    VECTOR_FREE(&counters->cpus);
    VECTOR_FREE(&counters->devices);
}

static double fraction(double part, double whole)
{
    return MIN(MAX(part / whole, 0.0), 1.0);
}

/*
 * `own_seconds` is one side's CPU time, and `trial_seconds` is what both sides used of these CPUs.
 *
 * Other processes get the time that is left, so that those in other containers count too. It is
 * worked out from the idle time, because many kernels only sample the user and system times.
 * Interrupts are left out, since the trial causes most of them.
 */
static struct cpu_use compare_cpus(const struct host_counters *before,
                                   const struct host_counters *after, const int_vector *cpus,
                                   double own_seconds, double trial_seconds)
{
    double passed = after->now_seconds - before->now_seconds, whole = passed * (double)cpus->count;
    double left = whole - trial_seconds, stolen = 0, least_idle = passed;

    VECTOR_EACH(cpu, cpus) {
        if ((size_t)*cpu >= MIN(before->cpus.count, after->cpus.count))
            return (struct cpu_use){.own = fraction(own_seconds, whole)};

        const struct cpu_counters *first = &before->cpus.items[*cpu];
        const struct cpu_counters *last = &after->cpus.items[*cpu];
        double idle = last->idle_seconds - first->idle_seconds;

        least_idle = MIN(least_idle, idle);
        stolen += last->stolen_seconds - first->stolen_seconds;
        left -= idle + last->interrupt_seconds - first->interrupt_seconds;
    }
    return (struct cpu_use){.own = fraction(own_seconds, whole),
                            .others = fraction(left - stolen, whole),
                            .stolen = fraction(stolen, whole),
                            .least_idle = fraction(least_idle, passed)};
}

/*
 * The kernel counts a whole tick as busy if any request falls in it, so a trickle of short requests
 * can show as 100%. The requests' summed time is exact, and the busy time cannot exceed it.
 */
static void compare_devices(const struct host_counters *before, const struct host_counters *after,
                            struct trial_evidence *evidence)
{
    double passed = after->now_seconds - before->now_seconds, bytes = 0;
    double own_bytes = after->broker_disk_bytes - before->broker_disk_bytes;

    CHECK(before->devices.count == after->devices.count);
    evidence->knows_disk = after->devices.count > 0;
    for (size_t i = 0; i < after->devices.count; i++) {
        const struct device_counters *first = &before->devices.items[i];
        const struct device_counters *last = &after->devices.items[i];
        double busy = MIN(last->busy_seconds - first->busy_seconds,
                          last->queued_seconds - first->queued_seconds);

        evidence->knows_disk &= first->is_known && last->is_known;
        evidence->disk_busy = MAX(evidence->disk_busy, fraction(busy, passed));
        bytes += last->bytes - first->bytes;
    }
    evidence->own_disk_mb_per_s = own_bytes / passed / 1e6;
    /* A broker that has never written a byte is on a kernel that does not count them. */
    if (after->broker_disk_bytes > 0)
        evidence->other_disk_mb_per_s = MAX(bytes - own_bytes, 0.0) / passed / 1e6;
}

struct trial_evidence counters_compare(const struct host_counters *before,
                                       const struct host_counters *after,
                                       const struct cpu_assignment *cpus)
{
    double passed = after->now_seconds - before->now_seconds;
    double broker = after->broker_seconds - before->broker_seconds;
    double generator = after->generator_seconds - before->generator_seconds;
    /* The two lists are either the same or have no CPU in common. */
    bool is_same = cpus->shards.items[0] == cpus->generator.items[0];
    size_t cpu_count = cpus->shards.count + (is_same ? 0 : cpus->generator.count);
    struct trial_evidence evidence = {
        .shards = compare_cpus(before, after, &cpus->shards, broker,
                               is_same ? broker + generator : broker),
        .generator = compare_cpus(before, after, &cpus->generator, generator,
                                  is_same ? broker + generator : generator),
        .has_same_cpus = is_same,
        .throttled = fraction(after->throttled_seconds - before->throttled_seconds,
                              passed * (double)cpu_count),
    };

    compare_devices(before, after, &evidence);
    return evidence;
}
