/*
 * The settings that a topic may override. It is a plain value: copy the broker's defaults, and then
 * apply the topic's overrides with topic_config_apply.
 */
#pragma once

#include "millrace/base/common.h"

enum durability { DURABILITY_SYNC, DURABILITY_WRITTEN };
enum topic_timestamp_type { TOPIC_CREATE_TIME, TOPIC_LOG_APPEND_TIME };

/* A topic may have either bit, both or neither. */
enum cleanup_policy { CLEANUP_DELETE = 1 << 0, CLEANUP_COMPACT = 1 << 1 };

enum budget_policy { BUDGET_REFUSE, BUDGET_DELETE_OLDEST };

/* From TOPIC_UNCOMPRESSED on, these are in the order of enum batch_codec. */
enum topic_compression {
    TOPIC_COMPRESSION_PRODUCER,
    TOPIC_UNCOMPRESSED,
    TOPIC_GZIP,
    TOPIC_SNAPPY,
    TOPIC_LZ4,
    TOPIC_ZSTD,
};

/* A time or a size may be as large as INT64_MAX, so compare differences rather than sums. */
struct topic_config {
    int64_t segment_bytes;
    int64_t segment_ms;
    int64_t segment_jitter_ms;
    int64_t retention_ms;    /* -1: no limit */
    int64_t retention_bytes; /* -1: no limit */
    int64_t index_interval_bytes;
    int64_t max_message_bytes;
    int64_t timestamp_before_max_ms;
    int64_t timestamp_after_max_ms;
    int64_t min_insync_replicas; /* 0: not set */
    int64_t segment_index_bytes;
    int64_t delete_retention_ms;
    int64_t min_compaction_lag_ms;
    int64_t max_compaction_lag_ms;
    int64_t min_cleanable_dirty_ppm; /* parts per million */
    int64_t gzip_level;
    int64_t lz4_level;
    int64_t zstd_level;
    enum topic_compression compression;
    enum cleanup_policy cleanup_policy;
    bool preallocate;
    bool unclean_election;
    enum topic_timestamp_type timestamp_type;
    enum durability durability;
    enum budget_policy budget_policy;
};
