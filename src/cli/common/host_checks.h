/*
 * Checks whether this host suits a broker. `millrace doctor` prints the findings, and a start with
 * DPDK acts on them. The checks block, change nothing, and name a remedy for each problem.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/vector.h"
#include "millrace/config/config.h"
#include "millrace/dpdk/dpdk.h"

/*
 * A failure is certain to stop the broker. A warning is about something that costs speed or safety,
 * or that only may stop it.
 */
enum severity { SEVERITY_OK, SEVERITY_WARN, SEVERITY_FAIL };

struct host_finding {
    enum severity severity;
    const char *subject;
    const char *text;
    const char *remedy; /* a command or a setting; NULL if all is well */
};

/* All zeroes is an empty one. */
struct host_report {
    VECTOR(struct host_finding) findings;
    struct arena arena; /* holds the findings' text */
};

/* What a process will ask of DPDK. */
struct dpdk_needs {
    const struct dpdk_config *config;
    int queue_count;
    int64_t pinned_bytes; /* memory that the NIC must reach, beside the pools of mbufs */
    const int *cpus;      /* the CPU of each queue, or NULL */
};

struct dpdk_needs host_dpdk_needs(const struct config *config);

/* Checks the kernel, io_uring, the limit on open files, the log folders and the CPU governor. */
void host_check_basics(struct host_report *report, const struct config *config);
/* Checks the device that is configured. Without one, it reports how ready the host is for one. */
void host_check_dpdk(struct host_report *report, const struct dpdk_needs *needs);

void host_report_free(struct host_report *report);

/*
 * Checks the host for DPDK and logs any warnings, then calls dpdk_open. Returns NULL on failure,
 * and the error then includes the remedy if one is known.
 */
struct dpdk *host_open_dpdk(const struct dpdk_options *options, const struct dpdk_needs *needs,
                            struct error *error);
