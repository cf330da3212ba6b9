/*
 * Writes Prometheus's text format. For each family of metrics, call expose_family. Then, for
 * each sample, add its labels and give its value. Only the HTTP server's thread may call these.
 */
#pragma once

#include "millrace/broker/health.h"
#include "millrace/broker/stats_snapshot.h"

/* The text so far, and the family that is being written. */
struct exposition {
    byte_vector text;
    const char *name;
    const char *type;
    const char *help;   /* NULL once the family's heading is written */
    byte_vector labels; /* of the next sample */
};

/* The heading is written with the first sample, so a family with no samples leaves no trace. */
void expose_family(struct exposition *out, const char *name, const char *type, const char *help);

/* The value may be any bytes. It is escaped so that different values stay different. */
void expose_label(struct exposition *out, const char *name, struct slice value);
void expose_number_label(struct exposition *out, const char *name, int64_t value);

/* Each of these writes a sample, or a histogram's samples, and clears the labels. */
void expose_count(struct exposition *out, int64_t value);
void expose_seconds(struct exposition *out, int64_t time_ns);
void expose_durations(struct exposition *out, const struct durations *durations);

/*
 * metrics.c: appends the metrics of the broker as a whole, whose number clients cannot affect.
 */
void metrics_write(const struct stats_snapshot *snapshot, const struct health_report *health,
                   byte_vector *text);

/* partition_metrics.c: where to resume the metrics of topics and groups. Zero it to begin. */
struct metrics_cursor {
    size_t family;
    bool has_begun;
    const struct stats_row *row;
};

/*
 * Appends until the text has at least that size, or nothing is left. It reads only the
 * snapshot's tables, so it is safe even after the broker has stopped.
 */
void metrics_write_partitions(struct exposition *out, const struct stats_snapshot *snapshot,
                              struct metrics_cursor *cursor, size_t size_bytes);
