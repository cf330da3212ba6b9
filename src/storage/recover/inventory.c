/*
 * The first step of recovery. It matches the partition folders on disk to the logs in the metadata,
 * by topic id, and finds each log's newest checkpoint entry. It finishes the removal of deleted
 * topics, and refuses to start if a folder holds records that the metadata does not know.
 */
#include "internal.h"
#include "millrace/base/logger.h"

enum { BASE_OFFSET_DIGITS = 20 };

#define DIGITS "0123456789"

struct log_candidate *inventory_find(const struct recovery_state *run, struct log_id id)
{
    struct log_candidate *found;

    HASH_FIND(by_id, run->by_id, &id, sizeof(id), found);
    return found;
}

static struct log_candidate *find_by_name(const struct recovery_state *run, const char *name)
{
    struct log_candidate *found;

    HASH_FIND(by_name, run->by_name, name, strlen(name), found);
    return found;
}

static void add_candidates(struct recovery_state *run, bool deleted)
{
    for (size_t i = 0; i < run->recovery->log_count; i++) {
        struct recovered_log *log = &run->recovery->logs[i];
        struct log_candidate *candidate = &run->candidates[i];

        if (log->deleted != deleted)
            continue;
        log->folder = log->last_epoch = -1;
        candidate->log = log;
        candidate->name = memory_format("%s-%d", log->topic, log->id.partition);
        HASH_ADD_KEYPTR(by_id, run->by_id, &log->id, sizeof(log->id), candidate);
        if (find_by_name(run, candidate->name) == NULL)
            HASH_ADD_KEYPTR(by_name, run->by_name, candidate->name, strlen(candidate->name),
                            candidate);
    }
}

void segments_among(const name_list *names, offset_vector *bases)
{
    VECTOR_EACH(name, names)
        if (strspn(*name, DIGITS) == BASE_OFFSET_DIGITS &&
            strcmp(*name + BASE_OFFSET_DIGITS, ".log") == 0 &&
            strcmp(*name, "02") < 0 /* far from overflow */)
            VECTOR_PUSH(bases, strtoll(*name, NULL, 10));
}

bool list_segments(struct recovery_state *run, const char *log_path, offset_vector *bases)
{
    name_list names = {0};
    bool listed = list_names(run->disk, log_path, &names, run->error);

    segments_among(&names, bases);
    name_list_free(&names);
    return listed;
}

bool was_checkpointed(const struct recovery_state *run, const char *log_path, int64_t base_offset)
{
    int file =
        run->disk->open(run->disk, segment_path(log_path, base_offset, "index").text, DISK_READ);

    if (file >= 0)
        run->disk->close(run->disk, file);
    return file >= 0;
}

/*
 * For a partition folder that the metadata does not know. Starting would blank the journal, which
 * may hold its last records, and a new topic of that name could take the folder over.
 */
static bool refuse_if_it_holds_records(struct recovery_state *run, const char *path)
{
    offset_vector bases = {0};
    bool listed = list_segments(run, path, &bases) || run->error->code == ENOTDIR;
    bool empty = bases.count == 0;

    VECTOR_FREE(&bases);
    return listed &&
           (empty ||
            error_set(run->error,
                      "%s holds records of a topic that the metadata does not know. Nothing was "
                      "changed: restore the metadata.db or the etcd that goes with it, or move it "
                      "out of log.dirs",
                      path));
}

static void remove_deleted(struct recovery_state *run, struct log_candidate *candidate, int folder,
                           const char *path)
{
    struct error error;

    if (partition_folder_remove(run->disk, path, &error))
        return;
    candidate->log->is_left_over = true;
    candidate->left_in_folder = folder;
    logger_error(
        "%s belongs to a deleted topic, and the next start will try again to remove it: %s",
        candidate->name, error.text);
}

void inventory_guard_leftovers(struct recovery_state *run)
{
    for (struct log_candidate *each = run->candidates;
         each < run->candidates + run->recovery->log_count; each++) {
        struct log_candidate *namesake = each->log->deleted ? find_by_name(run, each->name) : each;
        struct recovered_log *log = namesake->log;

        if (namesake == each)
            continue;
        if (!each->log->is_left_over) {
            /* A folder whose id could not be read went to the namesake, but may be this log's. */
            each->log->is_left_over =
                log->is_left_over || (log->is_inaccessible && !namesake->has_id_file);
        } else if (!log->deleted && (log->folder < 0 || log->folder == each->left_in_folder)) {
            log->folder = each->left_in_folder;
            log->is_inaccessible = true;
            logger_error("%s is OFFLINE until a start has removed the deleted topic's folder",
                         each->name);
        }
    }
}

static bool identify(struct recovery_state *run, int folder, const char *name)
{
    const struct folder *folders = run->recovery->folders;
    struct path path = path_format("%s/%s", folders[folder].path, name);
    struct log_id id = {.topic_id = partition_folder_topic_id(run->disk, path.text),
                        .partition = parse_partition_number(name)};
    struct log_candidate *candidate =
        uuid_is_zero(id.topic_id) ? find_by_name(run, name) : inventory_find(run, id);

    if (candidate == NULL || strcmp(candidate->name, name) != 0)
        return refuse_if_it_holds_records(run, path.text);
    if (candidate->log->deleted) {
        remove_deleted(run, candidate, folder, path.text);
        return true;
    }
    if (candidate->log->folder >= 0)
        return error_set(run->error, "%s is in both %s and %s; move the stale copy out of log.dirs",
                         name, folders[candidate->log->folder].path, folders[folder].path);
    candidate->log->folder = folder;
    candidate->has_id_file = !uuid_is_zero(id.topic_id);
    return true;
}

static bool find_logs(struct recovery_state *run, int folder)
{
    name_list names = {0};
    bool ok = list_names(run->disk, run->recovery->folders[folder].path, &names, run->error);

    VECTOR_EACH(name, &names)
        ok = ok && (parse_partition_number(*name) < 0 || identify(run, folder, *name));
    name_list_free(&names);
    return ok;
}

static void note_entries(struct recovery_state *run, int folder, int64_t run_number,
                         struct unpacker entries)
{
    struct log_id id;
    struct slice state;

    while (checkpoint_file_next(&entries, &id, &state)) {
        struct log_candidate *candidate = inventory_find(run, id);

        if (candidate == NULL || candidate->log->deleted || run_number < candidate->entry_run)
            continue;
        candidate->entry = state;
        candidate->entry_run = run_number;
        if (candidate->log->folder < 0)
            candidate->log->folder = folder;
    }
}

static bool load_checkpoint_file(struct recovery_state *run, int folder, const char *name)
{
    struct path path =
        path_format("%s/" OWN_FOLDER "/%s", run->recovery->folders[folder].path, name);
    struct found_checkpoint_file file = {0};
    struct unpacker entries;
    bool read = file_read_all(run->disk, path.text, &file.bytes, run->error);

    if (read && checkpoint_file_open(packed(&file.bytes), &file.header, &entries)) {
        VECTOR_PUSH(&run->folders[folder].checkpoint_files, file);
        note_entries(run, folder, file.header.run_number, entries);
        run->recovery->run_number = MAX(run->recovery->run_number, file.header.run_number + 1);
        return true;
    }
    if (read)
        logger_error("%s is damaged; its logs will be checked from their first record", path.text);
    VECTOR_FREE(&file.bytes);
    return read;
}

/* With every shard's file of some run at hand, a log that none mentions is simply new. */
static bool has_whole_run(const struct found_folder *found)
{
    VECTOR_EACH(one, &found->checkpoint_files) {
        int32_t count = 0;

        VECTOR_EACH(other, &found->checkpoint_files)
            count += other->header.run_id == one->header.run_id;
        if (count == one->header.shard_count)
            return true;
    }
    return false;
}

static bool load_checkpoint_files(struct recovery_state *run, int folder)
{
    struct found_folder *found = &run->folders[folder];
    bool ok = list_names(run->disk,
                         path_format("%s/" OWN_FOLDER, run->recovery->folders[folder].path).text,
                         &found->own_files, run->error);

    VECTOR_EACH(name, &found->own_files)
        ok = ok && (!is_checkpoint_file_name(*name) || load_checkpoint_file(run, folder, *name));
    found->has_all_checkpoint_files = has_whole_run(found);
    return ok;
}

bool inventory_take(struct recovery_state *run)
{
    int count = (int)run->recovery->folder_count;
    bool ok = true;

    /* A live topic has the first claim to a name. */
    add_candidates(run, false);
    add_candidates(run, true);
    for (int folder = 0; folder < count; folder++)
        ok = ok && find_logs(run, folder);
    for (int folder = 0; folder < count; folder++)
        ok = ok && load_checkpoint_files(run, folder);
    return ok;
}

static bool has_records(struct recovery_state *run, const char *log_path)
{
    offset_vector bases = {0};
    bool found = !list_segments(run, log_path, &bases);

    VECTOR_EACH(base_offset, &bases) {
        int file =
            run->disk->open(run->disk, segment_path(log_path, *base_offset, "log").text, DISK_READ);
        struct disk_status status;

        found = found || file < 0 || run->disk->status(run->disk, file, &status) < 0 ||
                status.size_bytes > 0;
        if (file >= 0)
            run->disk->close(run->disk, file);
    }
    VECTOR_FREE(&bases);
    return found;
}

bool inventory_prepare(struct recovery_state *run, struct log_candidate *candidate)
{
    if (candidate->prepared)
        return true;

    const struct recovered_log *log = candidate->log;
    struct path path = candidate_path(run, candidate);

    candidate->prepared = true;
    /*
     * A log that no checkpoint mentions is new, unless a checkpoint file is missing. The broker
     * writes the topic id before any record, so records without an id were put there by hand.
     */
    candidate->strict =
        candidate->entry.data == NULL && (!run->folders[log->folder].has_all_checkpoint_files ||
                                          (!candidate->has_id_file && has_records(run, path.text)));
    if (candidate->has_id_file && candidate->entry.data != NULL)
        return true;

    /* A killed process may have left the id readable but not durable. */
    bool stored =
        candidate->has_id_file
            ? file_flush(run->disk, path_format("%s/" TOPIC_ID_FILE, path.text).text, run->error)
            : partition_folder_create(run->disk, path.text, log->id.topic_id, run->error);

    return stored && folder_sync(run->disk, path.text, run->error);
}
