/*
 * Each log has a hash table of producers, with open addressing. The file goes from the table,
 * through expiry and eviction, to the rules for sequences, and ends with the stored form.
 */
#include "producers.h"

/*
 * A producer has at most this many requests in flight to one broker, so this many batches are kept
 * to answer retries. The Java client may still retry an older batch: while a reply from the old
 * leader is missing, it goes on sending to the new one. is_old_retry recognises those.
 */
enum { BATCHES_KEPT = 5 };
/* A checkpoint file stores `batch_count` and `run_length` in one field. */
enum { COUNT_BITS = 3, RUN_MAX = INT32_MAX >> COUNT_BITS };
enum {
    FEWEST_SLOT_BITS = 2,
    PREFETCHED_SLOTS = 2,
    SPARSEST_SLOTS = 8, /* a table with this many slots for each producer is made smaller */
    EVICTED_FRACTION = 8,
    /* Up to this limit, a whole eviction is quick enough to be done at once. */
    SMALL_POOL_LIMIT = 4096,
    HEAD_START_FRACTION = 32,
    EVICTION_STEPS = 4 * HEAD_START_FRACTION,
    PRODUCER_HEADER_BYTES = 24,
    KEPT_BATCH_BYTES = 24
};

struct kept_batch {
    int64_t base_offset;
    int64_t max_timestamp;
    int32_t base_sequence;
    int32_t last_offset_delta;
};

struct producer_state {
    int64_t id;
    int64_t last_append_ms;
    int16_t epoch;
    int16_t batch_count;
    int32_t run_length;  /* so many sequences before the next one are known to be in the log */
    int32_t last_serial; /* of its last marker, or -1 */
    struct kept_batch batches[BATCHES_KEPT]; /* newest first */
};

void producer_pool_init(struct producer_pool *pool, int64_t limit, uint64_t hash_seed)
{
    *pool = (struct producer_pool){.limit = MAX(limit, 1), .hash_seed = hash_seed};
}

static size_t first_slot(const struct producers *producers, int64_t id)
{
    const uint64_t golden = 0x9e3779b97f4a7c15;
    uint64_t hash = ((uint64_t)id ^ producers->pool->hash_seed) * golden;

    return (hash ^ hash >> 32) * golden >> (64 - producers->slot_bits);
}

void producers_prefetch_slot(const struct producers *producers, int64_t id)
{
    if (producers->slots != NULL)
        memory_prefetch(&producers->slots[first_slot(producers, id)], 1);
}

void producers_prefetch(const struct producers *producers, int64_t id)
{
    if (producers->slots == NULL)
        return;

    size_t mask = ((size_t)1 << producers->slot_bits) - 1, first = first_slot(producers, id);

    for (size_t slot = first; slot < first + PREFETCHED_SLOTS && producers->slots[slot & mask] != 0;
         slot++)
        memory_prefetch(&producers->all.items[producers->slots[slot & mask] - 1],
                        sizeof(struct producer_state));
}

/* The slot that has this id, or the empty one where it belongs. */
static uint32_t *find_slot(const struct producers *producers, int64_t id)
{
    size_t mask = ((size_t)1 << producers->slot_bits) - 1, slot = first_slot(producers, id);

    while (producers->slots[slot] != 0 && producers->all.items[producers->slots[slot] - 1].id != id)
        slot = (slot + 1) & mask;
    return &producers->slots[slot];
}

static struct producer_state *find(const struct producers *producers, int64_t id)
{
    uint32_t number = producers->slots != NULL ? *find_slot(producers, id) : 0;

    return number > 0 ? &producers->all.items[number - 1] : NULL;
}

/* Leaves at least half of the slots empty. */
static void make_slots(struct producers *producers)
{
    if (producers->slots == NULL)
        LIST_INSERT_HEAD(&producers->pool->tables, producers, link);
    free(producers->slots);
    for (producers->slot_bits = FEWEST_SLOT_BITS;
         (size_t)1 << producers->slot_bits < 2 * producers->all.count;)
        producers->slot_bits++;
    producers->slots = NEW_ARRAY(uint32_t, (size_t)1 << producers->slot_bits);
    for (size_t i = 0; i < producers->all.count; i++)
        *find_slot(producers, producers->all.items[i].id) = i + 1;
}

/* If the sweep is at this table, moves it on to the next. */
static void pass_table(struct producer_sweep *sweep, const struct producers *table)
{
    if (sweep->table != table)
        return;
    sweep->table = LIST_NEXT(table, link);
    sweep->index = 0;
}

void producers_clear(struct producers *producers)
{
    struct producer_pool *pool = producers->pool;

    if (producers->slots != NULL) {
        pass_table(&pool->sampling, producers);
        pass_table(&pool->eviction, producers);
        pass_table(&pool->expiry, producers);
        LIST_REMOVE(producers, link);
    }
    pool->count -= (int64_t)producers->all.count;
    VECTOR_FREE(&producers->all);
    free(producers->slots);
    producers->slots = NULL;
}

/* Later entries of the same run of slots move up, so that no search stops short at the gap. */
static void empty_slot(struct producers *producers, size_t gap)
{
    size_t mask = ((size_t)1 << producers->slot_bits) - 1;
    uint32_t *slots = producers->slots;

    for (size_t slot = (gap + 1) & mask; slots[slot] != 0; slot = (slot + 1) & mask) {
        size_t first = first_slot(producers, producers->all.items[slots[slot] - 1].id);

        if (((slot - first) & mask) >= ((slot - gap) & mask)) {
            slots[gap] = slots[slot];
            gap = slot;
        }
    }
    slots[gap] = 0;
}

/* Removes a producer. The last one in the array takes its place. */
static void forget(struct producers *producers, struct producer_state *producer)
{
    const struct producer_state *last = &VECTOR_LAST(&producers->all);

    empty_slot(producers, (size_t)(find_slot(producers, producer->id) - producers->slots));
    if (producer != last) {
        *find_slot(producers, last->id) = (uint32_t)(producer - producers->all.items) + 1;
        *producer = *last;
    }
    producers->all.count--;
    producers->pool->count--;
}

static void shrink_table(struct producers *producers)
{
    size_t count = producers->all.count;

    if (count == 0) {
        producers_clear(producers);
    } else if (count <= producers->all.capacity / 2) {
        producers->all.capacity = count;
        producers->all.items =
            memory_resize(producers->all.items, count * sizeof(struct producer_state));
        if (count * SPARSEST_SLOTS <= (size_t)1 << producers->slot_bits)
            make_slots(producers);
    }
}

/* Takes up to so many steps, each over one producer or to the next table. */
static void advance_sweep(struct producer_sweep *sweep, int64_t steps)
{
    /*
     * Removing a producer moves the table's last one into its place. That one is among the newest,
     * so it is spared if its time merely ties with the sweep's.
     */
    for (bool was_moved = false; steps > 0 && sweep->table != NULL; steps--) {
        struct producers *table = sweep->table;

        if (sweep->index >= table->all.count) {
            pass_table(sweep, table);
            shrink_table(table);
            was_moved = false;
            continue;
        }

        struct producer_state *producer = &table->all.items[sweep->index];

        was_moved = producer->last_append_ms < sweep->time_ms ||
                    (producer->last_append_ms == sweep->time_ms && !was_moved && sweep->ties-- > 0);
        if (was_moved)
            forget(table, producer);
        else
            sweep->index++;
    }
}

void producer_pool_begin_expiry(struct producer_pool *pool, int64_t before_ms)
{
    if (pool->expiry.table == NULL)
        pool->expiry =
            (struct producer_sweep){.table = LIST_FIRST(&pool->tables), .time_ms = before_ms};
}

bool producer_pool_expire(struct producer_pool *pool, int64_t count)
{
    advance_sweep(&pool->expiry, count);
    return pool->expiry.table != NULL;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static void advance_sampling(struct producer_pool *pool, int64_t steps)
{
    struct producer_sweep *sweep = &pool->sampling;

    for (; steps > 0 && sweep->table != NULL; steps--) {
        const struct producers *table = sweep->table;

        if (sweep->index >= table->all.count) {
            sweep->index -= table->all.count;
            sweep->table = LIST_NEXT(table, link);
            continue;
        }
        if (pool->sample_count < PRODUCER_AGE_SAMPLES)
            pool->samples[pool->sample_count++] = table->all.items[sweep->index].last_append_ms;
        sweep->index += pool->sample_stride;
    }
    if (sweep->table != NULL || pool->sample_count == 0)
        return;
    qsort(pool->samples, pool->sample_count, sizeof(pool->samples[0]), compare_times);
    pool->eviction = (struct producer_sweep){
        .table = LIST_FIRST(&pool->tables),
        .time_ms = pool->samples[(pool->sample_count - 1) / EVICTED_FRACTION],
        .ties = howmany(pool->count, EVICTED_FRACTION),
    };
}

static bool is_evicting(const struct producer_pool *pool)
{
    return pool->sampling.table != NULL || pool->eviction.table != NULL;
}

static void advance_eviction(struct producer_pool *pool, int64_t steps)
{
    if (!is_evicting(pool)) {
        pool->sampling = (struct producer_sweep){.table = LIST_FIRST(&pool->tables)};
        pool->sample_stride = (size_t)howmany(pool->count, PRODUCER_AGE_SAMPLES);
        pool->sample_count = 0;
    }
    if (pool->sampling.table != NULL)
        advance_sampling(pool, steps);
    advance_sweep(&pool->eviction, steps);
}

/*
 * Makes room for one more producer. An eviction takes at most three steps for each producer in the
 * pool, so one that starts `head_start` producers before the limit normally ends before that is
 * reached.
 */
static void make_room(struct producer_pool *pool)
{
    int64_t head_start = pool->limit > SMALL_POOL_LIMIT ? pool->limit / HEAD_START_FRACTION : 0;

    if (is_evicting(pool) || (head_start > 0 && pool->count >= pool->limit - head_start))
        advance_eviction(pool, EVICTION_STEPS);
    while (pool->count >= pool->limit)
        advance_eviction(pool, INT64_MAX);
}

static struct producer_state *find_or_add(struct producers *producers, int64_t id)
{
    struct producer_state *producer = find(producers, id);

    if (producer != NULL)
        return producer;
    make_room(producers->pool);
    producers->pool->count++;
    VECTOR_PUSH(&producers->all, (struct producer_state){.id = id, .last_serial = -1});
    if (producers->slots == NULL || 2 * producers->all.count > (size_t)1 << producers->slot_bits)
        make_slots(producers);
    else
        *find_slot(producers, id) = producers->all.count;
    return &VECTOR_LAST(&producers->all);
}

/* Transaction markers and transactional offset commits have a producer, but no sequence. */
static bool is_sequenced(const struct batch_header *batch)
{
    return batch_has_producer(batch) && batch->base_sequence >= 0;
}

/* A producer that is known only from a marker may be anywhere in its sequence. */
static bool has_sequence(const struct producer_state *producer)
{
    return producer->batches[0].base_sequence >= 0;
}

static struct kept_batch keep(const struct batch_header *batch)
{
    return (struct kept_batch){.base_offset = batch->base_offset,
                               .max_timestamp = batch->max_timestamp,
                               .base_sequence = batch->base_sequence,
                               .last_offset_delta = batch->last_offset_delta};
}

static struct append append_result(enum append_status status, struct kept_batch batch)
{
    return (struct append){
        .status = status,
        .base_offset = batch.base_offset,
        .end_offset = wrapping_add(batch.base_offset, (int64_t)batch.last_offset_delta + 1),
        .max_timestamp = batch.max_timestamp};
}

static int32_t next_sequence(const struct producer_state *producer)
{
    const struct kept_batch *last = &producer->batches[0];

    return sequence_after(sequence_after(last->base_sequence, last->last_offset_delta), 1);
}

static int32_t distance(int32_t from_sequence, int32_t to_sequence)
{
    return (int32_t)(((uint32_t)to_sequence - (uint32_t)from_sequence) & INT32_MAX);
}

/*
 * Whether a batch is older than the kept ones, and certain to be in the log. Being behind the next
 * sequence does not prove that: if the producer was first seen in mid-sequence, its earlier batches
 * may never have arrived. So the batch must lie within `run_length`.
 */
static bool is_old_retry(const struct producer_state *producer, const struct batch_header *batch)
{
    int32_t behind = distance(batch->base_sequence, next_sequence(producer));
    int32_t kept = distance(producer->batches[producer->batch_count - 1].base_sequence,
                            next_sequence(producer));

    return behind <= producer->run_length && behind - kept > batch->last_offset_delta;
}

static enum append_status check_sequence(const struct producer_state *producer,
                                         const struct batch_header *batch)
{
    int32_t expected = 0;

    /*
     * An unknown producer may have been forgotten, so it may start at any sequence. But a log that
     * never held a record cannot have forgotten anyone, so there it must start at 0 (KAFKA-15591).
     */
    if (producer == NULL && batch->base_offset > 0)
        return APPEND_NEW;
    if (producer != NULL && batch->producer_epoch < producer->epoch)
        return APPEND_OLD_EPOCH;
    if (producer != NULL && batch->producer_epoch == producer->epoch)
        expected = has_sequence(producer) ? next_sequence(producer) : batch->base_sequence;
    return batch->base_sequence == expected ? APPEND_NEW : APPEND_OUT_OF_SEQUENCE;
}

struct append producers_check(const struct producers *producers, const struct batch_header *batch)
{
    if (!is_sequenced(batch))
        return append_result(APPEND_NEW, keep(batch));

    const struct producer_state *producer = find(producers, batch->producer_id);

    if (producer == NULL || producer->epoch != batch->producer_epoch)
        return append_result(check_sequence(producer, batch), keep(batch));
    for (const struct kept_batch *kept = producer->batches;
         kept < producer->batches + producer->batch_count; kept++)
        if (kept->base_sequence == batch->base_sequence &&
            kept->last_offset_delta == batch->last_offset_delta)
            return append_result(APPEND_DUPLICATE, *kept);
    if (is_old_retry(producer, batch))
        return (struct append){.status = APPEND_OLD_DUPLICATE,
                               .base_offset = -1,
                               .end_offset = batch->base_offset,
                               .max_timestamp = -1};
    return append_result(check_sequence(producer, batch), keep(batch));
}

void producers_add(struct producers *producers, const struct batch_header *batch, int64_t now_ms)
{
    if (!is_sequenced(batch))
        return;

    struct producer_state *producer = find_or_add(producers, batch->producer_id);

    if (producer->epoch != batch->producer_epoch || !has_sequence(producer))
        producer->batch_count = 0;
    if (producer->batch_count == 0 || batch->base_sequence != next_sequence(producer))
        producer->run_length = 0;
    producer->run_length =
        (int32_t)clamp((int64_t)producer->run_length + batch->last_offset_delta + 1, 0, RUN_MAX);
    producer->epoch = batch->producer_epoch;
    producer->last_append_ms = now_ms;
    producer->batch_count = (int16_t)MIN(producer->batch_count + 1, BATCHES_KEPT);
    memmove(producer->batches + 1, producer->batches,
            (BATCHES_KEPT - 1) * sizeof(struct kept_batch));
    producer->batches[0] = keep(batch);
}

void producers_end_transaction(struct producers *producers, struct txn_id txn, int64_t now_ms)
{
    struct producer_state *producer = find_or_add(producers, txn.producer_id);

    /*
     * The placeholder batch has no records, and only says what sequence comes next: 0 for a known
     * producer in a new epoch, and any for a producer that was not known.
     */
    if (producer->batch_count == 0 || txn.epoch > producer->epoch) {
        producer->batches[0] =
            (struct kept_batch){.base_offset = -1,
                                .max_timestamp = -1,
                                .base_sequence = producer->batch_count > 0 ? 0 : -1,
                                .last_offset_delta = -1};
        producer->batch_count = 1;
        producer->run_length = 0;
        producer->epoch = txn.epoch;
    }
    producer->last_serial = txn.serial;
    producer->last_append_ms = now_ms;
}

void producers_reopen_transaction(struct producers *producers, int64_t id, int32_t serial)
{
    struct producer_state *producer = find(producers, id);

    if (producer != NULL)
        producer->last_serial = sequence_after(serial, -1);
}

int32_t producers_last_serial(const struct producers *producers, int64_t id)
{
    const struct producer_state *producer = find(producers, id);

    return producer != NULL ? producer->last_serial : -1;
}

void producers_list(const struct producers *producers, active_producer_vector *out)
{
    VECTOR_EACH(each, &producers->all) {
        bool has_batch = each->batches[0].base_offset >= 0;

        VECTOR_PUSH(out,
                    (struct active_producer){
                        .id = each->id,
                        .epoch = each->epoch,
                        .last_sequence = has_batch ? sequence_after(next_sequence(each), -1) : -1,
                        .last_ms = each->last_append_ms,
                        .last_serial = each->last_serial,
                        .open_offset = -1});
    }
}

int64_t producers_index_of(const struct producers *producers, int64_t id)
{
    const struct producer_state *producer = find(producers, id);

    return producer != NULL ? producer - producers->all.items : -1;
}

void producers_add_if_first(struct producers *firsts, const struct batch_header *batch)
{
    if (find(firsts, batch->producer_id) == NULL)
        producers_add(firsts, batch, 0);
}

static void rewind_producer(struct producer_state *producer, const struct producer_state *first)
{
    struct kept_batch *batches = producer->batches, first_removed = first->batches[0];
    int32_t removed = distance(first_removed.base_sequence, next_sequence(producer));

    producer->run_length =
        producer->epoch == first->epoch ? MAX(producer->run_length - removed, 0) : 0;
    producer->epoch = first->epoch;
    while (producer->batch_count > 1 && batches[0].base_offset >= first_removed.base_offset)
        memmove(batches, batches + 1, (size_t)--producer->batch_count * sizeof(*batches));
    /* If no kept batch is left, a placeholder with no records keeps the place in the sequence. */
    if (batches[0].base_offset >= first_removed.base_offset || batches[0].base_offset < 0)
        batches[0] = (struct kept_batch){.base_offset = -1,
                                         .max_timestamp = -1,
                                         .base_sequence = first_removed.base_sequence,
                                         .last_offset_delta = -1};
}

void producers_truncate(struct producers *producers, const struct producers *firsts)
{
    VECTOR_EACH(first, &firsts->all) {
        struct producer_state *producer = find(producers, first->id);

        if (producer != NULL)
            rewind_producer(producer, first);
    }
}

struct producers producers_copy(const struct producers *producers)
{
    struct producers copy = {.pool = producers->pool, .slot_bits = producers->slot_bits};
    size_t count = producers->all.count, slots_bytes = sizeof(uint32_t) << producers->slot_bits;

    if (producers->slots == NULL)
        return copy;
    VECTOR_RESERVE(&copy.all, count);
    memcpy(copy.all.items, producers->all.items, count * sizeof(struct producer_state));
    copy.all.count = count;
    copy.slots = memcpy(memory_allocate(slots_bytes), producers->slots, slots_bytes);
    return copy;
}

void producers_free_copy(struct producers *copy)
{
    VECTOR_FREE(&copy->all);
    free(copy->slots);
    copy->slots = NULL;
}

bool producers_need(const struct producers *producers, const struct batch_header *batch)
{
    const struct producer_state *producer =
        is_sequenced(batch) ? find(producers, batch->producer_id) : NULL;

    if (producer == NULL || producer->epoch != batch->producer_epoch)
        return false;

    const struct kept_batch *oldest = &producer->batches[producer->batch_count - 1];

    /*
     * The batch just before the kept ones is needed too. All of the kept ones may not be durable
     * yet, and if a crash loses them, that batch is what gives the next sequence.
     */
    return batch->base_offset >= oldest->base_offset ||
           sequence_after(batch_last_sequence(batch), 1) == oldest->base_sequence;
}

static void pack_producer(const struct producer_state *producer, byte_vector *out)
{
    uint8_t *at =
        pack_room(out, PRODUCER_HEADER_BYTES + (size_t)producer->batch_count * KEPT_BATCH_BYTES);

    store_i64(at, producer->id);
    store_i64(at + 8, producer->last_append_ms);
    store_i32(at + 16, producer->epoch);
    store_i32(at + 20, producer->run_length << COUNT_BITS | producer->batch_count);
    at += PRODUCER_HEADER_BYTES;
    for (int32_t i = 0; i < producer->batch_count; i++, at += KEPT_BATCH_BYTES) {
        store_i64(at, producer->batches[i].base_offset);
        store_i64(at + 8, producer->batches[i].max_timestamp);
        store_i32(at + 16, producer->batches[i].base_sequence);
        store_i32(at + 20, producer->batches[i].last_offset_delta);
    }
}

void producers_pack(const struct producers *producers, byte_vector *out)
{
    pack_i32(out, (int32_t)producers->all.count);
    VECTOR_EACH(producer, &producers->all)
        pack_producer(producer, out);
}

void producers_unpack(struct producers *producers, struct unpacker *in)
{
    for (int32_t left = unpack_i32(in); left > 0 && !in->failed; left--) {
        struct producer_state *producer = find_or_add(producers, unpack_i64(in));

        producer->last_append_ms = unpack_i64(in);
        producer->epoch = (int16_t)unpack_i32(in);

        int32_t counts = unpack_i32(in) & INT32_MAX;

        producer->run_length = counts >> COUNT_BITS;
        producer->batch_count = (int16_t)clamp(counts % (1 << COUNT_BITS), 1, BATCHES_KEPT);
        for (struct kept_batch *kept = producer->batches;
             kept < producer->batches + producer->batch_count; kept++) {
            kept->base_offset = unpack_i64(in);
            kept->max_timestamp = unpack_i64(in);
            kept->base_sequence = unpack_i32(in);
            kept->last_offset_delta = unpack_i32(in);
        }
    }
}

void producers_pack_serials(const struct producers *producers, byte_vector *out)
{
    VECTOR_EACH(producer, &producers->all) {
        if (producer->last_serial >= 0) {
            pack_i64(out, producer->id);
            pack_i32(out, producer->last_serial);
        }
    }
}

void producers_unpack_serials(struct producers *producers, struct unpacker *in)
{
    while (in->rest.size > 0 && !in->failed) {
        struct producer_state *producer = find(producers, unpack_i64(in));
        int32_t serial = unpack_i32(in);

        if (producer != NULL)
            producer->last_serial = serial;
    }
}
