/*
 * The reading and writing of one pass of compaction. It blocks, so it runs on the cleaner's helper,
 * in slices of about `slice_bytes`. The shard says what comes next (pass.c), and touches this state
 * only between slices.
 */
#pragma once

#include "filter.h"
#include "storage/index.h"
#include "storage/swap.h"
#include "storage/verifier.h"

/* A sealed segment, being read. */
struct source_segment {
    struct summary summary;
    int64_t position;
    int64_t next_offset;
    bool is_open;
    struct window window;
    struct verifier verifier;
};

/* A cleaned segment that is being written (see swap.h). It will replace one or more sources. */
struct draft {
    bool is_begun;
    struct draft_name name;
    int64_t min_free_bytes; /* to leave on the disk */
    struct summary summary;
    int64_t first_append_ms; /* of its sources, for the finished summary */
    int64_t last_append_ms;

    int file; /* -1 until the first write */
    byte_vector unwritten;
    int64_t flushed_bytes;
    struct index indexes[INDEX_KINDS];
    byte_vector last_dropped; /* the last batch, emptied, if it was dropped; otherwise nothing */
};

struct cleaning {
    const char *log_path;
    int64_t slice_bytes;
    struct compaction_filter filter;
    struct producers producers; /* a copy */
    epoch_vector epochs;        /* a copy */
    struct source_segment source;
    struct draft draft;

    /* What the present step has read and written, for the rate limit. */
    int64_t read_bytes;
    int64_t written_bytes;
    struct error error;
    int64_t damaged_offset; /* -1, or where a source was found damaged */
};

static inline bool source_is_finished(const struct source_segment *source)
{
    return source->position == source->summary.size_bytes;
}

/*
 * This and the next do not block, and are for the shard. The previous source must be finished or
 * dropped.
 */
void cleaning_set_source(struct cleaning *cleaning, const struct summary *summary);
/* Begins a draft whose first source is the present one. */
void cleaning_begin_draft(struct cleaning *cleaning, uint64_t id, int64_t min_free_bytes);

/*
 * Each takes one slice of the source. The first puts its keys into the filter's offset map. The
 * second passes its batches through the filter and into the draft.
 */
MUST_CHECK bool cleaning_map_keys(struct cleaning *cleaning, struct disk *disk);
MUST_CHECK bool cleaning_copy(struct cleaning *cleaning, struct disk *disk);
/* Completes the draft's summary and flushes its bytes. */
MUST_CHECK bool cleaning_finish_draft(struct cleaning *cleaning, struct disk *disk);

/* Lets go of the source and the draft, and removes the draft's files if asked to. */
void cleaning_drop(struct cleaning *cleaning, struct disk *disk, bool remove_draft);
