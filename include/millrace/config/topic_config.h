/* The settings that a topic may override. A plain value: copy the broker's, then change it. */
#pragma once

#include "millrace/base/error.h"
#include "millrace/base/slice.h"

enum durability { DURABILITY_SYNC, DURABILITY_WRITTEN };
enum topic_timestamp_type { TOPIC_CREATE_TIME, TOPIC_LOG_APPEND_TIME };

enum cleanup_policy {
    CLEANUP_DELETE = 1 << 0,
    CLEANUP_COMPACT = 1 << 1
}; /* either, both or none */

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
    int64_t min_insync_replicas;
    int64_t segment_index_bytes;
    int64_t delete_retention_ms;
    int64_t min_compaction_lag_ms;
    int64_t max_compaction_lag_ms;
    int64_t min_cleanable_dirty_ppm; /* parts per million */
    enum cleanup_policy cleanup_policy;
    bool preallocate;
    enum topic_timestamp_type timestamp_type;
    enum durability durability;

    /* Private: which settings the broker's file and the topic gave, a bit each. */
    uint32_t set_by_broker;
    uint32_t set_by_topic;
    bool flush_requested;
};

/* The values are Kafka's ConfigSource. */
enum topic_setting_source {
    TOPIC_SETTING_FROM_TOPIC = 1,
    TOPIC_SETTING_FROM_BROKER_FILE = 4,
    TOPIC_SETTING_FROM_DEFAULT = 5,
};

struct topic_setting {
    const char *name;
    char value[24];
    enum topic_setting_source source;
};

/*
 * Applies a client's setting, such as retention.ms. On failure nothing changes, and the error is
 * worded for that client. It never logs, and any thread may call it.
 */
MUST_CHECK bool topic_config_set(struct topic_config *topic, struct slice name, struct slice value,
                                 struct error *error);

/* The settings in force, by an index below topic_config_count(). */
size_t topic_config_count(void);
struct topic_setting topic_config_get(const struct topic_config *topic, size_t index);
