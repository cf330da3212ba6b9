/*
 * A sealed segment's descriptor, shared by the reads that splice from it. The kernel keeps its
 * read-ahead with the descriptor, and only one that is read on and on is given large folios.
 */
#pragma once

#include "millrace/io/disk.h"

#include <stdatomic.h>

struct segment;
struct storage;

struct shared_file {
    int descriptor; /* -1 until the helper that reads has opened it */
    atomic_int holds;
    atomic_int *all_holds; /* of its shard's files, since each may need a pipe too */
};

/* NULL if the shard has too many. The segment keeps the file for a while, if there is room. */
struct shared_file *segment_share_file(struct segment *segment);

/* Any shard may call it, with its own disk. Takes NULL too. */
void shared_file_release(struct shared_file *file, struct disk *disk);
