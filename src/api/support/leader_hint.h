/*
 * Chooses the broker to which Metadata and FindCoordinator send a client. This is the leader in the
 * image, unless this broker is cut off: it has lost its lease, and has seen signs that the cluster
 * is going on without it (see broker/health.h). Only the request's shard may call these.
 */
#pragma once

#include "request.h"

/*
 * The partition's leader, or NO_BROKER. `state` may be NULL. A leader that is surely cut off names
 * its likely successor instead of itself, because some clients keep asking only the broker that
 * they first reached, and would never learn of the new leader.
 */
int32_t leader_hint(const struct request *request, const struct partition_state *state);

/*
 * Whether the request's connection should be closed instead of answered, so that the client asks a
 * broker that is not cut off. A connection's first such requests are always answered, since the
 * client may know of no other broker, or none may be left.
 */
MUST_CHECK bool leader_hint_is_refused(const struct request *request);
