/*
 * The state of one config_load: the keys that were given, and the problems found so far. A step
 * that finds a problem records it and carries on, so that one start reports every bad line.
 */
#pragma once

#include "millrace/config/machine.h"
#include "millrace/config/properties.h"
#include "millrace/config/providers.h"

#include "millrace/base/vector.h"

#include <uthash.h>

#define LISTENER_PREFIX "listener.name."

enum { LOADER_MAX_KEYS = 10000 };

/* Where a key was given. A later one takes precedence. */
enum origin { ORIGIN_FILE, ORIGIN_VARIABLE, ORIGIN_OVERRIDE };

struct loader_entry {
    struct property property;
    enum origin origin;
    const char *variable; /* its name, for ORIGIN_VARIABLE */
    bool rejected;
    bool is_expanded;
    bool is_taken; /* A key that is not in the table of settings has been dealt with. */
    UT_hash_handle hh;
};

struct loader {
    const struct machine *machine;
    const char *path;
    bool reads_environment;
    struct config *config;
    struct loader_entry *entries; /* by key, in the order given */
    VECTOR(const char *) problems;
    VECTOR(const char *) unused_keys;
    struct providers providers;
    struct arena arena;
};

struct text_list {
    char **items;
    size_t count;
};

MUST_CHECK bool loader_read_file(struct loader *loader, struct error *error);
void loader_read_environment(struct loader *loader);
void loader_read_override(struct loader *loader, const char *override);
/* Replaces any earlier entry of the key. The text must last as long as the loader. */
void loader_add(struct loader *loader, struct property property, enum origin origin,
                const char *variable);

/*
 * Replaces the references to config providers in an entry's value, unless that has been done.
 * Returns false if the entry is rejected.
 */
bool loader_expand(struct loader *loader, struct loader_entry *entry);

/* Ends a load. It fails if there were problems, and otherwise logs the unused keys. */
MUST_CHECK bool loader_report(struct loader *loader, struct error *error);
void loader_free(struct loader *loader);

/* NULL if the key was not given. */
struct loader_entry *loader_find(const struct loader *loader, const char *key);

/* The key's value or else its default. NULL if it has neither, or if it was rejected. */
const char *loader_text(const struct loader *loader, const char *key);

/* Splits at commas, trims, and drops empty items. NULL is an empty list. */
struct text_list loader_split(struct loader *loader, const char *text);

/*
 * These prefix the message with the key and where it was given. A rejection fails the load, and
 * only the first one of a key is reported.
 */
void loader_reject(struct loader *loader, const char *key, const char *format, ...) PRINTF_LIKE(3);
void loader_warn(struct loader *loader, const char *key, const char *format, ...) PRINTF_LIKE(3);

/* Rejects `key` if it was given a value and `needed` was not. */
void loader_check_needs(struct loader *loader, const char *key, const char *needed);

/* Returns a copy that lasts as long as the config. */
const char *loader_keep(struct loader *loader, const char *text);
/* Returns such a copy of loader_text, or NULL if the key has no value or an empty one. */
const char *loader_keep_value(struct loader *loader, const char *key);

/*
 * For a key such as listener.name.inside.ssl.client.auth, returns the setting that follows the
 * prefix. Returns NULL unless that setting may be given for one listener.
 */
const struct setting *listener_setting_find(const char *key);

/* Whether the key starts with listener.name.NAME, where NAME is a controller's listener. */
bool loader_is_controller_key(struct loader *loader, const char *key);

/* The steps that have files of their own. */
void loader_derive_listeners(struct loader *loader);
void loader_check_unserved_key(struct loader *loader, const struct loader_entry *entry);
void loader_resolve_dpdk(struct loader *loader);
void loader_resolve_etcd(struct loader *loader);
void loader_resolve_peer_listener(struct loader *loader);
void loader_resolve_listeners(struct loader *loader);
void loader_resolve_metrics(struct loader *loader);
void loader_resolve_host_limits(struct loader *loader);
void loader_resolve_security(struct loader *loader);
void loader_resolve_folders(struct loader *loader);
void loader_resolve_shards(struct loader *loader);
void loader_resolve_memory(struct loader *loader);
/* Settles memory.bytes itself, on which the default number of shards depends. */
void loader_resolve_memory_limit(struct loader *loader);
