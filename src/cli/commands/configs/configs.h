/* The parts of `millrace configs`. */
#pragma once

#include "cli/common/describe_configs.h"

struct configs_options {
    struct common_options common;
    const char *type, *name, *topic, *broker, *added_file;
    text_vector added, deleted;
    bool entity_default, broker_defaults, all;

    /* These are derived from the options. `name` is then NULL for all entities of the type. */
    rd_kafka_ResourceType_t resource;
    rd_kafka_ConfigSource_t level;
    const char *noun;
};

MUST_CHECK bool configs_run_alter(const struct configs_options *options, struct error *error);
