/* A host's CPUs, and which of them shards should take. */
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

/* probe.c. `sys` is where sysfs is. Each is NO_NODE if the kernel does not say. */
void topology_add_cpu(struct cpu_topology *topology, const char *sys, int number);
int topology_find_disk_node(const char *sys, dev_t device);
MUST_CHECK bool topology_find_nic_node(const char *sys, const char *interface, int *node,
                                       struct error *error);

/* The rest is pure. */
size_t topology_count_cores(const struct cpu_topology *topology);
size_t topology_count_nodes(const struct cpu_topology *topology);

/* Sorts the CPUs into the order in which shards take them. */
void topology_rank(struct cpu_topology *topology);
/* The shard counts that are worth a trial, from 1 up. */
int_vector topology_shard_counts(const struct cpu_topology *topology);

/* Both sets are in rising order. Free them. */
struct cpu_assignment {
    int_vector shards;
    int_vector generator;
    bool is_shared; /* the generator has no CPU to itself */
};

struct cpu_assignment topology_assign(const struct cpu_topology *topology, int shard_count);
void cpu_assignment_free(struct cpu_assignment *assignment);

/* As shard.cpus takes it: 0-3,8. Free it. */
char *cpus_format(const int_vector *cpus);
