/*
 * A client's requests to coordinators: for a producer id, and about consumer groups. They hide the
 * differences between the APIs' versions.
 *
 * Each call makes one attempt through a sync_client, whose rules for threads apply. A failure that
 * may be temporary sets its `may_retry`. Results point into its arena.
 */
#pragma once

#include "millrace/client/sync_client.h"
#include "millrace/record/builder.h"

/* Gets the id and epoch of a producer that is idempotent but not transactional, from any broker. */
MUST_CHECK bool client_init_producer_id(struct sync_client *client, const struct remote *broker,
                                        struct batch_producer *producer, struct error *error);

/* Asks any broker for a group's coordinator. */
MUST_CHECK bool client_find_coordinator(struct sync_client *client, const struct remote *broker,
                                        struct slice group_id,
                                        struct find_coordinator_response_coordinator *found,
                                        struct error *error);

/* Fetches a group's committed offsets in one topic. The caller checks each partition's error. */
MUST_CHECK bool client_fetch_offsets(struct sync_client *client, const struct remote *coordinator,
                                     struct slice group_id, struct offset_fetch_request_topic topic,
                                     struct offset_fetch_response_topic_array *found,
                                     struct error *error);

/* Deletes groups that share a coordinator. A group that does not exist is no failure. */
MUST_CHECK bool client_delete_groups(struct sync_client *client, const struct remote *coordinator,
                                     struct slice *group_ids, size_t count, struct error *error);
