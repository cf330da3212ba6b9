/*
 * The disk budget, log.disk.budget.bytes, is a cap on the record bytes of all shards together. To
 * stay under it, the broker evicts the oldest segments of the topics whose policy allows that.
 */
#pragma once

#include "millrace/storage/log.h"

/* All shards share this, and any thread may use it. */
struct disk_budget {
    atomic_llong limit_bytes; /* INT64_MAX for no limit */
    atomic_llong used_bytes;  /* it may lag by up to 64 KiB for each shard */
    /* Evicting all that may be evicted would not make room, so appends are refused, not delayed. */
    atomic_bool is_exhausted;
};

/* Eviction starts at 95% of the cap, so that producers seldom have to wait for it. */
static inline bool budget_is_nearly_full(struct disk_budget *budget)
{
    return atomic_load(&budget->used_bytes) >= atomic_load(&budget->limit_bytes) / 20 * 19;
}

/* A segment that the budget may evict. */
struct evictable_segment {
    struct log_id id;
    int64_t end_offset;
    int64_t size_bytes;
    /* This rises along a log. It is INT64_MIN if the segment is below the start offset already. */
    int64_t first_append_ms;
};

typedef VECTOR(struct evictable_segment) evictable_vector;

/*
 * Adds a log's oldest evictable segments to the vector, until their sizes reach `wanted_bytes`.
 * Only the owning shard may call this and the calls below.
 */
void log_list_evictable(const struct log *log, int64_t wanted_bytes, evictable_vector *evictable);
/* Has the segments below an offset removed soon, if they are still evictable. */
void log_evict(struct log *log, int64_t end_offset);
/* Call it when the budget may have room again, so that waiting appends are retried. */
void storage_budget_changed(struct storage *storage);
