/* Finds what a request names more than once. */
#pragma once

#include "millrace/base/arena.h"

enum repeat { REPEAT_NONE, REPEAT_FIRST, REPEAT_LATER };

/* Says of each item whether others compare equal to it, and if so whether it is their first. */
#define REPEATS_FIND(arena, array, compare) \
    repeats_find(arena, (array)->items, (array)->count, sizeof(*(array)->items), compare)

enum repeat *repeats_find(struct arena *arena, const void *items, size_t count, size_t item_size,
                          int (*compare)(const void *, const void *));

/* For items that start with a slice. */
int repeats_compare_names(const void *a, const void *b);
