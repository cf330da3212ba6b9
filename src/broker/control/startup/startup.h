/*
 * The part of start-up that deals with the metadata. It prepares the control thread's state, on the
 * thread that creates the broker and before any loop runs, so every function here may block.
 * startup.c has the order. A failed attempt is thrown away whole, and can be made again.
 */
#pragma once

#include "broker/control/internal.h"

/* identity.c */

/*
 * Loads the catalog, and works out which cluster and which node this is. It converts a store of an
 * older format, and founds a cluster in an empty one. It fails if the store, the log folders and
 * the settings do not belong together.
 */
MUST_CHECK bool identity_establish(struct control *control, struct error *error);
/* Fails if a log folder belongs to another cluster than `id`, which is zero for an empty store. */
MUST_CHECK bool identity_check_cluster(const struct broker *broker, struct uuid id,
                                       struct error *error);
/* Whether the store has any of the log folders on record for this node. */
bool identity_has_known_folder(const struct control *control);
/*
 * Marks new log folders as this broker's, and adds the changes that make the store's record of the
 * folders true. `lost` is set if a folder on record has gone or is empty.
 */
MUST_CHECK bool identity_register_folders(struct control *control, struct store_batch *batch,
                                          bool *lost, struct error *error);

/* registration.c */

/* Records this run in the store, and reserves its first block of producer ids. */
MUST_CHECK bool registration_open(struct control *control, struct error *error);
/*
 * Looks for logs with records of a leader epoch that the store does not know of. With etcd, that is
 * an error unless etcd.restored is set. Otherwise such a partition gets a new election.
 */
MUST_CHECK bool registration_check_epochs(struct control *control, const struct recovery *recovery,
                                          struct error *error);

/* restore.c */

/* For etcd.restored=true. True once the store is restored, or is known to need no restore. */
MUST_CHECK bool restore_take_part(struct broker *broker, struct error *error);
/*
 * Fails if the catalog, as just loaded, lacks changes that this broker's copy of the metadata has.
 */
MUST_CHECK bool restore_check_store(struct control *control, struct error *error);
