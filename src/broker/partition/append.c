/* A produced batch's wait: for room, for any handover, for the leader's disk, and for the
 * followers'. */
#include "broker/internal.h"
#include "millrace/storage/transactions.h"

enum {
    DEADLINE_CHECK_MS = 250,
    /* With so many appends unfinished, the next one's log has left the processor's cache. */
    BUSY_APPENDS = 64,
    GROUP_APPENDS = 16,
    GATHER_MAX_MS = 2,
    /* Kafka never times out an append to its own disk, so clients may ask for no time at all. */
    DISK_TIMEOUT_MIN_MS = 10 * 1000,
};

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
    shard->unfinished_append_count--;
    append->error = error;
    append->message = message;
    append->done(append);
}

static void finish_offline(struct shard *shard, struct partition_append *append)
{
    finish(shard, append, KAFKA_STORAGE_ERROR,
           "the partition is offline; the broker's log has the cause");
}

/* The batch is in the log, but may not stay there. */
static void abandon(struct shard *shard, struct partition_append *append, enum kafka_error error,
                    const char *message)
{
    append->log_start_offset = -1;
    finish(shard, append, error, message);
}

static bool may_be_deposed(const struct partition *partition)
{
    const struct shard *shard = partition->shard;

    return partition->state->count > 1 &&
           loop_now_ms(shard->loop) >= atomic_load(&shard->broker->sure_until_ms);
}

/* A leader that may soon be replaced must not acknowledge a record that only it has. */
static bool may_acknowledge_alone(const struct partition *partition)
{
    return partition->leader->handover_ms < 0 && !partition->leader->is_outdated &&
           !may_be_deposed(partition);
}

/* False if it has to wait. A retry waits just as its original does. */
static bool try_finish(struct partition *partition, struct partition_append *append)
{
    int64_t goal =
        append->acks == ACKS_ALL ? partition->high_watermark : log_offsets(partition->log).durable;

    if (append->acks == ACKS_LEADER && append->result.end_offset <= goal)
        partition->leader->acknowledged_offset =
            MAX(partition->leader->acknowledged_offset, append->result.end_offset);
    if (log_is_offline(partition->log))
        finish_offline(partition->shard, append);
    else if (append->result.status == APPEND_OLD_DUPLICATE && append->result.end_offset <= goal)
        finish(partition->shard, append, KAFKA_DUPLICATE_SEQUENCE_NUMBER,
               "the batch is already stored, which clients take for success");
    else if (append->result.end_offset <= goal)
        finish(partition->shard, append, KAFKA_NONE, NULL);
    else if (append->acks == ACKS_ALL && partition_is_below_minimum(partition->state))
        abandon(partition->shard, append, KAFKA_NOT_ENOUGH_REPLICAS_AFTER_APPEND,
                "fewer than min.insync.replicas are in sync now");
    else
        return false;
    return true;
}

static void wait_for_followers_too(struct partition *partition)
{
    for (struct partition_append *append = TAILQ_FIRST(&partition->awaiting_commit), *next;
         append != NULL; append = next) {
        next = TAILQ_NEXT(append, queue_link);
        if (append->acks == ACKS_LEADER) {
            append->acks = ACKS_ALL;
            move_to_queue(append, &partition->awaiting_followers);
        }
    }
}

/* They came before any that now wait for room, so they go to the front of that queue. */
static void stop_holding(struct partition *partition)
{
    struct shard *shard = partition->shard;
    struct partition_append *append;

    while ((append = TAILQ_LAST(&partition->awaiting_handover, append_list)) != NULL) {
        move_to_queue(append, NULL);
        append->queue = &shard->awaiting_room;
        TAILQ_INSERT_HEAD(append->queue, append, queue_link);
    }
    loop_defer(shard->loop, &shard->take_appends);
}

void appends_check(struct partition *partition)
{
    if (!TAILQ_EMPTY(&partition->awaiting_handover) &&
        !leader_holds_appends(partition->leader, loop_now_ms(partition->shard->loop)))
        stop_holding(partition);
    if (!may_acknowledge_alone(partition))
        wait_for_followers_too(partition);
    while (!TAILQ_EMPTY(&partition->awaiting_commit) &&
           try_finish(partition, TAILQ_FIRST(&partition->awaiting_commit)))
        continue;
    while (!TAILQ_EMPTY(&partition->awaiting_followers) &&
           try_finish(partition, TAILQ_FIRST(&partition->awaiting_followers)))
        continue;
}

void appends_fail(struct partition *partition, enum kafka_error error)
{
    struct append_list *queues[] = {&partition->awaiting_commit, &partition->awaiting_followers,
                                    &partition->awaiting_handover};

    for (size_t i = 0; i < COUNT_OF(queues); i++)
        while (!TAILQ_EMPTY(queues[i]))
            abandon(partition->shard, TAILQ_FIRST(queues[i]), error, NULL);
}

static void await_commit(struct partition *partition, struct partition_append *append)
{
    if (!try_finish(partition, append))
        move_to_queue(append, append->acks == ACKS_ALL ? &partition->awaiting_followers
                                                       : &partition->awaiting_commit);
}

/* A marker that comes again could end the producer's next transaction. */
static void append_own(struct partition *partition, struct partition_append *append)
{
    for (size_t at = 0; at < append->own_bytes;) {
        struct batch_header batch = batch_header_read(append->batch + at);
        struct marker marker;

        if (!batch_is_control(&batch) ||
            !marker_parse(slice_of(append->batch + at, batch.size_bytes), &marker) ||
            !log_has_ended(partition->log, marker.txn))
            log_append(partition->log, append->batch + at, partition->leader_epoch);
        at += batch.size_bytes;
    }
    append->has_landed = true;
    append->result = (struct append){APPEND_NEW, .end_offset = log_offsets(partition->log).end};
    await_commit(partition, append);
}

/* A write that began a transaction which no coordinator will end would stop its readers for good.
 */
static bool refuse_stray(struct partition *partition, struct partition_append *append)
{
    struct batch_header batch = batch_header_read(append->batch);
    int open_epoch = log_open_epoch(partition->log, batch.producer_id);
    enum kafka_error error = KAFKA_INVALID_TXN_STATE;
    const char *problem = NULL;

    if (open_epoch > batch.producer_epoch) {
        error = KAFKA_INVALID_PRODUCER_EPOCH;
        problem = "the producer has since written with a newer epoch";
    } else if (open_epoch >= 0) {
        if (open_epoch < batch.producer_epoch || !batch_is_transactional(&batch))
            problem = "the producer has another transaction open in the partition";
    } else if (batch_is_transactional(&batch)) {
        if (append->verified_txn == NULL || log_has_ended(partition->log, *append->verified_txn))
            problem = "the transaction has ended";
        else if ((problem = log_transaction_limit(partition->log)) != NULL)
            error = KAFKA_POLICY_VIOLATION;
    }
    if (problem != NULL)
        finish(partition->shard, append, error, problem);
    return problem != NULL;
}

static void append_now(struct partition *partition, struct partition_append *append)
{
    struct shard *shard = partition->shard;
    enum resumption_verdict resumption = resumption_judge(partition, append->batch);

    if (resumption == RESUMPTION_MUST_RETRY) {
        finish(shard, append, KAFKA_NOT_ENOUGH_REPLICAS,
               "the topic was deleted and created again; a retry of the producer's oldest batch "
               "will be stored");
        return;
    }
    append->result = (resumption == RESUMPTION_ALLOWED ? log_append_resumed : log_append)(
        partition->log, append->batch, partition->leader_epoch);
    append->log_start_offset = log_offsets(partition->log).start;
    if (append->result.status == APPEND_NEW) {
        partition->counters.produced_bytes +=
            load_i32(append->batch + BATCH_AT_LENGTH) + BATCH_PREFIX_BYTES;
        partition->counters.produced_records +=
            append->result.end_offset - append->result.base_offset;
    }
    /* The missing batches may be with a successor, and some clients never get over this error. */
    if (append->result.status == APPEND_OUT_OF_SEQUENCE && may_be_deposed(partition))
        abandon(shard, append, KAFKA_NOT_LEADER_OR_FOLLOWER, NULL);
    else if (append->result.status == APPEND_OUT_OF_SEQUENCE)
        finish(shard, append, KAFKA_OUT_OF_ORDER_SEQUENCE_NUMBER,
               "the batch's sequence does not follow its producer's last");
    else if (append->result.status == APPEND_OLD_EPOCH)
        finish(shard, append, KAFKA_INVALID_PRODUCER_EPOCH,
               "the producer has since written with a newer epoch");
    else
        await_commit(partition, append);
}

/* False if it must wait for room. */
static bool try_append(struct shard *shard, struct partition_append *append)
{
    struct partition *partition = partition_find(shard, append->id);
    enum kafka_error error =
        partition_check(partition, append->names_epoch ? append->leader_epoch : -1);

    if (error == KAFKA_NONE && partition->is_deserted)
        error = KAFKA_NOT_LEADER_OR_FOLLOWER;
    if (error == KAFKA_STORAGE_ERROR) {
        finish_offline(shard, append);
        return true;
    }
    if (error != KAFKA_NONE) {
        finish(shard, append, error, NULL);
        return true;
    }
    /* If it were refused at once, its client would be told of no new leader yet, and retry here. */
    if (!TAILQ_EMPTY(&partition->awaiting_handover) ||
        leader_holds_appends(partition->leader, loop_now_ms(shard->loop))) {
        move_to_queue(append, &partition->awaiting_handover);
        return true;
    }
    if (append->acks == ACKS_LEADER && !may_acknowledge_alone(partition))
        append->acks = ACKS_ALL;
    if (append->acks == ACKS_ALL && partition_is_below_minimum(partition->state)) {
        finish(shard, append, KAFKA_NOT_ENOUGH_REPLICAS,
               "fewer than min.insync.replicas are in sync");
        return true;
    }
    switch ((append->is_own ? log_essential_room : log_room)(partition->log)) {
    case LOG_ROOM_NOW:
        if (append->is_own)
            append_own(partition, append);
        else if (!refuse_stray(partition, append))
            append_now(partition, append);
        return true;
    case LOG_ROOM_DISK_FULL:
        /* Every client retries this error; old sarama does not retry KAFKA_STORAGE_ERROR. */
        finish(shard, append, KAFKA_NOT_ENOUGH_REPLICAS, "the broker's disk is full");
        return true;
    case LOG_ROOM_DISK_HUNG:
        finish(shard, append, KAFKA_NOT_ENOUGH_REPLICAS, "the broker's disk does not answer");
        return true;
    case LOG_ROOM_OVER_BUDGET:
        finish(shard, append, KAFKA_NOT_ENOUGH_REPLICAS,
               "the broker is at its log.disk.budget.bytes");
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
    append->began_ms = loop_now_ms(shard->loop);
    append->log_start_offset = -1;
    append->queue = NULL;
    TAILQ_INSERT_TAIL(&shard->unfinished_appends, append, shard_link);
    if (!timer_is_running(&shard->append_deadlines))
        timer_start(shard->loop, &shard->append_deadlines, DEADLINE_CHECK_MS);

    int64_t gather_ns = MIN(server_backlog_ns(shard->server) / 2, GATHER_MAX_MS * NS_PER_MS);
    bool is_busy = ++shard->unfinished_append_count >= BUSY_APPENDS || gather_ns > 0;

    /* None may overtake one that waits. */
    if (!is_busy && TAILQ_EMPTY(&shard->awaiting_room) && try_append(shard, append))
        return;
    move_to_queue(append, &shard->awaiting_room);
    /* Those that are appended together share their cache misses, and a commit. */
    if (gather_ns > 0 && !timer_is_running(&shard->gathering))
        timer_start_at(shard->loop, &shard->gathering, loop_now_ns(shard->loop) + gather_ns);
    else if (gather_ns == 0 && is_busy)
        loop_defer(shard->loop, &shard->take_appends);
}

/* Has the cache misses of the next few appends overlap. Returns how many those are. */
static size_t warm_group(const struct shard *shard)
{
    struct {
        const struct partition *partition;
        const uint8_t *batch;
    } group[GROUP_APPENDS];
    size_t count = 0, seen = 0;

    for (const struct partition_append *append = TAILQ_FIRST(&shard->awaiting_room);
         append != NULL && seen < GROUP_APPENDS; append = TAILQ_NEXT(append, queue_link), seen++) {
        const struct partition *partition = partition_find(shard, append->id);

        if (partition == NULL || append->is_own)
            continue;
        memory_prefetch(partition, sizeof(*partition));
        memory_prefetch(append->batch, BATCH_HEADER_BYTES);
        group[count].partition = partition;
        group[count++].batch = append->batch;
    }
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(group[i].partition->state);
    for (int step = 0; step < LOG_PREFETCH_STEPS; step++)
        for (size_t i = 0; i < count; i++)
            log_prefetch(group[i].partition->log, group[i].batch, step);
    return seen;
}

static void take_appends(struct task *task)
{
    struct shard *shard = CONTAINER_OF(task, struct shard, take_appends);

    for (size_t warm_count = 0; !TAILQ_EMPTY(&shard->awaiting_room); warm_count--) {
        if (warm_count == 0)
            warm_count = warm_group(shard);
        if (!try_append(shard, TAILQ_FIRST(&shard->awaiting_room)))
            break;
    }
}

static void on_gathered(struct timer *timer)
{
    take_appends(&CONTAINER_OF(timer, struct shard, gathering)->take_appends);
}

static void on_room_changed(struct task *task)
{
    struct shard *shard = CONTAINER_OF(task, struct shard, room_changed);

    fetchers_wake(shard);
    take_appends(&shard->take_appends);
}

static bool waits_only_for_followers(const struct shard *shard,
                                     const struct partition_append *append)
{
    const struct partition *partition = partition_find(shard, append->id);

    return partition != NULL && append->queue == &partition->awaiting_followers &&
           append->result.end_offset <= log_offsets(partition->log).durable;
}

static void check_deadlines(struct timer *timer)
{
    struct shard *shard = CONTAINER_OF(timer, struct shard, append_deadlines);
    int64_t now_ms = loop_now_ms(shard->loop);

    for (struct partition_append *append = TAILQ_FIRST(&shard->unfinished_appends), *next;
         append != NULL; append = next) {
        int64_t waited_ms = now_ms >= shard->give_up_ms ? INT64_MAX : now_ms - append->began_ms;

        next = TAILQ_NEXT(append, shard_link);
        if (waited_ms >= append->timeout_ms && waits_only_for_followers(shard, append))
            abandon(shard, append, KAFKA_REQUEST_TIMED_OUT,
                    "the followers did not take the batch in time");
        else if (waited_ms >= MAX(append->timeout_ms, DISK_TIMEOUT_MIN_MS))
            abandon(shard, append, KAFKA_REQUEST_TIMED_OUT,
                    "the broker's disk did not take the batch in time");
    }
    if (!TAILQ_EMPTY(&shard->unfinished_appends))
        timer_start(shard->loop, timer, DEADLINE_CHECK_MS);
}

void appends_init(struct shard *shard)
{
    TAILQ_INIT(&shard->awaiting_room);
    TAILQ_INIT(&shard->unfinished_appends);
    shard->room_changed.run = on_room_changed;
    shard->take_appends.run = take_appends;
    shard->gathering.fire = on_gathered;
    shard->append_deadlines.fire = check_deadlines;
    shard->give_up_ms = INT64_MAX;
}
