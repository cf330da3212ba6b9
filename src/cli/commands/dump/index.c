/* Prints an offset or time index, and checks each entry against the segment beside it. */
#include "dump.h"

enum { OFFSET_ENTRY_BYTES = 8, TIME_ENTRY_BYTES = 12 };

struct dumped_entry {
    int64_t offset;
    int64_t value; /* a position or a timestamp */
};

/*
 * The segment beside the index. A time index's entries are in the log's order, so one pass over the
 * batch headers checks them all.
 */
struct dump_cursor {
    struct dump_file log;
    bool open;
    int64_t position;
};

static bool header_at(const struct dump_file *log, int64_t position, struct batch_header *header)
{
    uint8_t bytes[BATCH_HEADER_BYTES];
    struct error ignored;

    if (!dump_file_read(log, position, bytes, sizeof(bytes), &ignored))
        return false;
    *header = batch_header_read(bytes);
    return batch_header_is_plausible(header);
}

/* Returns the problem, or NULL. */
static const char *compare_with_log(struct dump_cursor *cursor, struct dumped_entry entry,
                                    bool by_time)
{
    struct batch_header header;

    if (!by_time) {
        if (!header_at(&cursor->log, entry.value, &header))
            return "no batch starts at its position in the log";
        return batch_last_offset(&header) == entry.offset ? NULL
                                                          : "the log has another offset there";
    }
    for (; header_at(&cursor->log, cursor->position, &header);
         cursor->position += header.size_bytes)
        if (batch_last_offset(&header) >= entry.offset)
            return header.max_timestamp == entry.value ? NULL : "the log has another time there";
    return "the log does not reach its offset";
}

static bool dump_entries(const struct dump_options *options, const struct dump_file *file,
                         bool by_time, struct dump_cursor *cursor, struct error *error)
{
    int64_t size = by_time ? TIME_ENTRY_BYTES : OFFSET_ENTRY_BYTES;
    struct dumped_entry last = {.offset = file->base_offset - 1, .value = -1};
    uint8_t bytes[TIME_ENTRY_BYTES];

    for (int64_t position = 0; position < file->size_bytes && !ferror(stdout); position += size) {
        if (!dump_file_read(file, position, bytes, size, error))
            return dump_file_is_zero_from(file, position);

        struct dumped_entry entry = {.offset =
                                         file->base_offset + load_i32(bytes + (by_time ? 8 : 0)),
                                     .value = by_time ? load_i64(bytes) : load_i32(bytes + 4)};

        /* Kafka keeps an active segment's indexes padded with zeroes. */
        if (entry.offset == file->base_offset && entry.value == 0 &&
            dump_file_is_zero_from(file, position))
            break;
        if (!options->verify_index_only)
            dump_print(options, file, by_time ? "timeindex" : "index",
                       by_time ? json_pack("{s:I, s:I}", "timestamp", (json_int_t)entry.value,
                                           "offset", (json_int_t)entry.offset)
                               : json_pack("{s:I, s:I}", "offset", (json_int_t)entry.offset,
                                           "position", (json_int_t)entry.value));

        const char *problem = NULL;

        if (entry.offset <= last.offset || entry.value <= last.value)
            problem = "it is out of order";
        else if (cursor->open)
            problem = compare_with_log(cursor, entry, by_time);
        if (problem != NULL)
            return error_set(error, "the entry at position %" PRId64 " (offset %" PRId64 "): %s",
                             position, entry.offset, problem);
        last = entry;
    }
    return true;
}

bool dump_index(const struct dump_options *options, const struct dump_file *file, bool by_time,
                struct error *error)
{
    if (file->base_offset < 0)
        return error_set(error, "an index's name must start with its 20-digit base offset");

    char *path =
        memory_format("%.*s.log", (int)(strrchr(file->path, '.') - file->path), file->path);
    struct dump_cursor cursor = {0};

    cursor.open = dump_file_open(&cursor.log, path, error);
    if (!cursor.open)
        output_note("%s: %s; only the index's order is checked", path, error->text);

    bool ok = dump_entries(options, file, by_time, &cursor, error);

    if (ok && options->verify_index_only && !options->common.json)
        output_line("%s passed sanity check.", file->path);
    dump_file_close(&cursor.log);
    free(path);
    return ok;
}
