/*
 * Lookups in one segment. They block, so they run on the helper for reads, which works on a view: a
 * snapshot that the shard took of the segment. Each bisects an index and then walks one index
 * interval, so its cost does not grow with the log.
 */
#pragma once

#include "attempt.h"
#include "shared_file.h"
#include "storage/epochs.h"
#include "storage/index.h"
#include "storage/read_path.h"
#include "storage/window.h"

/* A copy of what the shard knew of a segment, which stays true while the segment grows. */
struct segment_view {
    const char *log_path;
    struct summary summary;
    struct index indexes[INDEX_KINDS];
    epoch_vector epochs;
    int64_t durable_bytes;
    int64_t file_bytes;   /* how many of the segment's bytes are in its file */
    piece_vector memory;  /* the bytes past those in the file */
    int64_t start_offset; /* the log's, which may fall inside the segment */
    int64_t end_offset;   /* reads stop at this batch boundary, which may too */
    bool rolled;          /* it is not the active segment */
    bool sealed;
    bool followed;                   /* a later segment has records that this reader may see */
    struct shared_file *shared_file; /* NULL if the lookup must open and close the file itself */
    bool may_splice;                 /* with a shared file, a large read returns a range of it */
    struct attempt *attempt;         /* set while the lookup runs on the disk of one */

    /* The lookup sets these. */
    bool indexes_checked; /* if it starts false, the lookup checks them and may rebuild them */
    bool exhausted;       /* a read met only empty batches, and should go on in the next segment */
    int failure;          /* for READ_FAILED, a negative errno value */
    int64_t damaged_offset; /* for READ_DAMAGED, where the damage starts */
};

/* These two are for the shard, and do not block. Reads stop at `end_offset`. */
struct segment_view segment_view_of(const struct segment *segment, int64_t end_offset);
void segment_view_free(struct segment_view *view);

/* Sets the read's status and bytes, with the batches from the one that reaches `offset`. */
void lookup_read(struct segment_view *view, struct disk *disk, int64_t offset,
                 struct log_read *read);
/*
 * Sets the search's status and result. It finds nothing if only records below the start offset
 * reach the timestamp. If the largest timestamp is wanted and its record is among those, it looks
 * for the largest that is left, here or (`later_max_timestamp`) in the later segments.
 */
void lookup_time(struct segment_view *view, struct disk *disk, int64_t later_max_timestamp,
                 struct log_search *search);
