/* Which broker a client is told to go to. The connection's shard calls it. */
#pragma once

#include "request.h"

/*
 * The partition's leader, or NO_BROKER. A broker that is surely cut off names its likely successor
 * in place of itself, since some clients go on asking the one broker that they first reached.
 */
int32_t leader_hint(const struct request *request, const struct partition_state *state);

/*
 * For a request that asks where to go. True if its connection is to be closed instead, so that the
 * client asks a broker that is not cut off. A connection's first questions are still answered,
 * since the client may know of no other broker, or none may be left.
 */
MUST_CHECK bool leader_hint_is_refused(const struct request *request);
