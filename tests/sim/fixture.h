/* One log on one shard, for tests that script what happens to it. Calls assert that all is well. */
#pragma once

#include "compaction_model.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define STORY_LOG_PATH "/a/t-0"

struct story {
    struct dice dice;
    struct rig rig;
    struct rig_options options;
    struct faults faults;
    struct history history;
};

/* Sets the defaults, which the caller may change before it begins. `key_count` may be 0. */
void story_init(struct story *story, int64_t segment_bytes, int key_count);
void story_begin(struct story *story);
void story_start(struct story *story, struct media media, int64_t calls_until_crash);
void story_end(struct story *story);

void story_assert(const char *problem);
void story_wait(struct story *story, int64_t duration_ms);
/* Waits until they are committed. */
void story_append(struct story *story, int batches, int64_t size_bytes);
/* Leaves so much of the disk free, and waits until that is noticed. */
void story_leave_free(struct story *story, int64_t free_bytes);
int story_count_files(const struct story *story, const char *suffix);
