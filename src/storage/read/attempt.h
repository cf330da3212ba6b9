/*
 * Lets a lookup, which is plain sequential code, run without waiting for a read. The lookup is
 * given the attempt's disk, which serves only bytes that are in memory. The first read of any
 * others is noted as a miss, and from then on every read fails. The caller then discards what the
 * lookup found, reads the missing bytes asynchronously, and makes another attempt.
 *
 * Only the helper for reads uses an attempt.
 */
#pragma once

#include "millrace/base/buffer.h"
#include "millrace/base/vector.h"
#include "storage/index.h"

/* Bytes of the segment that were read after an earlier miss. */
struct loaded_bytes {
    int64_t position;
    int64_t size_bytes;
    struct buffer *buffer;
};

/* Where the offset index leads for an offset. */
struct bisection {
    int64_t offset;
    bool has_entry; /* if not, it leads to the first batch */
    struct index_entry entry;
};

struct miss {
    enum {
        MISS_NONE,
        MISS_BYTES,     /* read them, and give them to attempt_add_bytes */
        MISS_PAGES,     /* read them, only to bring them into the page cache */
        MISS_RANGE,     /* load this large range of the segment into the page cache */
        MISS_MUST_WAIT, /* the lookup needs the real disk */
    } kind;
    int file;
    int64_t position;
    int64_t size_bytes;
    int read_number; /* in its attempt; unlike the descriptor, it is the same in the next one */
    bool must_close_file; /* the lookup has closed it, and the attempt has kept it open */
};

struct attempt {
    struct disk disk; /* it can only open, close, read and inspect */
    struct disk *real;
    struct miss miss;
    int read_count;
    /* The block that was last found in the page cache. A bisection ends with many reads of one. */
    int cached_file;
    int64_t cached_block;

    /* What earlier attempts have learnt. A read bisects for its start, and perhaps for its end. */
    VECTOR(struct loaded_bytes) loaded;
    struct bisection bisections[2];
    size_t bisection_count;

    /* The lookup sets these once it has opened the segment. */
    int segment_file;
    int64_t segment_file_bytes;
    bool is_direct;
    int64_t splice_bytes; /* how much it means to check in the page cache, or 0 */
};

/* Prepares for the first attempt, or the next. An attempt starts out as all zeroes. */
void attempt_begin(struct attempt *attempt, struct disk *real);

/* Both take NULL too, which stands for a lookup that may wait. */
bool attempt_has_missed(const struct attempt *attempt);
/* Returns the bytes read earlier that include the whole of a range of the segment, or NULL. */
const struct loaded_bytes *attempt_find_bytes(const struct attempt *attempt, int64_t position,
                                              int64_t size_bytes);

/* Ends the attempt because the lookup has to write, unless it has missed already. */
void attempt_give_up(struct attempt *attempt);
/* Takes over the hold on the buffer. */
void attempt_add_bytes(struct attempt *attempt, struct loaded_bytes bytes);
void attempt_free(struct attempt *attempt);
