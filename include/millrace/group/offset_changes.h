/*
 * The committed offsets of one coordinator's groups, in the order in which they last changed.
 * Whoever remembers a version can read just what has changed since, and from version 0 it reads
 * them all. It belongs to the coordinator's shard.
 *
 * The removal of an offset is a change too. Once removals take too much memory they are all
 * forgotten, and a new generation begins, in which every reader must start again from version 0.
 */
#pragma once

#include "millrace/base/slice.h"
#include "millrace/base/uuid.h"
#include "millrace/base/vector.h"

struct offset_change {
    int64_t version;
    struct slice group_id;
    struct uuid topic_id;
    int32_t partition;
    bool is_removal;
    int64_t offset;
};

/* A zeroed struct is an empty list. */
struct offset_changes {
    int64_t generation;
    int64_t version; /* of the last change */

    /* Private. */
    VECTOR(struct offset_change_entry) entries;
    size_t superseded_count;
    size_t offset_count;
    size_t removed_bytes;
};

/*
 * Visits the changes after that version, oldest first, for as long as `visit` returns true.
 * Returns whether none is left.
 */
bool offset_changes_visit(const struct offset_changes *changes, int64_t version,
                          bool (*visit)(const struct offset_change *change, void *argument),
                          void *argument);

/* Leaves the list empty. No group that was tracked in it may note another change. */
void offset_changes_free(struct offset_changes *changes);
