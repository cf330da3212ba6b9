/*
 * One pass of compaction over one log. The shard chooses each step (pass.c), and a helper takes it
 * (pass_steps.c). The pass first maps the dirty keys. Then it rewrites the log from its oldest
 * segment on, with one draft and one swap (swap.h) for each run of segments that becomes one.
 *
 * Each swap is durable before the next begins, so a key's old records go before its tombstone does.
 * Retention goes on during a pass, except during a swap, so between steps the pass keeps offsets
 * and no pointers to segments.
 */
#pragma once

#include "cleanable.h"
#include "cleaning.h"
#include "storage/write_path.h"

enum pass_step {
    PASS_MAP_KEYS, /* map one slice of keys; repeated until the dirty part ends or the map is full
                    */
    PASS_COPY,     /* filter one slice of a source into the draft */
    PASS_DISCARD,  /* drop the draft, because retention has removed one of its sources */
    PASS_COMMIT,   /* flush the draft, and replace the swap record */
    PASS_RENAME,   /* give the draft its first source's name */
    PASS_REMOVE_SOURCES, /* remove its other sources */
    PASS_FINISH,         /* free everything, and remove any unfinished draft */
};

struct pass {
    struct job job;
    struct log *log;
    struct cleanable found;
    struct cleaning cleaning;
    int64_t map_bytes;
    int64_t began_ms;
    int64_t saved_bytes;

    enum pass_step step;
    bool failed;
    int64_t step_began_ns;
    bool mapping_keys;
    int64_t next_offset; /* of the next segment to copy */

    struct swap_record record;
    size_t first_replaced;        /* the draft's place in the record, and in the log */
    VECTOR(int64_t) base_offsets; /* of the draft's sources */
    enum swap_result swap_result;
    int replaced_file; /* the first source, held open from the commit until after the rename */
};

/* cleaner.c */

/* Advances the pass, once the rate limit allows for the bytes of its last step. */
void cleaner_pace(struct storage *storage, int64_t began_ns, int64_t size_bytes);
/* `failure` is NULL unless the pass failed, in which case the log is tried again after a wait. */
void cleaner_pass_ended(struct log *log, const struct error *failure);

/* pass.c */

struct pass *pass_create(struct log *log, struct cleanable found);
/* Starts the next step. The pass frees itself after its last one. */
void pass_advance(struct pass *pass);
/*
 * Whether the rate limit may delay the next step. It may not during a swap, or if the pass is
 * ending.
 */
bool pass_may_wait(const struct pass *pass);

/* pass_steps.c */
/* Takes the pass's present step, on a helper. */
void pass_work(struct job *job, struct loop *loop);
