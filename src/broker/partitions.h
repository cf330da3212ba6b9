/*
 * What partition/ offers the rest of the broker, beyond millrace/broker/partition.h. Only the shard
 * that owns the partitions may call these.
 */
#pragma once

#include "millrace/broker/partition.h"

/* A limit on the rate of replication, which all shards share. It is in debt until this time. */
struct replication_throttle {
    atomic_llong paid_until_ns;
};

/*
 * Opens this broker's replica, which then leads or follows as the partition's state says. At
 * start-up, `found` is what recovery found. It is NULL for a replica that is assigned later.
 */
struct partition *partition_open(struct shard *shard, const struct topic *topic, int32_t index,
                                 const struct recovered_log *found);
/* Applies the partition's state from a new image and, if asked, the topic's settings too. */
void partition_update(struct partition *partition, const struct topic *topic, bool reconfigure);
/*
 * Fails its waiting appends, ends its watches and deletes its log. The caller must not use the
 * partition again. Set `may_return` for a replica that is reassigned, since it may be moved back.
 */
void partition_remove(struct partition *partition, struct log_removal *removal, bool may_return);

/* The coordinator of a partition of an internal topic that this broker leads, or else NULL. */
struct coordinator *partition_coordinator(const struct partition *partition);
void partition_set_coordinator(struct partition *partition, struct coordinator *coordinator);

/* The log start offset at the time that the replica was opened. */
int64_t partition_opening_start_offset(const struct partition *partition);
/* Call it when a group's committed offset has changed, since retention may be waiting for it. */
void partition_update_protection(struct partition *partition);

/* These list the shard's partitions in the order of their opening, and return NULL at the end. */
struct partition *partitions_first(const struct shard *shard);
struct partition *partitions_next(const struct partition *partition);
int64_t partitions_count(const struct shard *shard);

struct shard_partitions *partitions_create(struct shard *shard);
/* Call it when the shard has a new image in which the brokers have changed. */
void partitions_take_roster(struct shard *shard);
/* Resumes the appends and the fetchers that were waiting for room in the storage. */
void partitions_take_room(struct shard *shard);
/*
 * A step of a clean stop, once no request is left. Each leader asks that the replicas which lack
 * records that it has acknowledged are not elected in its place.
 */
void partitions_prepare_to_stop(struct shard *shard);
/* For a shard that is quiescing: every partition stops leading or following. */
void partitions_end_roles(struct shard *shard);
/* After that, call this until it returns true, which means that no fetcher or repair is left. */
bool partitions_stop(struct shard *shard);
/* The shard's storage, which owns the logs, must have been destroyed. */
void partitions_destroy(struct shard *shard);
