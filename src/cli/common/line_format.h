/* The --property settings with which `produce` reads lines and `consume` writes them. */
#pragma once

#include "tool.h"

struct style_property {
    const char *name;
    bool is_flag; /* the field is a bool, or else a const char * */
    size_t field;
};

/* Fills in `style` from the file, if any, and then the pairs. `known` ends with a NULL name. */
MUST_CHECK bool style_read(void *style, const struct style_property *known, const char *path,
                           const text_vector *pairs, struct arena *arena, struct error *error);
