/*
 * Decides when a log is worth compacting, how far, and which of its segments to merge. It runs on
 * the owning shard. As in Kafka, the dirty part of a log is the part whose keys no pass has mapped
 * yet.
 */
#pragma once

#include "storage/cleaner.h"

/* What a pass over a log would do. */
struct cleanable {
    int64_t clean_offset; /* where the dirty part begins */
    int64_t end_offset;   /* the pass maps the keys between the two offsets, which may be equal */
    bool is_due;
    double urgency; /* the dirty ratio, and more if max.compaction.lag.ms has passed */
};

struct cleanable cleanable_survey(const struct log *log);
/*
 * Whether the cleaned segment at this index is worth rewriting even with no new keys, because it
 * has tombstones that are due or can merge with the next.
 */
bool cleanable_needs_rewrite(const struct log *log, size_t number);
bool cleanable_may_merge(const struct topic_config *config, const struct summary *first,
                         const struct summary *next);
