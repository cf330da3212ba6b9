/*
 * A client's view of one topic: which broker leads each partition, and the requests that are about
 * the topic as a whole.
 *
 * Each call makes one attempt through a sync_client, whose rules for threads apply. A failure that
 * may be temporary sets that client's `may_retry`, so the calls fit inside sync_client_retry.
 */
#pragma once

#include "millrace/client/sync_client.h"

/* A broker that leads some of the topic's partitions. */
struct client_leader {
    int32_t node_id;
    struct remote remote;
    VECTOR(int32_t) partitions; /* in ascending order; an index in it is called a slot */
};

struct client_partition {
    size_t leader; /* an index in the topic's `leaders` */
    size_t replica_count, in_sync_count;
};

/* Set the first four fields, and zero the rest. */
struct client_topic {
    struct sync_client *client;
    struct slice name;
    const struct remote *bootstrap_servers;
    size_t bootstrap_count;

    struct remote bootstrap; /* the server that was asked for metadata last */
    remote_vector brokers;   /* set by client_topic_remember_brokers */
    size_t server_index;     /* of `bootstrap`, among the bootstrap servers and then the brokers */
    union address suspect; /* may be set to a broker that is in trouble, so that it is asked last */
    struct remote controller; /* set by client_topic_find_controller */
    /* client_topic_find_leaders sets these two. Partitions are indexed by their number. */
    VECTOR(struct client_leader) leaders;
    VECTOR(struct client_partition) partitions;
};

/*
 * Asks the bootstrap servers and the remembered brokers in turn until one answers, starting with
 * the one that answered last. On success the response has exactly one topic, whose error code has
 * not been checked. Asking never creates the topic.
 */
MUST_CHECK bool client_topic_fetch_metadata(struct client_topic *topic,
                                            struct metadata_response *metadata,
                                            struct error *error);
/* Notes the brokers whose addresses resolve, so that the topic outlives its bootstrap servers. */
void client_topic_remember_brokers(struct client_topic *topic,
                                   const struct metadata_response *metadata);
MUST_CHECK bool client_topic_find_controller(struct client_topic *topic,
                                             const struct metadata_response *metadata,
                                             struct error *error);

/* Fetches the metadata, and fails unless every partition has a leader. */
MUST_CHECK bool client_topic_find_leaders(struct client_topic *topic, struct error *error);

/* Finds the slot of a partition that a leader's reply names. Fails if another broker leads it. */
MUST_CHECK bool client_leader_find_slot(const struct client_leader *leader, int32_t partition,
                                        size_t *slot, struct error *error);

/* Builds a request for OFFSET_EARLIEST or OFFSET_LATEST of all the leader's partitions. */
struct list_offsets_request client_topic_offsets_request(const struct client_topic *topic,
                                                         const struct client_leader *leader,
                                                         int64_t which, struct arena *arena);

/*
 * Sends that request to every leader. Returns an offset for each partition, in the client's arena,
 * or NULL on failure. The offsets are clamped to a range in which sums cannot overflow.
 */
const int64_t *client_topic_list_offsets(struct client_topic *topic, int64_t which,
                                         struct error *error);

/*
 * These two go to the controller, which must have been found. It is no failure to create a topic
 * that exists, which sets `existed`, or to delete one that does not.
 */
MUST_CHECK bool client_topic_create(struct client_topic *topic, int32_t partitions,
                                    int16_t replication_factor,
                                    struct create_topics_request_config_array configs,
                                    bool *existed, struct error *error);
MUST_CHECK bool client_topic_delete(struct client_topic *topic, struct error *error);

void client_topic_free(struct client_topic *topic);
