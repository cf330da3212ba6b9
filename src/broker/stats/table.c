/*
 * A table runs on whichever shard its walk is visiting. Its memory is bounded even during a
 * pass: once it is over its limit, it either stops taking items or drops its lower-ranked half.
 */
#include "millrace/broker/stats_table.h"

#include "millrace/base/keyed_tables.h"

static int64_t weight_of(const struct stats_item *item)
{
    return 1 + (int64_t)(item->group.size + item->topic.size) / STATS_NAME_BYTES;
}

/* Clients may commit any offset, so a sum may not fit. It then stays at the end of the range. */
static void add_values(const struct stats_table *table, struct stats_item *sum,
                       const struct stats_item *item)
{
    sum->rank = MAX(sum->rank, item->rank);
    for (size_t i = 0; i < STATS_VALUES; i++) {
        if (table->maximum_values & 1U << i)
            sum->values[i] = MAX(sum->values[i], item->values[i]);
        else if (__builtin_add_overflow(sum->values[i], item->values[i], &sum->values[i]))
            sum->values[i] = item->values[i] > 0 ? INT64_MAX : INT64_MIN;
    }
}

/*
 * Returns the item's row or NULL, and leaves its key in `table->key` for add_row. The last row
 * is tried first, since consecutive items mostly share one.
 */
static struct stats_row *find_row(struct stats_table *table, const struct stats_item *item)
{
    byte_vector *key = &table->key;

    key->count = 0;
    pack_i32(key, item->partition);
    pack_i32(key, (int32_t)item->topic.size);
    pack_bytes(key, item->topic);
    pack_bytes(key, item->group);
    if (table->last == NULL ||
        !slice_equal(packed(key), slice_of(table->last->key, table->last->hh.keylen)))
        HASH_FIND(hh, table->rows, key->items, key->count, table->last);
    return table->last;
}

static void add_row(struct stats_table *table, const struct stats_item *item)
{
    size_t key_bytes = table->key.count;
    struct stats_row *row = memory_allocate(sizeof(*row) + key_bytes);

    row->sum = *item;
    memcpy(row->key, table->key.items, key_bytes);
    row->sum.group.data = row->key + key_bytes - item->group.size;
    row->sum.topic.data = row->sum.group.data - item->topic.size;
    HASH_ADD_KEYPTR(hh, table->rows, row->key, key_bytes, row);
    table->weight += weight_of(item);
}

static void drop_all_rows(struct stats_table *table)
{
    struct stats_row *row = table->rows;

    HASH_CLEAR(hh, table->rows);
    for (struct stats_row *next; row != NULL; row = next) {
        next = row->hh.next;
        free(row);
    }
    table->last = NULL;
    table->weight = 0;
}

static int compare_ranks(const struct stats_row *a, const struct stats_row *b)
{
    return (a->sum.rank < b->sum.rank) - (a->sum.rank > b->sum.rank);
}

/* The sort is stable, so the same rows of equal rank are kept from one snapshot to the next. */
static void drop_lower_half(struct stats_table *table)
{
    struct stats_row *row, *next;
    int64_t weight_before = 0;

    HASH_SRT(hh, table->rows, compare_ranks);
    HASH_ITER(hh, table->rows, row, next) {
        bool is_kept = weight_before < table->max_rows / 2;

        weight_before += weight_of(&row->sum);
        if (is_kept)
            continue;
        table->dropped_rank = MAX(table->dropped_rank, row->sum.rank);
        table->weight -= weight_of(&row->sum);
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
        HASH_DEL(table->rows, row);
        free(row);
    }
    table->last = NULL;
    table->is_truncated = true;
}

bool stats_table_wants_items(const struct stats_table *table)
{
    return table->state == STATS_FILLING || table->state == STATS_RECOUNTING;
}

void stats_table_add(struct stats_table *table, struct stats_item item)
{
    if (!stats_table_wants_items(table))
        return;
    if (table->is_summed)
        item.partition = STATS_ALL_PARTITIONS;

    struct stats_row *row = find_row(table, &item);

    if (row != NULL) {
        /*
         * An item can come twice if it was removed and created again during the pass. A row for a
         * single partition then keeps the first values.
         */
        if (table->is_summed)
            add_values(table, &row->sum, &item);
    } else if (table->state == STATS_RECOUNTING) {
        add_values(table, &table->others, &item);
    } else if (!table->is_truncated || item.rank > table->dropped_rank) {
        add_row(table, &item);
        if (table->weight > table->max_rows && table->is_summed)
            drop_lower_half(table);
        else if (table->weight > table->max_rows)
            table->state = STATS_OVERFLOWED;
    }
}

bool stats_table_end_pass(struct stats_table *table)
{
    if (table->state == STATS_OVERFLOWED) {
        drop_all_rows(table);
        table->is_summed = true;
        table->state = STATS_FILLING;
    } else if (table->state == STATS_FILLING && table->is_truncated) {
        /*
         * A row that was added late lacks the items that were turned away before it. So the rows
         * that were chosen are counted again from zero.
         */
        for (struct stats_row *row = table->rows; row != NULL; row = row->hh.next)
            memset(row->sum.values, 0, sizeof(row->sum.values));
        table->state = STATS_RECOUNTING;
    } else {
        table->state = STATS_COMPLETE;
    }
    return table->state == STATS_COMPLETE;
}

void stats_table_free(struct stats_table *table)
{
    drop_all_rows(table);
    VECTOR_FREE(&table->key);
}
