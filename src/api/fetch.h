/*
 * What the Fetch handler in fetch/ offers to the request runner and to a connection's state. Only
 * the connection's shard may call these.
 */
#pragma once

#include <stddef.h>

struct fetch_session;
struct request;

/* Frees a session and takes its watches back from the partitions' owners. It accepts NULL. */
void fetch_session_close(struct fetch_session *session);

/* The number of partitions that the session's next fetch must look at, even if it names none. */
size_t fetch_session_active_count(const struct fetch_session *session);

/*
 * For a suspended fetch whose sleep has ended. Takes its watches back from the partitions' owners
 * and releases their memory, so that the request can start over.
 */
void fetch_end_suspension(struct request *request);
