/*
 * Divides memory.bytes among the cache and the budgets, while the settings are loaded. Settings
 * that the operator gave are taken as they are, and the others share what is left.
 */
#include "loader.h"

#define MEMORY_MIN_BYTES (64 * MIB)
#define OVERHEAD_MIN_BYTES (24 * MIB)
#define CACHE_BYTES_PER_SHARD (256 * MIB)
#define WAITING_BYTES_PER_SHARD (128 * MIB)
/* A part that is left to its default gets at least this much for each unit of its weight. */
#define WEIGHT_MIN_BYTES (512 * KIB)

/* One of the settings among which memory.bytes is divided. */
struct memory_part {
    const char *key;
    int64_t *value;
    int64_t unit_bytes; /* the memory that 1 in the setting stands for */
    int64_t weight;
    int64_t most_bytes; /* its default where memory is plentiful */
    bool is_final;
};

static bool was_given(const struct loader *loader, const struct memory_part *part)
{
    return loader_find(loader, part->key) != NULL && *part->value > 0;
}

/*
 * Gives each part that is not final its share by weight. A part whose share exceeds its cap becomes
 * final at the cap, and the rest is divided again among the others.
 */
static void share_out(struct memory_part *parts, size_t count, int64_t left_bytes)
{
    for (;;) {
        struct memory_part *capped = NULL;
        int64_t weights = 0;

        for (struct memory_part *part = parts; part < parts + count; part++)
            weights += part->is_final ? 0 : part->weight;
        for (struct memory_part *part = parts; part < parts + count; part++) {
            if (part->is_final)
                continue;

            int64_t share_bytes = left_bytes / MAX(weights, 1) * part->weight;

            *part->value = MIN(share_bytes, part->most_bytes) / part->unit_bytes;
            if (share_bytes >= part->most_bytes)
                capped = part;
        }
        if (capped == NULL)
            return;
        capped->is_final = true;
        left_bytes -= capped->most_bytes;
    }
}

void loader_resolve_memory_limit(struct loader *loader)
{
    struct config *config = loader->config;
    int64_t usable_bytes = loader->machine->memory_bytes;

    if (config->memory_bytes == 0)
        config->memory_bytes = MAX(usable_bytes, MEMORY_MIN_BYTES);
    else if (config->memory_bytes > usable_bytes)
        loader_warn(loader, "memory.bytes",
                    "is more than the %" PRId64 " bytes of memory that this process may use",
                    usable_bytes);
}

void loader_resolve_memory(struct loader *loader)
{
    struct config *config = loader->config;
    int64_t frame_bytes = config->socket_request_max_bytes;
    bool has_frame_limit = loader_find(loader, "socket.request.max.bytes") != NULL;
    int64_t overhead_bytes = MAX(config->memory_bytes / 8, OVERHEAD_MIN_BYTES);

    config->shard_overhead_bytes =
        MIN(overhead_bytes / config->shard_count, (int64_t)CONFIG_SHARD_OVERHEAD_BYTES);

    struct memory_part parts[] = {
        {"queued.max.request.bytes", &config->queued_max_request_bytes, 1, 10,
         MAX(256 * MIB, frame_bytes / 3 * 4 + 4)},
        {"queued.max.reply.bytes", &config->queued_max_reply_bytes, 1, 10, 256 * MIB},
        {"cache.bytes", &config->cache_bytes, 1, 4,
         MIN(config->shard_count * CACHE_BYTES_PER_SHARD, config->memory_bytes / 4)},
        {"queued.max.waiting.bytes", &config->queued_max_waiting_bytes, 1, 3,
         config->shard_count * WAITING_BYTES_PER_SHARD},
        {"group.max.memory.bytes", &config->group_max_memory_bytes, 1, 2, GIB},
        {"transaction.max.memory.bytes", &config->transaction_max_memory_bytes, 1, 1, 256 * MIB},
        {"max.producer.states", &config->max_producer_states, PRODUCER_STATE_BYTES, 1,
         INT64_C(1000000) * PRODUCER_STATE_BYTES},
        {"log.cleaner.dedupe.buffer.size", &config->cleaner_dedupe_buffer_bytes, 1, 1, 128 * MIB},
    };
    struct memory_part *requests = &parts[0];
    int64_t left_bytes = config->memory_bytes - overhead_bytes;
    int64_t least_bytes = 0, largest_bytes = 0;
    const char *largest_key = "memory.bytes";

    for (struct memory_part *part = parts; part < parts + COUNT_OF(parts); part++) {
        part->is_final = was_given(loader, part);
        if (!part->is_final) {
            least_bytes += part->weight * WEIGHT_MIN_BYTES;
            continue;
        }

        int64_t size_bytes = MIN(*part->value, config->memory_bytes) * part->unit_bytes;

        /* A quarter of this budget stays free for smaller requests, even beside the largest. */
        if (part == requests)
            size_bytes = MAX(size_bytes, frame_bytes + size_bytes / 4);
        left_bytes -= size_bytes;
        if (size_bytes > largest_bytes) {
            largest_bytes = size_bytes;
            largest_key = part->key;
        }
    }
    /*
     * The largest request must fit in three quarters of the request budget. If that budget's share
     * is too small, the default for the largest request is lowered. If the operator set that limit,
     * the budget grows instead, and the other parts get less.
     */
    if (left_bytes >= least_bytes && !requests->is_final) {
        struct memory_part trial[COUNT_OF(parts)];
        int64_t needed_bytes = frame_bytes / 3 * 4 + 4;

        share_out(memcpy(trial, parts, sizeof(parts)), COUNT_OF(parts), left_bytes);
        if (*requests->value >= needed_bytes)
            return;
        if (!has_frame_limit) {
            config->socket_request_max_bytes = *requests->value / 4 * 3;
            return;
        }
        *requests->value = needed_bytes;
        requests->is_final = true;
        left_bytes -= needed_bytes;
        least_bytes -= requests->weight * WEIGHT_MIN_BYTES;
        if (needed_bytes > largest_bytes)
            largest_key = "socket.request.max.bytes";
    }
    if (left_bytes >= least_bytes)
        share_out(parts, COUNT_OF(parts), left_bytes);
    else
        loader_reject(loader, largest_key,
                      "with the other budgets, it does not fit in the %" PRId64
                      " bytes of memory.bytes; lower it, or raise memory.bytes",
                      config->memory_bytes);
}
