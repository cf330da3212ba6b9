/*
 * A librdkafka handle that has reached its cluster. `topics`, `groups`, `produce`, `consume` and
 * `configs --describe` use it. The other commands use admin_client.h.
 *
 * Only the main thread calls these, and librdkafka's callbacks run on it while it polls.
 */
#pragma once

#include "client_properties.h"
#include "topic_names.h"

#include <librdkafka/rdkafka.h>

struct rdkafka_client {
    rd_kafka_t *handle;
    /* rdkafka_open_admin sets these two, which every admin call is to be given. */
    rd_kafka_queue_t *results;
    rd_kafka_AdminOptions_t *admin;
    int timeout_ms;
    bool all_down; /* every connection failed, and no metadata has been fetched since */
    void *owner;   /* for the user's callbacks, whose opaque pointer is this client */

    /* Private. */
    bool reached;
    char last_failure[512]; /* of any connection */
};

/*
 * Creates the handle, and waits until a broker answers. `client` starts as zeroes, except for its
 * owner. `conf` holds the caller's callbacks, and is consumed. Call rdkafka_close afterwards,
 * whatever the result.
 */
MUST_CHECK bool rdkafka_open(struct rdkafka_client *client, rd_kafka_type_t type,
                             rd_kafka_conf_t *conf, json_t *properties, struct error *error);
/* The same, for a command that makes only admin calls. */
MUST_CHECK bool rdkafka_open_admin(struct rdkafka_client *client,
                                   const struct common_options *options, struct error *error);
void rdkafka_close(struct rdkafka_client *client);

/*
 * Waits for the result of the admin call that was just made, which the caller then destroys.
 * Returns NULL if the call failed as a whole.
 */
rd_kafka_event_t *rdkafka_await(struct rdkafka_client *client, struct error *error);

/* The broker's own message if it gave one, or else the meaning of the code. */
const char *rdkafka_error_text(rd_kafka_resp_err_t code, const char *message);

/*
 * Fetches the brokers and one topic, or all topics if `topic` is NULL. The caller passes the result
 * to rd_kafka_metadata_destroy. Returns NULL on failure.
 */
const rd_kafka_metadata_t *rdkafka_fetch_metadata(struct rdkafka_client *client, const char *topic,
                                                  int timeout_ms, struct error *error);
/*
 * Returns a new object that maps each topic to an array of its partitions' leaders, with -1 where
 * there is none. Returns NULL on failure.
 */
json_t *rdkafka_fetch_leaders(struct rdkafka_client *client, struct error *error);
