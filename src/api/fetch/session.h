/*
 * Fetch sessions (KIP-227): a reader names only the partitions that it has moved in, and hears only
 * of those that have changed. A session belongs to its connection.
 *
 * A partition in which nothing has happened for a while falls asleep: it leaves a watch with its
 * owner, and costs a fetch nothing until that wakes it.
 */
#pragma once

#include "survey.h"

struct fetch_session;

/*
 * Applies the request to the connection's session, which it may create or close. Returns the
 * session in force, or NULL; `error` is for the reply as a whole.
 */
struct fetch_session *fetch_session_open(struct request *request, const struct fetch_request *in,
                                         bool is_follower, enum kafka_error *error);
/* Takes NULL too. */
void fetch_session_close(struct fetch_session *session);

int32_t fetch_session_id(const struct fetch_session *session);
size_t fetch_session_awake_count(const struct fetch_session *session);
bool fetch_session_has_sleepers(const struct fetch_session *session);

/*
 * Lists the partitions that are awake, as a request would. `stirred` is called if another wakes
 * before the reply is made.
 */
struct fetch_request_topic_array fetch_session_list(struct fetch_session *session,
                                                    struct request *request,
                                                    void (*stirred)(struct request *request));

/* Takes the items that were made from the last list, and leaves in the reply only what is news. */
void fetch_session_finish(struct fetch_session *session, const struct fetch_item *items,
                          struct fetch_response *out, bool is_incremental);
