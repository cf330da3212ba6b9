/*
 * One pass of compaction over one log. The shard chooses each step, and a helper takes it:
 *
 *   learn                         the dirty segments' keys, until they end or the map is full
 *   copy, commit, rename, tidy    each run of segments that becomes one, oldest first
 *   finish
 *
 * A swap is durable before the next begins, so a key's old records go before its tombstone does.
 * Between steps it keeps offsets and no segments, since retention goes on except during a swap.
 */
#pragma once

#include "cleanable.h"
#include "cleaning.h"
#include "storage/write_path.h"

enum step { LEARN, COPY, DISCARD, COMMIT, RENAME, TIDY, FINISH };

struct pass {
    struct job job;
    struct log *log;
    struct cleanable found;
    struct cleaning cleaning;
    int64_t map_bytes;
    int64_t began_ms;
    int64_t saved_bytes;

    enum step step;
    bool failed;
    int64_t step_began_ns;
    bool learning;
    int64_t next_offset; /* of the next segment to copy */

    struct swap_record record;
    size_t first_replaced;        /* the draft's place in the record, and in the log */
    VECTOR(int64_t) base_offsets; /* of the draft's sources */
    enum swap_outcome outcome;
    int replaced_file;
};

/* cleaner.c */

/* Advances the pass, once the rate limit allows for the bytes of its last step. */
void cleaner_pace(struct storage *storage, int64_t began_ns, int64_t size_bytes);
/* `failure` is NULL unless the pass failed, in which case the log is tried again after a wait. */
void cleaner_pass_ended(struct log *log, const struct error *failure);

/* pass.c */

struct pass *pass_create(struct log *log, struct cleanable found);
void pass_advance(struct pass *pass);
/* False while something waits for its next step. */
bool pass_may_wait(const struct pass *pass);

/* steps.c: blocks. */
void pass_work(struct job *job, struct loop *loop);
