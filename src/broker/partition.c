#include "internal.h"

enum {
    DEADLINE_CHECK_MS = 250,
    /* Kafka never times out an append to its own disk, so clients may ask for no time at all. */
    TIMEOUT_MIN_MS = 10 * 1000,
};

struct partition *partition_find(const struct shard *shard, struct log_id id)
{
    struct partition *partition;

    HASH_FIND(hh, shard->partitions, &id, sizeof(id), partition);
    return partition;
}

enum kafka_error partition_check(const struct partition *partition, int32_t leader_epoch)
{
    if (partition == NULL)
        return KAFKA_UNKNOWN_TOPIC_OR_PARTITION;
    if (log_is_offline(partition->log))
        return KAFKA_STORAGE_ERROR;
    if (leader_epoch == -1 || leader_epoch == partition->leader_epoch)
        return KAFKA_NONE;
    return leader_epoch < partition->leader_epoch ? KAFKA_FENCED_LEADER_EPOCH
                                                  : KAFKA_UNKNOWN_LEADER_EPOCH;
}

int64_t partition_high_watermark(const struct partition *partition)
{
    return log_offsets(partition->log).committed;
}

static void move_to_queue(struct partition_append *append, struct append_list *queue)
{
    if (append->queue != NULL)
        TAILQ_REMOVE(append->queue, append, queue_link);
    if (queue != NULL)
        TAILQ_INSERT_TAIL(queue, append, queue_link);
    append->queue = queue;
}

static void finish(struct shard *shard, struct partition_append *append, enum kafka_error error,
                   const char *message)
{
    move_to_queue(append, NULL);
    TAILQ_REMOVE(&shard->unfinished_appends, append, shard_link);
    append->error = error;
    append->message = message;
    append->done(append);
}

static void finish_offline(struct shard *shard, struct partition_append *append)
{
    finish(shard, append, KAFKA_STORAGE_ERROR,
           "the partition is offline; the broker's log has the cause");
}

static void append_now(struct partition *partition, struct partition_append *append)
{
    struct shard *shard = partition->shard;

    append->result = log_append(partition->log, append->batch, partition->leader_epoch);
    append->log_start_offset = log_offsets(partition->log).start;
    if (append->result.status == APPEND_OUT_OF_SEQUENCE)
        finish(shard, append, KAFKA_OUT_OF_ORDER_SEQUENCE_NUMBER,
               "the batch's sequence does not follow its producer's last");
    else if (append->result.status == APPEND_OLD_EPOCH)
        finish(shard, append, KAFKA_INVALID_PRODUCER_EPOCH,
               "the producer has since written with a newer epoch");
    else if (append->result.end_offset <= partition_high_watermark(partition))
        finish(shard, append, KAFKA_NONE, NULL);
    else
        move_to_queue(append, &partition->awaiting_commit);
}

/* False if it must wait for room. */
static bool try_append(struct shard *shard, struct partition_append *append)
{
    struct partition *partition = partition_find(shard, append->id);

    if (partition == NULL) {
        finish(shard, append, KAFKA_UNKNOWN_TOPIC_OR_PARTITION, NULL);
        return true;
    }
    switch (log_room(partition->log)) {
    case LOG_ROOM_NOW:
        append_now(partition, append);
        return true;
    case LOG_ROOM_DISK_FULL:
        /* Every client retries this error; old sarama does not retry KAFKA_STORAGE_ERROR. */
        finish(shard, append, KAFKA_NOT_ENOUGH_REPLICAS, "the broker's disk is full");
        return true;
    case LOG_ROOM_OFFLINE:
        finish_offline(shard, append);
        return true;
    case LOG_ROOM_LATER:
        break;
    }
    return false;
}

void partition_append(struct shard *shard, struct partition_append *append)
{
    append->deadline_ms = loop_now_ms(shard->loop) + MAX(append->timeout_ms, TIMEOUT_MIN_MS);
    append->log_start_offset = -1;
    append->queue = NULL;
    TAILQ_INSERT_TAIL(&shard->unfinished_appends, append, shard_link);
    if (!timer_is_running(&shard->append_deadlines))
        timer_start(shard->loop, &shard->append_deadlines, DEADLINE_CHECK_MS);
    /* None may overtake one that waits. */
    if (!TAILQ_EMPTY(&shard->awaiting_room) || !try_append(shard, append))
        move_to_queue(append, &shard->awaiting_room);
}

static void on_room_changed(struct task *task)
{
    struct shard *shard = CONTAINER_OF(task, struct shard, room_changed);

    while (!TAILQ_EMPTY(&shard->awaiting_room))
        if (!try_append(shard, TAILQ_FIRST(&shard->awaiting_room)))
            break;
}

static void check_deadlines(struct timer *timer)
{
    struct shard *shard = CONTAINER_OF(timer, struct shard, append_deadlines);
    int64_t now_ms = loop_now_ms(shard->loop);

    for (struct partition_append *append = TAILQ_FIRST(&shard->unfinished_appends), *next;
         append != NULL; append = next) {
        next = TAILQ_NEXT(append, shard_link);
        if (MIN(append->deadline_ms, shard->give_up_ms) <= now_ms)
            finish(shard, append, KAFKA_REQUEST_TIMED_OUT,
                   "the broker's disk did not take the batch in time");
    }
    if (!TAILQ_EMPTY(&shard->unfinished_appends))
        timer_start(shard->loop, timer, DEADLINE_CHECK_MS);
}

void partition_watch(struct partition *partition, struct partition_watch *watch)
{
    watch->partition = partition;
    TAILQ_INSERT_TAIL(&partition->watches, watch, link);
}

void partition_unwatch(struct partition_watch *watch)
{
    if (watch->partition != NULL)
        TAILQ_REMOVE(&watch->partition->watches, watch, link);
    watch->partition = NULL;
}

static void on_log_changed(void *owner)
{
    struct partition *partition = owner;
    int64_t high_watermark = partition_high_watermark(partition);
    struct partition_append *append;
    struct partition_watch *watch;

    while ((append = TAILQ_FIRST(&partition->awaiting_commit)) != NULL) {
        if (log_is_offline(partition->log))
            finish_offline(partition->shard, append);
        else if (append->result.end_offset <= high_watermark)
            finish(partition->shard, append, KAFKA_NONE, NULL);
        else
            break;
    }
    TAILQ_FOREACH(watch, &partition->watches, link)
        watch->changed(watch);
}

void partition_open(struct shard *shard, const struct topic *topic, int32_t index,
                    const struct recovered_log *found)
{
    struct partition *partition = NEW(struct partition);
    struct recovered_log stored = found ? *found
                                        : (struct recovered_log){{topic->id, index},
                                                                 (const char *)topic->name.data,
                                                                 .folder = -1};

    partition->id = stored.id;
    partition->leader_epoch = topic->partitions[index].leader_epoch;
    partition->shard = shard;
    partition->config = topic->config;
    stored.config = &partition->config;
    partition->log = log_open(
        shard->storage, &(struct log_options){&stored, on_log_changed, partition,
                                              .essential = topic_name_is_internal(topic->name)});
    TAILQ_INIT(&partition->awaiting_commit);
    TAILQ_INIT(&partition->watches);
    HASH_ADD(hh, shard->partitions, id, sizeof(partition->id), partition);
    if (topic_name_is_internal(topic->name))
        coordinator_open(partition);
}

void partition_reconfigure(struct partition *partition, const struct topic_config *config)
{
    partition->config = *config;
    log_reconfigure(partition->log);
}

void partition_remove(struct partition *partition, struct log_removal *removal)
{
    struct shard *shard = partition->shard;

    HASH_DEL(shard->partitions, partition);
    while (!TAILQ_EMPTY(&partition->awaiting_commit))
        finish(shard, TAILQ_FIRST(&partition->awaiting_commit), KAFKA_UNKNOWN_TOPIC_OR_PARTITION,
               NULL);
    while (!TAILQ_EMPTY(&partition->watches)) {
        struct partition_watch *watch = TAILQ_FIRST(&partition->watches);

        partition_unwatch(watch);
        watch->changed(watch);
    }
    log_remove(partition->log, removal);
    free(partition);
}

void partitions_init(struct shard *shard)
{
    TAILQ_INIT(&shard->awaiting_room);
    TAILQ_INIT(&shard->unfinished_appends);
    shard->room_changed.run = on_room_changed;
    shard->append_deadlines.fire = check_deadlines;
    shard->give_up_ms = INT64_MAX;
}

void partitions_free(struct shard *shard)
{
    struct partition *partition = shard->partitions, *next;

    HASH_CLEAR(hh, shard->partitions);
    for (; partition != NULL; partition = next) {
        next = partition->hh.next;
        free(partition);
    }
}
