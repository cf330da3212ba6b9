/*
 * Fetch sessions (KIP-227). A reader names only the partitions whose position has changed, and the
 * reply lists only those that have news. Unlike in Kafka, a session belongs to its connection and
 * ends with it, so only that connection's shard may call these functions.
 *
 * A partition of a session is active or idle. Every fetch looks at the active ones. A partition
 * that has had no news for a while, or for two fetches of a wide session, becomes idle: it leaves a
 * watch with its owner, and costs a fetch nothing until it changes or a request names it.
 *
 * api/fetch.h declares the functions that are also used outside this folder.
 */
#pragma once

#include "api/fetch.h"
#include "item.h"

/*
 * Applies the request to the connection's session, which it may create or close. It returns the
 * session that this fetch uses, or NULL for none. `error` is for the reply as a whole.
 */
struct fetch_session *fetch_session_open(struct request *request, const struct fetch_request *in,
                                         bool is_follower, enum kafka_error *error);

int32_t fetch_session_id(const struct fetch_session *session);
bool fetch_session_has_idle_partitions(const struct fetch_session *session);

/*
 * Lists the active partitions in the form of a request's topics, in the request's arena. Until
 * fetch_session_finish, `woken` is called whenever an idle partition changes and becomes active.
 */
struct fetch_request_topic_array fetch_session_list(struct fetch_session *session,
                                                    struct request *request,
                                                    void (*woken)(struct request *request));

/*
 * Records what the reader is about to be told. `items` must have been made from the last list, in
 * its order. If the fetch is incremental, partitions without news are removed from `out`.
 */
void fetch_session_finish(struct fetch_session *session, const struct fetch_item *items,
                          struct fetch_response *out, bool is_incremental);
