/*
 * Finds, at start-up, the partitions whose files the broker would later fail to use. Such a
 * partition stays offline and untouched for this run, where a failed write would take its whole log
 * folder down.
 */
#include "internal.h"
#include "millrace/base/logger.h"

enum { BASE_OFFSET_DIGITS = 20 };

/* -1 unless the name is that of a segment or of one of its indexes. */
static int64_t base_offset_of(const char *name)
{
    if (strspn(name, "0123456789") != BASE_OFFSET_DIGITS || name[BASE_OFFSET_DIGITS] != '.')
        return -1;

    const char *extension = name + BASE_OFFSET_DIGITS + 1;
    bool is_known = strcmp(extension, "log") == 0;

    for (int kind = 0; kind < INDEX_KINDS; kind++)
        is_known = is_known || strcmp(extension, index_extensions[kind]) == 0;
    return is_known ? strtoll(name, NULL, 10) : -1;
}

/* Returns the offset below which the last checkpoint had sealed the segments, or 0. */
static int64_t find_sealed_end(const struct log_candidate *candidate)
{
    struct log_state state = {0};
    int64_t offset = 0;

    if (candidate->entry.data != NULL && log_state_unpack(candidate->entry, &state, NULL) &&
        state.segments.count > 0)
        offset = VECTOR_LAST(&state.segments).base_offset;
    log_state_free(&state);
    return offset;
}

static bool check_files(struct recovery_state *run, const struct log_candidate *candidate,
                        const char *log_path, const name_list *names, struct error *error)
{
    int64_t sealed_end = -1;
    bool has_warned = false;

    VECTOR_EACH(name, names) {
        int64_t base_offset = base_offset_of(*name);

        /* Anything else is not the broker's, or has been set aside. */
        if (base_offset < 0 && strcmp(*name, TOPIC_ID_FILE) != 0 &&
            strcmp(*name, SWAP_RECORD_FILE) != 0)
            continue;

        struct path path = path_format("%s/%s", log_path, *name);

        if (path_check_writable(run->disk, path.text, error))
            continue;
        if (sealed_end < 0)
            sealed_end = find_sealed_end(candidate);
        /* A sealed segment is only ever read, replaced or removed, so it may be read-only. */
        if (base_offset >= sealed_end || !path_check_replaceable(run->disk, path.text, error))
            return false;
        if (base_offset >= 0 && !has_warned)
            logger_warn_limited("%s. It is served, but could not be repaired or truncated",
                                error->text);
        has_warned = has_warned || base_offset >= 0;
    }
    return true;
}

bool access_check(struct recovery_state *run, struct log_candidate *candidate)
{
    struct path path = candidate_path(run, candidate);
    name_list names = {0};
    struct error error;
    bool usable = path_check_writable(run->disk, path.text, &error) &&
                  list_names(run->disk, path.text, &names, &error) &&
                  check_files(run, candidate, path.text, &names, &error);

    name_list_free(&names);
    if (usable)
        return true;
    if (!is_access_denied(error.code)) {
        *run->error = error;
        return false;
    }
    candidate->log->is_inaccessible = true;
    logger_error("%s is OFFLINE until the next start, and its files are kept: %s", candidate->name,
                 error.text);
    return true;
}
