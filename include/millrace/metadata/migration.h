/*
 * Converts a store that an earlier release wrote, and moves a single broker's metadata into etcd.
 * These run at start-up and block. A crash in one loses nothing, and the next start does it again.
 * Each logs what it has done.
 */
#pragma once

#include "millrace/metadata/entries.h"

/* Reads which cluster it is: a zero id if the store is empty. A newer format is refused. */
MUST_CHECK bool store_read_cluster(struct store *store, struct cluster_entry *cluster,
                                   int64_t *revision, struct error *error);

/* Rewrites an embedded store of format 1, in one commit. Any other is left as it is. */
MUST_CHECK bool store_upgrade(struct store *store, struct error *error);

/*
 * Copies a single broker's metadata from SQLite (`embedded`) into etcd (`shared`), which makes it
 * the first broker of a cluster. It fails if etcd already holds a different cluster.
 */
MUST_CHECK bool store_import(struct store *shared, struct store *embedded, struct error *error);
