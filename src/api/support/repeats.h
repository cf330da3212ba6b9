/* Finds the items that a request names more than once, in O(n log n). Any thread may call it. */
#pragma once

#include "millrace/base/arena.h"

enum repeat {
    REPEAT_NONE,  /* no other item equals it */
    REPEAT_FIRST, /* it is the first of several equal items */
    REPEAT_LATER, /* an earlier item equals it */
};

/* Returns an `enum repeat` for each item of the array, in its order, allocated in the arena. */
#define REPEATS_FIND(arena, array, compare) \
    repeats_find(arena, (array)->items, (array)->count, sizeof(*(array)->items), compare)

enum repeat *repeats_find(struct arena *arena, const void *items, size_t count, size_t item_size,
                          int (*compare)(const void *, const void *));

/* A comparison for items whose first member is a slice, such as a name. */
int repeats_compare_names(const void *a, const void *b);
