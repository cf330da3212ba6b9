/*
 * A new swap record is written under a name that ends like a draft's, so that recovery removes an
 * unfinished one along with the drafts.
 */
#include "swap.h"

enum { MAGIC = 0x4d525357 /* "MRSW" */ };

struct path draft_path(const char *log_path, struct draft_name draft, const char *extension)
{
    return path_format("%s.%016" PRIx64 DRAFT_SUFFIX,
                       segment_path(log_path, draft.base_offset, extension).text, draft.id);
}

void draft_files_remove(struct disk *disk, const char *log_path, struct draft_name draft)
{
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        disk->remove(disk, draft_path(log_path, draft, index_extensions[kind]).text);
    disk->remove(disk, draft_path(log_path, draft, "log").text);
}

static struct path record_path(const char *log_path)
{
    return path_format("%s/" SWAP_RECORD_FILE, log_path);
}

static bool write_record(struct disk *disk, const char *path, const struct swap_record *record,
                         struct error *error)
{
    byte_vector bytes = {0};

    envelope_begin(&bytes, MAGIC);
    pack_i64(&bytes, record->draft.base_offset);
    pack_i64(&bytes, (int64_t)record->draft.id);
    log_state_pack(&record->state, &(struct producers){0}, &bytes);
    envelope_end(&bytes);

    bool written = file_write_all(disk, path, packed(&bytes), error);

    VECTOR_FREE(&bytes);
    return written;
}

enum swap_result swap_commit(struct disk *disk, const char *log_path,
                             const struct swap_record *record, struct error *error)
{
    struct path path = record_path(log_path), next = path_format("%s" DRAFT_SUFFIX, path.text);

    /* The sync is for the draft's name, which must outlive any record that refers to it. */
    if (!write_record(disk, next.text, record, error) || !folder_sync(disk, log_path, error)) {
        disk->remove(disk, next.text);
        return SWAP_NOT_COMMITTED;
    }
    return succeeded(disk->rename(disk, next.text, path.text), "rename", next.text, error) &&
                   folder_sync(disk, log_path, error)
               ? SWAP_COMMITTED
               : SWAP_IN_DOUBT;
}

static int rename_file(struct disk *disk, const char *log_path, struct draft_name draft,
                       const char *extension)
{
    return disk->rename(disk, draft_path(log_path, draft, extension).text,
                        segment_path(log_path, draft.base_offset, extension).text);
}

bool swap_rename(struct disk *disk, const char *log_path, struct draft_name draft,
                 struct error *error)
{
    /* An index that stays behind fails its check, and is rebuilt. */
    for (int kind = 0; kind < INDEX_KINDS; kind++)
        rename_file(disk, log_path, draft, index_extensions[kind]);
    return succeeded(rename_file(disk, log_path, draft, "log"), "rename",
                     draft_path(log_path, draft, "log").text, error);
}

static bool unpack_record(struct slice bytes, struct swap_record *record)
{
    struct unpacker in;

    if (!envelope_open(bytes, MAGIC, &in))
        return false;
    record->draft.base_offset = unpack_i64(&in);
    record->draft.id = (uint64_t)unpack_i64(&in);
    return !in.failed && log_state_unpack(in.rest, &record->state, NULL) &&
           !record->state.damaged && record->state.segments.count > 0 &&
           summary_is_cleaned(&VECTOR_LAST(&record->state.segments));
}

bool swap_record_read(struct disk *disk, const char *log_path, struct swap_record *record,
                      struct error *error)
{
    byte_vector bytes = {0};
    bool read = file_read_all(disk, record_path(log_path).text, &bytes, error);

    *record = (struct swap_record){0};
    if (read && !unpack_record(packed(&bytes), record)) {
        VECTOR_FREE(&record->state.segments);
        *record = (struct swap_record){.state.damaged = true};
    }
    VECTOR_FREE(&bytes);
    return read || error->code == ENOENT;
}
