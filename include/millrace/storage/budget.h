/* log.disk.budget.bytes: a cap on the record bytes of all shards together. */
#pragma once

#include "millrace/storage/log.h"

/* Any thread may use it. */
struct disk_budget {
    atomic_llong limit_bytes; /* INT64_MAX: none */
    atomic_llong used_bytes;  /* each shard may have yet to add 64 KiB */
    /* Giving up all that may be given up would not make room, so appends are refused, not held. */
    atomic_bool is_exhausted;
};

/* Records are given up before the cap is reached, so that producers seldom wait for that. */
static inline bool budget_is_nearly_full(struct disk_budget *budget)
{
    return atomic_load(&budget->used_bytes) >= atomic_load(&budget->limit_bytes) / 20 * 19;
}

/* A segment that may be given up. */
struct evictable_segment {
    struct log_id id;
    int64_t end_offset;
    int64_t size_bytes;
    int64_t first_append_ms; /* rises along a log; INT64_MIN if it is on its way out already */
};

typedef VECTOR(struct evictable_segment) evictable_vector;

/* The rest are for the owning shard. This lists a log's oldest, until they add up to the size. */
void log_list_evictable(const struct log *log, int64_t wanted_bytes, evictable_vector *spare);
/* Removes the segments below an offset soon, as far as they are still spare. */
void log_evict(struct log *log, int64_t end_offset);
/* Has the appends that are waiting tried again. */
void storage_budget_changed(struct storage *storage);
