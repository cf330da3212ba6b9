/*
 * The broker's settings, checked and with every default resolved. Nothing changes them after
 * config_load, so any thread may read them. src/config/settings.c says which setting fills which
 * field, and live.h has the settings that a running broker can change.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/error.h"
#include "millrace/config/dpdk_config.h"
#include "millrace/config/overrides.h"
#include "millrace/config/security_config.h"
#include "millrace/config/topic_config.h"

enum { CONFIG_MAX_SHARDS = 1024, CONFIG_MAX_LISTENERS = 32, CONFIG_MAX_LOG_DIRS = 256 };

enum io_backend { IO_BACKEND_AUTO, IO_BACKEND_IO_URING, IO_BACKEND_EPOLL };

/* IPv6 hosts come without their brackets. */
struct listener_config {
    const char *name;            /* in capitals */
    const char *host;            /* empty: every interface */
    int port;                    /* 0: any free port */
    const char *advertised_host; /* never empty */
    int advertised_port;         /* 0: the port that was bound */
    struct listener_security_config security;
};

/* One item of max.connections.per.ip.overrides. */
struct host_limit {
    const char *host;
    int64_t max_connections;
};

struct metrics_config {
    const char *host; /* NULL: no listener */
    int port;
    bool is_default; /* the operator did not set metrics.listener */
};

/* Text that was not given is NULL. */
struct etcd_config {
    const char **endpoints; /* URLs with no path; none for a broker on its embedded store */
    size_t endpoint_count;
    const char *prefix; /* ends with a slash */
    const char *username;
    const char *password;
    const char *ca_path;
    const char *certificate_path;
    const char *key_path;
    bool restored;
};

/* Roughly the memory that each of max.producer.states takes. */
enum { PRODUCER_STATE_BYTES = 200 };

/*
 * What a shard needs outside the budgets. It decodes a request before it knows the cost, and its
 * validator holds one batch's window and a compressor's tables.
 */
enum { CONFIG_SHARD_OVERHEAD_BYTES = 20 * MIB };

struct config {
    int64_t node_id;  /* -1: not set */
    const char *rack; /* NULL: not set */

    struct etcd_config etcd;
    size_t peer_listener;             /* the index of the inter-broker listener */
    struct client_config peer_client; /* how this broker connects to the others */
    int64_t session_timeout_ms;
    int64_t shutdown_timeout_ms;
    bool auto_leader_rebalance;
    int64_t leader_rebalance_interval_seconds;
    int64_t replica_lag_max_ms;
    int64_t replica_fetch_wait_ms;
    int64_t replica_fetch_partition_bytes;
    int64_t replica_fetch_response_bytes;
    int64_t replica_socket_timeout_ms;
    int64_t leader_throttle_rate; /* as in the file; live.h has the value in force */
    int64_t follower_throttle_rate;

    /*
     * There is at least one listener and one log folder. Controller listeners are left out, and
     * paths are absolute.
     */
    struct listener_config *listeners;
    size_t listener_count;
    const char **log_dirs;
    size_t log_dir_count;
    const char *metadata_log_dir; /* the first log folder, unless set */
    int64_t log_dir_io_timeout_ms;
    int64_t log_dir_min_free_bytes; /* -1: storage works it out from the filesystem's size */

    int64_t disk_budget_bytes; /* as in the file; -1 means no budget */

    struct dpdk_config dpdk;
    struct metrics_config metrics;
    int64_t metrics_max_series;

    struct authorizer_config authorizer;
    int64_t login_timeout_ms;
    int64_t login_frame_bytes;
    int64_t login_lifetime_ms; /* 0: no limit */
    int64_t failed_login_delay_ms;

    enum io_backend io_backend;
    int64_t shard_count;
    int *shard_cpus; /* the CPU of each shard */
    int64_t memory_bytes;
    int64_t shard_overhead_bytes; /* CONFIG_SHARD_OVERHEAD_BYTES, or less if memory is short */
    int64_t cache_bytes;          /* for the whole broker */

    struct topic_config topic; /* the file's defaults for topics; see live.h */
    int64_t num_partitions;
    int64_t default_replication_factor; /* 0: not set */
    bool auto_create_topics;
    bool delete_topic_enable;
    int64_t retention_check_interval_ms;
    int64_t producer_id_expiration_ms;

    int64_t scrub_bytes_per_second; /* for the whole broker */
    int64_t scrub_interval_ms;

    bool cleaner_enable;
    int64_t cleaner_backoff_ms;
    int64_t cleaner_dedupe_buffer_bytes;  /* for the whole broker */
    int64_t cleaner_max_bytes_per_second; /* INT64_MAX: no limit */

    int64_t group_initial_rebalance_delay_ms;
    int64_t group_min_session_timeout_ms;
    int64_t group_max_session_timeout_ms;
    int64_t group_max_size;
    int64_t group_max_memory_bytes; /* for the whole broker */
    int64_t offset_metadata_max_bytes;
    int64_t offsets_retention_ms;
    int64_t offsets_retention_check_interval_ms;
    int64_t offsets_topic_partitions;
    int64_t offsets_topic_segment_bytes;

    int64_t transaction_max_timeout_ms;
    int64_t transactional_id_expiration_ms;
    int64_t transaction_max_memory_bytes;
    int64_t transaction_topic_partitions;
    int64_t transaction_topic_segment_bytes;

    int64_t socket_request_max_bytes;
    int64_t socket_send_buffer_bytes; /* -1: the kernel tunes it */
    int64_t socket_receive_buffer_bytes;
    int64_t socket_transfer_timeout_ms;
    int64_t produce_gather_us;
    int64_t connections_max_idle_ms; /* -1: no limit */
    int64_t fetch_max_bytes;
    int64_t queued_max_request_bytes;
    int64_t queued_max_reply_bytes;
    int64_t queued_max_waiting_bytes;
    int64_t message_max_decompressed_bytes;
    int64_t max_connections;
    int64_t max_connections_per_host;
    struct host_limit *host_limits;
    size_t host_limit_count;
    int64_t max_partitions;
    int64_t max_producer_states;

    /* The settings that the file, a variable or an override named, as text. Secrets are left out.
     */
    struct overrides given;
    struct arena arena; /* owns the text and the arrays above */
};

/*
 * Reads the properties file at `path`, unless that is NULL, then the KAFKA_* variables, and then
 * the "key=value" overrides. It logs warnings. One bad setting is described in `error`; several are
 * logged a line each, and `error` counts them. After a failure there is nothing to free.
 */
MUST_CHECK bool config_load(const char *path, const char *const *overrides, size_t override_count,
                            struct config *config, struct error *error);

/* The same for `millrace bench`. It accepts only `dpdk.*` keys, and resolves only those. */
MUST_CHECK bool config_load_dpdk(const char *const *overrides, size_t override_count,
                                 struct config *config, struct error *error);

void config_free(struct config *config);
