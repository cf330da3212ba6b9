/* Starts DPDK for the broker or for `millrace bench`, once the host has been checked for it. */
#pragma once

#include "threads.h"

#include "millrace/dpdk/dpdk.h"

/* Both return NULL on failure, and the error then has the command that mends it, if one is known.
 */
struct dpdk *bypass_for_broker(const struct config *config, const struct threads *threads,
                               struct error *error);
/* The first loop is the calling thread's. */
struct dpdk *bypass_for_bench(const struct dpdk_config *config, struct loop *const *loops,
                              int loop_count, struct error *error);
