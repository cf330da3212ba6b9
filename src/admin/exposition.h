/* Prometheus's text format. */
#pragma once

#include "millrace/broker/health.h"
#include "millrace/broker/stats_snapshot.h"

/* A family's samples follow its heading, which is written before the first. */
struct exposition {
    byte_vector text;
    const char *name;
    const char *type;
    const char *help;   /* NULL once it is written */
    byte_vector labels; /* of the next sample */
};

void expose_family(struct exposition *out, const char *name, const char *type, const char *help);

/* Whatever the bytes, they stay one label's value, and different ones stay different. */
void expose_label(struct exposition *out, const char *name, struct slice value);
void expose_number_label(struct exposition *out, const char *name, int64_t value);

void expose_count(struct exposition *out, int64_t value);
void expose_seconds(struct exposition *out, int64_t time_ns);
void expose_durations(struct exposition *out, const struct durations *durations);

/* metrics.c: appends those of the broker as a whole, whose number does not depend on clients. */
void metrics_write(const struct stats_snapshot *snapshot, const struct health_report *health,
                   byte_vector *text);

/* partition_metrics.c: how far the metrics of topics and groups have got. Zero is the start. */
struct metrics_cursor {
    size_t family;
    bool has_begun;
    const struct stats_row *row;
};

/*
 * Appends until the text has that size, or nothing is left. It reads only the census's tables, so
 * the broker may have gone.
 */
void metrics_write_partitions(struct exposition *out, const struct stats_snapshot *snapshot,
                              struct metrics_cursor *cursor, size_t size_bytes);
