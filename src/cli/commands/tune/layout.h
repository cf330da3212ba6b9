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

struct layout {
    VECTOR(struct cpu) cpus; /* those that this process may use */
    int64_t quota;           /* of its cgroup, in CPUs, or INT64_MAX */
    int disk_node;
    int nic_node;
};

/* probe.c. `sys` is where sysfs is. Each is NO_NODE if the kernel does not say. */
void layout_add_cpu(struct layout *layout, const char *sys, int number);
int layout_find_disk_node(const char *sys, dev_t device);
MUST_CHECK bool layout_find_nic_node(const char *sys, const char *interface, int *node,
                                     struct error *error);

/* The rest is pure. */
size_t layout_count_cores(const struct layout *layout);
size_t layout_count_nodes(const struct layout *layout);

/* Sorts the CPUs into the order in which shards take them. */
void layout_rank(struct layout *layout);
/* The shard counts that are worth a trial, from 1 up. */
int_vector layout_counts(const struct layout *layout);

/* Both sets are in rising order. Free them. */
struct seating {
    int_vector shards;
    int_vector generator;
    bool is_shared; /* the generator has no CPU to itself */
};

struct seating layout_seat(const struct layout *layout, int shard_count);
void seating_free(struct seating *seating);

/* As shard.cpus takes it: 0-3,8. Free it. */
char *cpus_format(const int_vector *cpus);
