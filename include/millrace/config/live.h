/*
 * The settings that can change while the broker runs, which Kafka calls dynamic configs.
 *
 * Settings come in layers, and the first layer that has a setting gives its value. The order is the
 * topic, this broker, the cluster's default for every broker, the file, and the built-in default.
 *
 * Errors are worded for a client. Nothing here logs, and any thread may call it.
 */
#pragma once

#include "millrace/config/config.h"

/*
 * This broker's and the cluster's dynamic configs, and the values that result from laying them over
 * the file. It never changes once it is made, so threads may share it.
 */
struct live_settings {
    struct overrides broker;
    struct overrides cluster;
    struct topic_config topic; /* what a topic gets unless it says otherwise */
    int64_t max_connections;
    int64_t max_connections_per_host;
    int64_t disk_budget_bytes;    /* -1: none */
    int64_t leader_throttle_rate; /* bytes a second; INT64_MAX is no limit */
    int64_t follower_throttle_rate;
};

/* Copies the overrides. Returns NULL if one is invalid. The caller passes the result to free(). */
struct live_settings *live_settings_create(const struct config *config, struct overrides broker,
                                           struct overrides cluster, struct error *error);

/*
 * Applies a topic's overrides to `topic`, which starts as a copy of the broker's defaults. A
 * failure leaves it unchanged.
 */
MUST_CHECK bool topic_config_apply(struct topic_config *topic, struct overrides overrides,
                                   struct error *error);

/* Whether a topic's list of throttled replicas, such as "0:1,1:2" or "*", names this one. */
bool replica_list_has(struct slice list, int32_t partition, int32_t broker_id);

/*
 * Takes the next item off a comma-separated list, and trims it. Empty items are skipped. Returns
 * false when none is left.
 */
MUST_CHECK bool list_take_item(struct slice *list, struct slice *item);

/* The layers, in order of precedence. The values are those of Kafka's ConfigSource. */
enum setting_layer {
    LAYER_TOPIC = 1,
    LAYER_BROKER,
    LAYER_CLUSTER,
    LAYER_FILE,
    LAYER_DEFAULT,
};

/*
 * The resource of a DescribeConfigs or AlterConfigs: a topic, this broker, or the cluster's
 * default. It has what is needed to see the settings from that layer down.
 */
struct setting_scope {
    enum setting_layer layer;
    const struct config *config;
    const struct live_settings *live;
    struct overrides topic;
    int32_t node_id;
    /*
     * The topic's replication factor, or what a new topic would get. The defaults of
     * min.insync.replicas and default.replication.factor depend on it.
     */
    int32_t replica_count;
};

/* What is set in one layer. It is empty for LAYER_DEFAULT. */
struct overrides scope_overrides(const struct setting_scope *scope, enum setting_layer layer);

/* The values are those of the operations in IncrementalAlterConfigs. */
enum edit_action { EDIT_SET, EDIT_DELETE, EDIT_APPEND, EDIT_SUBTRACT };

struct setting_edit {
    struct slice name;
    struct slice value;
    enum edit_action action;
};

struct setting_edits {
    struct setting_edit *items;
    size_t count;
    bool replace_all; /* the layer starts empty, as in AlterConfigs */
};

enum edit_result { EDIT_MADE, EDIT_INVALID, EDIT_NEEDS_RESTART };

/*
 * Computes the overrides that the scope's layer would have after the edits, and changes nothing.
 * The result is in the arena, and points into the edits and the scope. Each value is checked alone.
 * topic_config_apply and live_settings_create check how they go together.
 */
enum edit_result scope_edit(const struct setting_scope *scope, struct setting_edits edits,
                            struct arena *arena, struct overrides *edited, struct error *error);

/* The values are Kafka's ConfigType. */
enum setting_kind {
    KIND_BOOLEAN = 1,
    KIND_STRING,
    KIND_INT,
    KIND_LONG = 5,
    KIND_DOUBLE,
    KIND_LIST
};

enum { SETTING_MAX_SOURCES = 8 };

struct setting_source {
    const char *name;
    struct slice value;
    enum setting_layer layer;
};

/* One setting, as DescribeConfigs reports it. */
struct setting_report {
    struct setting_source in_force;                     /* its value may be null */
    struct setting_source sources[SETTING_MAX_SOURCES]; /* Kafka's synonyms, by precedence */
    size_t source_count;
    enum setting_kind kind;
    bool read_only;
    bool is_secret;  /* its value is then never reported */
    const char *doc; /* may be NULL */
};

/* How many settings scope_report will give. */
size_t scope_setting_count(const struct setting_scope *scope);

/* The total length of the descriptions of a topic's settings, or else of a broker's. */
size_t settings_doc_bytes(enum setting_layer layer);

/*
 * Reports the scope's next setting, or returns false after the last. Start with a cursor of 0. The
 * report's text is static, in the config or in the arena.
 */
MUST_CHECK bool scope_report(const struct setting_scope *scope, size_t *cursor, struct arena *arena,
                             struct setting_report *report);
