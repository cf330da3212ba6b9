#include "settings.h"

#define FIELD(member) \
    .offset = offsetof(struct config, member), .size = sizeof(((struct config *)NULL)->member)
#define INTEGER(in_unit, low, high) \
    .type = SETTING_INTEGER, .unit = (in_unit), .min = (low), .max = (high)
#define WORDS(...)                   \
    .choices = (const char *const[]) \
    {                                \
        __VA_ARGS__, NULL            \
    }
#define CHOICE(...) .type = SETTING_CHOICE, WORDS(__VA_ARGS__)
#define FLAGS(...) .type = SETTING_FLAGS, WORDS(__VA_ARGS__)
#define BOOLEAN .type = SETTING_BOOLEAN
#define RATIO .type = SETTING_RATIO
#define RATE .type = SETTING_RATE
#define REPLICAS .type = SETTING_REPLICAS
#define NAMES .type = SETTING_NAMES
#define TEXT .type = SETTING_TEXT
#define PER_LISTENER .per_listener = true
#define UNUSED(reason) .unused = true, .doc = (reason)

static const char no_remote_storage[] = "as in Kafka without remote storage";
static const char no_pools[] = "shards take the place of thread pools";
static const char only_pem[] =
    "Millrace reads only PEM, which `openssl pkcs12 -nodes` makes of a store";
static const char every_append[] = "`durability=sync` flushes before every acknowledgement";

/* clang-format off */
const struct setting settings[] = {
    {"durability", "durability", CHOICE("sync", "written"), FIELD(topic.durability),
     .default_value = "sync",
     .doc = "What an acknowledged record survives: power loss (`sync`), or only a crash of the "
            "broker (`written`, which is Kafka's level)."},
    {"log.retention.ms", "retention.ms", INTEGER(UNIT_MS, 0, INT64_MAX), FIELD(topic.retention_ms),
     .negative = "no limit",
     .doc = "How long a segment is kept after its last append. Only a topic may set 0."},
    {"log.retention.minutes", INTEGER(UNIT_MINUTES, 1, INT32_MAX), FIELD(topic.retention_ms),
     .negative = "no limit"},
    {"log.retention.hours", INTEGER(UNIT_HOURS, 1, INT32_MAX), FIELD(topic.retention_ms),
     .negative = "no limit", .default_value = "168"},
    {"log.retention.bytes", "retention.bytes", INTEGER(UNIT_BYTES, 0, INT64_MAX),
     FIELD(topic.retention_bytes), .negative = "no limit", .default_value = "-1",
     .doc = "The size of a partition above which its oldest segments are deleted."},
    {NULL, "retention.protected.groups", NAMES, .default_value = "",
     .doc = "Consumer groups whose [unread records are kept](operations.md#unread-records), whatever their age."},
    {"log.disk.budget.policy", "disk.budget.policy", CHOICE("refuse", "delete-oldest"),
     FIELD(topic.budget_policy), .default_value = "refuse",
     .doc = "Whether a topic gives up its oldest records to keep the broker within its "
            "[disk budget](operations.md#the-disk-budget)."},
    {"log.segment.bytes", "segment.bytes", INTEGER(UNIT_BYTES, 1024, INT32_MAX),
     FIELD(topic.segment_bytes), .default_value = "1073741824",
     .doc = "The size at which a segment is sealed and the next begins."},
    {"log.roll.ms", "segment.ms", INTEGER(UNIT_MS, 1, INT64_MAX), FIELD(topic.segment_ms),
     .doc = "The age at which a segment is sealed, however small it is."},
    {"log.roll.hours", INTEGER(UNIT_HOURS, 1, INT32_MAX), FIELD(topic.segment_ms),
     .default_value = "168"},
    {"log.roll.jitter.ms", "segment.jitter.ms", INTEGER(UNIT_MS, 0, INT64_MAX),
     FIELD(topic.segment_jitter_ms),
     .doc = "The most that is taken off that age at random, so that partitions roll apart."},
    {"log.roll.jitter.hours", INTEGER(UNIT_HOURS, 0, INT32_MAX), FIELD(topic.segment_jitter_ms),
     .default_value = "0"},
    {"log.index.interval.bytes", "index.interval.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX),
     FIELD(topic.index_interval_bytes), .default_value = "4096",
     .doc = "The bytes of log between two index entries."},
    {"message.max.bytes", "max.message.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX),
     FIELD(topic.max_message_bytes), .default_value = "1048588",
     .doc = "The largest record batch, both as it is sent and as it is stored."},
    {"log.message.timestamp.type", "message.timestamp.type", CHOICE("CreateTime", "LogAppendTime"),
     FIELD(topic.timestamp_type), .default_value = "CreateTime",
     .doc = "Whether records carry the producer's time or the broker's."},
    {"log.message.timestamp.before.max.ms", "message.timestamp.before.max.ms",
     INTEGER(UNIT_MS, 0, INT64_MAX), FIELD(topic.timestamp_before_max_ms),
     .default_value = "9223372036854775807",
     .doc = "How far a producer's timestamp may lie behind the broker's clock."},
    {"log.message.timestamp.after.max.ms", "message.timestamp.after.max.ms",
     INTEGER(UNIT_MS, 0, INT64_MAX), FIELD(topic.timestamp_after_max_ms),
     .default_value = "3600000",
     .doc = "How far a producer's timestamp may lie ahead of the broker's clock."},
    {"min.insync.replicas", "min.insync.replicas", INTEGER(UNIT_NONE, 1, INT32_MAX),
     FIELD(topic.min_insync_replicas), .default_doc = "2 with three or more replicas, else 1",
     .doc = "The in-sync replicas that `acks=all` and the high watermark need. As in Kafka 4, "
            "never more than the partition has."},
    {"unclean.leader.election.enable", "unclean.leader.election.enable", BOOLEAN,
     FIELD(topic.unclean_election), .default_value = "false",
     .doc = "Whether a replica that may lack acknowledged records leads when no other can."},
    {NULL, "leader.replication.throttled.replicas", REPLICAS, .default_value = "",
     .doc = "The replicas, as `partition:broker` or `*`, that send at the throttled rate to followers "
            "outside the ISR. One that is being added is throttled in any case."},
    {NULL, "follower.replication.throttled.replicas", REPLICAS, .default_value = "",
     .doc = "Those that fetch at the throttled rate, likewise."},
    {"log.index.size.max.bytes", "segment.index.bytes", INTEGER(UNIT_BYTES, 4, INT32_MAX),
     FIELD(topic.segment_index_bytes), .default_value = "10485760",
     .doc = "The size of an index at which its segment is sealed."},
    {"log.preallocate", "preallocate", BOOLEAN, FIELD(topic.preallocate), .default_value = "false",
     .doc = "Whether a segment reserves disk space from its first write, and not only once it is busy."},
    {"log.cleanup.policy", "cleanup.policy", FLAGS("delete", "compact"),
     FIELD(topic.cleanup_policy), .default_value = "delete",
     .doc = "Whether retention deletes old segments, and whether the log is [compacted](compaction.md)."},
    {"log.cleaner.delete.retention.ms", "delete.retention.ms", INTEGER(UNIT_MS, 0, INT64_MAX),
     FIELD(topic.delete_retention_ms), .default_value = "86400000",
     .doc = "How long a tombstone stays after it is first compacted."},
    {"log.cleaner.min.compaction.lag.ms", "min.compaction.lag.ms", INTEGER(UNIT_MS, 0, INT64_MAX),
     FIELD(topic.min_compaction_lag_ms), .default_value = "0",
     .doc = "How long a record is safe from compaction."},
    {"log.cleaner.max.compaction.lag.ms", "max.compaction.lag.ms", INTEGER(UNIT_MS, 1, INT64_MAX),
     FIELD(topic.max_compaction_lag_ms), .default_value = "9223372036854775807",
     .doc = "The age at which a record is compacted, however little there is to gain."},
    {"log.cleaner.min.cleanable.ratio", "min.cleanable.dirty.ratio", RATIO,
     FIELD(topic.min_cleanable_dirty_ppm), .default_value = "0.5",
     .doc = "The share of a log that must be new before it is compacted again."},
    {"compression.type", "compression.type",
     CHOICE("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
     FIELD(topic.compression), .default_value = "producer",
     .doc = "The codec in which batches are stored. One that arrives in another is "
            "[recompressed](compression.md). With `producer`, none is."},
    {"compression.gzip.level", "compression.gzip.level", INTEGER(UNIT_NONE, -1, 9),
     FIELD(topic.gzip_level), .default_value = "-1",
     .doc = "The level at which the broker compresses with gzip. -1 is 6, and 0 is the fastest."},
    {"compression.lz4.level", "compression.lz4.level", INTEGER(UNIT_NONE, 1, 17),
     FIELD(topic.lz4_level), .default_value = "9",
     .doc = "The level for lz4. As in Kafka, 9 is the fast compressor, and any other is slower and smaller."},
    {"compression.zstd.level", "compression.zstd.level", INTEGER(UNIT_NONE, -131072, 22),
     FIELD(topic.zstd_level), .default_value = "3", .doc = "The level for zstd."},

    {"node.id", INTEGER(UNIT_NONE, 0, INT32_MAX), FIELD(node_id), .negative = "not set",
     .default_value = "-1", .doc = "The id by which clients know this broker. In a cluster, its first start needs one."},
    {"broker.id", INTEGER(UNIT_NONE, 0, INT32_MAX), FIELD(node_id), .negative = "not set",
     .doc = "The older name of `node.id`. If both are set, they must agree."},
    {"broker.rack", TEXT, .doc = "Its rack. A partition's replicas are placed on different ones."},
    {"process.roles", TEXT, .default_value = "broker,controller",
     .doc = "Any broker may be the controller, so this must name both roles."},
    {"controller.quorum.voters", TEXT, .doc = "At most one voter: this broker. A cluster is formed by `etcd.endpoints`."},
    {"controller.quorum.bootstrap.servers", TEXT, .doc = "At most one server: this broker."},

    {"etcd.endpoints", TEXT,
     .doc = "Up to 32 URLs of etcd, separated by commas. Brokers that share them and the prefix form a "
            "[cluster](cluster.md). Without them, a broker keeps its own metadata."},
    {"etcd.prefix", TEXT, .default_value = "/millrace", .doc = "What the cluster's keys start with."},
    {"etcd.username", TEXT, .doc = "A user who may read and write those keys."},
    {"etcd.password", TEXT, .secret = true, .doc = "That user's password."},
    {"etcd.ssl.ca.location", TEXT, .default_doc = "the system's",
     .doc = "A PEM file of the authorities that may have signed etcd's certificate."},
    {"etcd.ssl.certificate.location", TEXT, .doc = "A PEM certificate to present to etcd."},
    {"etcd.ssl.key.location", TEXT, .doc = "Its private key, in PEM."},
    {"etcd.restored", BOOLEAN, FIELD(etcd.restored), .default_value = "false",
     .doc = "For one start of every broker, to [restore](cluster.md#restoring-etcd) etcd from their disks."},
    {"inter.broker.listener.name", TEXT, .default_doc = "the first listener",
     .doc = "The listener through which other brokers fetch from this one."},
    {"security.inter.broker.protocol", TEXT, .doc = "Its older name."},
    {"broker.session.timeout.ms", INTEGER(UNIT_MS, 1, INT32_MAX), FIELD(session_timeout_ms),
     .default_value = "2000",
     .doc = "How long after a broker falls silent its partitions get new leaders. etcd counts in whole "
            "seconds, and from 2 up."},
    {"controlled.shutdown.timeout.ms", INTEGER(UNIT_MS, 0, INT32_MAX), FIELD(shutdown_timeout_ms),
     .default_value = "15000", .doc = "The longest that a stop waits to hand its partitions over."},
    {"auto.leader.rebalance.enable", BOOLEAN, FIELD(auto_leader_rebalance), .default_value = "true",
     .doc = "Whether leadership returns to each partition's first replica by itself."},
    {"leader.imbalance.check.interval.seconds", INTEGER(UNIT_NONE, 1, INT64_MAX),
     FIELD(leader_rebalance_interval_seconds), .default_value = "30", .doc = "How often it does."},
    {"replica.lag.time.max.ms", INTEGER(UNIT_MS, 1, INT64_MAX), FIELD(replica_lag_max_ms),
     .default_value = "10000", .doc = "How long a follower may be behind before it leaves the ISR."},
    {"replica.fetch.wait.max.ms", INTEGER(UNIT_MS, 0, INT32_MAX), FIELD(replica_fetch_wait_ms),
     .default_value = "500", .doc = "The longest that a follower's fetch waits for records."},
    {"replica.fetch.max.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX), FIELD(replica_fetch_partition_bytes),
     .default_value = "4194304", .doc = "The most that it asks of one partition. A larger batch still comes."},
    {"replica.fetch.response.max.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX),
     FIELD(replica_fetch_response_bytes), .default_value = "10485760",
     .doc = "The most that it asks in all: replication's memory for each pair of shard and broker."},
    {"replica.socket.timeout.ms", INTEGER(UNIT_MS, 1, INT32_MAX), FIELD(replica_socket_timeout_ms),
     .default_value = "5000", .doc = "How long past its wait a silent leader has before a new connection is tried."},
    {"leader.replication.throttled.rate", INTEGER(UNIT_BYTES, 0, INT64_MAX), FIELD(leader_throttle_rate),
     .live = true, .default_value = "9223372036854775807",
     .doc = "The bytes a second that this broker sends for throttled replicas."},
    {"follower.replication.throttled.rate", INTEGER(UNIT_BYTES, 0, INT64_MAX), FIELD(follower_throttle_rate),
     .live = true, .default_value = "9223372036854775807", .doc = "The bytes a second that it fetches for them."},

    {"listeners", TEXT, .default_value = "PLAINTEXT://localhost:9092",
     .doc = "Where to accept connections: up to 32 of `NAME://host:port`."},
    {"advertised.listeners", TEXT, .default_doc = "as `listeners`",
     .doc = "The address of each listener that clients are told to use."},
    {"listener.security.protocol.map", TEXT,
     .doc = "`NAME:PROTOCOL` for each listener that is not named `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`."},
    {"controller.listener.names", TEXT, .doc = "Listeners that are not opened."},
    {"metrics.listener", TEXT, .default_value = "localhost:9404",
     .doc = "The `host:port` of [metrics and health](monitoring.md) over HTTP, or empty for none."},
    {"metrics.max.series", INTEGER(UNIT_NONE, 100, 10000000), FIELD(metrics_max_series),
     .default_value = "100000",
     .doc = "The most series for each of replicas, partition states and offsets. Past it they are [summed](monitoring.md#many-partitions-or-groups)."},

    {"ssl.keystore.location", TEXT, PER_LISTENER,
     .doc = "A PEM file of this broker's [certificate](security.md#tls), any intermediate ones, and its key."},
    {"ssl.key.location", TEXT, PER_LISTENER, .doc = "A PEM file of the key, if it is kept apart."},
    {"ssl.key.password", TEXT, PER_LISTENER, .secret = true, .doc = "The password of an encrypted key."},
    {"ssl.truststore.location", TEXT, PER_LISTENER, .default_doc = "the system's, for other brokers only",
     .doc = "A PEM file of the authorities that sign clients' and other brokers' certificates."},
    {"ssl.keystore.certificate.chain", TEXT, PER_LISTENER, .secret = true, .doc = "The certificates themselves, instead of a file."},
    {"ssl.keystore.key", TEXT, PER_LISTENER, .secret = true, .doc = "The key itself."},
    {"ssl.truststore.certificates", TEXT, PER_LISTENER, .secret = true, .doc = "The authorities themselves."},
    {"ssl.keystore.type", TEXT, PER_LISTENER, .default_value = "PEM", .only_default = only_pem, .doc = "The format of the keystore."},
    {"ssl.truststore.type", TEXT, PER_LISTENER, .default_value = "PEM", .only_default = only_pem, .doc = "That of the truststore."},
    {"ssl.client.auth", CHOICE("none", "requested", "required"), PER_LISTENER, .default_value = "none",
     .doc = "Whether clients must show a certificate. As in Kafka, a `SASL_SSL` listener heeds only its own."},
    {"ssl.principal.mapping.rules", TEXT, PER_LISTENER, .default_value = "DEFAULT",
     .doc = "How a certificate's subject becomes a user's name: `RULE:pattern/replacement/[LU]`, with commas."},
    {"ssl.enabled.protocols", FLAGS("TLSv1.2", "TLSv1.3"), PER_LISTENER, .default_value = "TLSv1.2,TLSv1.3",
     .doc = "The versions of TLS."},
    {"ssl.cipher.suites", TEXT, PER_LISTENER, .default_doc = "AES-GCM and ChaCha20, with forward secrecy",
     .doc = "Cipher suites by their standard names, the preferred one first."},
    {"ssl.endpoint.identification.algorithm", TEXT, PER_LISTENER, .default_value = "https",
     .doc = "Empty skips the check that another broker's certificate names its advertised host."},
    {"sasl.enabled.mechanisms", TEXT, PER_LISTENER, .default_value = "SCRAM-SHA-256,SCRAM-SHA-512",
     .doc = "Those, or `PLAIN`: how clients may [log in](security.md#users)."},
    {"sasl.jaas.config", TEXT, PER_LISTENER, .secret = true,
     .doc = "Up to 256 users, each as `user_NAME=\"password\"`, and this broker's own `username` and `password`."},
    {"sasl.mechanism.inter.broker.protocol", TEXT, .default_doc = "the strongest that is enabled",
     .doc = "How this broker logs in to others."},
    {"sasl.server.max.receive.size", INTEGER(UNIT_BYTES, 1024, INT32_MAX), FIELD(login_frame_bytes),
     .default_value = "16384", .doc = "The largest request before a login."},
    {"connections.max.login.ms", INTEGER(UNIT_MS, 1, INT32_MAX), FIELD(login_timeout_ms),
     .default_value = "10000", .doc = "How long a new connection has for its TLS handshake and its login."},
    {"connections.max.reauth.ms", INTEGER(UNIT_MS, 0, INT64_MAX), FIELD(login_lifetime_ms),
     .default_value = "0", .doc = "How long a login lasts before the client must repeat it. With 0 it lasts."},
    {"connection.failed.authentication.delay.ms", INTEGER(UNIT_MS, 0, INT32_MAX),
     FIELD(failed_login_delay_ms), .default_value = "100", .doc = "How long a failed login waits for its answer."},
    {"authorizer.class.name", TEXT,
     .doc = "`org.apache.kafka.metadata.authorizer.StandardAuthorizer` turns [ACLs](security.md#acls) on."},
    {"super.users", TEXT, .doc = "Who may do everything, as `User:NAME`, with semicolons."},
    {"allow.everyone.if.no.acl.found", BOOLEAN, FIELD(authorizer.allows_without_acl), .default_value = "false",
     .doc = "Whether a resource that has no ACL at all is open to everyone."},

    {"log.dirs", TEXT, .default_doc = "`millrace` in `$XDG_DATA_HOME`, or else in `~/.local/share`",
     .doc = "Up to 256 folders for partitions, separated by commas."},
    {"log.dir", TEXT, .doc = "Used unless `log.dirs` is set."},
    {"metadata.log.dir", TEXT, .default_doc = "the first log folder",
     .doc = "The folder for the list of topics and other metadata."},
    {"log.dir.min.free.bytes", INTEGER(UNIT_BYTES, 0, INT64_MAX), FIELD(log_dir_min_free_bytes),
     .negative = "the lesser of 1 GiB and 5% of the filesystem", .default_value = "-1",
     .doc = "The free space below which producers are refused."},
    {"log.dir.io.timeout.ms", INTEGER(UNIT_MS, 1000, INT32_MAX), FIELD(log_dir_io_timeout_ms),
     .default_value = "5000",
     .doc = "How long one call to a disk may take before the disk counts as [hung](operations.md#a-hung-disk)."},
    {"log.disk.budget.bytes", INTEGER(UNIT_BYTES, MIB, INT64_MAX), FIELD(disk_budget_bytes), .live = true,
     .negative = "no limit", .default_value = "-1",
     .doc = "The most record bytes that this broker [keeps](operations.md#the-disk-budget), in all of its folders."},
    {"log.retention.check.interval.ms", INTEGER(UNIT_MS, 1, INT64_MAX),
     FIELD(retention_check_interval_ms), .default_value = "300000",
     .doc = "How often to look for segments to delete."},
    {"log.scrub.bytes.per.second", INTEGER(UNIT_BYTES, 0, INT64_MAX), FIELD(scrub_bytes_per_second),
     .default_value = "8388608",
     .doc = "How fast sealed segments are read back to find [damage](operations.md#damage). At 0, only reads find it."},
    {"log.scrub.interval.ms", INTEGER(UNIT_MS, 1, INT64_MAX), FIELD(scrub_interval_ms),
     .default_value = "86400000", .doc = "How long after one check a segment is due for the next."},

    {"dpdk.device", TEXT,
     .doc = "The device that [DPDK](dpdk.md) drives: a PCI address such as `0000:3b:00.0`, or a virtual "
            "device such as `net_tap0,iface=mr0`."},
    {"dpdk.address", TEXT,
     .doc = "Its IPv4 address and prefix length, such as `10.0.0.5/24`. A listener on it is served by DPDK."},
    {"dpdk.gateway", TEXT, .doc = "The router to other subnets. Without one, only the device's own is served."},
    {"dpdk.mtu", INTEGER(UNIT_BYTES, 576, 9600), FIELD(dpdk.mtu), .default_value = "1500",
     .doc = "The largest IP packet."},
    {"dpdk.eal.args", TEXT, .doc = "Up to 64 more arguments for DPDK's EAL, separated by spaces."},
    {"dpdk.offload.enable", BOOLEAN, FIELD(dpdk.offloads), .default_value = "true",
     .doc = "Whether the device does checksums, segmentation and coalescing, where it can."},
    {"dpdk.idle.sleep.us", INTEGER(UNIT_NONE, 0, 10000), FIELD(dpdk.idle_sleep_us), .default_value = "500",
     .doc = "The most microseconds that an idle shard sleeps between polls. With 0 it never does."},

    {"shard.count", INTEGER(UNIT_NONE, 1, CONFIG_MAX_SHARDS), FIELD(shard_count),
     .default_doc = "one a CPU",
     .doc = "The pinned threads that serve connections and own partitions."},
    {"shard.cpus", TEXT, .default_doc = "those that the process may use",
     .doc = "The CPUs to pin shards to, such as `0-3,8`."},
    {"memory.bytes", INTEGER(UNIT_BYTES, 64 * MIB, INT64_C(1) << 50), FIELD(memory_bytes),
     .default_doc = "the cgroup's limit, or the machine's memory",
     .doc = "The memory that the cache and all budgets are fitted inside."},
    {"cache.bytes", INTEGER(UNIT_BYTES, MIB, INT64_MAX), FIELD(cache_bytes),
     .default_doc = "its share of `memory.bytes`, up to 256 MiB a shard",
     .doc = "The whole broker's memory for records that were appended lately."},

    {"num.partitions", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(num_partitions),
     .default_value = "1", .doc = "The partitions of a topic whose creator does not say."},
    {"default.replication.factor", INTEGER(UNIT_NONE, 1, INT16_MAX),
     FIELD(default_replication_factor), .default_doc = "3, or as many as there are brokers",
     .doc = "The replicas of such a topic. Once it is set, a topic cannot be created with fewer "
            "brokers, and does not grow."},
    {"auto.create.topics.enable", BOOLEAN, FIELD(auto_create_topics), .default_value = "true",
     .doc = "Whether asking about a topic can create it."},
    {"delete.topic.enable", BOOLEAN, FIELD(delete_topic_enable), .default_value = "true",
     .doc = "Whether clients may delete topics."},
    {"max.partitions", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(max_partitions),
     .default_value = "200000", .doc = "The most partitions in the cluster."},
    {"max.producer.states", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(max_producer_states),
     .default_doc = "its share of `memory.bytes`, up to 1000000",
     .doc = "The most pairs of partition and producer that are remembered for idempotence, at about 200 bytes each."},
    {"producer.id.expiration.ms", INTEGER(UNIT_MS, 1, INT32_MAX), FIELD(producer_id_expiration_ms),
     .default_value = "86400000", .doc = "How long a partition remembers a silent producer."},

    {"max.connections", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(max_connections), .live = true,
     .default_value = "100000",
     .doc = "The most open connections. It is lowered to fit the limit on descriptors."},
    {"max.connections.per.ip", INTEGER(UNIT_NONE, 0, INT32_MAX), FIELD(max_connections_per_host), .live = true,
     .default_value = "2147483647", .doc = "The most from one address."},
    {"max.connections.per.ip.overrides", TEXT,
     .doc = "Other limits for up to 1,024 addresses or names, as `host:count`, with commas."},
    {"connections.max.idle.ms", INTEGER(UNIT_MS, 1, INT64_MAX), FIELD(connections_max_idle_ms),
     .negative = "no limit", .default_value = "600000",
     .doc = "How long a silent connection stays open."},
    {"socket.transfer.timeout.ms", INTEGER(UNIT_MS, 1, INT32_MAX),
     FIELD(socket_transfer_timeout_ms), .default_value = "30000",
     .doc = "The longest that a request may take to arrive, or a reply may go without progress."},
    {"socket.send.buffer.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX), FIELD(socket_send_buffer_bytes),
     .negative = "the kernel tunes it", .default_value = "-1",
     .doc = "A connection's `SO_SNDBUF`. With DPDK, the most in flight, and -1 is 4 MiB."},
    {"socket.receive.buffer.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX),
     FIELD(socket_receive_buffer_bytes), .negative = "the kernel tunes it", .default_value = "-1",
     .doc = "A connection's `SO_RCVBUF`. With DPDK, its window, and -1 is 4 MiB."},
    {"socket.request.max.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX), FIELD(socket_request_max_bytes),
     .default_doc = "100 MiB, or less if `memory.bytes` is under 512 MiB", .doc = "The largest request."},
    {"message.max.decompressed.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX),
     FIELD(message_max_decompressed_bytes), .default_value = "2147483647",
     .doc = "The most that a compressed batch may [expand to](compression.md#limits)."},
    {"fetch.max.bytes", INTEGER(UNIT_BYTES, 1024, INT32_MAX), FIELD(fetch_max_bytes),
     .default_value = "57671680",
     .doc = "The most record bytes in a fetch reply, whose first batch is sent regardless."},
    {"queued.max.request.bytes", INTEGER(UNIT_BYTES, 1, INT64_MAX), FIELD(queued_max_request_bytes),
     .negative = "its share of `memory.bytes`, up to 256 MiB, and enough for `socket.request.max.bytes`", .default_value = "-1",
     .doc = "The whole broker's memory for requests in progress."},
    {"queued.max.reply.bytes", INTEGER(UNIT_BYTES, 1, INT64_MAX), FIELD(queued_max_reply_bytes),
     .default_doc = "its share of `memory.bytes`, up to 256 MiB",
     .doc = "The whole broker's memory for answering requests, and for unsent replies."},
    {"queued.max.waiting.bytes", INTEGER(UNIT_BYTES, MIB, INT64_MAX), FIELD(queued_max_waiting_bytes),
     .default_doc = "its share of `memory.bytes`, up to 128 MiB a shard",
     .doc = "The whole broker's memory for fetch sessions, and for requests that wait for records, a group or a quota."},

    {"log.cleaner.enable", BOOLEAN, FIELD(cleaner_enable), .default_value = "true",
     .doc = "Whether any log is compacted. Without it, `__consumer_offsets` grows for ever."},
    {"log.cleaner.backoff.ms", INTEGER(UNIT_MS, 0, INT64_MAX), FIELD(cleaner_backoff_ms),
     .default_value = "15000", .doc = "How long to wait when no log needs compacting."},
    {"log.cleaner.dedupe.buffer.size", INTEGER(UNIT_BYTES, 1024, INT64_MAX),
     FIELD(cleaner_dedupe_buffer_bytes), .default_doc = "its share of `memory.bytes`, up to 128 MiB",
     .doc = "The whole broker's memory for keys while it compacts."},
    {"log.cleaner.io.max.bytes.per.second", RATE, FIELD(cleaner_max_bytes_per_second),
     .default_value = "1.7976931348623157E308", .doc = "The most that compaction reads and writes."},

    {"group.initial.rebalance.delay.ms", INTEGER(UNIT_MS, 0, INT32_MAX),
     FIELD(group_initial_rebalance_delay_ms), .default_value = "3000",
     .doc = "How long an empty group waits for more members before it first assigns partitions."},
    {"group.min.session.timeout.ms", INTEGER(UNIT_MS, 0, INT32_MAX),
     FIELD(group_min_session_timeout_ms), .default_value = "6000",
     .doc = "The shortest session that a member may ask for."},
    {"group.max.session.timeout.ms", INTEGER(UNIT_MS, 0, INT32_MAX),
     FIELD(group_max_session_timeout_ms), .default_value = "1800000",
     .doc = "The longest."},
    {"group.max.size", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(group_max_size),
     .default_value = "2147483647", .doc = "The most members in a group."},
    {"group.max.memory.bytes", INTEGER(UNIT_BYTES, 1, INT64_MAX), FIELD(group_max_memory_bytes),
     .default_doc = "its share of `memory.bytes`, up to 1 GiB",
     .doc = "The whole broker's memory for groups, their members and their offsets."},
    {"offset.metadata.max.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX),
     FIELD(offset_metadata_max_bytes), .default_value = "4096",
     .doc = "The most characters that may be committed with an offset."},
    {"offsets.retention.minutes", INTEGER(UNIT_MINUTES, 1, INT32_MAX), FIELD(offsets_retention_ms),
     .default_value = "10080", .doc = "How long offsets outlast their [last use](groups.md#expiry)."},
    {"offsets.retention.check.interval.ms", INTEGER(UNIT_MS, 1, INT64_MAX),
     FIELD(offsets_retention_check_interval_ms), .default_value = "600000",
     .doc = "How often to look for expired offsets and unused groups."},
    {"offsets.topic.num.partitions", INTEGER(UNIT_NONE, 1, 100000), FIELD(offsets_topic_partitions),
     .default_value = "50", .doc = "The partitions that `__consumer_offsets` is created with."},
    {"offsets.topic.segment.bytes", INTEGER(UNIT_BYTES, 1024, INT32_MAX),
     FIELD(offsets_topic_segment_bytes), .default_value = "104857600",
     .doc = "The `segment.bytes` that it is created with."},
    {"transaction.max.timeout.ms", INTEGER(UNIT_MS, 1, INT32_MAX), FIELD(transaction_max_timeout_ms),
     .default_value = "900000", .doc = "The longest timeout that a producer may give its [transactions](transactions.md)."},
    {"transactional.id.expiration.ms", INTEGER(UNIT_MS, 1, INT32_MAX), FIELD(transactional_id_expiration_ms),
     .default_value = "604800000", .doc = "How long an unused transactional id is remembered."},
    {"transaction.max.memory.bytes", INTEGER(UNIT_BYTES, 1024, INT64_MAX / 4), FIELD(transaction_max_memory_bytes),
     .default_doc = "its share of `memory.bytes`, up to 256 MiB",
     .doc = "The memory at which new transactional ids are refused."},
    {"transaction.state.log.num.partitions", INTEGER(UNIT_NONE, 1, 100000), FIELD(transaction_topic_partitions),
     .default_value = "50", .doc = "The partitions that `__transaction_state` is created with."},
    {"transaction.state.log.segment.bytes", INTEGER(UNIT_BYTES, 1024, INT32_MAX),
     FIELD(transaction_topic_segment_bytes), .default_value = "104857600",
     .doc = "The `segment.bytes` that it is created with."},

    {"log.flush.interval.messages", "flush.messages", INTEGER(UNIT_NONE, 1, INT64_MAX),
     .default_value = "9223372036854775807", UNUSED(every_append)},
    {"log.flush.interval.ms", "flush.ms", INTEGER(UNIT_MS, 0, INT64_MAX),
     .default_value = "9223372036854775807", UNUSED(every_append)},
    {"log.segment.delete.delay.ms", "file.delete.delay.ms", INTEGER(UNIT_MS, 0, INT64_MAX),
     .default_value = "60000", UNUSED("a file is unlinked at once, and reads in progress finish")},
    {"log.local.retention.bytes", "local.retention.bytes", INTEGER(UNIT_BYTES, -2, INT64_MAX),
     .default_value = "-2", UNUSED(no_remote_storage)},
    {"log.local.retention.ms", "local.retention.ms", INTEGER(UNIT_MS, -2, INT64_MAX),
     .default_value = "-2", UNUSED(no_remote_storage)},
    {NULL, "remote.log.copy.disable", BOOLEAN, .default_value = "false", UNUSED(no_remote_storage)},
    {NULL, "remote.log.delete.on.disable", BOOLEAN, .default_value = "false",
     UNUSED(no_remote_storage)},
    {NULL, "remote.storage.enable", BOOLEAN, .default_value = "false",
     .only_default = "Millrace has no remote storage", UNUSED(no_remote_storage)},
    {"replica.alter.log.dirs.io.max.bytes.per.second", INTEGER(UNIT_BYTES, 0, INT64_MAX), .live = true,
     UNUSED("a replica stays in its log folder")},
    {"background.threads", INTEGER(UNIT_NONE, 1, INT32_MAX), .live = true, UNUSED(no_pools)},
    {"log.cleaner.threads", INTEGER(UNIT_NONE, 0, INT32_MAX), .live = true, UNUSED(no_pools)},
    {"num.io.threads", INTEGER(UNIT_NONE, 1, INT32_MAX), .live = true, UNUSED(no_pools)},
    {"num.network.threads", INTEGER(UNIT_NONE, 1, INT32_MAX), .live = true, UNUSED(no_pools)},
    {"num.recovery.threads.per.data.dir", INTEGER(UNIT_NONE, 1, INT32_MAX), .live = true,
     UNUSED(no_pools)},
    {"num.replica.fetchers", INTEGER(UNIT_NONE, 1, INT32_MAX), .live = true, UNUSED(no_pools)},
};
/* clang-format on */

const size_t setting_count = COUNT_OF(settings);

const struct setting *setting_find(struct slice name, enum setting_level level)
{
    for (size_t i = 0; i < setting_count; i++) {
        const char *known = setting_name(&settings[i], level);

        if (known != NULL && slice_equal(name, slice_of_text(known)))
            return &settings[i];
    }
    return NULL;
}

const struct setting *setting_primary(const struct setting *setting)
{
    while (setting > settings && setting->size > 0 && setting[-1].size > 0 &&
           setting[-1].offset == setting->offset)
        setting--;
    return setting;
}

void setting_store(const struct setting *setting, struct config *config, int64_t value)
{
    void *field = (char *)config + setting->offset;

    if (setting->size == 0)
        return;
    if (setting->type == SETTING_BOOLEAN)
        *(bool *)field = value != 0;
    else if (setting->choices != NULL)
        *(unsigned *)field = (unsigned)value;
    else
        *(int64_t *)field = value;
}

int64_t setting_fetch(const struct setting *setting, const struct config *config)
{
    CHECK(setting->size == sizeof(int64_t));
    return *(const int64_t *)((const char *)config + setting->offset);
}
