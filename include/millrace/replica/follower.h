/* What a follower will take from its leader. Pure. */
#pragma once

#include "millrace/record/batch.h"

/* The follower's log, and what it knows of the leader's. */
struct copy_rules {
    int64_t end_offset;
    int32_t last_epoch;
    int32_t leader_epoch;
    int64_t leader_end_offset;
    bool allows_gap;
};

enum copy_verdict {
    COPY_TAKE,
    COPY_ASK_AGAIN, /* the bytes end here, or this batch is believed only as the first of a reply */
    COPY_DAMAGED,
    COPY_MISALIGNED, /* it has records on both sides of the follower's end */
};

/* Judges the first batch of the bytes, and gives its size if it is to be taken. */
enum copy_verdict follower_judge_batch(const struct copy_rules *rules, struct slice bytes,
                                       size_t *size);
