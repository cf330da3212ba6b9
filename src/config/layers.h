/* What live.c, edit.c and report.c share. */
#pragma once

#include "millrace/config/live.h"
#include "settings.h"

static inline enum setting_level level_of(enum setting_layer layer)
{
    return layer == LAYER_TOPIC ? LEVEL_TOPIC : LEVEL_BROKER;
}

/* Finds a setting by a client's name for it, and reads the client's value. NULL on failure. */
const struct setting *override_parse(struct override override, enum setting_level level,
                                     int64_t *value, struct error *error);

/* The layers that have the setting, from the given one down. Returns how many. */
size_t scope_sources(const struct setting_scope *scope, enum setting_layer strongest,
                     const struct setting *setting,
                     struct setting_source sources[SETTING_MAX_SOURCES]);
