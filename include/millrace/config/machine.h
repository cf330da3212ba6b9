/*
 * The facts about a machine on which the settings' defaults depend. They are plain data, so that
 * tests can describe any machine.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/config/config.h"

enum { MACHINE_MAX_CPUS = 8192 }; /* the most that Linux can be built for */

struct machine {
    const int *cpus; /* those that the process may use, in rising order */
    size_t cpu_count;
    int64_t cpu_quota; /* in whole CPUs, rounded up; INT64_MAX if there is none */
    int64_t memory_bytes;
    const char *host_name;
    const char *data_home; /* NULL if the user has no home */
};

/* Describes the machine that this process runs on. It blocks. */
MUST_CHECK bool machine_probe(struct machine *machine, struct arena *arena, struct error *error);

struct cgroup_walk {
    const char *groups_path, *mounts_path; /* a process's `cgroup` and `mountinfo` files */
    const char *controller;                /* the hierarchy of cgroup v1 to visit, besides v2 */
    void (*visit)(const char *folder, void *argument);
    void *argument;
};

/* Visits the folders of a process's cgroups, and those of their ancestors. */
void machine_walk_cgroups(const struct cgroup_walk *walk);

/*
 * Lowers the CPU quota and the memory to the limits of a process's cgroups and of their ancestors,
 * given its `cgroup` and `mountinfo` files.
 */
void machine_apply_cgroups(struct machine *machine, const char *groups_path,
                           const char *mounts_path);

/* config_load, for the given machine. */
MUST_CHECK bool config_load_for(const struct machine *machine, const char *path,
                                const char *const *overrides, size_t override_count,
                                struct config *config, struct error *error);
