/*
 * The file in a log folder that holds a broker's copy of the cluster's metadata: a snapshot, and
 * then the changes since, in checksummed frames. What the frames hold is the caller's business.
 * These calls block, and only one thread at a time may make them.
 */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/storage/folder.h"

/* Its path within a log folder, for messages. */
#define METADATA_FILE_PATH "millrace/metadata"

/*
 * Durably writes a frame at the position `*end`, and moves `*end` past it. With an `*end` of 0, the
 * frame atomically replaces the file. After a failure, the next frame must replace the file.
 */
MUST_CHECK bool metadata_file_write(struct disk *disk, const struct folder *folder, int64_t *end,
                                    struct slice contents, struct error *error);

/*
 * Appends the contents of every frame to `contents`, except for a last frame that a crash has torn.
 * A missing file adds nothing. The error's code is ENOTSUP if a newer Millrace wrote the file.
 */
MUST_CHECK bool metadata_file_read(struct disk *disk, const struct folder *folder,
                                   byte_vector *contents, struct error *error);
