/*
 * What the rest of the broker may ask of the control thread, which is the broker's only reader and
 * writer of the metadata store. Its state is private to control/, whose internal.h describes it.
 */
#pragma once

#include "millrace/broker/partition.h"
#include "millrace/storage/recovery.h"

struct broker;
struct control;

/* ---- For shards ---- */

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

/* ---- For start-up, in this order, before any loop runs. These may block. ---- */

typedef VECTOR(struct recovered_log) recovered_log_vector;

struct control *control_create(struct broker *broker);
/*
 * Checks that the store, the log folders and the settings belong together, makes the first image,
 * and records this run in the store. It fills in the ids, the identity and the secret of the
 * broker's node.
 */
MUST_CHECK bool control_register(struct control *control, struct error *error);
/* Adds every log of which this broker may have files, those of deleted topics included. */
void control_list_logs(const struct control *control, recovered_log_vector *logs);
/* These two are callbacks of a `struct recovery` whose argument is the control. */
MUST_CHECK bool control_report_loss(void *control, const struct recovered_log *log,
                                    struct error *error);
void control_assign_shards(void *control, const struct recovery *recovery);
/* Compares the recovered logs with the metadata, and refuses a store that is behind them. */
MUST_CHECK bool control_finish_recovery(struct control *control, const struct recovery *recovery,
                                        struct error *error);
/* Schedules the control thread's first work. The shards must exist by now. */
void control_start(struct control *control);

/* After the loops have stopped, or after a failure at any point of start-up. */
void control_destroy(struct control *control);

/* ---- For code that runs on the control thread, or at start-up ---- */

/* Both are valid until the control thread next returns to its loop. */
const struct image *control_image(const struct control *control);
const struct shard_map *control_shard_map(const struct control *control);

/* Has the control thread look for work at the end of this turn. */
void control_wake(struct control *control);
/* Whether control_quiesce has been called, after which nothing may start a broadcast. */
bool control_is_quiescing(const struct control *control);

/*
 * The control thread's steps of a stop, in order. Each calls stop_next_step when it is over, which
 * may be before it returns. control/shutdown.c describes them.
 */
void control_hand_over(struct control *control);
void control_await_alter_partitions(struct control *control);
void control_quiesce(struct control *control);
/* `is_clean` says that every log has been flushed. */
void control_deregister(struct control *control, bool is_clean);
