/* The groups' offsets in one shard's replicas, and what follows from them. That shard runs it. */
#include "lag.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/base/logger.h"

static struct slice make_key(struct shard *shard, struct log_id id, struct slice group)
{
    byte_vector *key = &shard->writer.bytes;

    key->count = 0;
    pack_bytes(key, slice_of(&id, sizeof(id)));
    pack_bytes(key, group);
    return packed(key);
}

static struct reader *find(const struct shard *shard, struct slice key)
{
    struct reader *reader;

    HASH_FIND(hh, shard->readers->readers, key.data, key.size, reader);
    return reader;
}

/* A group of which nothing is known may have read nothing. */
void readers_protect(struct partition *partition)
{
    struct slice list = slice_of_text(partition->protected_groups), group;

    partition->kept_offset = INT64_MAX;
    while (list_take_item(&list, &group)) {
        const struct reader *reader =
            find(partition->shard, make_key(partition->shard, partition->id, group));

        partition->kept_offset = MIN(partition->kept_offset, reader != NULL ? reader->offset : 0);
    }
}

static void update_protection(struct partition *partition)
{
    if (partition == NULL || partition->protected_groups == NULL)
        return;
    readers_protect(partition);
    partition_set_bounds(partition);
}

void readers_note_opening(const struct partition *partition)
{
    struct shard *shard = partition->shard;
    struct log_id id = partition->id;
    /* The shard still has the image from before the replica was given to it. */
    const struct topic *topic = image_find_id(shard->image, id.topic_id);

    if (topic_has_partition(topic, id.partition) && topic->partitions[id.partition].state != NULL &&
        shard_owner_of(shard, topic, id.partition) == NO_SHARD)
        shard->readers->gained = (struct gained_replica){
            .exists = true,
            .id = id,
            .old_revision = topic->partitions[id.partition].state->revision};
}

static struct reader *add(const struct partition *partition, struct slice key)
{
    struct reader_table *table = partition->shard->readers;
    struct reader *reader = memory_allocate(sizeof(*reader) + key.size);
    struct read_partition *read;

    HASH_FIND(hh, table->partitions, &partition->id, sizeof(partition->id), read);
    if (read == NULL) {
        read = NEW(struct read_partition);
        read->id = partition->id;
        TAILQ_INIT(&read->readers);
        HASH_ADD(hh, table->partitions, id, sizeof(read->id), read);
    }
    *reader = (struct reader){
        .partition = read,
        .group = slice_skip(slice_of(reader->key, key.size), sizeof(struct log_id)),
        .counted_offset = partition->opening_start_offset,
    };
    memcpy(reader->key, key.data, key.size);
    HASH_ADD_KEYPTR(hh, table->readers, reader->key, key.size, reader);
    TAILQ_INSERT_TAIL(&read->readers, reader, link);
    return reader;
}

static void drop(struct shard *shard, struct reader *reader)
{
    stats_note_removal(shard, reader, reader->hh.next);
    TAILQ_REMOVE(&reader->partition->readers, reader, link);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
    HASH_DEL(shard->readers->readers, reader);
    free(reader);
}

/* A consumer that finds its place gone may skip ahead, and commit, between two roll calls. */
static void count_expired(struct reader *reader, const struct partition *partition,
                          int64_t new_offset)
{
    int64_t start = log_offsets(partition->log).start;
    bool has_skipped =
        reader->offset <= partition->missed_offset && partition->missed_offset < new_offset;
    int64_t first =
        MAX(has_skipped ? partition->missed_offset : new_offset, reader->counted_offset);

    reader->counted_offset = start;
    if (first >= start || new_offset < 0 || partition->leader == NULL)
        return;
    reader->expired_records += start - first;
    partition->shard->counters.expired_records += start - first;
    logger_warn_limited("%s-%d: %" PRId64 " records, from offset %" PRId64
                        ", were deleted before group \"%.*s\" had read them",
                        partition->topic.data, partition->id.partition, start - first, first,
                        SLICE_PRINT(reader->group));
}

struct reader_lag reader_measure_lag(const struct reader *reader, const struct partition *partition)
{
    if (reader->offset < 0 || reader->offset >= partition->high_watermark)
        return (struct reader_lag){0};

    int64_t next = MAX(reader->offset, log_offsets(partition->log).start);
    int64_t append_ms =
        next < partition->high_watermark ? log_append_ms_at(partition->log, next) : -1;

    return (struct reader_lag){
        .records = partition->high_watermark - reader->offset,
        .ms = append_ms < 0 ? 0 : MAX(loop_wall_ms(partition->shard->loop) - append_ms, 0),
    };
}

void readers_take_news(struct shard *shard, const struct reader_news *news, int64_t stamp)
{
    struct partition *partition = partition_find(shard, news->id);
    struct slice key = make_key(shard, news->id, news->group);
    struct reader *reader = find(shard, key);

    if (news->is_removal && reader != NULL) {
        drop(shard, reader);
    } else if (!news->is_removal && partition != NULL) {
        if (reader == NULL) {
            reader = add(partition, key);
            reader->offset = news->offset;
        }
        count_expired(reader, partition, news->offset);
        reader->partition->counted_offset =
            MIN(reader->partition->counted_offset, reader->counted_offset);
        reader->offset = news->offset;
        reader->coordinator = news->coordinator;
        reader->stamp = stamp;
    }
    update_protection(partition);
}

/* `partition` is NULL if the shard no longer has it. */
static void review_reader(struct reader_review *review, struct reader *reader,
                          struct partition *partition)
{
    struct coordinator_progress coordinator = {0};

    if ((size_t)reader->coordinator < review->coordinator_count)
        coordinator = review->coordinators[reader->coordinator];
    if (partition == NULL || (coordinator.is_current && reader->stamp < coordinator.first_stamp)) {
        drop(review->shard, reader);
        update_protection(partition);
        return;
    }
    /* While its coordinator is silent, the group may have read much more than is known here. */
    if (coordinator.is_current)
        count_expired(reader, partition, reader->offset);
    review->counted_offset = MIN(review->counted_offset, reader->counted_offset);
}

/* Reviews one reader of the present partition, or none if none needs it. */
static void review_step(struct reader_review *review)
{
    struct read_partition *read = review->partition;
    struct partition *partition = partition_find(review->shard, read->id);

    /* Readers need a visit only if some may be gone, or if records have been deleted. */
    if (review->reader == NULL && (partition == NULL || review->may_have_gone ||
                                   read->counted_offset != log_offsets(partition->log).start)) {
        review->reader = TAILQ_FIRST(&read->readers);
        review->counted_offset = INT64_MAX;
    }
    if (review->reader != NULL) {
        struct reader *reader = review->reader;

        review->reader = TAILQ_NEXT(reader, link);
        review_reader(review, reader, partition);
        read->counted_offset = review->counted_offset;
    }
    if (review->reader != NULL)
        return;
    if (partition != NULL)
        partition->missed_offset = INT64_MAX;
    review->partition = read->hh.next;
    if (TAILQ_EMPTY(&read->readers)) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
        HASH_DEL(review->shard->readers->partitions, read);
        free(read);
    }
}

static void review_slice(struct sliced_task *task)
{
    struct reader_review *review = CONTAINER_OF(task, struct reader_review, task);
    struct reader_table *table = review->shard->readers;
    struct scheduler *scheduler = loop_scheduler(review->shard->loop);

    while (review->partition != NULL) {
        review_step(review);
        if (scheduler_slice_is_over(scheduler, READER_WORK_NS)) {
            scheduler_queue(scheduler, task);
            return;
        }
    }
    review->gained = table->gained;
    table->gained.exists = false;
    review->done(review);
}

void readers_review(struct reader_review *review)
{
    review->partition = review->shard->readers->partitions;
    review->task =
        (struct sliced_task){.run = review_slice, .share = &review->shard->readers->share};
    scheduler_queue(loop_scheduler(review->shard->loop), &review->task);
}

struct reader_table *readers_create(void)
{
    return NEW(struct reader_table);
}

void readers_free(struct shard *shard)
{
    struct reader_table *table = shard->readers;
    struct reader *reader = table->readers;
    struct read_partition *read = table->partitions;

    HASH_CLEAR(hh, table->readers);
    HASH_CLEAR(hh, table->partitions);
    for (struct reader *next; reader != NULL; reader = next) {
        next = reader->hh.next;
        free(reader);
    }
    for (struct read_partition *next; read != NULL; read = next) {
        next = read->hh.next;
        free(read);
    }
    free(table);
}
