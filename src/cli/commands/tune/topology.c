/* CPUs are ranked once, and each trial's shards take the first ones. */
#include "topology.h"

#include "millrace/config/config.h"

/* More generator threads than this for each shard would only contend with each other. */
enum { GENERATORS_PER_SHARD = 2 };

static bool is_first_of_core(const struct cpu_topology *topology, const struct cpu *cpu)
{
    VECTOR_EACH(other, &topology->cpus)
        if (other->core == cpu->core && other->number < cpu->number)
            return false;
    return true;
}

size_t topology_count_cores(const struct cpu_topology *topology)
{
    size_t count = 0;

    VECTOR_EACH(cpu, &topology->cpus)
        count += is_first_of_core(topology, cpu);
    return count;
}

size_t topology_count_nodes(const struct cpu_topology *topology)
{
    size_t count = 0;

    VECTOR_EACH(cpu, &topology->cpus) {
        const struct cpu *first = topology->cpus.items;

        while (first->node != cpu->node)
            first++;
        count += first == cpu && cpu->node != NO_NODE;
    }
    return MAX(count, 1U);
}

static bool is_in_node(const struct cpu *cpu, int node)
{
    return node != NO_NODE && cpu->node == node;
}

struct ranked_cpu {
    int keys[6];
    struct cpu cpu;
};

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked_cpu *a = left, *b = right;
    size_t i = 0;

    while (i + 1 < COUNT_OF(a->keys) && a->keys[i] == b->keys[i])
        i++;
    return a->keys[i] - b->keys[i];
}

/*
 * Every core gets a shard before any SMT sibling does. The NIC's NUMA node comes before the disk's,
 * because a record crosses the NIC at least twice and the disk once. The core of CPU 0 is the last
 * of its node, because the kernel does its housekeeping there.
 */
void topology_rank(struct cpu_topology *topology)
{
    struct ranked_cpu *all = NEW_ARRAY(struct ranked_cpu, topology->cpus.count);

    VECTOR_EACH(cpu, &topology->cpus)
        all[cpu - topology->cpus.items] = (struct ranked_cpu){
            .keys = {!is_first_of_core(topology, cpu), !is_in_node(cpu, topology->nic_node),
                     !is_in_node(cpu, topology->disk_node),
                     cpu->node != NO_NODE ? cpu->node : INT16_MAX, cpu->core == 0, cpu->number},
            .cpu = *cpu};
    qsort(all, topology->cpus.count, sizeof(*all), compare_ranked);
    VECTOR_EACH(cpu, &topology->cpus)
        *cpu = all[cpu - topology->cpus.items].cpu;
    free(all);
}

int_vector topology_shard_counts(const struct cpu_topology *topology)
{
    int most =
        (int)MIN(MIN((int64_t)topology_count_cores(topology), topology->quota), CONFIG_MAX_SHARDS);
    int_vector counts = {0};

    for (int count = 1; count < most; count *= 2)
        VECTOR_PUSH(&counts, count);
    VECTOR_PUSH(&counts, most);
    return counts;
}

static int compare_numbers(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

static bool shares_core(const struct cpu_topology *topology, size_t shard_count,
                        const struct cpu *cpu)
{
    for (size_t i = 0; i < shard_count; i++)
        if (topology->cpus.items[i].core == cpu->core)
            return true;
    return false;
}

/* The generator takes other cores if there are any, else the shards' siblings, else their CPUs. */
struct cpu_assignment topology_assign(const struct cpu_topology *topology, int shard_count)
{
    size_t count = (size_t)shard_count, most = GENERATORS_PER_SHARD * count;
    bool has_spare_core = topology_count_cores(topology) > count;
    struct cpu_assignment assignment = {.is_shared = topology->cpus.count == count ||
                                                     topology->quota <= shard_count};

    VECTOR_EACH(cpu, &topology->cpus) {
        bool is_shards = cpu < topology->cpus.items + count;

        if (is_shards)
            VECTOR_PUSH(&assignment.shards, cpu->number);
        if (assignment.generator.count < most &&
            (has_spare_core ? !shares_core(topology, count, cpu)
                            : !is_shards || topology->cpus.count == count))
            VECTOR_PUSH(&assignment.generator, cpu->number);
    }
    CHECK(assignment.shards.count > 0 && assignment.generator.count > 0);
    qsort(assignment.shards.items, assignment.shards.count, sizeof(int), compare_numbers);
    qsort(assignment.generator.items, assignment.generator.count, sizeof(int), compare_numbers);
    return assignment;
}

void cpu_assignment_free(struct cpu_assignment *assignment)
{
    VECTOR_FREE(&assignment->shards);
    VECTOR_FREE(&assignment->generator);
}

char *cpus_format(const int_vector *cpus)
{
    char *text = memory_format("%s", "");

    for (size_t first = 0, last = 0; first < cpus->count; first = ++last) {
        const char *comma = first > 0 ? "," : "";
        char *before = text;

        while (last + 1 < cpus->count && cpus->items[last + 1] == cpus->items[last] + 1)
            last++;
        text = last > first ? memory_format("%s%s%d-%d", before, comma, cpus->items[first],
                                            cpus->items[last])
                            : memory_format("%s%s%d", before, comma, cpus->items[first]);
        free(before);
    }
    return text;
}
