/* The parts of `millrace tune`. */
#pragma once

#include "analysis.h"
#include "cli/common/tool.h"
#include "counters.h"
#include "millrace/config/config.h"

/* For the strings of a command line. They last as long as the arena. */
#define WORD(arena, ...) ((const char *)arena_format(arena, __VA_ARGS__).data)

/*
 * settings.c divides the operator's settings into those that the trials use and those that they set
 * aside. The operator's file itself never reaches a trial's broker.
 */
struct trial_settings {
    struct config config;      /* as the operator's broker would have them */
    text_vector used;          /* each is KEY=VALUE */
    const char *cipher_suites; /* NULL for the defaults */
    /* The one whose TLS settings the trials copy. */
    const struct listener_config *listener;
    bool uses_tls;
    /* {"used": {KEY: VALUE}, "set_aside": [{"reason": TEXT, "keys": [KEY]}]}. It has no secrets. */
    json_t *report;
};

struct settings_request {
    const char *path; /* or NULL */
    const text_vector *overrides;
    const char *listener; /* or NULL */
    bool needs_tls;       /* even if that listener has none */
};

/* Call trial_settings_free afterwards, whatever the result. */
MUST_CHECK bool trial_settings_load(struct trial_settings *settings,
                                    const struct settings_request *request, struct error *error);
void trial_settings_free(struct trial_settings *settings);

/* scratch.c makes the trials' own folders. Nothing is written or removed outside them. */
struct scratch {
    text_vector folders;
    device_vector devices;
    int64_t kept_free_bytes; /* what the trials must leave free on each device */
    struct arena arena;
};

/* Makes a scratch folder inside `folder`. */
MUST_CHECK bool scratch_add_in(struct scratch *scratch, const char *folder, struct error *error);
/* Makes one on the filesystem of a broker's log folder, which need not exist yet. */
MUST_CHECK bool scratch_add_near(struct scratch *scratch, const char *log_dir, struct error *error);
/* Removes the folders, and frees the rest. */
void scratch_remove(struct scratch *scratch);
void folder_remove(const char *path);

/* certificate.c. It writes a new key and a self-signed certificate for 127.0.0.1 to one file. */
MUST_CHECK bool certificate_write(const char *path, bool needs_rsa, struct error *error);

/* How many of each a load has. Zero leaves the number to the preset. */
struct load_size {
    int partitions, producers, consumers;
};

/* What `millrace bench` is to do. It is the same in every trial, so that they compare. */
struct workload {
    const char *name, *description;
    const char *preset; /* of `millrace bench` */
    struct load_size size;
    bool counts_consumers; /* the rate is theirs, and not the producers' */
    bool reads_backlog;    /* they start only when the producers have finished */
    bool needs_tls;
};

struct trial_plan {
    const struct trial_settings *settings;
    const struct scratch *scratch; /* each trial creates and removes a log folder in each folder */
    const char *keystore;          /* NULL without TLS */
    struct workload workload;
    int64_t seconds;
    size_t repeats;
};

/*
 * trial.c. It runs a broker and `millrace bench` as child processes. `size` gets the numbers that
 * the load really had.
 */
MUST_CHECK bool trial_run(const struct trial_plan *plan, const struct cpu_assignment *assignment,
                          struct trial *trial, struct load_size *size, struct error *error);
/* Whether the broker is to compress every batch, so that the records must not be random bytes. */
static inline bool plan_compresses(const struct trial_plan *plan)
{
    return plan->settings->config.topic.compression > TOPIC_UNCOMPRESSED;
}

/* report.c */
void report_print(const struct trial_plan *plan, const struct cpu_topology *topology,
                  const result_vector *results, bool as_json);
