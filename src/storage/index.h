/*
 * A segment's offset index or time index: the entries in its file, followed by the entries that are
 * still pending in memory. The owning shard adds entries, and helpers read and write copies.
 */
#pragma once

#include "millrace/io/io.h"
#include "summary.h"

/* A plain value. A copy that holds the buffer stays valid while the original grows. */
struct index {
    int64_t file_bytes;
    int64_t pending_bytes;
    struct buffer *pending;
};

void index_add(struct index indexes[INDEX_KINDS], const struct index_entries *entries);
struct index index_copy(const struct index *index);
/* Notes that the entries that were pending in an earlier copy are in the file now. */
void index_mark_written(struct index *index, const struct index *copy);
void index_free(struct index *index);

/* The calls below block, so they are for start-up and for helper threads. */

/* Writes the pending entries and ends the file there. Indexes are caches, so nothing is flushed. */
MUST_CHECK bool index_write(const struct index *index, struct disk *disk, const char *path);

struct index_reader {
    const struct index *index;
    enum index_kind kind;
    struct disk *disk;
    int file;
    bool failed; /* the file is missing or short */
};

struct index_entry {
    int64_t relative_offset;
    int64_t value; /* a position or a timestamp */
};

/* The reader borrows the index. Once it has `failed`, entries in the file read as zeroes. */
struct index_reader index_reader_open(const struct index *index, enum index_kind kind,
                                      struct disk *disk, const char *path);
size_t index_count(const struct index_reader *reader);
struct index_entry index_entry(struct index_reader *reader, size_t number);
/* Reads a run of entries with one call to the disk. They must all be in the file. */
void index_read_entries(struct index_reader *reader, size_t first, size_t count,
                        struct index_entry *entries);
/* The checksum of the index's first `size_bytes`, which must end between two entries. */
uint32_t index_checksum(struct index_reader *reader, int64_t size_bytes);
bool index_has_checksum(struct index_reader *reader, uint32_t checksum);
/* Returns a copy that is wholly in memory, or an empty one unless the index has the checksum. */
struct index index_load(struct index_reader *reader, uint32_t checksum);
void index_reader_close(struct index_reader *reader);
