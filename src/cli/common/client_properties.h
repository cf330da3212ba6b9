/* The client properties that a user gives to a command, as a JSON object of strings. */
#pragma once

#include "tool.h"

/*
 * Adds those of --command-config, --command-property and --bootstrap-server to `properties`, under
 * librdkafka's names. They replace values that are there already.
 */
MUST_CHECK bool client_properties_read(json_t *properties, const struct common_options *options,
                                       struct error *error);

/* Sets a property unless it has a value already. */
void client_properties_default(json_t *properties, const char *name, const char *value);
