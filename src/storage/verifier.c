/*
 * A damaged index must not make sound batches look bad. So when a compacted segment's index and a
 * batch disagree, the index's checksum is verified before it is believed.
 */
#include "verifier.h"

#include "files.h"
#include "millrace/base/checksum.h"

enum {
    ENTRIES_PER_READ = 512,
    /* The CRC reads three places at once, which the processor's own prefetching does not follow. */
    CHECKSUM_STEP_BYTES = 4 * KIB,
    PREFETCH_AHEAD_BYTES = 8 * KIB,
};

/* A compacted segment is sealed, so all of its index is in the file. */
static struct index_reader open_index(const struct verifier *verifier, struct index *index)
{
    struct path path = segment_path(verifier->log_path, verifier->summary->base_offset,
                                    index_extensions[INDEX_OFFSET]);

    *index = (struct index){.file_bytes = verifier->summary->index_bytes[INDEX_OFFSET]};
    return index_reader_open(index, INDEX_OFFSET, verifier->disk, path.text);
}

static void read_entries_from(struct verifier *verifier, int64_t position)
{
    struct index index;
    struct index_reader reader = open_index(verifier, &index);
    size_t total = index_count(&reader);
    size_t first = FIRST_WHERE(i, total, index_entry(&reader, i).value >= position);
    size_t count = MIN(total - first, (size_t)ENTRIES_PER_READ);

    verifier->entries.count = 0;
    VECTOR_RESERVE(&verifier->entries, count);
    index_read_entries(&reader, first, count, verifier->entries.items);
    verifier->entries.count = count;
    verifier->entries_from = position;
    verifier->entries_to =
        first + count < total ? VECTOR_LAST(&verifier->entries).value + 1 : INT64_MAX;
    index_reader_close(&reader);
}

/* NULL if the batch at that position has no entry. */
static const struct index_entry *find_entry(struct verifier *verifier, int64_t position)
{
    if (position < verifier->entries_from || position >= verifier->entries_to)
        read_entries_from(verifier, position);

    const struct index_entry *entries = verifier->entries.items;
    size_t found = FIRST_WHERE(i, verifier->entries.count, entries[i].value >= position);

    return found < verifier->entries.count && entries[found].value == position ? &entries[found]
                                                                               : NULL;
}

static bool index_is_sound(struct verifier *verifier)
{
    if (verifier->index_state == INDEX_UNCHECKED) {
        struct index index;
        struct index_reader reader = open_index(verifier, &index);
        bool sound = index_has_checksum(&reader, verifier->summary->index_checksums[INDEX_OFFSET]);

        verifier->index_state = sound ? INDEX_SOUND : INDEX_UNUSABLE;
        index_reader_close(&reader);
    }
    return verifier->index_state == INDEX_SOUND;
}

bool verifier_check_offsets(struct verifier *verifier, struct batch_place place,
                            const struct batch_header *batch)
{
    const struct summary *summary = verifier->summary;

    if (!summary_expects(summary, place.offset, batch))
        return false;
    if (!summary_is_cleaned(summary) || verifier->index_state == INDEX_UNUSABLE)
        return true;

    const struct index_entry *entry = find_entry(verifier, place.position);
    bool agrees = entry != NULL
                      ? batch_last_offset(batch) == summary->base_offset + entry->relative_offset
                      : batch->base_offset == place.offset || !summary->indexes_gaps;

    /* When the two disagree, the index's own checksum tells which of them is damaged. */
    return agrees || !index_is_sound(verifier);
}

bool verifier_check_epoch(const struct verifier *verifier, const struct batch_header *batch)
{
    return batch->leader_epoch == epochs_at(verifier->epochs, batch->base_offset);
}

static bool check_header(struct verifier *verifier, struct batch_place place,
                         const struct batch_header *batch)
{
    const struct summary *summary = verifier->summary;
    int64_t end_offset = batch_last_offset(batch) + 1;
    bool is_last = place.position + batch->size_bytes == summary->size_bytes;

    return (is_last ? end_offset == summary->end_offset : end_offset < summary->end_offset) &&
           verifier_check_offsets(verifier, place, batch) && verifier_check_epoch(verifier, batch);
}

bool verifier_check_batch(struct verifier *verifier, struct window *window,
                          struct batch_place place, struct batch_header *batch)
{
    return window_batch_header(window, place.position, batch) &&
           check_header(verifier, place, batch) &&
           window_batch_is_intact(window, place.position, batch);
}

/* The batch is at the start of `bytes`, which may go on past it. */
static bool checksum_matches(struct slice bytes, const struct batch_header *batch)
{
    size_t end = (size_t)batch->size_bytes;
    uint32_t checksum = 0;

    for (size_t done = BATCH_CHECKSUM_START; done < end; done += CHECKSUM_STEP_BYTES) {
        size_t size = MIN(end - done, (size_t)CHECKSUM_STEP_BYTES);

        if (done + PREFETCH_AHEAD_BYTES + size <= bytes.size)
            memory_prefetch(bytes.data + done + PREFETCH_AHEAD_BYTES, size);
        checksum = checksum_extend(checksum, slice_of(bytes.data + done, size));
    }
    return checksum == batch->checksum;
}

void verifier_check_run(struct verifier *verifier, struct slice bytes, int64_t end_offset,
                        struct batch_place *place)
{
    while (bytes.size >= BATCH_HEADER_BYTES) {
        struct batch_header batch = batch_header_read(bytes.data);

        if (!batch_header_is_plausible(&batch) || batch.size_bytes > (int64_t)bytes.size ||
            batch_last_offset(&batch) >= end_offset || !check_header(verifier, *place, &batch) ||
            !checksum_matches(bytes, &batch))
            return;
        place->position += batch.size_bytes;
        place->offset = batch_last_offset(&batch) + 1;
        bytes = slice_skip(bytes, (size_t)batch.size_bytes);
    }
}

void verifier_free(struct verifier *verifier)
{
    VECTOR_FREE(&verifier->entries);
}
