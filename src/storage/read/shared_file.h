/*
 * What a segment keeps between lookups: its descriptor and, if they are small, its indexes.
 *
 * The kernel keeps its read-ahead state with a descriptor, and uses large folios only for one that
 * has been read sequentially for a while. A descriptor for each read would never get that far. And
 * a lookup in a small segment costs less than opening its three files does.
 */
#pragma once

#include "storage/index.h"

#include <stdatomic.h>

struct segment;
struct storage;

struct shared_file {
    atomic_int holds;
    /* The descriptors that all of its shard's shared files have, or may need for pipes. */
    atomic_int *descriptors;
    bool is_sealed;            /* the segment was, which decides how the file is opened */
    int64_t index_limit_bytes; /* the most that `indexes` may hold together */

    /* Only the helper for reads changes these. */
    int descriptor; /* -1 until it has opened the file */
    /* Copies that are wholly in memory, and have passed their checksums. They may be outdated. */
    struct index indexes[INDEX_KINDS];
};

/*
 * Both return a hold on the segment's file, or NULL if the shard has too few descriptors left. Only
 * the owning shard may call them. The first is for a splice, which needs a pipe too. The second is
 * for any other lookup, and gives only a file that the segment keeps for later ones.
 */
struct shared_file *segment_share_file(struct segment *segment);
struct shared_file *segment_keep_file(struct segment *segment);

/* Any shard may call it, with its own disk. Takes NULL too. */
void shared_file_release(struct shared_file *file, bool was_for_splice, struct disk *disk);
