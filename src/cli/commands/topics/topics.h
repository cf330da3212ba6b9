/* The parts of `millrace topics`. */
#pragma once

#include "cli/common/rdkafka_client.h"

enum topics_action {
    TOPICS_LIST = 1,
    TOPICS_DESCRIBE = 2,
    TOPICS_CREATE = 4,
    TOPICS_ALTER = 8,
    TOPICS_DELETE = 16,
};

struct topics_options {
    struct common_options common;
    const char *topic, *assignment;
    struct optional_number partitions, replication_factor;
    text_vector settings;
    bool if_exists, if_not_exists, exclude_internal;
    bool with_overrides, unavailable, under_replicated, under_min_isr, at_min_isr;
};

/* `names` are those of the chosen topics, sorted. */
MUST_CHECK bool topics_run_describe(struct rdkafka_client *client,
                                    const struct topics_options *options, const json_t *names,
                                    struct error *error);
MUST_CHECK bool topics_run_create(struct rdkafka_client *client,
                                  const struct topics_options *options, struct error *error);
MUST_CHECK bool topics_run_alter(struct rdkafka_client *client,
                                 const struct topics_options *options, const json_t *names,
                                 struct error *error);
MUST_CHECK bool topics_run_delete(struct rdkafka_client *client,
                                  const struct topics_options *options, const json_t *names,
                                  struct error *error);

/* Turns "1:2,2:3" into [[1, 2], [2, 3]]. NULL gives an empty array, and bad text NULL. */
json_t *topics_parse_assignment(const char *text, struct error *error);
