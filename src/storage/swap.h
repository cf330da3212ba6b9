/*
 * Compaction writes its output to a draft: a segment file under a temporary name, like Kafka's
 * .cleaned file. A swap puts the draft in the place of one or more segments. These calls block, so
 * they are for the helpers of a pass of compaction, and for recovery.
 *
 * A swap takes effect when the log's swap record, compaction.state, is replaced. Before that, the
 * draft may simply be removed. After it, the pass or else the next start renames the draft and
 * removes the segments that it merged. The record describes all of the log's cleaned segments, and
 * for those it overrides any checkpoint.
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
/* Failures are ignored, because the next start removes any draft that is left. */
void draft_files_remove(struct disk *disk, const char *log_path, struct draft_name draft);

/*
 * A swap is in doubt if the new record may or may not survive a crash, so its draft must be kept.
 */
enum swap_result { SWAP_COMMITTED, SWAP_NOT_COMMITTED, SWAP_IN_DOUBT };

/* Durably replaces the swap record. The draft's bytes must have been flushed. */
MUST_CHECK enum swap_result swap_commit(struct disk *disk, const char *log_path,
                                        const struct swap_record *record, struct error *error);
/* Gives the draft's files their segment's names. The folder is not synced. */
MUST_CHECK bool swap_rename(struct disk *disk, const char *log_path, struct draft_name draft,
                            struct error *error);

/*
 * A record that is missing or damaged is no failure. It comes back with no segments and, if it is
 * damaged, with `state.damaged` set. The caller frees the segments.
 */
MUST_CHECK bool swap_record_read(struct disk *disk, const char *log_path,
                                 struct swap_record *record, struct error *error);

/* The end of its last segment, or 0. */
static inline int64_t swap_record_end(const struct swap_record *record)
{
    return record->state.segments.count > 0 ? VECTOR_LAST(&record->state.segments).end_offset : 0;
}
