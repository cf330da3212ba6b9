/* A librdkafka handle that has reached its cluster, and the questions that several tools ask. */
#pragma once

#include "tool.h"

#include <librdkafka/rdkafka.h>
#include <regex.h>

struct client {
    rd_kafka_t *handle;
    rd_kafka_queue_t *results; /* of admin calls */
    rd_kafka_AdminOptions_t *admin;
    int timeout_ms;
    bool all_down; /* every connection failed, and cluster_describe has not succeeded since */
    void *owner;   /* for callbacks, whose opaque is the client */

    /* Private. */
    bool reached;
    char trouble[512]; /* the latest failure of a connection */
};

/* Adds the user's client properties to `properties`, under librdkafka's names. */
MUST_CHECK bool client_read_properties(json_t *properties, const struct common_options *options,
                                       struct error *error);
/* Sets a property unless the user did. */
void client_default(json_t *properties, const char *name, const char *value);

/*
 * `client` starts as zeroes, but for its owner. `conf` holds the caller's callbacks, and is
 * consumed. Call client_close afterwards, whatever the result.
 */
MUST_CHECK bool client_open(struct client *client, rd_kafka_type_t type, rd_kafka_conf_t *conf,
                            json_t *properties, struct error *error);
MUST_CHECK bool client_open_admin(struct client *client, const struct common_options *options,
                                  struct error *error);
void client_close(struct client *client);

/* Waits for the result of the admin call just made. NULL if the call failed as a whole. */
rd_kafka_event_t *client_await(struct client *client, struct error *error);

/* The broker's own words if it gave any, or else the meaning of the code. */
const char *client_reason(rd_kafka_resp_err_t code, const char *message);

/*
 * A broker of Apache Kafka learns of a change a moment after it was accepted. Call this with a
 * count that starts at 0 until the change shows; it pauses, and gives up after a few seconds.
 */
bool client_pause(int *pauses);

/* The brokers and one topic, or all topics if `topic` is NULL. For rd_kafka_metadata_destroy. */
const rd_kafka_metadata_t *cluster_describe(struct client *client, const char *topic,
                                            int timeout_ms, struct error *error);
/* An object that maps each topic to its partitions' leaders, -1 where there is none. */
json_t *cluster_leaders(struct client *client, struct error *error);

#define CLUSTER_INTERNAL_TOPICS "__consumer_offsets|__transaction_state|__share_group_state"

bool cluster_topic_is_internal(const char *topic);

/* A POSIX extended expression for whole names, in which commas divide alternatives. Free it. */
char *cluster_expand_pattern(const char *pattern);
MUST_CHECK bool cluster_compile_pattern(regex_t *compiled, const char *pattern,
                                        struct error *error);
