#include "machine.h"

#include "millrace/base/memory.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

static bool probe_cpus(struct machine *machine, struct arena *arena, struct error *error)
{
    cpu_set_t set[MACHINE_MAX_CPUS / CPU_SETSIZE];

    if (sched_getaffinity(0, sizeof(set), set) != 0)
        return error_system(error, errno, "cannot tell which CPUs this process may use");

    int *cpus = ARENA_NEW(arena, int, (size_t)CPU_COUNT_S(sizeof(set), set));

    for (int cpu = 0; cpu < MACHINE_MAX_CPUS; cpu++)
        if (CPU_ISSET_S(cpu, sizeof(set), set))
            cpus[machine->cpu_count++] = cpu;
    machine->cpus = cpus;
    return true;
}

/* Reads a limit, with the period that follows it in cpu.max. A missing file or "max" is none. */
static int64_t read_limit(const char *folder, const char *name)
{
    char *path = memory_format("%s/%s", folder, name), line[64] = "", *end;
    FILE *file = fopen(path, "re");

    free(path);
    if (file == NULL)
        return INT64_MAX;

    int64_t limit = strtoll(fgets(line, sizeof(line), file) ? line : "", &end, 10);
    int64_t period = strtoll(end, NULL, 10);

    fclose(file);
    if (limit <= 0)
        return INT64_MAX;
    return period > 0 ? (limit - 1) / period + 1 : limit;
}

void machine_apply_cgroup(struct machine *machine, const char *mount, const char *group)
{
    char *folder = memory_format("%s%s/", mount, group), *slash;

    while ((slash = strrchr(folder + strlen(mount), '/')) != NULL) {
        *slash = '\0';

        int64_t cpus = read_limit(folder, "cpu.max");
        int64_t hard_bytes = read_limit(folder, "memory.max");
        int64_t soft_bytes = read_limit(folder, "memory.high");

        machine->cpu_quota = MIN(machine->cpu_quota, cpus);
        machine->memory_bytes = MIN(machine->memory_bytes, MIN(hard_bytes, soft_bytes));
    }
    free(folder);
}

static void probe_cgroup(struct machine *machine)
{
    static const char unified[] = "0::";
    FILE *file = fopen("/proc/self/cgroup", "re");
    char line[PATH_MAX];

    if (file == NULL)
        return;
    while (fgets(line, sizeof(line), file) != NULL) {
        line[strcspn(line, "\n")] = '\0';
        if (strncmp(line, unified, strlen(unified)) == 0)
            machine_apply_cgroup(machine, "/sys/fs/cgroup", line + strlen(unified));
    }
    fclose(file);
}

static bool is_absolute(const char *path)
{
    return path != NULL && path[0] == '/';
}

static const char *probe_data_home(struct arena *arena)
{
    const char *data_home = getenv("XDG_DATA_HOME"), *home = getenv("HOME");

    if (is_absolute(data_home))
        return data_home;
    if (!is_absolute(home)) {
        const struct passwd *user = getpwuid(geteuid());

        home = user ? user->pw_dir : NULL;
    }
    if (!is_absolute(home))
        return NULL;
    return (const char *)arena_format(arena, "%s/.local/share", home).data;
}

bool machine_probe(struct machine *machine, struct arena *arena, struct error *error)
{
    char *host_name = arena_allocate(arena, HOST_NAME_MAX + 1);

    *machine = (struct machine){
        .cpu_quota = INT64_MAX,
        .memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
        .host_name = host_name,
        .data_home = probe_data_home(arena),
    };
    probe_cgroup(machine);
    if (gethostname(host_name, HOST_NAME_MAX + 1) != 0)
        return error_system(error, errno, "cannot tell this machine's name");
    return probe_cpus(machine, arena, error);
}
