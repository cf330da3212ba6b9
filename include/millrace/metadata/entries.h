/*
 * What is kept in the store: each kind of key, and the encoding of its value. docs/disk-format.md
 * lists them. These are pure functions, for any thread.
 */
#pragma once

#include "millrace/metadata/image.h"
#include "millrace/metadata/store.h"

#define CLUSTER_KEY "cluster"
#define CONTROLLER_KEY "controller"
#define PRODUCER_IDS_KEY "producer-ids"
#define SETTINGS_KEY "settings"
#define BROKER_SETTINGS_PREFIX "settings/"
#define MEMBERS_PREFIX "nodes/"
#define PRESENCE_PREFIX "brokers/"
#define FOLDERS_PREFIX "folders/"
#define TOPICS_PREFIX "topics/"
#define DELETED_PREFIX "deleted-topics/"
#define DELETED_NAMES_PREFIX "deleted-names/"
#define PARTITIONS_PREFIX "partitions/"
#define RULES_PREFIX "rules/"

enum { METADATA_FORMAT = 2 };

struct key {
    char text[sizeof(TOPICS_PREFIX) + TOPIC_NAME_MAX_BYTES];
};

/* The result must fit in a key. */
struct key key_format(const char *format, ...) PRINTF_LIKE(1);
struct key key_of_partition(struct uuid topic_id, int32_t partition);
/* Rules that replace each other have the same key. It is a hash, and shows none of their names. */
struct key key_of_rule(const struct rule *rule);
/* The key must start with PARTITIONS_PREFIX. */
MUST_CHECK bool key_parse_partition(const char *key, struct uuid *topic_id, int32_t *partition);

static inline bool key_has_prefix(const char *key, const char *prefix)
{
    return strncmp(key, prefix, strlen(prefix)) == 0;
}

struct cluster_entry {
    int32_t version;
    struct uuid id;
    /* The only broker of an embedded store. In etcd it is NO_BROKER, except during an import. */
    int32_t node_id;
};

/* The value of the keys that expire with a broker's lease: its own, and the controller's. */
struct presence {
    int32_t id;
    int64_t run;
    int64_t lease;
    bool stopping;
    enum disk_condition disk_condition;
};

/* A deleted topic. Its entry stays until every broker has removed its files. */
struct deleted_topic {
    /* NUL-terminated too. */
    struct slice name;
    struct uuid id;
    int32_t partition_count;
    /* The brokers that have removed theirs. */
    int32_t *done_by;
    size_t done_count;
    int64_t revision;
};

bool deleted_topic_is_done_by(const struct deleted_topic *deleted, int32_t id);

/* Each returns an entry's value, in the arena. */
struct slice encode_cluster(struct arena *arena, const struct cluster_entry *cluster);
struct slice encode_presence(struct arena *arena, const struct presence *presence);
struct slice encode_member(struct arena *arena, const struct cluster_member *member);
struct slice encode_topic(struct arena *arena, const struct topic_definition *topic);
struct slice encode_deleted_topic(struct arena *arena, const struct deleted_topic *deleted);
struct slice encode_partition(struct arena *arena, const struct partition_state *state);
struct slice encode_producer_ids(struct arena *arena, int64_t next);
struct slice encode_rule(struct arena *arena, const struct rule *rule);
/* `layer` is "cluster" or "broker". */
struct slice encode_settings(struct arena *arena, const char *layer, struct overrides overrides);

/*
 * Each returns false if the value is damaged, and what it gives points into the arena. Of a cluster
 * entry in a newer format, only the version is decoded.
 */
MUST_CHECK bool decode_cluster(struct slice value, struct cluster_entry *cluster);
MUST_CHECK bool decode_presence(struct slice value, struct presence *presence);
MUST_CHECK bool decode_member(struct slice value, struct arena *arena,
                              struct cluster_member *member);
MUST_CHECK bool decode_topic(struct slice value, struct arena *arena,
                             struct topic_definition *topic);
MUST_CHECK bool decode_deleted_topic(struct slice value, struct arena *arena,
                                     struct deleted_topic *deleted);
MUST_CHECK bool decode_partition(struct slice value, struct partition_draft *draft);
MUST_CHECK bool decode_producer_ids(struct slice value, int64_t *next);
MUST_CHECK bool decode_rule(struct slice value, struct arena *arena, struct rule *rule);
MUST_CHECK bool decode_settings(struct slice value, const char *layer, struct arena *arena,
                                struct overrides *overrides);
