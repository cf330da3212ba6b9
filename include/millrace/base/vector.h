/* A growable array. All zeroes is an empty one. Growth moves the items. */
#pragma once

#include "millrace/base/memory.h"

#include <string.h>

#define VECTOR(type)     \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

#define VECTOR_ITEM_SIZE(vector) sizeof(typeof(*(vector)->items))

/* Makes room for `extra` more items, and evaluates to the array. */
#define VECTOR_RESERVE(vector, extra)                                       \
    ((vector)->items = vector_reserve((vector)->items, &(vector)->capacity, \
                                      (vector)->count + (extra), VECTOR_ITEM_SIZE(vector)))

#define VECTOR_PUSH(vector, ...)                                                  \
    (VECTOR_RESERVE(vector, 1), (vector)->items[(vector)->count] = (__VA_ARGS__), \
     (void)(vector)->count++)

#define VECTOR_LAST(vector) ((vector)->items[(vector)->count - 1])

/* Declares `item`, a pointer to each item in turn. */
#define VECTOR_EACH(item, vector)            \
    for (__auto_type item = (vector)->items; \
         item != NULL && item < (vector)->items + (vector)->count; item++)

#define VECTOR_DROP_FIRST(vector, dropped) \
    vector_drop_first((vector)->items, &(vector)->count, dropped, VECTOR_ITEM_SIZE(vector))

#define VECTOR_FREE(vector) \
    ((void)free((vector)->items), (void)memset(vector, 0, sizeof(*(vector))))

static inline void *vector_reserve(void *items, size_t *capacity, size_t count, size_t item_size)
{
    if (items != NULL && count <= *capacity)
        return items;
    *capacity = MAX(MAX(count, 1U), *capacity * 2);
    return memory_resize(items, *capacity * item_size);
}

static inline void vector_drop_first(void *items, size_t *count, size_t dropped, size_t item_size)
{
    CHECK(dropped <= *count);
    *count -= dropped;
    if (*count > 0)
        memmove(items, (char *)items + dropped * item_size, *count * item_size);
}

/*
 * Binary search: the first index `i` in [0, count) at which `condition` holds, or count.
 * Once true, the condition must stay true for every later index.
 */
#define FIRST_WHERE(i, count, condition)          \
    ({                                            \
        size_t low_ = 0, high_ = (count);         \
        while (low_ < high_) {                    \
            size_t i = low_ + (high_ - low_) / 2; \
            if (condition)                        \
                high_ = i;                        \
            else                                  \
                low_ = i + 1;                     \
        }                                         \
        low_;                                     \
    })
