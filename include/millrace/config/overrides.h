/* Settings as text, by name: a topic's own, those changed on a running broker, or the file's. */
#pragma once

#include "millrace/base/slice.h"

struct override {
    struct slice name;
    struct slice value;
};

/* Borrowed. No name occurs twice. All zeroes is none. */
struct overrides {
    struct override *items;
    size_t count;
};

/* The null slice if there is none. */
struct slice overrides_find(struct overrides overrides, const char *name);

/* Copies them, text and all, into aligned memory of the size that the first gives. */
size_t overrides_size(struct overrides overrides);
struct overrides overrides_copy(void *memory, struct overrides overrides);
