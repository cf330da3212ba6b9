/* Brings a store's contents forward, at start-up. Calls block, and a crash in one loses nothing. */
#pragma once

#include "millrace/metadata/entries.h"

/* Reads which cluster it is: a zero id if the store is empty. A newer format is refused. */
MUST_CHECK bool store_read_cluster(struct store *store, struct cluster_entry *cluster,
                                   int64_t *revision, struct error *error);

/* Rewrites an embedded store of format 1, in one commit. Any other is left as it is. */
MUST_CHECK bool store_upgrade(struct store *store, struct error *error);

/* Founds a cluster in an empty shared store, with all that an embedded one holds. */
MUST_CHECK bool store_import(struct store *shared, struct store *embedded, struct error *error);
