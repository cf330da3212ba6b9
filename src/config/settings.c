#include "settings.h"

#define FIELD(member) \
    .offset = offsetof(struct config, member), .size = sizeof(((struct config *)NULL)->member)
#define INTEGER(in_unit, low, high) \
    .type = SETTING_INTEGER, .unit = (in_unit), .min = (low), .max = (high)
#define CHOICE(...)                                          \
    .type = SETTING_CHOICE, .choices = (const char *const[]) \
    {                                                        \
        __VA_ARGS__, NULL                                    \
    }
#define BOOLEAN .type = SETTING_BOOLEAN
#define RATIO .type = SETTING_RATIO
#define TEXT .type = SETTING_TEXT

/* clang-format off */
const struct setting settings[] = {
    /* Those that a topic can override come first: their positions are bits in a topic_config. */
    {"durability", "durability", CHOICE("sync", "written"), FIELD(topic.durability),
     .default_value = "sync",
     .doc = "What an acknowledged record survives: power loss (`sync`), or only a crash of the "
            "broker (`written`, which is Kafka's level)."},
    {"log.retention.ms", "retention.ms", INTEGER(UNIT_MS, 0, INT64_MAX), FIELD(topic.retention_ms),
     .negative = "no limit", .default_value = "604800000",
     .doc = "How long a segment is kept after its last append. Only a topic may set 0."},
    {"log.retention.minutes", INTEGER(UNIT_MINUTES, 1, INT32_MAX), FIELD(topic.retention_ms),
     .negative = "no limit"},
    {"log.retention.hours", INTEGER(UNIT_HOURS, 1, INT32_MAX), FIELD(topic.retention_ms),
     .negative = "no limit"},
    {"log.retention.bytes", "retention.bytes", INTEGER(UNIT_BYTES, 0, INT64_MAX),
     FIELD(topic.retention_bytes), .negative = "no limit", .default_value = "-1",
     .doc = "The size of a partition above which its oldest segments are deleted."},
    {"log.segment.bytes", "segment.bytes", INTEGER(UNIT_BYTES, 1024, INT32_MAX),
     FIELD(topic.segment_bytes), .default_value = "1073741824",
     .doc = "The size at which a segment is sealed and the next begins."},
    {"log.roll.ms", "segment.ms", INTEGER(UNIT_MS, 1, INT64_MAX), FIELD(topic.segment_ms),
     .default_value = "604800000",
     .doc = "The age at which a segment is sealed, however small it is."},
    {"log.roll.hours", INTEGER(UNIT_HOURS, 1, INT32_MAX), FIELD(topic.segment_ms)},
    {"log.roll.jitter.ms", "segment.jitter.ms", INTEGER(UNIT_MS, 0, INT64_MAX),
     FIELD(topic.segment_jitter_ms), .default_value = "0",
     .doc = "The most that is taken off that age at random, so that partitions roll apart."},
    {"log.roll.jitter.hours", INTEGER(UNIT_HOURS, 0, INT32_MAX), FIELD(topic.segment_jitter_ms)},
    {"log.index.interval.bytes", "index.interval.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX),
     FIELD(topic.index_interval_bytes), .default_value = "4096",
     .doc = "The bytes of log between two index entries."},
    {"message.max.bytes", "max.message.bytes", INTEGER(UNIT_BYTES, 0, INT32_MAX),
     FIELD(topic.max_message_bytes), .default_value = "1048588",
     .doc = "The largest record batch, as it is sent."},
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
     FIELD(topic.min_insync_replicas), .default_value = "1",
     .doc = "The in-sync replicas that `acks=all` needs. As in Kafka 4, it never needs more than "
            "the partition has, which is one."},
    {"log.cleanup.policy", "cleanup.policy", TEXT, .default_value = "delete",
     .only_default = "Millrace does not compact logs yet",
     .doc = "Old segments are deleted. There is no compaction yet."},
    {"compression.type", "compression.type",
     CHOICE("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
     .default_value = "producer", .only_warns = true,
     .only_default = "Millrace stores each batch as its producer compressed it",
     .doc = "Batches are stored as the producer compressed them. Another value is refused for a "
            "topic, and draws a warning in the broker's file."},

    {"node.id", INTEGER(UNIT_NONE, 0, INT32_MAX), FIELD(node_id), .negative = "not set",
     .default_value = "-1", .doc = "The id by which clients know this broker."},
    {"broker.id", INTEGER(UNIT_NONE, 0, INT32_MAX), FIELD(node_id), .negative = "not set",
     .doc = "The older name of `node.id`. If both are set, they must agree."},
    {"broker.rack", TEXT, .doc = "The rack that is reported to clients."},
    {"process.roles", TEXT, .default_value = "broker,controller",
     .doc = "Millrace is its own controller, so this must name both roles."},
    {"controller.quorum.voters", TEXT, .doc = "At most one voter: this broker."},
    {"controller.quorum.bootstrap.servers", TEXT, .doc = "At most one server: this broker."},

    {"listeners", TEXT, .default_value = "PLAINTEXT://localhost:9092",
     .doc = "Where to accept connections: up to 32 of `NAME://host:port`."},
    {"advertised.listeners", TEXT, .default_doc = "as `listeners`",
     .doc = "The address of each listener that clients are told to use."},
    {"listener.security.protocol.map", TEXT,
     .doc = "`NAME:PLAINTEXT` for each listener that has a name of its own."},
    {"controller.listener.names", TEXT, .doc = "Listeners that are not opened."},

    {"log.dirs", TEXT, .default_doc = "`millrace` in `$XDG_DATA_HOME`, or else in `~/.local/share`",
     .doc = "Up to 256 folders for partitions, separated by commas."},
    {"log.dir", TEXT, .doc = "Used unless `log.dirs` is set."},
    {"metadata.log.dir", TEXT, .default_doc = "the first log folder",
     .doc = "The folder for the list of topics and other metadata."},
    {"log.dir.min.free.bytes", INTEGER(UNIT_BYTES, 0, INT64_MAX), FIELD(log_dir_min_free_bytes),
     .negative = "the lesser of 1 GiB and 5% of the filesystem", .default_value = "-1",
     .doc = "The free space below which producers are refused."},
    {"log.retention.check.interval.ms", INTEGER(UNIT_MS, 1, INT64_MAX),
     FIELD(retention_check_interval_ms), .default_value = "300000",
     .doc = "How often to look for segments to delete."},

    {"shard.count", INTEGER(UNIT_NONE, 1, CONFIG_MAX_SHARDS), FIELD(shard_count),
     .default_doc = "one a CPU",
     .doc = "The pinned threads that serve connections and own partitions."},
    {"shard.cpus", TEXT, .default_doc = "those that the process may use",
     .doc = "The CPUs to pin shards to, such as `0-3,8`."},
    {"cache.bytes", INTEGER(UNIT_BYTES, MIB, INT64_MAX), FIELD(cache_bytes),
     .default_doc = "256 MiB a shard, up to a quarter of memory",
     .doc = "The whole broker's memory for records that were appended lately."},

    {"num.partitions", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(num_partitions),
     .default_value = "1", .doc = "The partitions of a topic whose creator does not say."},
    {"default.replication.factor", INTEGER(UNIT_NONE, 1, INT16_MAX),
     FIELD(default_replication_factor), .default_value = "1",
     .doc = "The replicas of such a topic. Above 1 it cannot be created, as on one Kafka broker."},
    {"auto.create.topics.enable", BOOLEAN, FIELD(auto_create_topics), .default_value = "true",
     .doc = "Whether asking about a topic can create it."},
    {"delete.topic.enable", BOOLEAN, FIELD(delete_topic_enable), .default_value = "true",
     .doc = "Whether clients may delete topics."},
    {"max.partitions", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(max_partitions),
     .default_value = "200000", .doc = "The most partitions on this broker."},
    {"max.producer.states", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(max_producer_states),
     .default_value = "1000000",
     .doc = "The most pairs of partition and producer that are remembered for idempotence, at about 200 bytes each."},
    {"producer.id.expiration.ms", INTEGER(UNIT_MS, 1, INT32_MAX), FIELD(producer_id_expiration_ms),
     .default_value = "86400000", .doc = "How long a partition remembers a silent producer."},

    {"max.connections", INTEGER(UNIT_NONE, 1, INT32_MAX), FIELD(max_connections),
     .default_value = "100000",
     .doc = "The most open connections. It is lowered to fit the limit on descriptors."},
    {"connections.max.idle.ms", INTEGER(UNIT_MS, 1, INT64_MAX), FIELD(connections_max_idle_ms),
     .negative = "no limit", .default_value = "600000",
     .doc = "How long a silent connection stays open."},
    {"socket.transfer.timeout.ms", INTEGER(UNIT_MS, 1, INT32_MAX),
     FIELD(socket_transfer_timeout_ms), .default_value = "30000",
     .doc = "The longest that a request may take to arrive, or a reply may go without progress."},
    {"socket.send.buffer.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX), FIELD(socket_send_buffer_bytes),
     .negative = "the kernel tunes it", .default_value = "-1",
     .doc = "A connection's `SO_SNDBUF`."},
    {"socket.receive.buffer.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX),
     FIELD(socket_receive_buffer_bytes), .negative = "the kernel tunes it", .default_value = "-1",
     .doc = "A connection's `SO_RCVBUF`."},
    {"socket.request.max.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX), FIELD(socket_request_max_bytes),
     .default_value = "104857600", .doc = "The largest request."},
    {"message.max.decompressed.bytes", INTEGER(UNIT_BYTES, 1, INT32_MAX),
     FIELD(message_max_decompressed_bytes), .default_value = "67108864",
     .doc = "The most that a compressed batch may expand to."},
    {"fetch.max.bytes", INTEGER(UNIT_BYTES, 1024, INT32_MAX), FIELD(fetch_max_bytes),
     .default_value = "57671680",
     .doc = "The most record bytes in a fetch reply, whose first batch is sent regardless."},
    {"queued.max.request.bytes", INTEGER(UNIT_BYTES, 1, INT64_MAX), FIELD(queued_max_request_bytes),
     .negative = "256 MiB, or `socket.request.max.bytes` if that is more", .default_value = "-1",
     .doc = "The whole broker's memory for requests in progress."},
    {"queued.max.reply.bytes", INTEGER(UNIT_BYTES, 1, INT64_MAX), FIELD(queued_max_reply_bytes),
     .default_value = "268435456", .doc = "The whole broker's memory for unsent replies."},

    {.topic_name = "flush.messages", INTEGER(UNIT_NONE, 1, INT64_MAX)},
    {.topic_name = "flush.ms", INTEGER(UNIT_MS, 0, INT64_MAX)},
    {.topic_name = "compression.gzip.level", INTEGER(UNIT_NONE, -1, 9)},
    {.topic_name = "compression.lz4.level", INTEGER(UNIT_NONE, 1, 17)},
    {.topic_name = "compression.zstd.level", INTEGER(UNIT_NONE, -131072, 22)},
    {.topic_name = "delete.retention.ms", INTEGER(UNIT_MS, 0, INT64_MAX)},
    {.topic_name = "file.delete.delay.ms", INTEGER(UNIT_MS, 0, INT64_MAX)},
    {.topic_name = "follower.replication.throttled.replicas", TEXT},
    {.topic_name = "leader.replication.throttled.replicas", TEXT},
    {.topic_name = "local.retention.bytes", INTEGER(UNIT_BYTES, -2, INT64_MAX)},
    {.topic_name = "local.retention.ms", INTEGER(UNIT_MS, -2, INT64_MAX)},
    {.topic_name = "max.compaction.lag.ms", INTEGER(UNIT_MS, 1, INT64_MAX)},
    {.topic_name = "message.downconversion.enable", BOOLEAN},
    {.topic_name = "message.format.version", TEXT},
    {.topic_name = "min.cleanable.dirty.ratio", RATIO},
    {.topic_name = "min.compaction.lag.ms", INTEGER(UNIT_MS, 0, INT64_MAX)},
    {.topic_name = "preallocate", BOOLEAN},
    {.topic_name = "remote.log.copy.disable", BOOLEAN},
    {.topic_name = "remote.log.delete.on.disable", BOOLEAN},
    {.topic_name = "remote.storage.enable", BOOLEAN, .default_value = "false",
     .only_default = "Millrace has no remote storage"},
    {.topic_name = "segment.index.bytes", INTEGER(UNIT_BYTES, 4, INT32_MAX)},
    {.topic_name = "unclean.leader.election.enable", BOOLEAN},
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

uint32_t setting_topic_bit(const struct setting *setting)
{
    setting = setting_primary(setting);
    if (setting->name == NULL || setting->topic_name == NULL)
        return 0;
    CHECK(setting - settings < 32);
    return 1U << (setting - settings);
}

void setting_store(const struct setting *setting, void *field, int64_t value)
{
    if (setting->type == SETTING_BOOLEAN)
        *(bool *)field = value != 0;
    else if (setting->type == SETTING_CHOICE)
        *(unsigned *)field = (unsigned)value;
    else
        *(int64_t *)field = value;
}

int64_t setting_fetch(const struct setting *setting, const void *field)
{
    if (setting->type == SETTING_BOOLEAN)
        return *(const bool *)field;
    if (setting->type == SETTING_CHOICE)
        return *(const unsigned *)field;
    return *(const int64_t *)field;
}
