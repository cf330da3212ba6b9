/* What handlers check before they propose a change to a topic. */
#pragma once

#include "millrace/broker/proposal.h"
#include "millrace/protocol/messages.h"
#include "repeats.h"

struct metadata_changes changes_create(struct arena *arena, size_t count);

/* A creation with the broker's settings, refused if it cannot be. -1 means the default. */
struct metadata_change change_for_creation(const struct shard *shard, struct slice name,
                                           int64_t partition_count, int64_t replication_factor);

struct metadata_change change_for_internal_topic(const struct shard *shard, struct slice name,
                                                 struct arena *arena);

/* Has room for the replicas that a client assigns to `count` partitions, from `first` on. */
struct placement placement_for_assignments(struct arena *arena, int32_t first, size_t count,
                                           size_t factor);
/* Fills in the replicas of one partition, counted from `first`, or refuses the change. */
void change_assign(struct metadata_change *change, const struct placement *placement,
                   const struct roster *roster, size_t number, struct wire_int32_array broker_ids);

/* How many replicas a partition has, or will have once it has been moved. Takes NULL too. */
int32_t replica_count_of(const struct partition_state *state);

/* A change for one partition, refused if there is none such. */
struct metadata_change change_for_partition(const struct image *image, struct slice topic,
                                            int32_t partition);

/* Changes repeat each other if they have the same name, id and partition. */
enum repeat *changes_find_repeats(struct arena *arena, struct metadata_changes changes);

/* Refuses those named more than once, as Kafka does, and says which they are. */
enum repeat *changes_refuse_repeats(struct arena *arena, struct metadata_changes changes);
