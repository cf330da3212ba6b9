/*
 * Completes or discards a swap (swap.h) that a crash interrupted, and merges the log's swap record
 * into the state from its checkpoint. It runs at start-up.
 */
#include "internal.h"
#include "millrace/base/logger.h"
#include "storage/window.h"

static bool is_draft(const char *name)
{
    size_t length = strlen(name), suffix = strlen(DRAFT_SUFFIX);

    return length > suffix && strcmp(name + length - suffix, DRAFT_SUFFIX) == 0;
}

static bool has_name(const name_list *names, const char *wanted)
{
    VECTOR_EACH(name, names)
        if (strcmp(*name, wanted) == 0)
            return true;
    return false;
}

static bool resolve_drafts(struct recovery_state *run, const char *log_path, name_list *names,
                           const struct swap_record *record)
{
    struct path draft = draft_path(log_path, record->draft, "log");
    bool took_effect =
        record->state.segments.count > 0 && has_name(names, strrchr(draft.text, '/') + 1);

    /* A killed process may have left the record readable but not durable. */
    if (took_effect && !(folder_sync(run->disk, log_path, run->error) &&
                         swap_rename(run->disk, log_path, record->draft, run->error) &&
                         folder_sync(run->disk, log_path, run->error)))
        return false;
    VECTOR_EACH(name, names)
        if (is_draft(*name) &&
            !file_remove(run->disk, path_format("%s/%s", log_path, *name).text, run->error))
            return false;
    if (!took_effect)
        return true;
    name_list_free(names);
    return list_names(run->disk, log_path, names, run->error);
}

bool swap_recover_files(struct recovery_state *run, const char *log_path,
                        struct swap_record *record, offset_vector *files)
{
    name_list names = {0};
    bool ok = list_names(run->disk, log_path, &names, run->error) &&
              (!has_name(&names, SWAP_RECORD_FILE) ||
               swap_record_read(run->disk, log_path, record, run->error));

    if (record->state.damaged)
        logger_error("%s/" SWAP_RECORD_FILE " is DAMAGED. The partition is offline and its files "
                     "are kept. Restore the file, or move it away if the broker's last stop was "
                     "clean, and restart",
                     log_path);
    else
        ok = ok && resolve_drafts(run, log_path, &names, record);
    segments_among(&names, files);
    name_list_free(&names);
    return ok;
}

bool swap_recover_state(const struct swap_record *record, const offset_vector *files,
                        int64_t index_interval_bytes, struct log_state *state)
{
    int64_t end_offset = swap_record_end(record);
    bool reaches =
        state->segments.count > 0 && VECTOR_LAST(&state->segments).base_offset >= end_offset;
    struct log_state merged = *state;
    size_t next = FIRST_WHERE(i, files->count, files->items[i] >= end_offset);

    merged.start_offset = MAX(state->start_offset, record->state.start_offset);
    merged.segments = (typeof(merged.segments)){0};
    VECTOR_EACH(summary, &record->state.segments)
        if (summary->end_offset > merged.start_offset)
            VECTOR_PUSH(&merged.segments, *summary);
    VECTOR_EACH(summary, &state->segments)
        if (summary->base_offset >= end_offset)
            VECTOR_PUSH(&merged.segments, *summary);
    if (!reaches) {
        int64_t base_offset = next < files->count ? files->items[next] : end_offset;

        VECTOR_PUSH(&merged.segments, summary_empty(base_offset, index_interval_bytes));
        merged.start_offset = MIN(merged.start_offset, base_offset);
    }
    VECTOR_FREE(&state->segments);
    *state = merged;
    return reaches;
}

bool swap_remove_merged_files(struct recovery_state *run, const char *log_path,
                              const struct swap_record *record, const offset_vector *files)
{
    const struct summary *segments = record->state.segments.items;
    size_t count = record->state.segments.count;

    VECTOR_EACH(base_offset, files) {
        size_t holder = FIRST_WHERE(i, count, segments[i].end_offset > *base_offset);

        if (holder < count && segments[holder].base_offset < *base_offset &&
            !segment_files_remove(run->disk, log_path, *base_offset, run->error))
            return false;
    }
    return true;
}

void history_add_batch(struct log_state *state, struct producers *producers, struct window *window,
                       int64_t position, const struct batch_header *batch, int64_t append_ms)
{
    producers_add(producers, batch, append_ms);
    epochs_add(&state->epochs, batch);
    if (batch_is_transactional(batch))
        txn_index_add(&state->txn_index, producers, batch,
                      batch_is_control(batch) ? window_read(window, position, batch->size_bytes)
                                              : NULL,
                      append_ms);
}

bool history_add_segment(struct recovery_state *run, const char *log_path,
                         const struct summary *summary, struct producers *producers,
                         struct log_state *state)
{
    struct path path = segment_path(log_path, summary->base_offset, "log");
    int file = run->disk->open(run->disk, path.text, DISK_DIRECT);
    struct window window = {.disk = run->disk,
                            .file = file,
                            .size_bytes = summary->size_bytes,
                            .file_bytes = summary->size_bytes,
                            .memory = NULL,
                            .read_ahead_bytes = MIB};
    int64_t position = 0, next_offset = summary->base_offset;
    struct batch_header batch;

    if (!succeeded(file, "open", path.text, run->error))
        return false;
    /* As in any sealed segment, a bad batch is for a reader to report. */
    while (window_batch_header(&window, position, &batch) &&
           summary_expects(summary, next_offset, &batch) &&
           window_batch_is_intact(&window, position, &batch)) {
        history_add_batch(state, producers, &window, position, &batch, summary->last_append_ms);
        position += batch.size_bytes;
        next_offset = batch_last_offset(&batch) + 1;
    }
    window_free(&window);
    run->disk->close(run->disk, file);
    return succeeded(window.failure, "read", path.text, run->error);
}
