/*
 * The names of the files in a log folder, and operations on whole files. Whatever takes a disk
 * blocks, so it is for start-up and for helper threads. docs/disk-format.md shows the layout.
 */
#pragma once

#include "millrace/base/error.h"
#include "millrace/base/packing.h"
#include "millrace/io/disk.h"
#include "millrace/storage/format.h"

#include <errno.h>
#include <limits.h>

static inline bool format_is_known(int32_t version)
{
    return version >= 1 && version <= FORMAT_VERSION;
}

/*
 * The folder of the broker's own files. No partition folder has this name: theirs end in a number.
 */
#define OWN_FOLDER "millrace"
#define TOPIC_ID_FILE "partition.metadata"

struct path {
    char text[PATH_MAX];
};

struct path path_format(const char *format, ...) PRINTF_LIKE(1);
struct path segment_path(const char *log_path, int64_t base_offset, const char *extension);
struct path journal_path(const char *folder_path, int shard, int64_t lap);
/* False if the name is not a journal file's. */
bool parse_journal_name(const char *name, int *shard);
/* The number that a partition folder's name ends in, or -1 for any other name. */
int32_t parse_partition_number(const char *name);

typedef VECTOR(char *) name_list;

/* Lists a folder in order of name. A missing folder is an empty one. */
MUST_CHECK bool list_names(struct disk *disk, const char *path, name_list *names,
                           struct error *error);
void name_list_sort(name_list *names);
void name_list_free(name_list *names);

/*
 * Returns whether a disk call's result is a success. If it is not, the error reads "cannot <verb>
 * <path>: <cause>", and says how to cure a lack of permission.
 */
MUST_CHECK bool succeeded(int64_t result, const char *verb, const char *path, struct error *error);

/* Like path_check_writable, for a file that is only read, and removed or replaced as a whole. */
MUST_CHECK bool path_check_replaceable(struct disk *disk, const char *path, struct error *error);

MUST_CHECK bool file_read_all(struct disk *disk, const char *path, byte_vector *bytes,
                              struct error *error);
/* Creates or overwrites, and flushes. The folder is not synced. */
MUST_CHECK bool file_write_all(struct disk *disk, const char *path, struct slice bytes,
                               struct error *error);
/* Replaces a file atomically and durably, by way of "<name>.tmp". */
MUST_CHECK bool file_replace(struct disk *disk, const char *folder, const char *name,
                             struct slice bytes, struct error *error);
/* Sets the length, and flushes if asked to. */
MUST_CHECK bool file_trim(struct disk *disk, const char *path, int64_t size, bool flush,
                          struct error *error);
/* For both, a missing file is no failure. */
MUST_CHECK bool file_flush(struct disk *disk, const char *path, struct error *error);
MUST_CHECK bool file_remove(struct disk *disk, const char *path, struct error *error);
MUST_CHECK bool folder_sync(struct disk *disk, const char *path, struct error *error);

/* Makes a partition's folder and flushes its topic id into it. No folder is synced. */
MUST_CHECK bool partition_folder_create(struct disk *disk, const char *log_path,
                                        struct uuid topic_id, struct error *error);
/* The topic id in a partition folder. It is zero if its file is missing or unreadable. */
struct uuid partition_folder_topic_id(struct disk *disk, const char *log_path);
/* Removes a partition folder and its files. The log folder is not synced. */
MUST_CHECK bool partition_folder_remove(struct disk *disk, const char *log_path,
                                        struct error *error);
/*
 * Durably replaces all of a partition's segments with one empty one. With `keep_records`, those
 * that have bytes are renamed to .log.damaged instead of being removed.
 */
MUST_CHECK bool partition_folder_empty(struct disk *disk, const char *log_path, int64_t base_offset,
                                       bool keep_records, struct error *error);
/* Removes a segment and its indexes. The folder is not synced. */
MUST_CHECK bool segment_files_remove(struct disk *disk, const char *log_path, int64_t base_offset,
                                     struct error *error);

static inline bool is_access_denied(int code)
{
    return code == EACCES || code == EPERM || code == EROFS;
}

/* Whether the process or the kernel has run short of something, which says nothing of the disk. */
static inline bool is_shortage(int code)
{
    return code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOLCK || code == EAGAIN ||
           code == EINTR;
}

static inline bool is_out_of_space(int code)
{
    return code == ENOSPC || code == EDQUOT;
}
