/*
 * A host's CPUs, cores and NUMA nodes, and the choice of CPUs for shards and for the load
 * generator.
 */
#pragma once

#include "millrace/base/error.h"
#include "millrace/base/vector.h"

enum { NO_NODE = -1 };

struct cpu {
    int number;
    int core; /* the lowest number among its SMT siblings */
    int node; /* or NO_NODE */
};

typedef VECTOR(int) int_vector;

struct cpu_topology {
    VECTOR(struct cpu) cpus; /* those that this process may use */
    int64_t quota;           /* of its cgroup, in CPUs, or INT64_MAX */
    int disk_node;
    int nic_node;
};

/*
 * probe.c reads these from sysfs, which is mounted at `sys`. A node is NO_NODE if the kernel does
 * not give one.
 */
void topology_add_cpu(struct cpu_topology *topology, const char *sys, int number);
int topology_find_disk_node(const char *sys, dev_t device);
MUST_CHECK bool topology_find_nic_node(const char *sys, const char *interface, int *node,
                                       struct error *error);

/* topology.c has the rest, which does no I/O. */
size_t topology_count_cores(const struct cpu_topology *topology);
size_t topology_count_nodes(const struct cpu_topology *topology);

/* Sorts the CPUs into the order in which shards take them. */
void topology_rank(struct cpu_topology *topology);
/* The shard counts that are worth a trial, from 1 up. */
int_vector topology_shard_counts(const struct cpu_topology *topology);

/* The CPUs of one trial. Both lists are in rising order. */
struct cpu_assignment {
    int_vector shards;
    int_vector generator;
    bool is_shared; /* the generator has no CPU to itself */
};

/* Gives the shards the first CPUs of a ranked topology, and the generator some of the others. */
struct cpu_assignment topology_assign(const struct cpu_topology *topology, int shard_count);
void cpu_assignment_free(struct cpu_assignment *assignment);

/* Formats CPUs as shard.cpus takes them, such as 0-3,8. The caller frees the result. */
char *cpus_format(const int_vector *cpus);
