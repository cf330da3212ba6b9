/* The parts of `millrace bench`. */
#pragma once

#include "cli/common/tool.h"
#include "millrace/base/vector.h"
#include "millrace/load/load.h"

struct bench_options {
    struct load_plan plan;        /* all but its bootstrap addresses */
    struct common_options client; /* only its servers and properties */
    int64_t threads;
    bool help, json, histogram, quiet, checkpoints;
    VECTOR(struct load_setting) settings;
    VECTOR(const char *) overrides;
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

/* Free its vectors afterwards, whatever the result. */
MUST_CHECK bool bench_parse_options(int argc, char **argv, struct bench_options *options,
                                    struct error *error);

load_progress bench_print_progress;
void bench_print_text(const struct load_plan *plan, const struct bench_outcome *outcome);
void bench_print_json(const struct bench_options *options, const struct bench_outcome *outcome);
