/*
 * A sealed segment's descriptor, shared by the reads that splice from it. The kernel keeps its
 * read-ahead state with a descriptor, and uses large folios only for one that has been read
 * sequentially for a while. A descriptor for each read would never get that far.
 */
#pragma once

#include "millrace/io/disk.h"

#include <stdatomic.h>

struct segment;
struct storage;

struct shared_file {
    int descriptor; /* -1 until the helper that reads has opened it */
    atomic_int holds;
    /* The holds on all of its shard's files, each of which may need a pipe. */
    atomic_int *all_holds;
};

/*
 * Returns a hold on the segment's file, or NULL if the shard has too many holds. While the shard
 * has few, the segment keeps the file for later reads. Only the owning shard may call it.
 */
struct shared_file *segment_share_file(struct segment *segment);

/* Any shard may call it, with its own disk. Takes NULL too. */
void shared_file_release(struct shared_file *file, struct disk *disk);
