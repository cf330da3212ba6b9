#include "layout.h"

#include "millrace/config/config.h"

/* More threads than this for each shard only contend. */
enum { GENERATORS_PER_SHARD = 2 };

static bool is_first_of_core(const struct layout *layout, const struct cpu *cpu)
{
    VECTOR_EACH(other, &layout->cpus)
        if (other->core == cpu->core && other->number < cpu->number)
            return false;
    return true;
}

size_t layout_count_cores(const struct layout *layout)
{
    size_t count = 0;

    VECTOR_EACH(cpu, &layout->cpus)
        count += is_first_of_core(layout, cpu);
    return count;
}

size_t layout_count_nodes(const struct layout *layout)
{
    size_t count = 0;

    VECTOR_EACH(cpu, &layout->cpus) {
        const struct cpu *first = layout->cpus.items;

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

struct ranked {
    int keys[6];
    struct cpu cpu;
};

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    size_t i = 0;

    while (i + 1 < COUNT_OF(a->keys) && a->keys[i] == b->keys[i])
        i++;
    return a->keys[i] - b->keys[i];
}

/*
 * Whole cores come before siblings. Bytes cross the NIC at least twice and the disk once, so its
 * node comes first. The core of CPU 0 does the kernel's chores, and is the last of its node.
 */
void layout_rank(struct layout *layout)
{
    struct ranked *all = NEW_ARRAY(struct ranked, layout->cpus.count);

    VECTOR_EACH(cpu, &layout->cpus)
        all[cpu - layout->cpus.items] = (struct ranked){
            {!is_first_of_core(layout, cpu), !is_in_node(cpu, layout->nic_node),
             !is_in_node(cpu, layout->disk_node), cpu->node != NO_NODE ? cpu->node : INT16_MAX,
             cpu->core == 0, cpu->number},
            *cpu};
    qsort(all, layout->cpus.count, sizeof(*all), compare_ranked);
    VECTOR_EACH(cpu, &layout->cpus)
        *cpu = all[cpu - layout->cpus.items].cpu;
    free(all);
}

int_vector layout_counts(const struct layout *layout)
{
    int most = (int)MIN(MIN((int64_t)layout_count_cores(layout), layout->quota), CONFIG_MAX_SHARDS);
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

static bool shares_core(const struct layout *layout, size_t shard_count, const struct cpu *cpu)
{
    for (size_t i = 0; i < shard_count; i++)
        if (layout->cpus.items[i].core == cpu->core)
            return true;
    return false;
}

/* The generator takes other cores if there are any, else the shards' siblings, else their CPUs. */
struct seating layout_seat(const struct layout *layout, int shard_count)
{
    size_t count = (size_t)shard_count, most = GENERATORS_PER_SHARD * count;
    bool has_spare_core = layout_count_cores(layout) > count;
    struct seating seating = {.is_shared =
                                  layout->cpus.count == count || layout->quota <= shard_count};

    VECTOR_EACH(cpu, &layout->cpus) {
        bool is_shards = cpu < layout->cpus.items + count;

        if (is_shards)
            VECTOR_PUSH(&seating.shards, cpu->number);
        if (seating.generator.count < most &&
            (has_spare_core ? !shares_core(layout, count, cpu)
                            : !is_shards || layout->cpus.count == count))
            VECTOR_PUSH(&seating.generator, cpu->number);
    }
    CHECK(seating.shards.count > 0 && seating.generator.count > 0);
    qsort(seating.shards.items, seating.shards.count, sizeof(int), compare_numbers);
    qsort(seating.generator.items, seating.generator.count, sizeof(int), compare_numbers);
    return seating;
}

void seating_free(struct seating *seating)
{
    VECTOR_FREE(&seating->shards);
    VECTOR_FREE(&seating->generator);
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
