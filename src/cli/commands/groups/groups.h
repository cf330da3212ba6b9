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

/*
 * Returns rows of {group, state}, sorted. Here and in groups_fetch_rows, a group's name may not be
 * UTF-8, so pass it through output_name before printing it.
 */
json_t *groups_list_rows(struct rdkafka_client *client, struct error *error);

/*
 * Rows of {group, coordinator, assignment_strategy, state, members}, sorted, for the names that are
 * the keys of `names`. A group that cannot be described is reported and left out.
 */
json_t *groups_fetch_rows(struct rdkafka_client *client, json_t *names, struct error *error);

/*
 * Adds each TOPIC or TOPIC:0,1,2 to the set. Fails if one is not in `leaders`, which comes from
 * rdkafka_fetch_leaders.
 */
MUST_CHECK bool partitions_add_named(json_t *set, const text_vector *named, const json_t *leaders,
                                     struct error *error);
MUST_CHECK bool partitions_check(const json_t *leaders, const char *topic, int64_t partition,
                                 struct error *error);

/* Returns the set of partitions in which a group has committed, each with its current_offset. */
json_t *partitions_committed(struct rdkafka_client *client, const char *group, struct error *error);

/*
 * Looks up an offset for each row, and stores it under `key`. `time_ms` is a timestamp,
 * RD_KAFKA_OFFSET_BEGINNING or RD_KAFKA_OFFSET_END. The offset is null if no record is that recent,
 * or if the partition has no leader.
 */
MUST_CHECK bool partitions_look_up(struct rdkafka_client *client, const json_t *leaders,
                                   json_t *rows, int64_t time_ms, const char *key,
                                   struct error *error);

/* Turns rows into librdkafka's list. Each offset is taken from `key`, unless that is NULL. */
rd_kafka_topic_partition_list_t *partitions_to_list(const json_t *rows, const char *key);

/* Waits for an admin call on one group's offsets. Returns a copy of its partitions, or NULL. */
typedef const rd_kafka_group_result_t **group_result_reader(const rd_kafka_event_t *event,
                                                            size_t *count);
rd_kafka_topic_partition_list_t *partitions_await(struct rdkafka_client *client,
                                                  group_result_reader *read, struct error *error);

/*
 * Reads the CSV that --export writes into rows of {group, topic, partition, new_offset}. A row may
 * lack the group.
 */
json_t *plan_read(const char *path, struct error *error);
void plan_print(const json_t *rows, bool with_group);

/* Parses a time such as 2024-05-01T12:00:00.000. It is in UTC unless a zone follows. */
MUST_CHECK bool time_parse_datetime(const char *text, int64_t *time_ms, struct error *error);
/* Parses a duration in ISO 8601's form PnDTnHnMnS. */
MUST_CHECK bool time_parse_duration(const char *text, int64_t *duration_ms, struct error *error);
