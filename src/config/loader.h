/*
 * The state of one config_load: the keys that were given, and the problems found so far.
 * A step reports what is wrong and carries on, so that one start shows every bad line.
 */
#pragma once

#include "millrace/config/machine.h"
#include "millrace/config/properties.h"

#include "millrace/base/vector.h"

#include <uthash.h>

enum { LOADER_MAX_KEYS = 10000 };

struct loader_entry {
    struct property property; /* line 0: an override */
    bool rejected;
    bool is_taken; /* by the listener that it names */
    UT_hash_handle hh;
};

struct loader {
    const struct machine *machine;
    const char *path;
    struct config *config;
    struct loader_entry *entries; /* by key, in the order given */
    VECTOR(const char *) problems;
    VECTOR(const char *) unused_keys;
    struct arena arena;
};

struct text_list {
    char **items;
    size_t count;
};

MUST_CHECK bool loader_read_file(struct loader *loader, struct error *error);
void loader_read_override(struct loader *loader, const char *override);

/* Logs the unused keys, or fails with the problems. */
MUST_CHECK bool loader_report(struct loader *loader, struct error *error);
void loader_free(struct loader *loader);

/* NULL if the key was not given. */
struct loader_entry *loader_find(const struct loader *loader, const char *key);

/* The key's value or else its default. NULL if it has neither, or if it was rejected. */
const char *loader_text(const struct loader *loader, const char *key);

/* Splits at commas, trims, and drops empty items. NULL is an empty list. */
struct text_list loader_split(struct loader *loader, const char *text);

/* Both put the file, the line and the key first. A key is rejected once at most. */
void loader_reject(struct loader *loader, const char *key, const char *format, ...) PRINTF_LIKE(3);
void loader_warn(struct loader *loader, const char *key, const char *format, ...) PRINTF_LIKE(3);

/* Rejects a key that has a value if another has none. */
void loader_check_needs(struct loader *loader, const char *key, const char *needed);

/* A copy that lasts as long as the config. */
const char *loader_keep(struct loader *loader, const char *text);
/* The same of a key's text, or NULL if that is empty. */
const char *loader_keep_value(struct loader *loader, const char *key);

/* The setting that a key such as listener.name.inside.ssl.client.auth gives one listener, or NULL.
 */
const struct setting *listener_setting_find(const char *key);

/* Whether the text starts with the name of a controller's listener, and a dot. */
bool loader_is_controller_key(struct loader *loader, const char *text);

/* The steps that have files of their own. */
void loader_check_unserved_key(struct loader *loader, const struct property *property);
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
