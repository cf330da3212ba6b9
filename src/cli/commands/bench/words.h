/* Phrases about a result that the terminal's summary and the report share. They are not escaped. */
#pragma once

#include "bench.h"

/* All return text that lasts as long as the arena. */
#define words_format(arena, ...) ((const char *)arena_format(arena, __VA_ARGS__).data)

/* A number with commas between the thousands, and about three significant digits at least. */
const char *words_number(struct arena *arena, double number);
/* Such as "1 replica" or "3 replicas". */
const char *words_count(struct arena *arena, double count, const char *singular,
                        const char *plural);
/* The product and its version. */
const char *words_broker(struct arena *arena, const json_t *result);
/* Whether records are flushed before they are acknowledged. */
const char *words_durability(const json_t *result);
/* The generator's host. */
const char *words_host(struct arena *arena, const json_t *result);
const char *words_pause(struct arena *arena, const json_t *pause);

/* Returns a new array with a string for each reason to doubt the result's figures. */
json_t *words_warnings(const json_t *result);

/* Follows keys that have dots between them. Returns NULL if one is missing. */
json_t *json_at_path(const json_t *object, const char *path);
