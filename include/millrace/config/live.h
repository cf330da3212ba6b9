/*
 * Settings on a running broker. The first layer that has a setting gives its value: the topic,
 * this broker, the default for every broker, the file, and the built-in default.
 * Errors are worded for a client. Nothing here logs, and any thread may call it.
 */
#pragma once

#include "millrace/config/config.h"

/* The layers between the topic and the file, and what they come to. Never changed once made. */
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

/* Copies the overrides. NULL if they cannot be served. Release it with free(). */
struct live_settings *live_settings_create(const struct config *config, struct overrides broker,
                                           struct overrides cluster, struct error *error);

/* Changes a copy of the broker's defaults into a topic's settings. */
MUST_CHECK bool topic_config_apply(struct topic_config *topic, struct overrides overrides,
                                   struct error *error);

/* Whether a topic's list of throttled replicas, such as "0:1,1:2" or "*", names this one. */
bool replica_list_has(struct slice list, int32_t partition, int32_t broker_id);

/* Takes the next item, trimmed, off a list with commas. False when none is left. */
MUST_CHECK bool list_take_item(struct slice *list, struct slice *item);

/* The layers, strongest first. The values are Kafka's ConfigSource. */
enum setting_layer {
    LAYER_TOPIC = 1,
    LAYER_BROKER,
    LAYER_CLUSTER,
    LAYER_FILE,
    LAYER_DEFAULT,
};

/* The settings as seen from one of the first three layers. */
struct setting_scope {
    enum setting_layer layer;
    const struct config *config;
    const struct live_settings *live;
    struct overrides topic;
    int32_t node_id;
    int32_t replica_count; /* the topic's, or what a new one would get; two defaults follow it */
};

struct overrides scope_overrides(const struct setting_scope *scope, enum setting_layer layer);

/* The values are Kafka's. */
enum edit_action { EDIT_SET, EDIT_DELETE, EDIT_APPEND, EDIT_SUBTRACT };

struct setting_edit {
    struct slice name;
    struct slice value;
    enum edit_action action;
};

struct setting_edits {
    struct setting_edit *items;
    size_t count;
    bool replace_all; /* the layer starts empty */
};

enum edit_verdict { EDIT_MADE, EDIT_INVALID, EDIT_NEEDS_RESTART };

/* Works out what the scope's layer becomes, in the arena. Each value is checked by itself. */
enum edit_verdict scope_edit(const struct setting_scope *scope, struct setting_edits edits,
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

struct setting_report {
    struct setting_source in_force;                     /* its value may be null */
    struct setting_source sources[SETTING_MAX_SOURCES]; /* Kafka's synonyms, strongest first */
    size_t source_count;
    enum setting_kind kind;
    bool read_only;
    bool is_secret;  /* and so has no value */
    const char *doc; /* may be NULL */
};

size_t scope_setting_count(const struct setting_scope *scope);

/* Gives each of the scope's settings in turn, from a cursor of 0. Text is static or in the arena.
 */
MUST_CHECK bool scope_report(const struct setting_scope *scope, size_t *cursor, struct arena *arena,
                             struct setting_report *report);
