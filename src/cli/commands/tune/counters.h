/*
 * The kernel's counters of CPU time, throttling and disk traffic. Two readings give the evidence of
 * what limited a trial. A counter that the kernel does not offer reads as zero.
 */
#pragma once

#include "analysis.h"
#include "topology.h"

typedef VECTOR(dev_t) device_vector;

/* What to read. Tests give other folders than /proc and /sys. */
struct counter_sources {
    const char *proc, *sys;
    const device_vector *devices; /* each of them once */
    pid_t broker, generator;      /* 0 for none */
};

struct cpu_counters {
    double idle_seconds, interrupt_seconds, stolen_seconds;
};

struct device_counters {
    bool is_known;
    double busy_seconds, queued_seconds, bytes;
};

struct host_counters {
    double now_seconds;
    VECTOR(struct cpu_counters) cpus;       /* by the CPU's number */
    VECTOR(struct device_counters) devices; /* in the order of the sources */
    double throttled_seconds;               /* summed over the CPUs */
    double broker_seconds, generator_seconds, broker_disk_bytes;
};

struct host_counters counters_read(const struct counter_sources *sources);
void counters_free(struct host_counters *counters);

/* This does no I/O. */
struct trial_evidence counters_compare(const struct host_counters *before,
                                       const struct host_counters *after,
                                       const struct cpu_assignment *cpus);

/* The memory that can be had without swapping, or INT64_MAX if the kernel does not say. */
int64_t counters_available_memory_bytes(const char *proc);
