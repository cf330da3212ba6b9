/* What each signal means to a serving broker. Only the main thread may call these. */
#pragma once

#include "millrace/base/common.h"

#include <signal.h>

struct dpdk;

struct signals {
    sigset_t awaited;
    bool stops_on_hangup;
};

/* Call it before any thread starts. From then on, signals wait for signals_await_stop. */
void signals_block(struct signals *signals);

/*
 * Waits for one signal, or for the timeout, and logs what it does about the signal. Returns whether
 * the broker is to stop. `dpdk` may be NULL.
 */
bool signals_await_stop(const struct signals *signals, struct dpdk *dpdk, int64_t timeout_ms);
