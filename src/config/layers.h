/* What live.c, edit.c and report.c share about the layers of settings. */
#pragma once

#include "millrace/config/live.h"
#include "settings.h"

static inline enum setting_level level_of(enum setting_layer layer)
{
    return layer == LAYER_TOPIC ? LEVEL_TOPIC : LEVEL_BROKER;
}

/*
 * Finds the setting that an override names at the given level, and parses its value. Returns NULL
 * if either is invalid.
 */
const struct setting *override_parse(struct override override, enum setting_level level,
                                     int64_t *value, struct error *error);

/*
 * Lists every value that the setting and its synonyms have from the layer `strongest` down, in
 * order of precedence. Returns how many there are.
 */
size_t scope_sources(const struct setting_scope *scope, enum setting_layer strongest,
                     const struct setting *setting,
                     struct setting_source sources[SETTING_MAX_SOURCES]);
