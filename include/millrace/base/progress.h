/*
 * Lets a long computation report its progress from any depth, so that whoever started it can do
 * other things meanwhile. Each thread has its own listener, and nearly always none.
 *
 * Other work may run inside a report. So code that reports must not be in the middle of changing,
 * or of walking, anything that it shares with the rest of its thread.
 */
#pragma once

#include "millrace/base/common.h"

/* The listener hears once for so much work. */
enum { PROGRESS_REPORT_NS = 20 * 1000 };

struct progress_listener {
    void (*hear)(struct progress_listener *listener);
    int64_t unheard_ns; /* for `hear` to reset */
};

extern _Thread_local struct progress_listener *progress_listener
    __attribute__((tls_model("initial-exec")));

/* Takes a rough guess at the time that a piece of work took. */
static inline void progress_report(int64_t work_ns)
{
    struct progress_listener *listener = progress_listener;

    if (listener != NULL && (listener->unheard_ns += work_ns) >= PROGRESS_REPORT_NS)
        listener->hear(listener);
}

/* For one round of a loop that does little in each. */
static inline void progress_report_item(void)
{
    progress_report(50);
}

/* These are memset to zero and memcpy, for sizes that a client chooses. Both return `to`. */
void *progress_zero(void *to, size_t size);
void *progress_copy(void *to, const void *from, size_t size);
