/*
 * Builds and validates changes to topics, on the request's shard, before they are proposed. A
 * change that is refused has its `error` set. It stays in the proposal, where the control thread
 * skips it.
 */
#pragma once

#include "millrace/broker/proposal.h"
#include "millrace/protocol/messages.h"
#include "repeats.h"

/* Allocates so many zeroed changes. */
struct metadata_changes changes_create(struct arena *arena, size_t count);

/*
 * A change that creates a client's topic, refused if its name or a count is invalid. For either
 * count, -1 means the broker's default.
 */
struct metadata_change change_for_creation(const struct shard *shard, struct slice name,
                                           int64_t partition_count, int64_t replication_factor);

/*
 * A change that creates __consumer_offsets or __transaction_state. Unlike in Kafka, it does not
 * fail when there are fewer brokers than its replication factor. It gains replicas as brokers join.
 */
struct metadata_change change_for_internal_topic(const struct shard *shard, struct slice name,
                                                 struct arena *arena);

/*
 * Allocates a placement for the replicas that a client assigns to `count` partitions from `first`
 * on.
 */
struct placement placement_for_assignments(struct arena *arena, int32_t first, size_t count,
                                           size_t factor);
/* Fills in the replicas of one partition, counted from `first`, or refuses the change. */
void change_assign(struct metadata_change *change, const struct placement *placement,
                   const struct roster *roster, size_t number, struct wire_int32_array broker_ids);

/* The number of replicas that a partition will have once any reassignment has ended. 0 for NULL. */
int32_t replica_count_of(const struct partition_state *state);

/* A change for one partition, refused if the partition does not exist. */
struct metadata_change change_for_partition(const struct image *image, struct slice topic,
                                            int32_t partition);

/* Finds the changes that have the same name, id and partition as another. */
enum repeat *changes_find_repeats(struct arena *arena, struct metadata_changes changes);

/* The same, but also refuses every such change with INVALID_REQUEST, as Kafka does. */
enum repeat *changes_refuse_repeats(struct arena *arena, struct metadata_changes changes);
