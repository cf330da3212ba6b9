/* Starts DPDK for the broker, on the main thread, before any other loop runs. */
#pragma once

#include "threads.h"

#include "millrace/dpdk/dpdk.h"

/* Fails unless a listener is on dpdk.address and the host passes its checks. Returns NULL then. */
struct dpdk *dpdk_start_for_broker(const struct config *config, const struct threads *threads,
                                   struct error *error);
