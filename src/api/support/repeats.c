/*
 * Sorts pointers to the items, so that equal items become neighbours and the request keeps its
 * order.
 */
#include "repeats.h"

#include "millrace/base/memory.h"
#include "millrace/base/progress.h"

struct item_order {
    int (*compare)(const void *, const void *);
};

int repeats_compare_names(const void *a, const void *b)
{
    return slice_compare(*(const struct slice *)a, *(const struct slice *)b);
}

/* Equal items are ordered by their position, so the first in the request comes first. */
static int compare_pointers(const void *left, const void *right, void *order)
{
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    int result = ((const struct item_order *)order)->compare(a, b);

    progress_report_item();
    return result ? result : (a > b) - (a < b);
}

enum repeat *repeats_find(struct arena *arena, const void *items, size_t count, size_t item_size,
                          int (*compare)(const void *, const void *))
{
    const char **sorted = NEW_ARRAY(const char *, count), *first = items;
    enum repeat *repeats = ARENA_NEW(arena, enum repeat, count);

    for (size_t i = 0; i < count; i++)
        sorted[i] = first + i * item_size;
    qsort_r(sorted, count, sizeof(const char *), compare_pointers,
            &(struct item_order){.compare = compare});
    for (size_t i = 1; i < count; i++) {
        enum repeat *earlier = &repeats[(size_t)(sorted[i - 1] - first) / item_size];

        progress_report_item();
        if (compare(sorted[i - 1], sorted[i]) != 0)
            continue;
        repeats[(size_t)(sorted[i] - first) / item_size] = REPEAT_LATER;
        if (*earlier == REPEAT_NONE)
            *earlier = REPEAT_FIRST;
    }
    free(sorted);
    return repeats;
}
