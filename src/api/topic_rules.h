/* What Metadata, CreateTopics and DeleteTopics check before they propose a change. */
#pragma once

#include "request.h"

/* Keeps the first refusal. */
void change_refuse(struct topic_change *change, enum kafka_error error, const char *message);

/* A creation with the broker's settings, refused if it cannot be. -1 means the default. */
struct topic_change change_for_creation(const struct config *config, struct slice name,
                                        int64_t partition_count, int64_t replication_factor);

enum repeat { REPEAT_NONE, REPEAT_FIRST, REPEAT_LATER };

/* Says of each change whether others have its name and id, and if so whether it is their first. */
enum repeat *changes_find_repeats(struct arena *arena, const struct topic_change *changes,
                                  size_t count);

/* Refuses those named more than once, as Kafka does, and says which they are. */
enum repeat *changes_refuse_repeats(struct arena *arena, struct topic_change *changes,
                                    size_t count);
