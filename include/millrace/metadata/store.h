/*
 * Where metadata is kept: keys and values with revisions, changed by compare-and-swap.
 * Calls block, so only the control thread makes them once the broker runs.
 */
#pragma once

#include "millrace/base/error.h"
#include "millrace/base/slice.h"

enum { STORE_ABSENT = 0 }; /* the revision of a key that does not exist */

struct store_entry {
    const char *key;
    struct slice value;
    int64_t revision;
};

struct store {
    /* Visits the entries whose keys start with the prefix, in order, until a visit fails. */
    bool (*list)(struct store *store, const char *prefix,
                 bool (*visit)(void *argument, const struct store_entry *entry,
                               struct error *error),
                 void *argument, struct error *error);

    /*
     * Makes all of the changes durably, or none. Each names the revision that its key must have
     * now, and a null value removes the key. Returns the keys' new revision, or 0 on failure.
     */
    int64_t (*commit)(struct store *store, const struct store_entry *changes, size_t count,
                      struct error *error);

    void (*close)(struct store *store);
};

/* The embedded store, in one file that it creates if need be. NULL on failure. */
struct store *sqlite_store_open(const char *path, struct error *error);
