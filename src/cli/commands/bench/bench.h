/* The parts of `millrace bench`. The load generator itself is src/load. */
#pragma once

#include "cli/common/tool.h"
#include "millrace/config/config.h"
#include "millrace/load/load.h"

/* A result's "format". It changes only if `report` could not read the older results. */
enum { BENCH_RESULT_FORMAT = 1 };

struct bench_options {
    struct common_options common;
    struct load_plan plan; /* bench.c adds where and how to connect */
    int64_t threads;
    bool no_check, no_retry, histogram, quiet, checkpoints;
    bool shapes_topic;          /* an option that applies only to a new topic was given */
    const char *preset, *label; /* either may be NULL */
    uint64_t given; /* has a bit for each row of the table of options whose value was parsed */
    text_vector topic_configs, overrides, broker_metrics, broker_pids;
    struct config config; /* from the overrides; only its dpdk settings are used */
};

enum bench_check { CHECK_SKIPPED, CHECK_PASSED, CHECK_FAILED };

enum broker_cpu_source { CPU_FROM_NOWHERE, CPU_FROM_PROTOCOL, CPU_FROM_METRICS, CPU_FROM_PROCESS };

/* Measures the CPU time of the brokers' processes between two moments. */
struct broker_cpu {
    enum broker_cpu_source source;
    size_t process_count;
    bool is_known;
    double seconds;
    struct error problem; /* why it is not known, and what to do about it */

    /* Private. */
    json_t *names; /* the URLs or the process ids */
    struct sync_client *client;
    const remote_vector *brokers;
    double *start_seconds; /* by process; NULL until a start has been read */
};

struct bench_outcome {
    const struct load_result *result;
    json_t *setup; /* from bench_describe_setup */
    struct broker_cpu *broker_cpu;
    /* The generator's own CPU clock before the warm-up, after it, and after the load. */
    double cpu_at_start, cpu_at_measuring, cpu_at_end;
    enum bench_check check;
    bool interrupted;
    const char *failure; /* or NULL */
};

/* options.c */
extern const char bench_help[];
extern const char *const bench_payload_names[];
extern const char *const bench_arrival_names[];

extern const struct command_syntax bench_syntax;
extern const struct bench_options bench_defaults;

/* Completes the plan from the parsed options, and loads `config`, which the caller must free. */
MUST_CHECK bool bench_check_options(struct common_options *common, struct error *error);

/* presets.c. A preset's name stands in the place of a mode, so one list has both. */
enum { BENCH_FIRST_PRESET = LOAD_END_TO_END + 1 };
extern const char *const bench_mode_names[];
/* The options that a preset stands for, as NAME=VALUE with spaces between. */
const char *bench_preset_options(int mode);

/*
 * setup.c. `client` must have the client id of Millrace's own tools, to which a Millrace broker
 * says more.
 */

/*
 * Returns a new object with the result's "date", "host", "broker" and "topic_settings". Whatever a
 * broker will not tell is null.
 */
json_t *bench_describe_setup(const struct bench_options *options, const struct client_topic *topic,
                             struct sync_client *client);
/* Asks a Millrace broker for its version and its CPU time. */
MUST_CHECK bool bench_ask_activity(struct sync_client *client, const struct remote *broker,
                                   struct describe_activity_response *response,
                                   struct error *error);

/* broker_cpu.c */

/*
 * Chooses the source. It fails if the options name one that cannot be read. The client and the
 * brokers must outlive the meter. Call broker_cpu_close whatever the result.
 */
MUST_CHECK bool broker_cpu_open(struct broker_cpu *meter, const struct bench_options *options,
                                bool is_millrace, struct sync_client *client,
                                const remote_vector *brokers, struct error *error);
void broker_cpu_start(struct broker_cpu *meter);
void broker_cpu_stop(struct broker_cpu *meter, const struct load_result *result);
void broker_cpu_close(struct broker_cpu *meter);

/* result.c */

/* The bytes of the records' keys and values. In `fetch` mode, those of their stored batches. */
int64_t bench_bytes(const struct load_plan *plan, int64_t records, int64_t batch_bytes);
/* Returns a new object: what --json prints. */
json_t *bench_result(const struct bench_options *options, const struct bench_outcome *outcome);

/* summary.c */
load_progress bench_print_progress;
void bench_print_summary(const json_t *result);

/* report/report.c. It takes the arguments after `report`, and returns the exit status. */
int bench_report(int argc, char **argv);

static inline double real_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}
