/*
 * What the rest of the broker may ask of the control thread, which is the broker's only reader and
 * writer of the metadata store. Its state is private to control/, whose internal.h describes it.
 */
#pragma once

#include "millrace/broker/partition.h"
#include "millrace/storage/recovery.h"

struct broker;
struct control;

/* For shards. */

/*
 * Asks for a new state of the partition to be committed, as Kafka's AlterPartition does. The state
 * is copied, and replaces any earlier request for the partition. There is no reply: the control
 * thread tries until the stored revision differs from the state's, and a later image shows which
 * change won.
 */
void alter_partition_send(struct partition *partition, const struct partition_state *state);

/*
 * Whether every shard's image has everything that the store held at the first call. Poll it with a
 * ticket that starts as 0. The first call has the whole store read again. Any thread may call it.
 */
bool control_has_reloaded(struct control *control, int64_t *ticket);

/* For the control thread, or before any loop runs. Both are valid until the next publication. */
const struct image *control_image(const struct control *control);
const struct shard_map *control_shard_map(const struct control *control);
