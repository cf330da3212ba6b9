/* The settings of topics and brokers as JSON, from librdkafka's DescribeConfigs. */
#pragma once

#include "rdkafka_client.h"

/*
 * Returns a new object that maps each of `names` to an array of its settings, sorted by name. A
 * setting has name, value, source, sensitive, read_only and synonyms. A resource that cannot be
 * described is reported as a problem and left out. Returns NULL if a whole call fails.
 */
json_t *rdkafka_describe_configs(struct rdkafka_client *client, rd_kafka_ResourceType_t type,
                                 const json_t *names, struct error *error);

/*
 * Returns a new object of the names and values that are set at one source, even those that a source
 * of higher precedence overrides.
 */
json_t *configs_set_at_source(const json_t *settings, rd_kafka_ConfigSource_t source);
