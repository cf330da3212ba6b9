/*
 * Kafka's three config providers, which let a value refer to text that is kept elsewhere:
 *
 *   ${env:NAME}               an environment variable
 *   ${file:PATH:KEY}          a key of a properties file
 *   ${directory:PATH:NAME}    the whole of a file in a directory
 *
 * These names need no declaration. `config.providers.NAME.class` gives a provider another name.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/error.h"

enum { PROVIDERS_MAX_REFERENCES = 1000 };

/* The state of expanding one set of properties. */
struct providers {
    /* Returns the value of another property of the set, or NULL. */
    const char *(*find_property)(const void *properties, const char *key);
    const void *properties;
    /* Whether a `${` that begins no reference is ordinary text. Otherwise it is an error. */
    bool keeps_other_text;
    size_t reference_count, provided_bytes; /* so far */
};

/*
 * Returns the value with its references replaced, in the arena, or NULL on failure. What a provider
 * gives is not expanded again. An error never quotes it. This reads files, and so blocks.
 */
const char *providers_expand(struct providers *providers, const char *value, struct arena *arena,
                             struct error *error);
