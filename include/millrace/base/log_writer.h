/*
 * Keeps a serving broker from ever waiting for standard error. The broker's own standard error
 * becomes a pipe that never blocks, and a child process copies lines from there to the real one.
 * When the pipe is full, the logger drops lines and counts them.
 *
 * The writer is a process because a thread that is stuck on a hung disk cannot be killed, and would
 * keep the broker from exiting. It also outlives a crash, so the last lines still come out.
 */
#pragma once

#include "millrace/base/error.h"

/* Call it once, from the main thread, before there is any other. */
MUST_CHECK bool log_writer_start(struct error *error);

/*
 * Waits until every queued line has been written, or for a second if that is sooner. Any thread may
 * call it just before the process ends. It does nothing if no writer is running.
 */
void log_writer_finish(void);
