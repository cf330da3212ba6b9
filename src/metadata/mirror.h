/* What making an image needs of the catalog. */
#pragma once

#include "millrace/metadata/catalog.h"

/* NULL if the entry is removed or damaged. */
const struct deleted_topic *catalog_note_deleted_topic(struct catalog *catalog,
                                                       const struct store_entry *entry);
void catalog_forget_news(struct catalog *catalog);
