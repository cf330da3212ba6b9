/*
 * The leader's side of a follower's fetch. The fetch offset is the follower's acknowledgement of
 * all the records below it, so it counts towards the high watermark only if the fetch passes every
 * check here. Only the partition's shard may call these.
 */
#pragma once

#include "millrace/broker/partition.h"

/*
 * Returns an error unless this broker leads in exactly the epoch that the fetch names, and the
 * follower is one of the replicas. The partition may be NULL.
 */
enum kafka_error partition_check_follower(const struct partition *partition, int32_t follower_id,
                                          const struct fetch_request_partition *in);

/*
 * Returns whether the follower has records that the leader lacks (KIP-595). If so, `shared` is the
 * latest epoch that they may have in common, with its end in the leader's log.
 */
bool partition_follower_diverges(const struct partition *partition,
                                 const struct fetch_request_partition *in,
                                 struct epoch_end *shared);

/*
 * Returns whether another replica may fetch from this offset. Unlike a consumer, it may read below
 * the log start offset: that can lie inside a batch, so a new copy begins with a whole segment.
 */
bool partition_replica_offset_is_in_range(const struct partition *partition, int64_t offset);

/*
 * Makes the three checks above and, if the fetch passes, records the follower's position and
 * returns true. That may move the high watermark, finish appends and call the partition's watches,
 * so a watch must not call it. `run` identifies the process that sent the fetch, which the caller
 * has authenticated. The partition may be NULL.
 */
bool partition_record_follower_fetch(struct partition *partition, int32_t follower_id, int64_t run,
                                     const struct fetch_request_partition *in);

/* Returns how many bytes the follower may be sent now, which is INT64_MAX if it is unthrottled. */
int64_t partition_throttle_room(const struct partition *partition, int32_t follower_id);
/* Counts bytes sent to a throttled follower against leader.replication.throttled.rate. */
void partition_throttle_spend(const struct shard *shard, int64_t size_bytes);
