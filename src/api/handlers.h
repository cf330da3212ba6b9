/*
 * The APIs that this broker serves. Each has a handler in the file of its name, except for Fetch,
 * which has the folder fetch/. To add one, write its schema in src/protocol/schema/ and its
 * handler, list it here and in meson.build, and give its memory cost in support/costs.c.
 *
 * A handler's steps run on the shard of the request's connection (see support/request.h). Functions
 * whose names end in `_on_owner`, and the callbacks that they set, run on the shard that owns a
 * partition (see support/calls.h). A handler that changes metadata checks what it can against its
 * shard's image, and then proposes the change to the control thread. Any broker can do that, so no
 * request is forwarded to the controller.
 *
 * Each handler's file opens with its main differences from Kafka. docs/differences.md lists them
 * all.
 */
#pragma once

#include "api/support/request.h"

#define HANDLERS(X)                                                         \
    X(API_PRODUCE, produce)                                                 \
    X(API_FETCH, fetch)                                                     \
    X(API_LIST_OFFSETS, list_offsets)                                       \
    X(API_METADATA, metadata)                                               \
    X(API_OFFSET_COMMIT, offset_commit)                                     \
    X(API_OFFSET_FETCH, offset_fetch)                                       \
    X(API_FIND_COORDINATOR, find_coordinator)                               \
    X(API_JOIN_GROUP, join_group)                                           \
    X(API_HEARTBEAT, heartbeat)                                             \
    X(API_LEAVE_GROUP, leave_group)                                         \
    X(API_SYNC_GROUP, sync_group)                                           \
    X(API_DESCRIBE_GROUPS, describe_groups)                                 \
    X(API_LIST_GROUPS, list_groups)                                         \
    X(API_API_VERSIONS, api_versions)                                       \
    X(API_CREATE_TOPICS, create_topics)                                     \
    X(API_DELETE_TOPICS, delete_topics)                                     \
    X(API_DELETE_RECORDS, delete_records)                                   \
    X(API_INIT_PRODUCER_ID, init_producer_id)                               \
    X(API_OFFSET_FOR_LEADER_EPOCH, offset_for_leader_epoch)                 \
    X(API_DESCRIBE_CONFIGS, describe_configs)                               \
    X(API_ALTER_CONFIGS, alter_configs)                                     \
    X(API_DESCRIBE_LOG_DIRS, describe_log_dirs)                             \
    X(API_CREATE_PARTITIONS, create_partitions)                             \
    X(API_DELETE_GROUPS, delete_groups)                                     \
    X(API_ELECT_LEADERS, elect_leaders)                                     \
    X(API_INCREMENTAL_ALTER_CONFIGS, incremental_alter_configs)             \
    X(API_ALTER_PARTITION_REASSIGNMENTS, alter_partition_reassignments)     \
    X(API_LIST_PARTITION_REASSIGNMENTS, list_partition_reassignments)       \
    X(API_OFFSET_DELETE, offset_delete)                                     \
    X(API_DESCRIBE_CLUSTER, describe_cluster)                               \
    X(API_UNREGISTER_BROKER, unregister_broker)                             \
    X(API_SASL_HANDSHAKE, sasl_handshake)                                   \
    X(API_DESCRIBE_ACLS, describe_acls)                                     \
    X(API_CREATE_ACLS, create_acls)                                         \
    X(API_DELETE_ACLS, delete_acls)                                         \
    X(API_SASL_AUTHENTICATE, sasl_authenticate)                             \
    X(API_DESCRIBE_CLIENT_QUOTAS, describe_client_quotas)                   \
    X(API_ALTER_CLIENT_QUOTAS, alter_client_quotas)                         \
    X(API_DESCRIBE_USER_SCRAM_CREDENTIALS, describe_user_scram_credentials) \
    X(API_ALTER_USER_SCRAM_CREDENTIALS, alter_user_scram_credentials)       \
    X(API_ADD_PARTITIONS_TO_TXN, add_partitions_to_txn)                     \
    X(API_ADD_OFFSETS_TO_TXN, add_offsets_to_txn)                           \
    X(API_END_TXN, end_txn)                                                 \
    X(API_WRITE_TXN_MARKERS, write_txn_markers)                             \
    X(API_TXN_OFFSET_COMMIT, txn_offset_commit)                             \
    X(API_DESCRIBE_PRODUCERS, describe_producers)                           \
    X(API_DESCRIBE_TRANSACTIONS, describe_transactions)                     \
    X(API_LIST_TRANSACTIONS, list_transactions)                             \
    X(API_RUN_TXN_RPCS, run_txn_rpcs)                                       \
    X(API_DECOMMISSION_BROKER, decommission_broker)                         \
    X(API_LIST_COMMITS, list_commits)                                       \
    X(API_DESCRIBE_ACTIVITY, describe_activity)

#define DECLARE_HANDLER(key, name) extern const struct handler name##_handler;
HANDLERS(DECLARE_HANDLER)

/* For the frames that follow SaslHandshake version 0, which are SASL tokens with no header. */
extern const struct handler bare_token_handler;
