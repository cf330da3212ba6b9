/* What builder an image needs of the catalog. */
#pragma once

#include "millrace/metadata/catalog.h"

/*
 * Updates the table of deleted topics from an entry under deleted-topics/. Returns NULL if the
 * entry has been removed or is damaged.
 */
const struct deleted_topic *catalog_note_deleted_topic(struct catalog *catalog,
                                                       const struct store_entry *entry);
/* Empties the lists of changes, and frees the entries of removed keys. */
void catalog_clear_changes(struct catalog *catalog);
