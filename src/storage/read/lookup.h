/*
 * Blocking lookups in one segment, for a helper thread. Each bisects an index and then walks one
 * index interval, so its cost does not grow with the log.
 */
#pragma once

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
    int64_t file_bytes;
    piece_vector memory;  /* the bytes past those in the file */
    int64_t start_offset; /* the log's, which may fall inside the segment */
    int64_t end_offset;   /* reads stop at this batch boundary, which may too */
    bool rolled;
    bool sealed;
    bool followed;                   /* by readable records */
    struct shared_file *shared_file; /* lets a large read give a piece of the file */

    bool indexes_checked; /* the lookup checks them if not, and rebuilds them if need be */
    bool exhausted;       /* a read met only empty batches, and should go on in the next segment */
    int failure;          /* for READ_FAILED, a negative errno value */
    int64_t damaged_offset; /* for READ_DAMAGED, where the damage starts */
};

/* read.c: these two are for the shard, and do not block. */
struct segment_view segment_view_of(const struct segment *segment, int64_t end_offset);
void segment_view_free(struct segment_view *view);

void lookup_read(struct segment_view *view, struct disk *disk, int64_t offset,
                 struct log_read *read);
/*
 * Finds nothing if only deleted records reach the timestamp. A search for the largest first lowers
 * its timestamp to the largest that is left, here or in the later segments.
 */
void lookup_time(struct segment_view *view, struct disk *disk, int64_t later_max_timestamp,
                 struct log_search *search);
