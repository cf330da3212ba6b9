/* Splits a batch by etcd's limits on the operations and the bytes in one request. */
#include "millrace/metadata/store_batch.h"

#include <errno.h>

enum {
    /* With one more value of the largest size, a commit stays below etcd's limit of 1.5 MiB. */
    COMMIT_BYTES = 256 * KIB,
    /*
     * Room for the next item's few changes, and for the count of changes that ends a client's
     * commit.
     */
    SPARE_CHANGES = 4,
};

struct store_change *store_batch_put(struct store_batch *batch, struct key key, struct slice value,
                                     int64_t revision)
{
    struct slice kept = arena_copy(&batch->arena, slice_of_text(key.text));

    VECTOR_PUSH(&batch->changes, (struct store_change){.key = (const char *)kept.data,
                                                       .value = value,
                                                       .revision = revision});
    batch->size_bytes += (int64_t)value.size;
    return &VECTOR_LAST(&batch->changes);
}

void store_batch_put_partition(struct store_batch *batch, struct uuid topic_id, int32_t partition,
                               const struct partition_state *state)
{
    store_batch_put(batch, key_of_partition(topic_id, partition),
                    encode_partition(&batch->arena, state), state->revision);
}

bool store_batch_has_room(const struct store_batch *batch, const struct store *store)
{
    return batch->changes.count + SPARE_CHANGES < store->max_changes &&
           (!store->is_shared || batch->size_bytes < COMMIT_BYTES / 2);
}

static int64_t commit_some(struct store_batch *batch, struct store *store, struct error *error)
{
    VECTOR(struct store_change) some = {0};
    size_t next = batch->committed, size = 0;

    if (batch->fence.key != NULL)
        VECTOR_PUSH(&some, batch->fence);
    for (; next < batch->changes.count && some.count < store->max_changes &&
           (!store->is_shared || size < COMMIT_BYTES);
         next++) {
        VECTOR_PUSH(&some, batch->changes.items[next]);
        size += VECTOR_LAST(&some).value.size;
    }

    int64_t revision = store->commit(store, some.items, some.count, error);

    if (revision > 0)
        batch->committed = next;
    VECTOR_FREE(&some);
    return revision;
}

int64_t store_batch_commit(struct store_batch *batch, struct store *store, struct error *error)
{
    int64_t revision;

    CHECK(batch->changes.count > 0);
    do {
        revision = commit_some(batch, store, error);
    } while (revision > 0 && batch->committed < batch->changes.count);
    return revision;
}

bool store_batch_commit_at_start(struct store_batch *batch, struct store *store,
                                 struct error *error)
{
    int64_t revision = store_batch_commit(batch, store, error);

    store_batch_free(batch);
    if (revision == STORE_CONFLICT) {
        error_describe(error, 0, "another broker is changing the same keys in %s", store->name);
        error->code = EAGAIN;
    }
    return revision > 0;
}

void store_batch_free(struct store_batch *batch)
{
    VECTOR_FREE(&batch->changes);
    arena_free(&batch->arena);
    *batch = (struct store_batch){0};
}
