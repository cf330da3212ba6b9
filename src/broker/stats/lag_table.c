/*
 * The groups' committed offsets in one shard's replicas. That shard runs it. Followers keep
 * them too, since every replica applies retention by itself, and so has to know what to
 * protect.
 */
#include "internal.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/base/logger.h"

/* The key is in the shard's scratch space, so it lasts only until that is next used. */
static struct slice make_key(struct shard *shard, struct log_id id, struct slice group)
{
    byte_vector *key = &shard->writer.bytes;

    key->count = 0;
    pack_bytes(key, slice_of(&id, sizeof(id)));
    pack_bytes(key, group);
    return packed(key);
}

static struct lag_entry *find_entry(const struct shard *shard, struct slice key)
{
    struct lag_entry *entry;

    HASH_FIND(hh, lag_table_of(shard)->entries, key.data, key.size, entry);
    return entry;
}

int64_t lag_table_lowest_offset(const struct partition *partition, struct slice groups)
{
    int64_t lowest = INT64_MAX;
    struct slice group;

    while (list_take_item(&groups, &group)) {
        const struct lag_entry *entry =
            find_entry(partition->shard, make_key(partition->shard, partition->id, group));

        lowest = MIN(lowest, entry != NULL ? entry->offset : 0);
    }
    return lowest;
}

void lag_table_note_opening(const struct partition *partition)
{
    struct shard *shard = partition->shard;
    struct log_id id = partition->id;
    /* The shard still has the image from before the replica was given to it. */
    const struct topic *topic = image_find_id(shard->image, id.topic_id);

    if (topic_has_partition(topic, id.partition) && topic->partitions[id.partition].state != NULL &&
        shard_owner_of(shard, topic, id.partition) == NO_SHARD)
        lag_table_of(shard)->gained = (struct gained_replica){
            .exists = true,
            .id = id,
            .old_revision = topic->partitions[id.partition].state->revision};
}

static struct lag_entry *add_entry(const struct partition *partition, struct slice key)
{
    struct lag_table *table = lag_table_of(partition->shard);
    struct lag_entry *entry = memory_allocate(sizeof(*entry) + key.size);
    struct lag_partition *lag_partition;

    HASH_FIND(hh, table->partitions, &partition->id, sizeof(partition->id), lag_partition);
    if (lag_partition == NULL) {
        lag_partition = NEW(struct lag_partition);
        lag_partition->id = partition->id;
        TAILQ_INIT(&lag_partition->entries);
        HASH_ADD(hh, table->partitions, id, sizeof(lag_partition->id), lag_partition);
    }
    *entry = (struct lag_entry){
        .partition = lag_partition,
        .group = slice_skip(slice_of(entry->key, key.size), sizeof(struct log_id)),
        .counted_offset = partition_opening_start_offset(partition),
    };
    memcpy(entry->key, key.data, key.size);
    HASH_ADD_KEYPTR(hh, table->entries, entry->key, key.size, entry);
    TAILQ_INSERT_TAIL(&lag_partition->entries, entry, link);
    return entry;
}

static void drop_entry(struct shard *shard, struct lag_entry *entry)
{
    stats_note_removal(shard, entry, entry->hh.next);
    TAILQ_REMOVE(&entry->partition->entries, entry, link);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
    HASH_DEL(lag_table_of(shard)->entries, entry);
    free(entry);
}

/*
 * Counts the records that were deleted before the group read them, now that its offset is
 * `new_offset`. Only the leader counts them, so that the brokers' totals can be added up.
 */
static void count_expired(struct lag_entry *entry, const struct partition *partition,
                          int64_t new_offset)
{
    int64_t start = log_offsets(partition->log).start;
    /*
     * A consumer that finds its offset deleted may skip ahead and commit between two polls. Its new
     * offset then shows no loss, but the fetch that failed does.
     */
    bool has_skipped =
        entry->offset <= partition->missed_offset && partition->missed_offset < new_offset;
    int64_t first = MAX(has_skipped ? partition->missed_offset : new_offset, entry->counted_offset);

    entry->counted_offset = start;
    if (first >= start || new_offset < 0 || partition->leader == NULL)
        return;
    entry->expired_records += start - first;
    partition->shard->counters.expired_records += start - first;
    logger_warn_limited("%s-%d: %" PRId64 " records, from offset %" PRId64
                        ", were deleted before group \"%.*s\" had read them",
                        partition->topic.data, partition->id.partition, start - first, first,
                        SLICE_PRINT(entry->group));
}

struct lag lag_measure(const struct lag_entry *entry, const struct partition *partition)
{
    if (entry->offset < 0 || entry->offset >= partition->high_watermark)
        return (struct lag){0};

    int64_t next = MAX(entry->offset, log_offsets(partition->log).start);
    int64_t append_ms =
        next < partition->high_watermark ? log_append_ms_at(partition->log, next) : -1;

    return (struct lag){
        .records = partition->high_watermark - entry->offset,
        .ms = append_ms < 0 ? 0 : MAX(loop_wall_ms(partition->shard->loop) - append_ms, 0),
    };
}

void lag_table_apply(struct shard *shard, const struct lag_change *change, int64_t stamp)
{
    struct partition *partition = partition_find(shard, change->id);
    struct slice key = make_key(shard, change->id, change->group);
    struct lag_entry *entry = find_entry(shard, key);

    if (change->is_removal && entry != NULL) {
        drop_entry(shard, entry);
    } else if (!change->is_removal && partition != NULL) {
        if (entry == NULL) {
            entry = add_entry(partition, key);
            entry->offset = change->offset;
        }
        count_expired(entry, partition, change->offset);
        entry->partition->counted_offset =
            MIN(entry->partition->counted_offset, entry->counted_offset);
        entry->offset = change->offset;
        entry->coordinator = change->coordinator;
        entry->stamp = stamp;
    }
    if (partition != NULL)
        partition_update_protection(partition);
}

/* `partition` is NULL if the shard no longer has it. */
static void sweep_entry(struct lag_sweep *sweep, struct lag_entry *entry,
                        struct partition *partition)
{
    struct lag_progress coordinator = {0};

    if ((size_t)entry->coordinator < sweep->coordinator_count)
        coordinator = sweep->coordinators[entry->coordinator];
    if (partition == NULL || (coordinator.is_current && entry->stamp < coordinator.first_stamp)) {
        drop_entry(sweep->shard, entry);
        if (partition != NULL)
            partition_update_protection(partition);
        return;
    }
    /* If the coordinator did not answer, the group may have read much more than is known here. */
    if (coordinator.is_current)
        count_expired(entry, partition, entry->offset);
    sweep->counted_offset = MIN(sweep->counted_offset, entry->counted_offset);
}

/* Sweeps one entry of the current partition, or none if none needs it, and then moves on. */
static void sweep_step(struct lag_sweep *sweep)
{
    struct lag_partition *lag_partition = sweep->partition;
    struct partition *partition = partition_find(sweep->shard, lag_partition->id);

    /* The entries need a visit only if some may be gone, or if records have been deleted. */
    if (sweep->entry == NULL &&
        (partition == NULL || sweep->has_full_listing ||
         lag_partition->counted_offset != log_offsets(partition->log).start)) {
        sweep->entry = TAILQ_FIRST(&lag_partition->entries);
        sweep->counted_offset = INT64_MAX;
    }
    if (sweep->entry != NULL) {
        struct lag_entry *entry = sweep->entry;

        sweep->entry = TAILQ_NEXT(entry, link);
        sweep_entry(sweep, entry, partition);
        lag_partition->counted_offset = sweep->counted_offset;
    }
    if (sweep->entry != NULL)
        return;
    if (partition != NULL)
        partition->missed_offset = INT64_MAX;
    sweep->partition = lag_partition->hh.next;
    if (TAILQ_EMPTY(&lag_partition->entries)) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
        HASH_DEL(lag_table_of(sweep->shard)->partitions, lag_partition);
        free(lag_partition);
    }
}

static void sweep_slice(struct sliced_task *task)
{
    struct lag_sweep *sweep = CONTAINER_OF(task, struct lag_sweep, task);
    struct lag_table *table = lag_table_of(sweep->shard);
    struct scheduler *scheduler = loop_scheduler(sweep->shard->loop);

    while (sweep->partition != NULL) {
        sweep_step(sweep);
        if (scheduler_slice_is_over(scheduler, LAG_ENTRY_WORK_NS)) {
            scheduler_queue(scheduler, task);
            return;
        }
    }
    sweep->gained = table->gained;
    table->gained.exists = false;
    sweep->done(sweep);
}

void lag_table_sweep(struct lag_sweep *sweep)
{
    CHECK(loop_is_current(sweep->shard->loop));
    sweep->partition = lag_table_of(sweep->shard)->partitions;
    sweep->task = (struct sliced_task){.run = sweep_slice, .share = &stats_of(sweep->shard)->share};
    scheduler_queue(loop_scheduler(sweep->shard->loop), &sweep->task);
}

void lag_table_free(struct lag_table *table)
{
    struct lag_entry *entry = table->entries;
    struct lag_partition *lag_partition = table->partitions;

    HASH_CLEAR(hh, table->entries);
    HASH_CLEAR(hh, table->partitions);
    for (struct lag_entry *next; entry != NULL; entry = next) {
        next = entry->hh.next;
        free(entry);
    }
    for (struct lag_partition *next; lag_partition != NULL; lag_partition = next) {
        next = lag_partition->hh.next;
        free(lag_partition);
    }
}
