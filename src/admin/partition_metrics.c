/*
 * The metrics of topics and groups. Those named kafka_* are kafka_exporter's, and each series of
 * them comes from one broker: a partition's leader, a group's coordinator, or the controller.
 */
#include "exposition.h"
#include "millrace/record/batch.h"

struct family {
    const char *name, *type, *help;
};

enum { PARTITION_FAMILIES_OF_LEADERS = 2 };

/* clang-format off */
static const struct family partition_families[] = {
    {"kafka_topic_partition_current_offset", "gauge", "The high watermark."},
    {"kafka_topic_partition_oldest_offset", "gauge", "The first offset that is kept."},
    {"millrace_partition_size_bytes", "gauge", "The size of this broker's replica."},
    {"millrace_partition_produced_bytes_total", "counter", "Batch bytes that producers appended here."},
    {"millrace_partition_produced_records_total", "counter", "Records that they appended."},
    {"millrace_partition_fetched_bytes_total", "counter", "Batch bytes that consumers read here."},
};

static const struct family state_families[] = {
    {"kafka_topic_partition_leader", "gauge", "The leader's id, or -1."},
    {"kafka_topic_partition_leader_is_preferred", "gauge", "1 if the first replica leads."},
    {"kafka_topic_partition_replicas", "gauge", "Replicas."},
    {"kafka_topic_partition_in_sync_replica", "gauge", "Replicas in sync."},
    {"kafka_topic_partition_under_replicated_partition", "gauge", "1 if any is not."},
    {"millrace_partition_under_min_isr", "gauge", "1 if so few are that acks=all is refused."},
};

static const struct family reader_families[] = {
    {"kafka_consumergroup_current_offset", "gauge", "The committed offset."},
    {"kafka_consumergroup_lag", "gauge", "Records past it."},
    {"millrace_consumergroup_expired_records_total", "counter", "Records deleted before the group had read them."},
};
/* clang-format on */

typedef VECTOR(const struct counted_reader *) reader_vector;

static void begin(struct exposition *out, const struct family *family)
{
    expose_family(out, family->name, family->type, family->help);
}

static void label_partition(struct exposition *out, struct slice topic, int32_t index)
{
    expose_number_label(out, "partition", index);
    expose_label(out, "topic", topic);
}

static void write_replicas(struct exposition *out, const struct shard_census *shard, size_t family)
{
    VECTOR_EACH(each, &shard->partitions) {
        int64_t values[] = {each->high_watermark,
                            each->start_offset,
                            each->size_bytes,
                            each->counters.produced_bytes,
                            each->counters.produced_records,
                            each->counters.fetched_bytes};

        if (!each->is_led && family < PARTITION_FAMILIES_OF_LEADERS)
            continue;
        label_partition(out, each->topic, each->index);
        expose_count(out, values[family]);
    }
}

static void write_cluster(struct exposition *out, const struct census *census)
{
    expose_family(out, "kafka_brokers", "gauge", "Brokers that are up.");
    expose_count(out, census->live_brokers);
    expose_family(out, "kafka_topic_partitions", "gauge", "The topic's partitions.");
    VECTOR_EACH(each, &census->states) {
        if (each->index > 0)
            continue;
        expose_label(out, "topic", each->topic);
        expose_count(out, each->topic_partitions);
    }
    for (size_t family = 0; family < COUNT_OF(state_families); family++) {
        begin(out, &state_families[family]);
        VECTOR_EACH(each, &census->states) {
            int64_t values[] = {
                each->leader,  each->has_preferred_leader,     each->replicas,
                each->in_sync, each->in_sync < each->replicas, each->is_below_minimum};

            label_partition(out, each->topic, each->index);
            expose_count(out, values[family]);
        }
    }
}

static int64_t reader_value(const struct counted_reader *reader, size_t family)
{
    return (int64_t[]){reader->offset, reader->lag_records, reader->expired_records}[family];
}

static void label_reader(struct exposition *out, const struct counted_reader *reader)
{
    expose_label(out, "consumergroup", reader->group);
    label_partition(out, reader->topic, reader->index);
}

static void write_readers(struct exposition *out, const reader_vector *readers)
{
    for (size_t family = 0; family < COUNT_OF(reader_families); family++) {
        begin(out, &reader_families[family]);
        VECTOR_EACH(each, readers) {
            label_reader(out, *each);
            expose_count(out, reader_value(*each, family));
        }
    }
    expose_family(out, "millrace_consumergroup_lag_seconds", "gauge",
                  "How long the first unread record has been here.");
    VECTOR_EACH(each, readers) {
        label_reader(out, *each);
        expose_seconds(out, (*each)->lag_ms * NS_PER_MS);
    }
}

static void write_groups(struct exposition *out, const struct census *census)
{
    reader_vector readers = {0};

    expose_family(out, "kafka_consumergroup_members", "gauge", "The group's members.");
    VECTOR_EACH(shard, census) {
        VECTOR_EACH(group, &shard->groups) {
            expose_label(out, "consumergroup", group->id);
            expose_count(out, group->members);
        }
        VECTOR_EACH(reader, &shard->readers)
            VECTOR_PUSH(&readers, reader);
    }
    write_readers(out, &readers);
    VECTOR_FREE(&readers);
}

void metrics_write_partitions(struct exposition *out, const struct census *census)
{
    for (size_t family = 0; family < COUNT_OF(partition_families); family++) {
        begin(out, &partition_families[family]);
        VECTOR_EACH(shard, census)
            write_replicas(out, shard, family);
    }
    if (census->is_controller)
        write_cluster(out, census);
    write_groups(out, census);
}
