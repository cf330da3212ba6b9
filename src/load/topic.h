/* The topic under load: creating and deleting it, its leaders, and its offsets. */
#pragma once

#include "millrace/client/caller.h"
#include "millrace/load/load.h"
#include "millrace/record/builder.h"

struct leader {
    int32_t node_id;
    struct remote remote;
    VECTOR(int32_t) partitions;
};

struct topic_partition {
    size_t leader; /* an index in `leaders` */
    size_t slot;   /* its index in that leader's partitions */
    int64_t start_offset;
    int64_t end_offset;
};

struct topic {
    const struct load_plan *plan;
    struct caller *caller;
    struct slice name;
    struct remote bootstrap, controller;
    bool may_have_created;
    VECTOR(struct leader) leaders;
    VECTOR(struct topic_partition) partitions;
};

/*
 * Finds or creates the topic, and waits until every leader serves it. The offsets then span what it
 * holds in LOAD_FETCH, and are both its end otherwise.
 */
MUST_CHECK bool topic_open(struct topic *topic, struct error *error);

/* Waits until consumers can see up to each end_offset, then raises those to what they can see. */
MUST_CHECK bool topic_await_ends(struct topic *topic, struct error *error);

MUST_CHECK bool topic_new_producer(struct topic *topic, struct batch_producer *producer,
                                   struct error *error);
MUST_CHECK bool topic_delete(struct topic *topic, struct error *error);
void topic_free(struct topic *topic);

/* Asks for OFFSET_EARLIEST or OFFSET_LATEST of all the leader's partitions. */
struct list_offsets_request topic_offsets_request(const struct topic *topic,
                                                  const struct leader *leader, int64_t which,
                                                  struct arena *arena);

/* Finds the slot of a partition that a leader's reply names. Fails if it leads no such one. */
MUST_CHECK bool topic_find_slot(const struct topic *topic, const struct leader *leader,
                                int32_t partition, size_t *slot, struct error *error);
