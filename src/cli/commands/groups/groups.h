/* The parts of `millrace groups`. */
#pragma once

#include "cli/common/partitions.h"
#include "cli/common/rdkafka_client.h"

struct groups_options {
    struct common_options common;
    text_vector groups, topics;
    const char *state; /* "" if it has no value */
    bool all_groups, all_topics, members, offsets, verbose, dry_run, execute, export;

    bool to_earliest, to_latest, to_current;
    struct optional_number to_offset, shift_by;
    const char *to_datetime, *by_duration, *from_file;
    int64_t time_ms; /* what --to-datetime or --by-duration comes to */
};

/* `groups` is what groups_fetch_rows returned. */
MUST_CHECK bool groups_run_describe(struct rdkafka_client *client,
                                    const struct groups_options *options, json_t *groups,
                                    struct error *error);
MUST_CHECK bool groups_run_reset(struct rdkafka_client *client,
                                 const struct groups_options *options, json_t *groups,
                                 struct error *error);
/* The groups are the keys of `names`. */
MUST_CHECK bool groups_run_delete(struct rdkafka_client *client,
                                  const struct groups_options *options, json_t *names,
                                  struct error *error);
MUST_CHECK bool groups_run_delete_offsets(struct rdkafka_client *client,
                                          const struct groups_options *options,
                                          struct error *error);

/* Rows of {group, state}, sorted. Here and in groups_fetch_rows a name is raw: see output_name. */
json_t *groups_list_rows(struct rdkafka_client *client, struct error *error);

/*
 * Rows of {group, coordinator, assignment_strategy, state, members}, sorted, for the names that are
 * the keys of `names`. A group that cannot be described is reported and left out.
 */
json_t *groups_fetch_rows(struct rdkafka_client *client, json_t *names, struct error *error);

/* Adds each TOPIC or TOPIC:0,1,2. `leaders` is from cluster_leaders, and all must be in it. */
MUST_CHECK bool partitions_add_named(json_t *set, const text_vector *named, const json_t *leaders,
                                     struct error *error);
MUST_CHECK bool partitions_check(const json_t *leaders, const char *topic, int64_t partition,
                                 struct error *error);

/* The set of a group's commits, each with its current_offset. */
json_t *partitions_committed(struct rdkafka_client *client, const char *group, struct error *error);

/*
 * Sets `key` in each row to the first offset at or after a time, or RD_KAFKA_OFFSET_BEGINNING or
 * _END. It is null if there is none, or the partition has no leader.
 */
MUST_CHECK bool partitions_look_up(struct rdkafka_client *client, const json_t *leaders,
                                   json_t *rows, int64_t time_ms, const char *key,
                                   struct error *error);

/* With the offset under `key`, unless that is NULL. */
rd_kafka_topic_partition_list_t *partitions_to_list(const json_t *rows, const char *key);

/* Waits for an admin call on one group's offsets. Returns a copy of its partitions, or NULL. */
typedef const rd_kafka_group_result_t **group_result_reader(const rd_kafka_event_t *event,
                                                            size_t *count);
rd_kafka_topic_partition_list_t *partitions_await(struct rdkafka_client *client,
                                                  group_result_reader *read, struct error *error);

/* Rows of {group, topic, partition, new_offset}, as --export writes them. `group` may be missing.
 */
json_t *plan_read(const char *path, struct error *error);
void plan_print(const json_t *rows, bool with_group);

/* 2024-05-01T12:00:00.000, with Z or an offset from UTC, or else in UTC. */
MUST_CHECK bool time_parse_datetime(const char *text, int64_t *time_ms, struct error *error);
/* ISO 8601's PnDTnHnMnS. */
MUST_CHECK bool time_parse_duration(const char *text, int64_t *duration_ms, struct error *error);
