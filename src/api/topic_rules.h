/* What handlers check before they propose a change to a topic. */
#pragma once

#include "millrace/broker/control.h"
#include "millrace/protocol/messages.h"
#include "repeats.h"

struct topic_changes changes_create(struct arena *arena, size_t count);

/* A creation with the broker's settings, refused if it cannot be. -1 means the default. */
struct topic_change change_for_creation(const struct config *config, struct slice name,
                                        int64_t partition_count, int64_t replication_factor);

struct topic_change change_for_offsets_topic(const struct config *config, struct arena *arena);

/* Refuses a partition's assignment to any broker but this one. */
void change_check_replicas(struct topic_change *change, struct wire_int32_array broker_ids,
                           int32_t node_id);

/* Changes repeat each other if they have the same name and id. */
enum repeat *changes_find_repeats(struct arena *arena, struct topic_changes changes);

/* Refuses those named more than once, as Kafka does, and says which they are. */
enum repeat *changes_refuse_repeats(struct arena *arena, struct topic_changes changes);
