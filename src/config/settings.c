/*
 * To add a setting, give it a field in struct config and a row here, and run `ninja -C build
 * settings-page`. A row's `doc` appears in docs/settings.md, and DescribeConfigs returns it alone,
 * so it must make sense without its neighbours.
 */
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

static const char no_remote_storage[] = "Millrace has no remote storage.";
static const char no_pools[] = "Millrace has shards in place of thread pools. See `shard.count`.";
static const char every_append[] =
    "`durability=sync` flushes before every acknowledgement, which meets any interval.";

/* clang-format off */
const struct setting settings[] = {
    {"durability", "durability", CHOICE("sync", "written"), FIELD(topic.durability),
     .default_value = "sync",
     .doc = "When a record is acknowledged. `sync` waits until it is flushed to disk, so it "
            "survives a power loss. `written` waits only until it is written, as Kafka does, so "
            "it survives only a crash of the broker."},
    {"log.retention.ms", "retention.ms", INTEGER(UNIT_MS, 0, INT64_MAX), FIELD(topic.retention_ms),
     .negative = "no limit",
     .doc = "How long a segment is kept after its last append. Only a topic may set this to 0."},
    {"log.retention.minutes", INTEGER(UNIT_MINUTES, 1, INT32_MAX), FIELD(topic.retention_ms),
     .negative = "no limit"},
    {"log.retention.hours", INTEGER(UNIT_HOURS, 1, INT32_MAX), FIELD(topic.retention_ms),
     .negative = "no limit", .default_value = "168"},
    {"log.retention.bytes", "retention.bytes", INTEGER(UNIT_BYTES, 0, INT64_MAX),
     FIELD(topic.retention_bytes), .negative = "no limit", .default_value = "-1",
     .doc = "The most that one partition keeps. Its oldest segment is deleted when the others "
            "hold at least this much."},
    {NULL, "retention.protected.groups", NAMES, .default_value = "",
     .doc = "Consumer groups whose [unread records](operations.md#unread-records) are never "
            "deleted by retention or for the disk budget."},
    {"log.disk.budget.policy", "disk.budget.policy", CHOICE("refuse", "delete-oldest"),
     FIELD(topic.budget_policy), .default_value = "refuse",
     .doc = "What happens at the broker's [disk budget](operations.md#the-disk-budget). `refuse` "
            "refuses new records. `delete-oldest` deletes the topic's oldest segments to make "
            "room."},
    {"log.segment.bytes", "segment.bytes", INTEGER(UNIT_BYTES, 1024, INT32_MAX),
     FIELD(topic.segment_bytes), .default_value = "1073741824",
     .doc = "The size at which a segment is closed and a new one is started."},
    {"log.roll.ms", "segment.ms", INTEGER(UNIT_MS, 1, INT64_MAX), FIELD(topic.segment_ms),
     .doc = "The age at which a segment is closed, even if it is not full."},
    {"log.roll.hours", INTEGER(UNIT_HOURS, 1, INT32_MAX), FIELD(topic.segment_ms),
     .default_value = "168"},
    {"log.roll.jitter.ms", "segment.jitter.ms", INTEGER(UNIT_MS, 0, INT64_MAX),
     FIELD(topic.segment_jitter_ms),
     .doc = "The most that is subtracted at random from `segment.ms`, so that partitions do not "
            "all roll at once."},
    {"log.roll.jitter.hours", INTEGER(UNIT_HOURS, 0, INT32_MAX), FIELD(topic.segment_jitter_ms),
     .default_value = "0"},
    {"log.index.interval.bytes", "index.interval.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX),
     FIELD(topic.index_interval_bytes), .default_value = "4096",
     .doc = "How many bytes of records lie between two entries of the offset index."},
    {"message.max.bytes", "max.message.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX),
     FIELD(topic.max_message_bytes), .default_value = "1048588",
     .doc = "The largest record batch that is accepted. If the broker recompresses a batch, the "
            "limit applies both before and after."},
    {"log.message.timestamp.type", "message.timestamp.type", CHOICE("CreateTime", "LogAppendTime"),
     FIELD(topic.timestamp_type), .default_value = "CreateTime",
     .doc = "Whether a record's timestamp is the one that its producer gave, or the time at "
            "which the broker appended it."},
    {"log.message.timestamp.before.max.ms", "message.timestamp.before.max.ms",
     INTEGER(UNIT_MS, 0, INT64_MAX), FIELD(topic.timestamp_before_max_ms),
     .default_value = "9223372036854775807",
     .doc = "How far a record's timestamp may be behind the broker's clock before the record is "
            "refused."},
    {"log.message.timestamp.after.max.ms", "message.timestamp.after.max.ms",
     INTEGER(UNIT_MS, 0, INT64_MAX), FIELD(topic.timestamp_after_max_ms),
     .default_value = "3600000",
     .doc = "How far a record's timestamp may be ahead of the broker's clock before the record "
            "is refused."},
    {"min.insync.replicas", "min.insync.replicas", INTEGER(UNIT_NONE, 1, INT32_MAX),
     FIELD(topic.min_insync_replicas), .default_doc = "2 with three or more replicas, else 1",
     .doc = "How many replicas must be in sync for `acks=all` to succeed and for the high "
            "watermark to advance. As in Kafka 4, it is capped at the partition's number of "
            "replicas."},
    {"unclean.leader.election.enable", "unclean.leader.election.enable", BOOLEAN,
     FIELD(topic.unclean_election), .default_value = "false",
     .doc = "Whether a replica that is out of sync may become the leader when no other can. That "
            "can lose acknowledged records."},
    {NULL, "leader.replication.throttled.replicas", REPLICAS, .default_value = "",
     .doc = "The replicas that, as leaders, send to followers outside the ISR at "
            "`leader.replication.throttled.rate`. List them as `partition:broker`, or give `*` "
            "for all. Copying to a replica that is being added is always throttled."},
    {NULL, "follower.replication.throttled.replicas", REPLICAS, .default_value = "",
     .doc = "The replicas that, as followers outside the ISR, fetch at "
            "`follower.replication.throttled.rate`. List them as `partition:broker`, or give `*` "
            "for all."},
    {"log.index.size.max.bytes", "segment.index.bytes", INTEGER(UNIT_BYTES, 4, INT32_MAX),
     FIELD(topic.segment_index_bytes), .default_value = "10485760",
     .doc = "The largest that a segment's index may grow. The segment is closed when its index "
            "is full."},
    {"log.preallocate", "preallocate", BOOLEAN, FIELD(topic.preallocate), .default_value = "false",
     .doc = "Whether a segment reserves disk space ahead from its first write. Otherwise it does "
            "so only once it is busy."},
    {"log.cleanup.policy", "cleanup.policy", FLAGS("delete", "compact"),
     FIELD(topic.cleanup_policy), .default_value = "delete",
     .doc = "`delete` removes old segments by the retention settings. `compact` [keeps the "
            "latest record for each key](compaction.md)."},
    {"log.cleaner.delete.retention.ms", "delete.retention.ms", INTEGER(UNIT_MS, 0, INT64_MAX),
     FIELD(topic.delete_retention_ms), .default_value = "86400000",
     .doc = "How long a tombstone is kept after the first compaction that reaches it."},
    {"log.cleaner.min.compaction.lag.ms", "min.compaction.lag.ms", INTEGER(UNIT_MS, 0, INT64_MAX),
     FIELD(topic.min_compaction_lag_ms), .default_value = "0",
     .doc = "How old a record must be before compaction may remove it."},
    {"log.cleaner.max.compaction.lag.ms", "max.compaction.lag.ms", INTEGER(UNIT_MS, 1, INT64_MAX),
     FIELD(topic.max_compaction_lag_ms), .default_value = "9223372036854775807",
     .doc = "The age at which a record is compacted even if `min.cleanable.dirty.ratio` has not "
            "been reached."},
    {"log.cleaner.min.cleanable.ratio", "min.cleanable.dirty.ratio", RATIO,
     FIELD(topic.min_cleanable_dirty_ppm), .default_value = "0.5",
     .doc = "The fraction of a log that must be uncompacted before the log is compacted again."},
    {"compression.type", "compression.type",
     CHOICE("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
     FIELD(topic.compression), .default_value = "producer",
     .doc = "The codec in which batches are stored. A batch that arrives in another codec is "
            "[recompressed](compression.md). `producer` stores each batch as it arrives."},
    {"compression.gzip.level", "compression.gzip.level", INTEGER(UNIT_NONE, -1, 9),
     FIELD(topic.gzip_level), .default_value = "-1",
     .doc = "The level at which the broker compresses with gzip. -1 gives about the size of Kafka's "
            "default, and 0 is the fastest."},
    {"compression.lz4.level", "compression.lz4.level", INTEGER(UNIT_NONE, 1, 17),
     FIELD(topic.lz4_level), .default_value = "9",
     .doc = "The level at which the broker compresses with lz4. As in Kafka, 9 selects the fast "
            "compressor. Every other level is slower and compresses more."},
    {"compression.zstd.level", "compression.zstd.level", INTEGER(UNIT_NONE, -131072, 22),
     FIELD(topic.zstd_level), .default_value = "3",
     .doc = "The level at which the broker compresses with zstd."},

    {"node.id", INTEGER(UNIT_NONE, 0, INT32_MAX), FIELD(node_id), .negative = "not set",
     .default_value = "-1",
     .doc = "This broker's id. In a cluster it must be set for the broker's first start."},
    {"broker.id", INTEGER(UNIT_NONE, 0, INT32_MAX), FIELD(node_id), .negative = "not set",
     .doc = "The older name of `node.id`. If both are set, they must agree."},
    {"broker.rack", TEXT,
     .doc = "This broker's rack. A partition's replicas are placed on different racks where "
            "possible."},
    {"process.roles", TEXT, .default_value = "broker,controller",
     .doc = "Any Millrace broker may become the controller, so this must name both roles."},
    {"controller.quorum.voters", TEXT,
     .doc = "Accepted so that the file of a single Kafka node loads. It may name only this "
            "broker. To form a cluster, set `etcd.endpoints`."},
    {"controller.quorum.bootstrap.servers", TEXT,
     .doc = "Accepted so that the file of a single Kafka node loads. It may name at most one "
            "server."},

    {"etcd.endpoints", TEXT,
     .doc = "Up to 32 URLs of etcd, separated by commas. Brokers with the same etcd and "
            "`etcd.prefix` form a [cluster](cluster.md). Without this, the broker runs alone and "
            "keeps its metadata on its own disk."},
    {"etcd.prefix", TEXT, .default_value = "/millrace",
     .doc = "The prefix of all of this cluster's keys in etcd."},
    {"etcd.username", TEXT,
     .doc = "The user as whom the broker logs in to etcd. It must be allowed to read and write "
            "the keys under `etcd.prefix`."},
    {"etcd.password", TEXT, .secret = true,
     .doc = "The password of `etcd.username`."},
    {"etcd.ssl.ca.location", TEXT, .default_doc = "the system's authorities",
     .doc = "A PEM file of the certificate authorities by which etcd's certificate is verified."},
    {"etcd.ssl.certificate.location", TEXT,
     .doc = "A PEM file of the client certificate that the broker presents to etcd."},
    {"etcd.ssl.key.location", TEXT,
     .doc = "A PEM file of the private key for `etcd.ssl.certificate.location`."},
    {"etcd.restored", BOOLEAN, FIELD(etcd.restored), .default_value = "false",
     .doc = "Set this for one start of every broker to [restore the metadata in "
            "etcd](cluster.md#restoring-etcd) from the copies on the brokers' disks."},
    {"inter.broker.listener.name", TEXT, .default_doc = "the first listener",
     .doc = "The listener through which other brokers connect to this one."},
    {"security.inter.broker.protocol", TEXT,
     .doc = "The older way to name the inter-broker listener. It is used unless "
            "`inter.broker.listener.name` is set."},
    {"broker.session.timeout.ms", INTEGER(UNIT_MS, 1, INT32_MAX), FIELD(session_timeout_ms),
     .default_value = "2000",
     .doc = "How long a broker may fail to renew its lease in etcd before its partitions get new "
            "leaders. etcd counts in whole seconds, and grants at least 2."},
    {"controlled.shutdown.timeout.ms", INTEGER(UNIT_MS, 0, INT32_MAX), FIELD(shutdown_timeout_ms),
     .default_value = "15000",
     .doc = "How long a broker that is stopping waits for its partitions to move to other "
            "leaders."},
    {"auto.leader.rebalance.enable", BOOLEAN, FIELD(auto_leader_rebalance), .default_value = "true",
     .doc = "Whether leadership moves back automatically to each partition's preferred replica, "
            "which is its first."},
    {"leader.imbalance.check.interval.seconds", INTEGER(UNIT_NONE, 1, INT64_MAX),
     FIELD(leader_rebalance_interval_seconds), .default_value = "30",
     .doc = "How often the controller looks for partitions that their preferred replica does not "
            "lead."},
    {"replica.lag.time.max.ms", INTEGER(UNIT_MS, 1, INT64_MAX), FIELD(replica_lag_max_ms),
     .default_value = "10000",
     .doc = "How long a follower may stay behind its leader before it is removed from the ISR."},
    {"replica.fetch.wait.max.ms", INTEGER(UNIT_MS, 0, INT32_MAX), FIELD(replica_fetch_wait_ms),
     .default_value = "500",
     .doc = "How long a follower's fetch waits at the leader for new records."},
    {"replica.fetch.max.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX),
     FIELD(replica_fetch_partition_bytes),
     .default_value = "4194304",
     .doc = "The most that a follower asks for from one partition in one fetch. A single larger "
            "batch is still sent."},
    {"replica.fetch.response.max.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX),
     FIELD(replica_fetch_response_bytes), .default_value = "10485760",
     .doc = "The most that a follower asks for in one fetch. Each shard fetches from each leader "
            "separately, so replication may use this much memory for each such pair."},
    {"replica.socket.timeout.ms", INTEGER(UNIT_MS, 1, INT32_MAX), FIELD(replica_socket_timeout_ms),
     .default_value = "5000",
     .doc = "How long a follower waits for a reply, beyond the fetch's own wait, before it "
            "reconnects to the leader."},
    {"leader.replication.throttled.rate", INTEGER(UNIT_BYTES, 0, INT64_MAX),
     FIELD(leader_throttle_rate),
     .live = true, .default_value = "9223372036854775807",
     .doc = "The most bytes a second that this broker sends to followers for throttled replicas."},
    {"follower.replication.throttled.rate", INTEGER(UNIT_BYTES, 0, INT64_MAX),
     FIELD(follower_throttle_rate),
     .live = true, .default_value = "9223372036854775807",
     .doc = "The most bytes a second that this broker fetches from leaders for throttled "
            "replicas."},

    {"listeners", TEXT, .default_value = "PLAINTEXT://localhost:9092",
     .doc = "Where the broker accepts connections. Give up to 32 as `NAME://host:port`, "
            "separated by commas."},
    {"advertised.listeners", TEXT, .default_doc = "the same as `listeners`",
     .doc = "The address that clients are told to use for each listener."},
    {"listener.security.protocol.map", TEXT,
     .doc = "The security protocol of each listener, as `NAME:PROTOCOL`, separated by commas. A "
            "listener that is named `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL` needs no "
            "entry."},
    {"controller.listener.names", TEXT,
     .doc = "The listeners that Kafka's KRaft controller would use. Millrace does not open them."},
    {"metrics.listener", TEXT, .default_value = "localhost:9404",
     .doc = "The `host:port` on which [metrics and health checks](monitoring.md) are served over "
            "HTTP. An empty value turns them off."},
    {"metrics.max.series", INTEGER(UNIT_NONE, 100, 10000000), FIELD(metrics_max_series),
     .default_value = "100000",
     .doc = "The most time series in each of the sets of metrics that grow with partitions and "
            "groups. Past it, series are [summed](monitoring.md#many-partitions-or-groups)."},

    {"ssl.keystore.location", TEXT, PER_LISTENER,
     .doc = "A PEM, PKCS12 or JKS file of this broker's [certificate](security.md#tls), any "
            "intermediate certificates, and its private key."},
    {"ssl.keystore.password", TEXT, PER_LISTENER, .secret = true,
     .doc = "The password of a PKCS12 or JKS keystore."},
    {"ssl.key.location", TEXT, PER_LISTENER,
     .doc = "A PEM file of the private key, if that is not in the keystore."},
    {"ssl.key.password", TEXT, PER_LISTENER, .secret = true,
     .doc = "The password of the private key, if it is encrypted and the keystore's does not open it."},
    {"ssl.truststore.location", TEXT, PER_LISTENER,
     .default_doc = "the system's authorities, but only for other brokers",
     .doc = "A PEM, PKCS12 or JKS file of the certificate authorities by which the certificates of "
            "clients and of other brokers are verified."},
    {"ssl.truststore.password", TEXT, PER_LISTENER, .secret = true,
     .doc = "The password of a PKCS12 or JKS truststore. JKS can be read without it."},
    {"ssl.keystore.certificate.chain", TEXT, PER_LISTENER, .secret = true,
     .doc = "This broker's certificates as PEM text, in place of `ssl.keystore.location`."},
    {"ssl.keystore.key", TEXT, PER_LISTENER, .secret = true,
     .doc = "This broker's private key as PEM text, in place of a file."},
    {"ssl.truststore.certificates", TEXT, PER_LISTENER, .secret = true,
     .doc = "The certificate authorities as PEM text, in place of `ssl.truststore.location`."},
    {"ssl.keystore.type", CHOICE("PEM", "PKCS12", "JKS"), PER_LISTENER, .default_value = "PEM",
     .doc = "The format of the keystore. It need not be set, since the file's contents tell it."},
    {"ssl.truststore.type", CHOICE("PEM", "PKCS12", "JKS"), PER_LISTENER, .default_value = "PEM",
     .doc = "The format of the truststore. It need not be set either."},
    {"ssl.client.auth", CHOICE("none", "requested", "required"), PER_LISTENER,
     .default_value = "none",
     .doc = "Whether clients must present a certificate. As in Kafka, it applies to a `SASL_SSL` "
            "listener only if it has that listener's prefix."},
    {"ssl.principal.mapping.rules", TEXT, PER_LISTENER, .default_value = "DEFAULT",
     .doc = "Rules that turn a client certificate's subject into a user name. Each is "
            "`RULE:pattern/replacement/[LU]` or `DEFAULT`, separated by commas."},
    {"ssl.enabled.protocols", FLAGS("TLSv1.2", "TLSv1.3", "TLSv1.1", "TLSv1"), PER_LISTENER,
     .default_value = "TLSv1.2,TLSv1.3",
     .doc = "The versions of TLS that are accepted. Those before 1.2 may be listed, but are never used."},
    {"ssl.cipher.suites", TEXT, PER_LISTENER,
     .default_doc = "AES-GCM and ChaCha20, with forward secrecy",
     .doc = "The cipher suites that are accepted, by their standard names and in order of "
            "preference."},
    {"ssl.endpoint.identification.algorithm", TEXT, PER_LISTENER, .default_value = "https",
     .doc = "This broker checks that another broker's certificate names its advertised host. An "
            "empty value turns that check off."},
    {"sasl.enabled.mechanisms", TEXT, PER_LISTENER, .default_value = "SCRAM-SHA-256,SCRAM-SHA-512",
     .doc = "The SASL mechanisms with which clients may [log in](security.md#users): any of "
            "`SCRAM-SHA-256`, `SCRAM-SHA-512` and `PLAIN`."},
    {"sasl.jaas.config", TEXT, PER_LISTENER, .secret = true,
     .doc = "A JAAS entry. Its `username` and `password` are this broker's own login. It may "
            "also define users, each as `user_NAME=\"password\"`, up to 256 in all."},
    {"sasl.jaas.file", TEXT, .default_doc = "`-Djava.security.auth.login.config` in `KAFKA_OPTS`",
     .doc = "A [JAAS file](security.md#users), for the mechanisms that have no `sasl.jaas.config`."},
    {"sasl.mechanism.inter.broker.protocol", TEXT, .default_doc = "the strongest that is enabled",
     .doc = "The SASL mechanism with which this broker logs in to other brokers."},
    {"sasl.server.max.receive.size", INTEGER(UNIT_BYTES, 1024, INT32_MAX), FIELD(login_frame_bytes),
     .default_value = "16384",
     .doc = "The largest request that a client may send before it has logged in."},
    {"connections.max.login.ms", INTEGER(UNIT_MS, 1, INT32_MAX), FIELD(login_timeout_ms),
     .default_value = "10000",
     .doc = "How long a new connection has to finish its TLS handshake and its SASL login."},
    {"connections.max.reauth.ms", INTEGER(UNIT_MS, 0, INT64_MAX), FIELD(login_lifetime_ms),
     .default_value = "0",
     .doc = "How long a SASL login lasts before the client must authenticate again. 0 means for "
            "ever."},
    {"connection.failed.authentication.delay.ms", INTEGER(UNIT_MS, 0, INT32_MAX),
     FIELD(failed_login_delay_ms), .default_value = "100",
     .doc = "How long the broker waits before it answers a failed login."},
    {"authorizer.class.name", TEXT,
     .doc = "Set this to `org.apache.kafka.metadata.authorizer.StandardAuthorizer` to turn on "
            "[ACLs](security.md#acls)."},
    {"super.users", TEXT,
     .doc = "The users whom ACLs do not restrict, each as `User:NAME`, separated by semicolons."},
    {"allow.everyone.if.no.acl.found", BOOLEAN, FIELD(authorizer.allows_without_acl),
     .default_value = "false",
     .doc = "Whether everyone may use a resource that has no ACL at all."},

    {"log.dirs", TEXT, .default_doc = "`millrace` in `$XDG_DATA_HOME`, or else in `~/.local/share`",
     .doc = "Up to 256 folders in which partitions are stored, separated by commas."},
    {"log.dir", TEXT,
     .doc = "The folder in which partitions are stored. It is used unless `log.dirs` is set."},
    {"metadata.log.dir", TEXT, .default_doc = "the first log folder",
     .doc = "The folder in which a broker without etcd creates `metadata.db`, which holds its "
            "topics and other metadata."},
    {"log.dir.min.free.bytes", INTEGER(UNIT_BYTES, 0, INT64_MAX), FIELD(log_dir_min_free_bytes),
     .negative = "the lesser of 1 GiB and 5% of the filesystem", .default_value = "-1",
     .doc = "When a log folder has no more than this much free space, produce requests to it are "
            "[refused](operations.md#a-full-disk)."},
    {"log.dir.io.timeout.ms", INTEGER(UNIT_MS, 1000, INT32_MAX), FIELD(log_dir_io_timeout_ms),
     .default_value = "5000",
     .doc = "How long one write, flush or other disk operation may take before the disk counts "
            "as [hung](operations.md#a-hung-disk)."},
    {"log.disk.budget.bytes", INTEGER(UNIT_BYTES, MIB, INT64_MAX), FIELD(disk_budget_bytes),
     .live = true,
     .negative = "no limit", .default_value = "-1",
     .doc = "The [disk budget](operations.md#the-disk-budget): the most bytes of records that "
            "this broker keeps in all of its log folders together."},
    {"log.retention.check.interval.ms", INTEGER(UNIT_MS, 1, INT64_MAX),
     FIELD(retention_check_interval_ms), .default_value = "300000",
     .doc = "How often the broker looks for segments that retention should delete."},
    {"log.scrub.bytes.per.second", INTEGER(UNIT_BYTES, 0, INT64_MAX), FIELD(scrub_bytes_per_second),
     .default_value = "8388608",
     .doc = "How fast the broker reads closed segments back in the background to find "
            "[damage](operations.md#damage). With 0, damage is found only when a segment is read "
            "for another reason."},
    {"log.scrub.interval.ms", INTEGER(UNIT_MS, 1, INT64_MAX), FIELD(scrub_interval_ms),
     .default_value = "86400000",
     .doc = "How long after one background check a segment is checked again."},

    {"dpdk.device", TEXT,
     .doc = "The network device to drive with [DPDK](dpdk.md). Give a PCI address such as "
            "`0000:3b:00.0`, or a virtual device such as `net_tap0,iface=mr0`."},
    {"dpdk.address", TEXT,
     .doc = "The DPDK device's IPv4 address and prefix length, such as `10.0.0.5/24`. Listeners "
            "on this address are served through DPDK."},
    {"dpdk.gateway", TEXT,
     .doc = "The router through which the DPDK device reaches other subnets. Without one, it "
            "serves only its own subnet."},
    {"dpdk.mtu", INTEGER(UNIT_BYTES, 576, 9600), FIELD(dpdk.mtu), .default_value = "1500",
     .doc = "The largest IP packet on the DPDK device."},
    {"dpdk.eal.args", TEXT,
     .doc = "Up to 64 extra arguments for DPDK's Environment Abstraction Layer, separated by "
            "spaces."},
    {"dpdk.offload.enable", BOOLEAN, FIELD(dpdk.offloads), .default_value = "true",
     .doc = "Whether checksums, TCP segmentation and receive coalescing are left to the DPDK "
            "device, where it supports them."},
    {"dpdk.idle.sleep.us", INTEGER(UNIT_NONE, 0, 10000), FIELD(dpdk.idle_sleep_us),
     .default_value = "500",
     .doc = "The longest that an idle shard sleeps between polls of the DPDK device, in "
            "microseconds. With 0 it never sleeps."},

    {"io.backend", CHOICE("auto", "io_uring", "epoll"), FIELD(io_backend), .default_value = "auto",
     .doc = "How the broker waits for its disks and sockets. Both backends are equally durable, "
            "and `io_uring` uses less CPU. `auto` takes it where it works, and `epoll` elsewhere."},
    {"shard.count", INTEGER(UNIT_NONE, 1, CONFIG_MAX_SHARDS), FIELD(shard_count),
     .default_doc = "one for each CPU, and at most one for each 16 MiB of `memory.bytes`",
     .doc = "The number of shards. A shard is a thread, pinned to one CPU, that serves "
            "connections and owns partitions."},
    {"shard.cpus", TEXT, .default_doc = "all that the process may use",
     .doc = "The CPUs to which shards are pinned, such as `0-3,8`."},
    {"memory.bytes", INTEGER(UNIT_BYTES, 64 * MIB, INT64_C(1) << 50), FIELD(memory_bytes),
     .default_doc = "the cgroup's limit, or the machine's memory",
     .doc = "The memory that the broker plans to use. The cache and all memory budgets are sized "
            "to [fit inside it](settings.md#shards-and-memory)."},
    {"cache.bytes", INTEGER(UNIT_BYTES, MIB, INT64_MAX), FIELD(cache_bytes),
     .default_doc = "its share of `memory.bytes`, up to 256 MiB a shard",
     .doc = "The memory for recently appended records, for all shards together."},

    {"num.partitions", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(num_partitions),
     .default_value = "1",
     .doc = "The number of partitions for a topic that is created without one."},
    {"default.replication.factor", INTEGER(UNIT_NONE, 1, INT16_MAX),
     FIELD(default_replication_factor), .default_doc = "3, or as many as there are brokers",
     .doc = "The replication factor for a topic that is created without one. If this is not set, "
            "such a topic gains replicas as brokers join, up to three. If it is set, creating "
            "the topic fails while there are too few brokers."},
    {"auto.create.topics.enable", BOOLEAN, FIELD(auto_create_topics), .default_value = "true",
     .doc = "Whether a client's request for the metadata of an unknown topic may create that "
            "topic."},
    {"delete.topic.enable", BOOLEAN, FIELD(delete_topic_enable), .default_value = "true",
     .doc = "Whether clients may delete topics."},
    {"max.partitions", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(max_partitions),
     .default_value = "200000",
     .doc = "The most partitions that the cluster may have, over all topics."},
    {"max.producer.states", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(max_producer_states),
     .default_doc = "its share of `memory.bytes`, up to 1000000",
     .doc = "How many idempotent producers the broker remembers, counting a producer once for "
            "each partition that it writes to. Each takes about 200 bytes. Past this, the oldest "
            "are forgotten."},
    {"producer.id.expiration.ms", INTEGER(UNIT_MS, 1, INT32_MAX), FIELD(producer_id_expiration_ms),
     .default_value = "86400000",
     .doc = "How long a partition remembers an idempotent producer that has stopped writing to "
            "it."},

    {"max.connections", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(max_connections), .live = true,
     .default_value = "100000",
     .doc = "The most connections that may be open at once. The limit on open files may lower "
            "it."},
    {"max.connections.per.ip", INTEGER(UNIT_NONE, 0, INT32_MAX), FIELD(max_connections_per_host),
     .live = true,
     .default_value = "2147483647",
     .doc = "The most connections that may be open from one IP address."},
    {"max.connections.per.ip.overrides", TEXT,
     .doc = "Exceptions to `max.connections.per.ip` for up to 1,024 addresses or host names. "
            "Give each as `host:count`, separated by commas."},
    {"connections.max.idle.ms", INTEGER(UNIT_MS, 1, INT64_MAX), FIELD(connections_max_idle_ms),
     .negative = "no limit", .default_value = "600000",
     .doc = "How long an idle connection stays open."},
    {"socket.transfer.timeout.ms", INTEGER(UNIT_MS, 1, INT32_MAX),
     FIELD(socket_transfer_timeout_ms), .default_value = "30000",
     .doc = "A connection is closed if a request takes longer than this to arrive, or if sending "
            "a reply makes no progress for this long."},
    {"produce.gather.us", INTEGER(UNIT_NONE, 0, 100000), FIELD(produce_gather_us),
     .default_value = "2500",
     .doc = "For how many microseconds a busy shard may leave a produce request unread, so that "
            "many share one wake-up and one flush. It applies only to producers that send at their "
            "own pace. 0 turns it off."},
    {"socket.send.buffer.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX), FIELD(socket_send_buffer_bytes),
     .negative = "that the kernel tunes it", .default_value = "-1",
     .doc = "The `SO_SNDBUF` of each connection. With DPDK it limits the unacknowledged bytes, "
            "and -1 gives 4 MiB."},
    {"socket.receive.buffer.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX),
     FIELD(socket_receive_buffer_bytes), .negative = "that the kernel tunes it",
     .default_value = "-1",
     .doc = "The `SO_RCVBUF` of each connection. With DPDK it is the receive window, and -1 "
            "gives 4 MiB."},
    {"socket.request.max.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX), FIELD(socket_request_max_bytes),
     .default_doc = "100 MiB, or less if `memory.bytes` is under 512 MiB",
     .doc = "The largest request that is accepted."},
    {"message.max.decompressed.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX),
     FIELD(message_max_decompressed_bytes), .default_value = "2147483647",
     .doc = "The largest that a compressed batch may be [once it is "
            "decompressed](compression.md#limits)."},
    {"fetch.max.bytes", INTEGER(UNIT_BYTES, 1024, INT32_MAX), FIELD(fetch_max_bytes),
     .default_value = "57671680",
     .doc = "The most bytes of records in one fetch reply. The first batch is sent even if it is "
            "larger."},
    {"queued.max.request.bytes", INTEGER(UNIT_BYTES, 1, INT64_MAX), FIELD(queued_max_request_bytes),
     .negative = "its share of `memory.bytes`, up to 256 MiB, and enough for "
                 "`socket.request.max.bytes`", .default_value = "-1",
     .doc = "The memory for requests that are being read or handled, for all shards together. "
            "When it is full, the broker waits before it reads more."},
    {"queued.max.reply.bytes", INTEGER(UNIT_BYTES, 1, INT64_MAX), FIELD(queued_max_reply_bytes),
     .default_doc = "its share of `memory.bytes`, up to 256 MiB",
     .doc = "The memory for building replies and for replies that are not yet sent, for all "
            "shards together."},
    {"queued.max.waiting.bytes", INTEGER(UNIT_BYTES, MIB, INT64_MAX),
     FIELD(queued_max_waiting_bytes),
     .default_doc = "its share of `memory.bytes`, up to 128 MiB a shard",
     .doc = "The memory for fetch sessions, and for requests that are waiting for records, a "
            "group or a quota, for all shards together."},

    {"log.cleaner.enable", BOOLEAN, FIELD(cleaner_enable), .default_value = "true",
     .doc = "Whether logs are compacted at all. Without compaction, `__consumer_offsets` grows "
            "for ever."},
    {"log.cleaner.backoff.ms", INTEGER(UNIT_MS, 0, INT64_MAX), FIELD(cleaner_backoff_ms),
     .default_value = "15000",
     .doc = "How long compaction waits before it looks again when no log needs it."},
    {"log.cleaner.dedupe.buffer.size", INTEGER(UNIT_BYTES, 1024, INT64_MAX),
     FIELD(cleaner_dedupe_buffer_bytes),
     .default_doc = "its share of `memory.bytes`, up to 128 MiB",
     .doc = "The memory in which compaction tracks keys, for all shards together."},
    {"log.cleaner.io.max.bytes.per.second", RATE, FIELD(cleaner_max_bytes_per_second),
     .default_value = "1.7976931348623157E308",
     .doc = "The most bytes a second that compaction reads and writes. The default means no "
            "limit."},

    {"group.initial.rebalance.delay.ms", INTEGER(UNIT_MS, 0, INT32_MAX),
     FIELD(group_initial_rebalance_delay_ms), .default_value = "3000",
     .doc = "How long an empty consumer group waits for more members to join before its first "
            "rebalance."},
    {"group.min.session.timeout.ms", INTEGER(UNIT_MS, 0, INT32_MAX),
     FIELD(group_min_session_timeout_ms), .default_value = "6000",
     .doc = "The shortest session timeout that a group member may ask for."},
    {"group.max.session.timeout.ms", INTEGER(UNIT_MS, 0, INT32_MAX),
     FIELD(group_max_session_timeout_ms), .default_value = "1800000",
     .doc = "The longest session timeout that a group member may ask for."},
    {"group.max.size", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(group_max_size),
     .default_value = "2147483647",
     .doc = "The most members that a consumer group may have."},
    {"group.max.memory.bytes", INTEGER(UNIT_BYTES, 1, INT64_MAX), FIELD(group_max_memory_bytes),
     .default_doc = "its share of `memory.bytes`, up to 1 GiB",
     .doc = "The memory for consumer groups, their members and their offsets, for all shards "
            "together."},
    {"offset.metadata.max.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX),
     FIELD(offset_metadata_max_bytes), .default_value = "4096",
     .doc = "The most characters of metadata that a client may commit with an offset."},
    {"offsets.retention.minutes", INTEGER(UNIT_MINUTES, 1, INT32_MAX), FIELD(offsets_retention_ms),
     .default_value = "10080",
     .doc = "How long a group's committed offsets are kept after they are [no longer in "
            "use](groups.md#expiry)."},
    {"offsets.retention.check.interval.ms", INTEGER(UNIT_MS, 1, INT64_MAX),
     FIELD(offsets_retention_check_interval_ms), .default_value = "600000",
     .doc = "How often the broker looks for expired offsets and unused groups."},
    {"offsets.topic.num.partitions", INTEGER(UNIT_NONE, 1, 100000), FIELD(offsets_topic_partitions),
     .default_value = "50",
     .doc = "The number of partitions with which `__consumer_offsets` is created."},
    {"offsets.topic.segment.bytes", INTEGER(UNIT_BYTES, 1024, INT32_MAX),
     FIELD(offsets_topic_segment_bytes), .default_value = "104857600",
     .doc = "The `segment.bytes` with which `__consumer_offsets` is created."},
    {"transaction.max.timeout.ms", INTEGER(UNIT_MS, 1, INT32_MAX),
     FIELD(transaction_max_timeout_ms),
     .default_value = "900000",
     .doc = "The longest timeout that a producer may ask for its "
            "[transactions](transactions.md)."},
    {"transactional.id.expiration.ms", INTEGER(UNIT_MS, 1, INT32_MAX),
     FIELD(transactional_id_expiration_ms),
     .default_value = "604800000",
     .doc = "How long the broker remembers a transactional id that is not being used."},
    {"transaction.max.memory.bytes", INTEGER(UNIT_BYTES, 1024, INT64_MAX / 4),
     FIELD(transaction_max_memory_bytes),
     .default_doc = "its share of `memory.bytes`, up to 256 MiB",
     .doc = "The memory for transactional ids, for all shards together. When it is full, new ids "
            "are refused."},
    {"transaction.state.log.num.partitions", INTEGER(UNIT_NONE, 1, 100000),
     FIELD(transaction_topic_partitions),
     .default_value = "50",
     .doc = "The number of partitions with which `__transaction_state` is created."},
    {"transaction.state.log.segment.bytes", INTEGER(UNIT_BYTES, 1024, INT32_MAX),
     FIELD(transaction_topic_segment_bytes), .default_value = "104857600",
     .doc = "The `segment.bytes` with which `__transaction_state` is created."},

    {"log.flush.interval.messages", "flush.messages", INTEGER(UNIT_NONE, 1, INT64_MAX),
     .default_value = "9223372036854775807", UNUSED(every_append)},
    {"log.flush.interval.ms", "flush.ms", INTEGER(UNIT_MS, 0, INT64_MAX),
     .default_value = "9223372036854775807", UNUSED(every_append)},
    {"log.segment.delete.delay.ms", "file.delete.delay.ms", INTEGER(UNIT_MS, 0, INT64_MAX),
     .default_value = "60000",
     UNUSED("A file is unlinked at once, and reads that are in progress still finish.")},
    {"log.local.retention.bytes", "local.retention.bytes", INTEGER(UNIT_BYTES, -2, INT64_MAX),
     .default_value = "-2", UNUSED(no_remote_storage)},
    {"log.local.retention.ms", "local.retention.ms", INTEGER(UNIT_MS, -2, INT64_MAX),
     .default_value = "-2", UNUSED(no_remote_storage)},
    {NULL, "remote.log.copy.disable", BOOLEAN, .default_value = "false", UNUSED(no_remote_storage)},
    {NULL, "remote.log.delete.on.disable", BOOLEAN, .default_value = "false",
     UNUSED(no_remote_storage)},
    {NULL, "remote.storage.enable", BOOLEAN, .default_value = "false",
     .only_default = "Millrace has no remote storage", UNUSED(no_remote_storage)},
    {"replica.alter.log.dirs.io.max.bytes.per.second", INTEGER(UNIT_BYTES, 0, INT64_MAX),
     .live = true,
     UNUSED("A running broker never moves a replica between its log folders.")},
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
