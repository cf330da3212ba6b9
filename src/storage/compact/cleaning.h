/*
 * The blocking work of one pass of compaction, in slices, for a helper thread. The shard says what
 * comes next (cleaner.c), and touches this only between slices.
 */
#pragma once

#include "filter.h"
#include "storage/index.h"
#include "storage/swap.h"
#include "storage/verifier.h"

/* A sealed segment, being read. */
struct source {
    struct summary summary;
    int64_t position;
    int64_t next_offset;
    bool is_open;
    struct window window;
    struct verifier verifier;
};

/* A cleaned segment, being written. It takes the place of one or more sources. */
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
    byte_vector last_dropped; /* as an empty batch, if nothing was kept after it */
};

struct cleaning {
    const char *log_path;
    int64_t slice_bytes;
    struct compaction_filter filter;
    struct producers producers; /* a copy */
    epoch_vector epochs;        /* a copy */
    struct source source;
    struct draft draft;

    /* Running counts. */
    int64_t read_bytes;
    int64_t written_bytes;
    struct error error;
    int64_t damaged_offset; /* -1, or where a source was found damaged */
};

static inline bool source_is_finished(const struct source *source)
{
    return source->position == source->summary.size_bytes;
}

/* These two do not block. The last source must be finished or dropped. */
void cleaning_set_source(struct cleaning *cleaning, const struct summary *summary);
/* With the source as its first. */
void cleaning_begin_draft(struct cleaning *cleaning, uint64_t id, int64_t min_free_bytes);

/* One slice of the source: its keys into the sieve, or its batches through it into the draft. */
MUST_CHECK bool cleaning_learn(struct cleaning *cleaning, struct disk *disk);
MUST_CHECK bool cleaning_copy(struct cleaning *cleaning, struct disk *disk);
/* Completes the draft's summary and flushes its bytes. */
MUST_CHECK bool cleaning_finish_draft(struct cleaning *cleaning, struct disk *disk);

/* Lets go of the source and the draft, and removes the draft's files if asked to. */
void cleaning_drop(struct cleaning *cleaning, struct disk *disk, bool remove_draft);
