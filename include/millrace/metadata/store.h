/*
 * The interface of the metadata store: keys and values with revisions, changed by compare-and-swap.
 * A single broker has an embedded store (SQLite), and a cluster has a shared one (etcd).
 *
 * All calls block. A shared store has three kinds of call: commits, reads (list and watch), and
 * calls about leases. Different threads may make one of each kind at the same time. An embedded
 * store takes only one call at a time.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/error.h"
#include "millrace/base/vector.h"

enum {
    STORE_ABSENT = 0, /* the revision of a key that does not exist */
    STORE_NEVER = -1, /* a revision that no key has, so a change that requires it is never made */
    /*
     * A commit returns one of these if it has no revision. After a conflict, nothing was changed.
     * After a failure, the commit may have taken effect or may yet do so.
     */
    STORE_CONFLICT = 0,
    STORE_FAILED = -1,
};

struct store_entry {
    const char *key;
    struct slice value; /* null: the key is removed */
    int64_t revision;
};

/* The result of a list or a watch. All zeroes is an empty one. */
struct store_entries {
    VECTOR(struct store_entry) all;
    int64_t revision; /* of the store, up to which they are complete */
    struct arena arena;
};

struct store_change {
    const char *key;
    struct slice value; /* null: remove the key */
    int64_t revision;   /* that the key must have now */
    int64_t lease;      /* unless 0, the key goes when this lease does */
    /* The commit requires the revision, but leaves the key as it is. */
    bool only_checks;
};

/* An error's code is EAGAIN if the store could not be reached, which waiting may cure. */
struct store {
    const char *name; /* for messages */
    bool is_shared;   /* other processes change it too */
    /* The most that one commit may have. */
    size_t max_changes;

    /* Adds the entries whose keys start with the prefix, in order, as of one revision. */
    bool (*list)(struct store *store, const char *prefix, struct store_entries *entries,
                 struct error *error);
    /* Makes all of the changes durably, or none. Returns the keys' new revision. */
    int64_t (*commit)(struct store *store, const struct store_change *changes, size_t count,
                      struct error *error);
    /*
     * Adds the changes after a revision, in order. A shared store waits briefly for one. A watch
     * may miss changes without saying so, and after a failure only a list can show what was missed.
     */
    bool (*watch)(struct store *store, int64_t revision, struct store_entries *entries,
                  struct error *error);

    /* Renews a lease. If it is 0 or has expired, it is replaced by a new one. */
    bool (*renew)(struct store *store, int64_t *lease, int64_t life_ms, struct error *error);
    /* Ends a lease at once, which removes its keys. */
    bool (*revoke)(struct store *store, int64_t lease, struct error *error);

    void (*close)(struct store *store);
};

/* Copies the key and the value. */
void store_entries_add(struct store_entries *entries, struct store_entry entry);
void store_entries_free(struct store_entries *entries);

/* The embedded store, in one file that it creates if need be. Its leases never expire. */
struct store *sqlite_store_open(const char *path, struct error *error);

struct etcd_config;

/* etcd, through its JSON gateway. It makes no connection yet. The config must outlive it. */
struct store *etcd_store_open(const struct etcd_config *config);
