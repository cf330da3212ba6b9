/* The --property settings with which `produce` reads lines and `consume` writes them. */
#pragma once

#include "tool.h"

struct style_property {
    const char *name;
    bool is_flag; /* the field is a bool if this is set, and otherwise a const char * */
    size_t field;
};

/*
 * Sets the fields of `style` from the file, if there is one, and then from the KEY=VALUE pairs.
 * `known` describes the fields, and ends with a NULL name.
 */
MUST_CHECK bool style_read(void *style, const struct style_property *known, const char *path,
                           const text_vector *pairs, struct arena *arena, struct error *error);
