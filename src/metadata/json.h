/* Between the store's values and JSON, for the files that encode and decode entries. */
#pragma once

#include "millrace/metadata/entries.h"

#include <jansson.h>

/* Takes the value's reference. */
struct slice json_to_text(struct arena *arena, json_t *value);

/* A list of brokers' ids. */
json_t *json_pack_ids(const int32_t *ids, size_t count);
int32_t *json_unpack_ids(const json_t *array, struct arena *arena, size_t *count);

/* The name's place in a list that ends with NULL, or -1. */
int json_find_name(const char *const *names, const char *name);

static inline json_t *json_of_text(struct slice text)
{
    return json_loadb((const char *)text.data, text.size, 0, NULL);
}

static inline struct slice json_keep_string(struct arena *arena, const char *text)
{
    return text != NULL ? arena_copy(arena, slice_of_text(text)) : slice_of(NULL, 0);
}

static inline bool json_parse_id(const char *text, struct uuid *id)
{
    return uuid_parse(slice_of_text(text), id) && !uuid_is_zero(*id);
}
