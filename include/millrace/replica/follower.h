/* Decides whether a follower may append a batch that its leader has sent. It has no state. */
#pragma once

#include "millrace/record/batch.h"

/* The follower's log, and what it knows of the leader's. */
struct copy_rules {
    int64_t end_offset;
    int32_t last_epoch;
    int32_t leader_epoch;
    int64_t leader_end_offset;
    bool allows_gap; /* the batch need not start exactly at `end_offset` */
};

enum copy_result {
    COPY_APPEND,
    COPY_ASK_AGAIN,  /* the bytes end here, or there is a gap that the rules do not allow */
    COPY_DAMAGED,    /* its checksum fails, or its offsets or epoch are impossible */
    COPY_MISALIGNED, /* it has records both below and above the follower's end offset */
};

/* Checks the first batch in the bytes. If it is to be appended, `size` is set to its size. */
enum copy_result follower_check_batch(const struct copy_rules *rules, struct slice bytes,
                                      size_t *size);
