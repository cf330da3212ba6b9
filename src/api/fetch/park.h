/*
 * A cheap way for a wide fetch without a session to wait. The request frees all but its frame and
 * sleeps, and leaves a small watch on each partition with its owner. It is woken when an owner has
 * found its share of the missing bytes, and then starts over. Only the request's shard may call it.
 */
#pragma once

#include "wait.h"

/* What parking so many partitions takes. */
int64_t fetch_park_bytes(const struct fetch_wait *wait, size_t item_count);

/* Every item must have been surveyed. The caller then sleeps, and returns STEP_START_OVER. */
void fetch_park(const struct fetch_wait *wait, const struct fetch_reader *reader,
                int64_t missing_bytes);
/* Takes the watches back, for a request that has woken. */
void fetch_unpark(struct request *request);
