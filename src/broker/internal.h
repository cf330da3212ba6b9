/*
 * The state that all parts of this module share. What each part offers the others is in a header of
 * its own:
 *
 *   control.h       control/      the control thread: metadata, the lease and the controller
 *   partitions.h    partition/    the replicas that a shard owns
 *   coordinators.h  coordinator/  the groups and transactions that a shard coordinates
 *   stats.h         stats/        snapshots for metrics, and consumer lag
 *   peer_client.h                 a shard's connection to another broker
 *   quota_tables.h                client quotas
 */
#pragma once

#include "broker_state.h"
#include "control.h"
#include "millrace/net/acceptor.h"
#include "shard_private.h"
