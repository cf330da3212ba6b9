/*
 * One log on one shard, for tests that script what happens to it. Each call asserts that it
 * succeeded.
 */
#pragma once

#include "compaction_model.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FIXTURE_LOG_PATH "/a/t-0"

struct fixture {
    struct rng rng;
    struct harness harness;
    struct harness_options options;
    struct faults faults;
    struct history history;
};

/* Sets the defaults, which the caller may change before it begins. `key_count` may be 0. */
void fixture_init(struct fixture *fixture, int64_t segment_bytes, int key_count);
/* Starts on an empty disk. */
void fixture_begin(struct fixture *fixture);
/* Starts on the given media. The machine crashes at that disk call, unless the number is 0. */
void fixture_start(struct fixture *fixture, struct media media, int64_t calls_until_crash);
void fixture_end(struct fixture *fixture);

void fixture_assert(const char *problem);
void fixture_wait(struct fixture *fixture, int64_t duration_ms);
/* Appends batches, and waits until they are durable. */
void fixture_append(struct fixture *fixture, int batches, int64_t size_bytes);
/* Shrinks the disk to leave this much free, and waits until storage has noticed. */
void fixture_leave_free(struct fixture *fixture, int64_t free_bytes);
int fixture_count_files(const struct fixture *fixture, const char *suffix);
