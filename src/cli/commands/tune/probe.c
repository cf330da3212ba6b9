/* Reads the host's topology from sysfs. */
#include "topology.h"

#include <glob.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* How deep stacked devices are followed. Device-mapper on RAID on partitions has three levels. */
enum { STACKED_DEVICES_MAX = 8 };

/* The number that a file starts with. */
static int read_number(const char *folder, const char *name, int otherwise)
{
    char *path = memory_format("%s/%s", folder, name), line[32] = "", *end;
    FILE *file = fopen(path, "re");

    free(path);
    if (file == NULL)
        return otherwise;

    long number = strtol(fgets(line, sizeof(line), file) != NULL ? line : "", &end, 10);

    fclose(file);
    return *line != '\0' && end != line ? (int)number : otherwise;
}

/* NULL if nothing matches. Free it. */
static char *first_match(const char *folder, const char *pattern)
{
    char *whole = memory_format("%s/%s", folder, pattern), *match = NULL;
    glob_t found;

    if (glob(whole, 0, NULL, &found) == 0)
        match = memory_format("%s", found.gl_pathv[0]);
    globfree(&found);
    free(whole);
    return match;
}

void topology_add_cpu(struct cpu_topology *topology, const char *sys, int number)
{
    char *folder = memory_format("%s/devices/system/cpu/cpu%d", sys, number);
    char *node = first_match(folder, "node[0-9]*");

    VECTOR_PUSH(
        &topology->cpus,
        (struct cpu){.number = number,
                     .core = read_number(folder, "topology/thread_siblings_list", number),
                     .node = node != NULL
                                 ? (int)strtol(strrchr(node, '/') + strlen("/node"), NULL, 10)
                                 : NO_NODE});
    free(node);
    free(folder);
}

/*
 * Finds a device's NUMA node. A stacked device, such as a RAID or a bond, has that of the first
 * device under it. Otherwise it is that of its nearest ancestor in sysfs that has one.
 */
static int find_node(const char *link, const char *lower_pattern, int depth)
{
    char *path = depth < STACKED_DEVICES_MAX ? realpath(link, NULL) : NULL, *slash;
    char *lower = path != NULL ? first_match(path, lower_pattern) : NULL;
    int node = lower != NULL ? find_node(lower, lower_pattern, depth + 1) : NO_NODE;

    while (path != NULL && node == NO_NODE && (slash = strrchr(path, '/')) != NULL) {
        node = read_number(path, "numa_node", NO_NODE);
        *slash = '\0';
    }
    free(lower);
    free(path);
    return node;
}

int topology_find_disk_node(const char *sys, dev_t device)
{
    char *link = memory_format("%s/dev/block/%u:%u", sys, major(device), minor(device));
    int node = find_node(link, "slaves/*", 0);

    free(link);
    return node;
}

bool topology_find_nic_node(const char *sys, const char *interface, int *node, struct error *error)
{
    char *link = memory_format("%s/class/net/%s", sys, interface);
    bool exists = strchr(interface, '/') == NULL && *interface != '.' && access(link, F_OK) == 0;

    *node = exists ? find_node(link, "lower_*", 0) : NO_NODE;
    free(link);
    return exists || error_set(error, "there is no network interface \"%s\"", interface);
}
