#include "millrace/base/keyed_tables.h"
#include "millrace/base/logger.h"
#include "reading.h"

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

    HASH_FIND(hh, shard->readers, key.data, key.size, reader);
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

static struct reader *add(struct partition *partition, struct slice key,
                          const struct reader_news *news)
{
    struct reader *reader = memory_allocate(sizeof(*reader) + key.size);

    *reader = (struct reader){news->id, slice_of(reader->key + sizeof(news->id), news->group.size),
                              news->coordinator, .offset = news->offset,
                              .counted_offset = partition->opening_start_offset};
    memcpy(reader->key, key.data, key.size);
    HASH_ADD_KEYPTR(hh, partition->shard->readers, reader->key, key.size, reader);
    return reader;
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

static void measure_lag(struct reader *reader, const struct partition *partition)
{
    int64_t next = MAX(reader->offset, log_offsets(partition->log).start);
    int64_t append_ms =
        next < partition->high_watermark ? log_append_ms_at(partition->log, next) : -1;

    reader->lag_records =
        reader->offset < 0 ? 0 : MAX(partition->high_watermark - reader->offset, 0);
    reader->lag_ms = append_ms < 0 || reader->offset < 0
                         ? 0
                         : MAX(loop_wall_ms(partition->shard->loop) - append_ms, 0);
}

static void take_news(struct shard *shard, const struct reader_news *news, int64_t round)
{
    struct partition *partition = partition_find(shard, news->id);
    struct slice key = make_key(shard, news->id, news->group);

    if (partition == NULL)
        return;

    struct reader *reader = find(shard, key) ?: add(partition, key, news);

    count_expired(reader, partition, news->offset);
    reader->offset = news->offset;
    reader->round = round;
}

static void drop(struct shard *shard, struct reader *reader)
{
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
    HASH_DEL(shard->readers, reader);
    free(reader);
}

void readers_take_roll(struct shard *shard, const struct roll *roll)
{
    struct reader *reader, *next;

    VECTOR_EACH(news, &roll->news)
        take_news(shard, news, roll->round);
    HASH_ITER(hh, shard->readers, reader, next) {
        struct partition *partition = partition_find(shard, reader->id);
        bool is_gone = reader->round != roll->round &&
                       (size_t)reader->coordinator < roll->answered->count &&
                       roll->answered->items[reader->coordinator];

        if (partition == NULL || is_gone)
            drop(shard, reader);
        else
            measure_lag(reader, partition);
        if (partition == NULL)
            continue;
        partition->missed_offset = INT64_MAX;
        readers_protect(partition);
        partition_set_bounds(partition);
    }
}

void readers_free(struct shard *shard)
{
    struct reader *reader, *next;

    HASH_ITER(hh, shard->readers, reader, next)
        drop(shard, reader);
}
