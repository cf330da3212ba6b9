/* Probes the machine through system calls and the cgroup filesystems, of both versions. */
#include "millrace/config/machine.h"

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

/*
 * Reads a cgroup's limit. In cpu.max a period follows it, and the result is then in whole CPUs. A
 * missing file or "max" gives INT64_MAX.
 */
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

/*
 * Reads the memory limit of cgroup v1. It includes the ancestors' limits, whose own files a
 * container cannot see.
 */
static int64_t read_inherited_limit(const char *folder)
{
    static const char key[] = "hierarchical_memory_limit ";
    char *path = memory_format("%s/memory.stat", folder), line[128];
    FILE *file = fopen(path, "re");
    int64_t limit = INT64_MAX;

    free(path);
    if (file == NULL)
        return limit;
    while (fgets(line, sizeof(line), file) != NULL)
        if (strncmp(line, key, strlen(key)) == 0)
            limit = strtoll(line + strlen(key), NULL, 10);
    fclose(file);
    return limit;
}

/* Applies the limits of a cgroup of either version. */
static void apply_cgroup(const char *folder, void *argument)
{
    struct machine *machine = argument;
    int64_t cpus = read_limit(folder, "cpu.max");
    int64_t hard_bytes = MIN(read_limit(folder, "memory.max"), read_inherited_limit(folder));
    int64_t soft_bytes = read_limit(folder, "memory.high");

    machine->cpu_quota = MIN(machine->cpu_quota, cpus);
    machine->memory_bytes = MIN(machine->memory_bytes, MIN(hard_bytes, soft_bytes));
}

static void visit_ancestors(const struct cgroup_walk *walk, const char *mount, const char *group)
{
    char *folder = memory_format("%s%s/", mount, strcmp(group, "/") == 0 ? "" : group), *slash;

    while ((slash = strrchr(folder + strlen(mount), '/')) != NULL) {
        *slash = '\0';
        walk->visit(folder, walk->argument);
    }
    free(folder);
}

static bool list_has(const char *list, const char *word)
{
    for (const char *found = list; (found = strstr(found, word)) != NULL; found++)
        if ((found == list || found[-1] == ',') && strchr(",\n", found[strlen(word)]) != NULL)
            return true;
    return false;
}

/* Finds where a hierarchy is mounted. In a container, a mount's root may be a group within it. */
static void visit_hierarchy(const struct cgroup_walk *walk, bool is_unified, const char *group)
{
    FILE *file = fopen(walk->mounts_path, "re");
    char *line = NULL, root[1024], mount[1024], type[16], options[256];
    size_t capacity = 0;

    if (file == NULL)
        return;
    while (getline(&line, &capacity, file) > 0) {
        const char *rest = strstr(line, " - ");

        if (rest == NULL || sscanf(line, "%*s %*s %*s %1023s %1023s", root, mount) != 2 ||
            sscanf(rest, " - %15s %*s %255s", type, options) != 2 ||
            strcmp(type, is_unified ? "cgroup2" : "cgroup") != 0 ||
            (!is_unified && !list_has(options, walk->controller)))
            continue;

        size_t root_bytes = strcmp(root, "/") == 0 ? 0 : strlen(root);

        if (strncmp(group, root, root_bytes) == 0 && strchr("/", group[root_bytes]) != NULL)
            visit_ancestors(walk, mount, group + root_bytes);
    }
    free(line);
    fclose(file);
}

void machine_walk_cgroups(const struct cgroup_walk *walk)
{
    FILE *file = fopen(walk->groups_path, "re");
    char line[PATH_MAX];

    if (file == NULL)
        return;
    /* Each line is "number:controllers:group", and version 2 names no controllers. */
    while (fgets(line, sizeof(line), file) != NULL) {
        char *group = line;

        line[strcspn(line, "\n")] = '\0';
        strsep(&group, ":");

        const char *controllers = strsep(&group, ":");

        if (group != NULL && (controllers[0] == '\0' || list_has(controllers, walk->controller)))
            visit_hierarchy(walk, controllers[0] == '\0', group);
    }
    fclose(file);
}

void machine_apply_cgroups(struct machine *machine, const char *groups_path,
                           const char *mounts_path)
{
    machine_walk_cgroups(&(struct cgroup_walk){.groups_path = groups_path,
                                               .mounts_path = mounts_path,
                                               .controller = "memory",
                                               .visit = apply_cgroup,
                                               .argument = machine});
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
    machine_apply_cgroups(machine, "/proc/self/cgroup", "/proc/self/mountinfo");
    if (gethostname(host_name, HOST_NAME_MAX + 1) != 0)
        return error_system(error, errno, "cannot tell this machine's name");
    return probe_cpus(machine, arena, error);
}
