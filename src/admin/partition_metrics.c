/*
 * The metrics of topics and groups, written a piece at a time on the HTTP server's thread. Those
 * named kafka_* are kafka_exporter's, and each partition's part in them comes from one broker: its
 * leader, a group's coordinator, or the controller.
 *
 * A sum has the name of the metric that it sums, and lacks the partition label, so a query that
 * sums by topic or group gives the same answer either way.
 */
#include "exposition.h"

/* The name of the row that sums what a truncated table has left out. No topic can have it. */
#define OTHERS "(others)"

/* How a family's samples follow from the rows of a table. */
enum sample_form {
    FORM_GAUGE,
    FORM_COUNTER,   /* it has no "(others)" row, which would jump as its members change */
    FORM_OF_LEADER, /* a gauge that only the leader reports */
    FORM_LEADER_ID, /* ids cannot be summed, so a sum only shows -1 if a leader is missing */
    FORM_OF_TOPIC,  /* a gauge that is reported once for each topic */
    FORM_SECONDS,   /* a gauge whose values are in milliseconds */
};

/* clang-format off */
static const struct partition_family {
    enum stats_subject subject;
    int value;
    enum sample_form form;
    const char *name, *help;
} families[] = {
    {STATS_REPLICAS, REPLICAS_HIGH_WATERMARK, FORM_OF_LEADER, "kafka_topic_partition_current_offset", "The high watermark."},
    {STATS_REPLICAS, REPLICAS_START_OFFSET, FORM_OF_LEADER, "kafka_topic_partition_oldest_offset", "The first offset that is kept."},
    {STATS_REPLICAS, REPLICAS_SIZE_BYTES, FORM_GAUGE, "millrace_partition_size_bytes", "The size of this broker's replica."},
    {STATS_REPLICAS, REPLICAS_PRODUCED_BYTES, FORM_COUNTER, "millrace_partition_produced_bytes_total", "Batch bytes that producers appended here."},
    {STATS_REPLICAS, REPLICAS_PRODUCED_RECORDS, FORM_COUNTER, "millrace_partition_produced_records_total", "Records that they appended."},
    {STATS_REPLICAS, REPLICAS_FETCHED_BYTES, FORM_COUNTER, "millrace_partition_fetched_bytes_total", "Batch bytes that consumers read here."},

    {STATS_STATES, STATES_TOPIC_PARTITIONS, FORM_OF_TOPIC, "kafka_topic_partitions", "The topic's partitions."},
    {STATS_STATES, STATES_LEADER, FORM_LEADER_ID, "kafka_topic_partition_leader", "The leader's id, or -1."},
    {STATS_STATES, STATES_PREFERRED_LEADER, FORM_GAUGE, "kafka_topic_partition_leader_is_preferred", "1 if the first replica leads."},
    {STATS_STATES, STATES_REPLICAS, FORM_GAUGE, "kafka_topic_partition_replicas", "Replicas."},
    {STATS_STATES, STATES_IN_SYNC, FORM_GAUGE, "kafka_topic_partition_in_sync_replica", "Replicas in sync."},
    {STATS_STATES, STATES_UNDER_REPLICATED, FORM_GAUGE, "kafka_topic_partition_under_replicated_partition", "1 if any is not."},
    {STATS_STATES, STATES_UNDER_MIN_ISR, FORM_GAUGE, "millrace_partition_under_min_isr", "1 if so few are that acks=all is refused."},

    {STATS_GROUPS, GROUPS_MEMBERS, FORM_GAUGE, "kafka_consumergroup_members", "The group's members."},

    {STATS_OFFSETS, OFFSETS_COMMITTED, FORM_GAUGE, "kafka_consumergroup_current_offset", "The committed offset."},
    {STATS_OFFSETS, OFFSETS_LAG_RECORDS, FORM_GAUGE, "kafka_consumergroup_lag", "Records past it."},
    {STATS_OFFSETS, OFFSETS_EXPIRED_RECORDS, FORM_COUNTER, "millrace_consumergroup_expired_records_total", "Records deleted before the group had read them."},
    {STATS_OFFSETS, OFFSETS_LAG_MS, FORM_SECONDS, "millrace_consumergroup_lag_seconds", "How long the first unread record has been here."},
};
/* clang-format on */

static void write_row(struct exposition *out, const struct partition_family *family,
                      const struct stats_item *row)
{
    bool is_sum = row->partition == STATS_ALL_PARTITIONS;
    int64_t value = row->values[family->value];

    if ((family->form == FORM_OF_LEADER && row->values[REPLICAS_LED] == 0) ||
        (family->form == FORM_OF_TOPIC && row->partition > 0))
        return;
    if (family->form == FORM_LEADER_ID && is_sum) {
        if (row->values[STATES_OFFLINE] == 0)
            return;
        value = NO_BROKER;
    }
    if (family->subject == STATS_GROUPS || family->subject == STATS_OFFSETS)
        expose_label(out, "consumergroup", row->group);
    if (!is_sum && family->form != FORM_OF_TOPIC)
        expose_number_label(out, "partition", row->partition);
    if (family->subject != STATS_GROUPS)
        expose_label(out, "topic", row->topic);
    if (family->form == FORM_SECONDS)
        expose_seconds(out, value * NS_PER_MS);
    else
        expose_count(out, value);
}

static void write_others(struct exposition *out, const struct partition_family *family,
                         const struct stats_table *table)
{
    struct stats_item others = table->others;

    /*
     * A group may be called "(others)", so the row is left out where there is no topic label to
     * tell the two apart.
     */
    if (!table->is_truncated || family->subject == STATS_GROUPS || family->form == FORM_COUNTER ||
        family->form == FORM_OF_TOPIC)
        return;
    others.group = others.topic = slice_of_text(OTHERS);
    others.partition = STATS_ALL_PARTITIONS;
    write_row(out, family, &others);
}

void metrics_write_partitions(struct exposition *out, const struct stats_snapshot *snapshot,
                              struct metrics_cursor *cursor, size_t size_bytes)
{
    while (cursor->family < COUNT_OF(families) && out->text.count < size_bytes) {
        const struct partition_family *family = &families[cursor->family];
        const struct stats_table *table = &snapshot->tables[family->subject];

        if (!cursor->has_begun) {
            expose_family(out, family->name, family->form == FORM_COUNTER ? "counter" : "gauge",
                          family->help);
            cursor->row = table->rows;
            cursor->has_begun = true;
        } else if (cursor->row != NULL) {
            write_row(out, family, &cursor->row->sum);
            cursor->row = cursor->row->hh.next;
        } else {
            write_others(out, family, table);
            cursor->family++;
            cursor->has_begun = false;
        }
    }
}
