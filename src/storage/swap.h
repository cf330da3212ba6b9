/*
 * Puts a cleaned draft in the place of one or more segments. These calls block.
 *
 * The commit point is the replacement of the log's swap record. Before it the draft is rubbish;
 * after it, whoever comes next renames the draft and removes the segments that it merged. The
 * record describes all of the log's cleaned segments, and for them it outranks any checkpoint.
 */
#pragma once

#include "checkpoint_file.h"
#include "files.h"

#define SWAP_RECORD_FILE "compaction.state"
#define DRAFT_SUFFIX ".cleaning"

/* The id is random, so that a record never names a later, unfinished draft of the same segment. */
struct draft_name {
    int64_t base_offset;
    uint64_t id;
};

struct swap_record {
    struct draft_name draft;
    struct log_state state; /* from the log's first segment to its last cleaned one */
};

struct path draft_path(const char *log_path, struct draft_name draft, const char *extension);
/* What it cannot remove, the next start does. */
void draft_files_remove(struct disk *disk, const char *log_path, struct draft_name draft);

enum swap_outcome { SWAP_COMMITTED, SWAP_NOT_COMMITTED, SWAP_IN_DOUBT };

/* The draft's bytes must be flushed. */
MUST_CHECK enum swap_outcome swap_commit(struct disk *disk, const char *log_path,
                                         const struct swap_record *record, struct error *error);
/* Gives the draft's files their segment's names. The folder is not synced. */
MUST_CHECK bool swap_rename(struct disk *disk, const char *log_path, struct draft_name draft,
                            struct error *error);

/* A missing or damaged record has no segments, and a damaged one says so. The caller frees them. */
MUST_CHECK bool swap_record_read(struct disk *disk, const char *log_path,
                                 struct swap_record *record, struct error *error);

/* The end of its last segment, or 0. */
static inline int64_t swap_record_end(const struct swap_record *record)
{
    return record->state.segments.count > 0 ? VECTOR_LAST(&record->state.segments).end_offset : 0;
}
