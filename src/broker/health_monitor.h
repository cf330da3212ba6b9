/* What the broker's own threads tell the health monitor, and ask of it. health.c describes it. */
#pragma once

#include "millrace/broker/health.h"

struct broker;
struct health_monitor;

/* For start-up and destruction, while no loop runs. */
struct health_monitor *health_create(struct broker *broker);
void health_destroy(struct health_monitor *health);
/* Starts the shard's periodic check of its disks, which is also its heartbeat. */
void health_watch_shard(struct shard *shard);
/* Starts the control thread's review of those checks. A broker outside a cluster has none. */
void health_start(struct broker *broker);

/*
 * For a shard that has seen a sign that other brokers have taken over its partitions. It is ignored
 * while this broker has a lease.
 */
void health_note_cut_off(const struct shard *shard, enum cut_off sign);

/* For the control thread: says why the store does not work, or with NULL that it does. */
void health_set_store_problem(struct broker *broker, const char *problem);

/* For any thread. */
bool health_has_store_problem(const struct broker *broker);
bool health_has_stuck_shard(const struct broker *broker);
bool broker_has_hung_disk(const struct broker *broker);
/*
 * The condition that this broker's leased key is to announce. It stays bad for a probation period
 * after the disks have recovered.
 */
enum disk_condition health_announced_condition(const struct broker *broker);
