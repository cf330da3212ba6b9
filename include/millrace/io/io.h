/*
 * One thread's view of the outside world. Code above this interface reads no clock, draws no
 * random number and makes no system call of its own, so a simulator can stand in for all of it.
 *
 * Operations are caller-owned structs that stay put until they complete. A completion fires
 * exactly once, from `wait`, never inside the call that started it.
 */
#pragma once

#include "millrace/io/disk.h"
#include "millrace/io/stream.h"

struct io {
    struct disk *disk;
    struct network *network;

    int64_t (*monotonic_ns)(struct io *io);
    int64_t (*wall_ms)(struct io *io);
    int64_t (*cpu_ns)(struct io *io); /* the CPU time that the calling thread has used */
    void (*random)(struct io *io, void *bytes, size_t size);

    /*
     * Submits what was started and waits for a completion or a wake-up, but no longer than the
     * timeout (negative: for ever). Calls `woke`, then the completions that are ready.
     */
    void (*wait)(struct io *io, int64_t timeout_ns, void (*woke)(void *), void *argument);

    /*
     * Ends the `wait` of another thread. The wake-up may be held back until this thread next waits.
     */
    void (*wake)(struct io *io, struct io *sleeper);
};
