/*
 * A cheaper way to wait, for a fetch of many partitions without a session when memory for waiting
 * requests is short. The request frees everything but its frame and sleeps, leaving a small watch
 * on each partition with its owner. When one owner has found its share of the missing bytes, or the
 * sleep ends, the request starts over from its frame. Only the request's shard may call these.
 */
#pragma once

#include "wait.h"

/* The memory that the watches of a suspended fetch of so many partitions take. */
int64_t fetch_suspension_bytes(const struct fetch_wait *wait, size_t item_count);

/*
 * Leaves the watches with the owners. The wait must be over, so that every item has a status. The
 * caller then calls request_sleep, and returns STEP_START_OVER.
 */
void fetch_suspend(const struct fetch_wait *wait, const struct fetch_reader *reader,
                   int64_t missing_bytes);
