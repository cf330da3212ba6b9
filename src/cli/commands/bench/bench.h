/* The parts of `millrace bench`. The load generator itself is src/load. */
#pragma once

#include "cli/common/tool.h"
#include "millrace/config/config.h"
#include "millrace/load/load.h"

struct bench_options {
    struct common_options common;
    struct load_plan plan; /* bench.c adds where and how to connect */
    int64_t threads;
    bool no_check, histogram, quiet, checkpoints;
    text_vector topic_configs, overrides;
    struct config config; /* from the overrides; only its dpdk settings are used */
};

enum bench_check { CHECK_SKIPPED, CHECK_PASSED, CHECK_FAILED };

struct bench_outcome {
    const struct load_result *result;
    double cpu_seconds; /* the generator's own, over the warm-up and the load */
    enum bench_check check;
    bool interrupted;
    const char *failure; /* or NULL */
};

extern const char bench_help[];
extern const char *const bench_mode_names[];
extern const char *const bench_payload_names[];

extern const struct command_syntax bench_syntax;
extern const struct bench_options bench_defaults;

/* Completes the plan from the parsed options, and loads `config`, which the caller must free. */
MUST_CHECK bool bench_check_options(struct common_options *common, struct error *error);

load_progress bench_print_progress;
void bench_print_text(const struct load_plan *plan, const struct bench_outcome *outcome);
void bench_print_json(const struct bench_options *options, const struct bench_outcome *outcome);
