/*
 * Decides whether bytes from a segment's file are the batches that were written there. It blocks,
 * so it runs on helper threads: for fetches, time lookups, compaction and the scrubber alike.
 *
 * A batch's CRC leaves out four fields of its header, and each has a check of its own:
 *
 *   length        a wrong one makes the CRC cover the wrong bytes
 *   magic         it is always 2
 *   leader epoch  the log knows where each epoch starts
 *   base offset   it follows the batch before or, after a gap left by compaction, is in the index
 */
#pragma once

#include "epochs.h"
#include "index.h"
#include "window.h"

struct verifier {
    struct disk *disk;
    const char *log_path;
    const struct summary *summary;
    const epoch_vector *epochs;

    /* A run of the offset index, which is read only if the segment has been compacted. */
    VECTOR(struct index_entry) entries;
    int64_t entries_from; /* the positions that the run covers */
    int64_t entries_to;
    enum { INDEX_UNCHECKED, INDEX_SOUND, INDEX_UNUSABLE } index_state;
};

/* A place between two batches. */
struct batch_place {
    int64_t position;
    int64_t offset; /* the one after the last offset of the batch before */
};

/* Whether a plausible header has the offsets that belong at a place. */
bool verifier_check_offsets(struct verifier *verifier, struct batch_place place,
                            const struct batch_header *batch);

/* Whether a plausible header has the leader epoch that belongs to its offset. */
bool verifier_check_epoch(const struct verifier *verifier, const struct batch_header *batch);

/* Reads the batch at a place and makes every check. False on damage, or if a read fails. */
MUST_CHECK bool verifier_check_batch(struct verifier *verifier, struct window *window,
                                     struct batch_place place, struct batch_header *batch);

/*
 * Makes every check on the batches in `bytes`, which start at `place`, and moves `place` past each
 * one that is sound. It stops at one that is damaged, is cut short, or reaches `end_offset`.
 */
void verifier_check_run(struct verifier *verifier, struct slice bytes, int64_t end_offset,
                        struct batch_place *place);

void verifier_free(struct verifier *verifier);
