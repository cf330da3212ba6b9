/* The settings of topics and brokers, as DescribeConfigs gives them. */
#pragma once

#include "client.h"

/*
 * Maps each of `names` to its settings, sorted: objects with name, value, source, sensitive,
 * read_only and synonyms. A resource that cannot be described is reported and left out.
 */
json_t *resources_describe(struct client *client, rd_kafka_ResourceType_t type, const json_t *names,
                           struct error *error);

/* Maps names to values for what is set at one level, even if a higher one hides it. */
json_t *resources_set_at(const json_t *settings, rd_kafka_ConfigSource_t source);
