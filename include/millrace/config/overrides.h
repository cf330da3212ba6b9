/*
 * A list of settings as text, by name. It may be a topic's own, a broker's dynamic ones, or the
 * file's.
 */
#pragma once

#include "millrace/base/slice.h"

struct override {
    struct slice name;
    struct slice value;
};

/* The items and their text are borrowed. No name occurs twice. All zeroes is an empty list. */
struct overrides {
    struct override *items;
    size_t count;
};

/* Returns the setting's value, or the null slice if it is not in the list. */
struct slice overrides_find(struct overrides overrides, const char *name);

/* overrides_copy copies a list and its text into aligned memory of overrides_size bytes. */
size_t overrides_size(struct overrides overrides);
struct overrides overrides_copy(void *memory, struct overrides overrides);
