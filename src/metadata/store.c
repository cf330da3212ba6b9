/* What the implementations of the store share. */
#include "millrace/metadata/store.h"

void store_entries_add(struct store_entries *entries, struct store_entry entry)
{
    entry.key = (const char *)arena_copy(&entries->arena, slice_of_text(entry.key)).data;
    if (entry.value.data != NULL)
        entry.value = arena_copy(&entries->arena, entry.value);
    VECTOR_PUSH(&entries->all, entry);
}

void store_entries_free(struct store_entries *entries)
{
    VECTOR_FREE(&entries->all);
    arena_free(&entries->arena);
    entries->revision = 0;
}
