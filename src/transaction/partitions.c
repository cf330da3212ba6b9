/* The partitions of a transaction, kept as a sorted vector. */
#include "internal.h"

static int compare(const void *left, const void *right)
{
    const struct txn_partition *a = left, *b = right;

    progress_report_item();

    return slice_compare(a->topic, b->topic) ?: (a->index > b->index) - (a->index < b->index);
}

static bool is_among_first(const struct txn *txn, size_t count, struct txn_partition partition)
{
    return count > 0 &&
           bsearch(&partition, txn->partitions.items, count, sizeof(partition), compare) != NULL;
}

bool partitions_have(const struct txn *txn, struct txn_partition partition)
{
    return is_among_first(txn, txn->partitions.count, partition);
}

bool partitions_add(struct txn *txn, const struct txn_partition *added, size_t count)
{
    size_t before = txn->partitions.count, kept = 0;
    struct slice topic = {0};

    for (size_t i = 0; i < count; i++) {
        if (is_among_first(txn, before, added[i]))
            continue;
        if (topic.data == NULL || !slice_equal(topic, added[i].topic))
            topic = arena_copy(&txn->topics, added[i].topic);
        VECTOR_PUSH(&txn->partitions,
                    (struct txn_partition){.topic = topic, .index = added[i].index});
    }
    if (txn->partitions.count == before)
        return false;
    qsort(txn->partitions.items, txn->partitions.count, sizeof(*added), compare);
    VECTOR_EACH(each, &txn->partitions)
        if (kept == 0 || compare(each, &txn->partitions.items[kept - 1]) != 0)
            txn->partitions.items[kept++] = *each;
    txn->partitions.count = kept;
    return true;
}

void partitions_clear(struct txn *txn)
{
    VECTOR_FREE(&txn->partitions);
    arena_free(&txn->topics);
}

size_t partitions_of_topic(const struct txn *txn, size_t first)
{
    const struct txn_partition *from = txn->partitions.items + first;

    progress_report(200);
    return FIRST_WHERE(i, txn->partitions.count - first, !slice_equal(from[i].topic, from->topic));
}

size_t partitions_count_topics(const struct txn *txn)
{
    size_t count = 0;

    for (size_t i = 0; i < txn->partitions.count; i += partitions_of_topic(txn, i))
        count++;
    return count;
}

struct txn_partition_array txn_partitions(const struct txn *txn)
{
    return (struct txn_partition_array){.items = txn->partitions.items,
                                        .count = txn->partitions.count};
}
