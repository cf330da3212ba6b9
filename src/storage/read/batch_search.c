/* Nothing here touches a log or a file, so it runs on whichever thread has the search. */
#include "batch_search.h"

struct expensive_batch {
    struct batch_header header;
    struct time_search search; /* of this batch alone */
    struct buffer *buffer;     /* NULL once the batch has been searched to its end */
    struct slice bytes;
    bool is_sound;
    struct expensive_batch *earlier;
};

/* Finds an earlier search of the same records, which proves that none of them is the answer. */
static const struct expensive_batch *find_searched(const struct log_search *out,
                                                   const struct batch_header *header,
                                                   const struct time_search *search)
{
    for (const struct expensive_batch *each = out->expensive; each != NULL; each = each->earlier)
        if (each->header.base_offset == header->base_offset &&
            each->header.checksum == header->checksum &&
            each->search.from_offset == MAX(search->from_offset, header->base_offset) &&
            each->search.max_timestamp < search->timestamp)
            return each;
    return NULL;
}

bool batch_search(struct log_search *out, struct decompressor *decompressor, struct buffer *buffer,
                  struct slice batch, struct time_search *search)
{
    struct batch_header header = batch_header_read(batch.data);
    const struct expensive_batch *searched = find_searched(out, &header, search);

    if (searched != NULL) {
        search->max_timestamp = MAX(search->max_timestamp, searched->search.max_timestamp);
        return searched->is_sound;
    }
    search->budget = out->budget;
    if (batch_find_time(decompressor, batch, search))
        return true;
    if (!search->is_unfinished)
        return false;

    struct expensive_batch *expensive = NEW(struct expensive_batch);

    *expensive = (struct expensive_batch){
        .header = header,
        .search = {.from_offset = MAX(search->from_offset, header.base_offset),
                   .timestamp = search->timestamp,
                   .max_timestamp = -1},
        .buffer = buffer_hold(buffer),
        .bytes = batch,
        .earlier = out->expensive};
    out->expensive = expensive;
    return false;
}

bool log_search_has_batch(const struct log_search *search)
{
    return search->expensive != NULL && search->expensive->buffer != NULL;
}

void log_search_continue(struct log_search *search, struct decompressor *decompressor,
                         const struct batch_budget *budget)
{
    CHECK(search->status == READ_UNFINISHED && log_search_has_batch(search));

    struct expensive_batch *expensive = search->expensive;
    struct time_search attempt = expensive->search;

    attempt.budget = budget;
    expensive->is_sound = batch_find_time(decompressor, expensive->bytes, &attempt);
    if (attempt.is_unfinished)
        return;
    expensive->search.max_timestamp = attempt.max_timestamp;
    buffer_release(expensive->buffer);
    expensive->buffer = NULL;
    if (attempt.found) {
        search->status = READ_OK;
        search->found_offset = attempt.found_offset;
        search->found_timestamp = attempt.max_timestamp;
        search->leader_epoch = expensive->header.leader_epoch;
    }
}

static void drop_latest(struct log_search *search)
{
    struct expensive_batch *expensive = search->expensive;

    search->expensive = expensive->earlier;
    buffer_release(expensive->buffer);
    free(expensive);
}

void log_search_drop_batch(struct log_search *search)
{
    if (log_search_has_batch(search))
        drop_latest(search);
}

void log_search_free(struct log_search *search)
{
    while (search->expensive != NULL)
        drop_latest(search);
}
