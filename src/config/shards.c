/*
 * Resolves shard.count and shard.cpus against the machine's CPUs. The memory is divided last,
 * because some of its parts depend on the number of shards.
 */
#include "loader.h"
#include "value.h"

#include <ctype.h>

/* A shard's threads, and its least part of each budget, take about this much under load. */
enum { SHARD_MIN_MEMORY_BYTES = 16 * MIB };

struct cpu_list {
    const int *items;
    size_t count;
};

static bool parse_range(const char *text, long *first, long *last)
{
    char *end;

    if (!isdigit((uint8_t)text[0]))
        return false;
    *first = *last = strtol(text, &end, 10);
    if (end[0] == '-' && isdigit((uint8_t)end[1]))
        *last = strtol(end + 1, &end, 10);
    return end[0] == '\0' && *first <= *last;
}

static bool contains(struct cpu_list list, long cpu)
{
    for (size_t i = 0; i < list.count; i++)
        if (list.items[i] == cpu)
            return true;
    return false;
}

static bool parse_cpus(struct loader *loader, struct text_list ranges, struct cpu_list usable,
                       struct cpu_list *chosen, struct error *error)
{
    int *cpus = ARENA_NEW(&loader->arena, int, usable.count);

    *chosen = (struct cpu_list){cpus, 0};
    for (size_t i = 0; i < ranges.count; i++) {
        long first, last;

        if (!parse_range(ranges.items[i], &first, &last))
            return error_set(error, "\"%s\" is not a CPU or a range; write a list like 0-3,8",
                             value_show(slice_of_text(ranges.items[i])).text);
        for (long cpu = first; cpu <= last; cpu++) {
            if (!contains(usable, cpu))
                return error_set(error,
                                 "this process may not use CPU %ld; choose among the %zu "
                                 "that it has, between %d and %d",
                                 cpu, usable.count, usable.items[0],
                                 usable.items[usable.count - 1]);
            if (contains(*chosen, cpu))
                return error_set(error,
                                 "names CPU %ld twice; to put several shards on a CPU, "
                                 "raise shard.count",
                                 cpu);
            cpus[chosen->count++] = (int)cpu;
        }
    }
    return true;
}

void loader_resolve_shards(struct loader *loader)
{
    struct config *config = loader->config;
    struct text_list ranges = loader_split(loader, loader_text(loader, "shard.cpus"));
    struct cpu_list cpus = {loader->machine->cpus, loader->machine->cpu_count};
    int64_t quota = ranges.count > 0 ? INT64_MAX : loader->machine->cpu_quota;
    struct error error;

    if (ranges.count > 0 && !parse_cpus(loader, ranges, cpus, &cpus, &error)) {
        loader_reject(loader, "shard.cpus", "%s", error.text);
        return;
    }
    CHECK(cpus.count > 0);
    loader_resolve_memory_limit(loader);

    int64_t most_shards = MIN(config->memory_bytes / SHARD_MIN_MEMORY_BYTES, CONFIG_MAX_SHARDS);

    if (config->shard_count == 0)
        config->shard_count = MIN(MIN((int64_t)cpus.count, quota), most_shards);
    if (config->shard_count > most_shards)
        loader_warn(loader, "shard.count",
                    "%" PRId64
                    " shards may take more than memory.bytes, which has room for %" PRId64,
                    config->shard_count, most_shards);
    if (config->shard_count > (int64_t)cpus.count)
        loader_warn(loader, "shard.count",
                    "%" PRId64 " shards will share %zu CPU%s, which is "
                    "slower than one shard a CPU",
                    config->shard_count, cpus.count, cpus.count == 1 ? "" : "s");
    config->shard_cpus = ARENA_NEW(&config->arena, int, (size_t)config->shard_count);
    for (size_t i = 0; i < (size_t)config->shard_count; i++)
        config->shard_cpus[i] = cpus.items[i % cpus.count];
    loader_resolve_memory(loader);
}
