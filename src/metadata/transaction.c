#include "millrace/metadata/transaction.h"

#include <errno.h>

enum {
    /* With one more value of the largest size, it stays below etcd's 1.5 MiB. */
    COMMIT_BYTES = 256 * KIB,
    SPARE_CHANGES = 4,
};

struct store_change *transaction_put(struct transaction *transaction, struct key key,
                                     struct slice value, int64_t revision)
{
    struct slice kept = arena_copy(&transaction->arena, slice_of_text(key.text));

    VECTOR_PUSH(&transaction->changes,
                (struct store_change){(const char *)kept.data, value, revision});
    transaction->size_bytes += (int64_t)value.size;
    return &VECTOR_LAST(&transaction->changes);
}

void transaction_put_partition(struct transaction *transaction, struct uuid topic_id,
                               int32_t partition, const struct partition_state *state)
{
    transaction_put(transaction, key_of_partition(topic_id, partition),
                    encode_partition(&transaction->arena, state), state->revision);
}

bool transaction_has_room(const struct transaction *transaction, const struct store *store)
{
    return transaction->changes.count + SPARE_CHANGES < store->max_changes &&
           (!store->is_shared || transaction->size_bytes < COMMIT_BYTES / 2);
}

static int64_t commit_some(struct transaction *transaction, struct store *store,
                           struct error *error)
{
    VECTOR(struct store_change) some = {0};
    size_t next = transaction->committed, size = 0;

    if (transaction->fence.key != NULL)
        VECTOR_PUSH(&some, transaction->fence);
    for (; next < transaction->changes.count && some.count < store->max_changes &&
           (!store->is_shared || size < COMMIT_BYTES);
         next++) {
        VECTOR_PUSH(&some, transaction->changes.items[next]);
        size += VECTOR_LAST(&some).value.size;
    }

    int64_t revision = store->commit(store, some.items, some.count, error);

    if (revision > 0)
        transaction->committed = next;
    VECTOR_FREE(&some);
    return revision;
}

int64_t transaction_commit(struct transaction *transaction, struct store *store,
                           struct error *error)
{
    int64_t revision;

    CHECK(transaction->changes.count > 0);
    do {
        revision = commit_some(transaction, store, error);
    } while (revision > 0 && transaction->committed < transaction->changes.count);
    return revision;
}

bool transaction_commit_at_start(struct transaction *transaction, struct store *store,
                                 struct error *error)
{
    int64_t revision = transaction_commit(transaction, store, error);

    transaction_free(transaction);
    if (revision == STORE_CONFLICT) {
        error_describe(error, 0, "another broker is changing the same keys in %s", store->name);
        error->code = EAGAIN;
    }
    return revision > 0;
}

void transaction_free(struct transaction *transaction)
{
    VECTOR_FREE(&transaction->changes);
    arena_free(&transaction->arena);
    *transaction = (struct transaction){0};
}
