/*
 * What compact/ offers the rest of storage. As in Kafka, the cleaner is what compacts logs. Each
 * shard has one, and only that shard may call it.
 */
#pragma once

#include "internal.h"

struct cleaner *cleaner_create(struct storage *storage);
/* Puts a log on the cleaner's list or takes it off. Call it whenever that may have changed. */
void cleaner_update(struct log *log);
/* For a stop: cancels the next look at the logs, or wakes the running pass so that it ends. */
void cleaner_stop(struct storage *storage);
bool cleaner_is_running(const struct cleaner *cleaner);
void cleaner_destroy(struct cleaner *cleaner);

/* Whether a compacted log's segment has waited for longer than max.compaction.lag.ms. */
bool cleanable_is_overdue(const struct log *log, const struct summary *summary);
