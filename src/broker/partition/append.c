/*
 * A produced batch's way through its partition's shard, from partition_append to its `done`. It
 * may wait in turn:
 *
 *   1. in the shard's queue, for room in the storage or to be appended along with others;
 *   2. in its partition, while the leader is handing over;
 *   3. once it is in the log, for the leader's disk or for the high watermark, as `acks` says.
 *
 * Every append is finished exactly once, and those of one partition reach its log in order.
 */
#include "internal.h"
#include "millrace/storage/transactions.h"

enum {
    DEADLINE_CHECK_MS = 250,
    /* With this many appends unfinished, the next one's log has probably left the CPU's cache. */
    BUSY_APPENDS = 64,
    PREFETCH_APPENDS = 16,
    LINGER_MAX_MS = 2,
    /*
     * The least time that the disk is given. In Kafka a produce's timeout covers only replication,
     * so clients may well send 0.
     */
    DISK_TIMEOUT_MIN_MS = 10 * 1000,
};

static struct shard_appends *shard_appends_of(const struct shard *shard)
{
    return &partitions_of(shard)->appends;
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
    TAILQ_REMOVE(&shard_appends_of(shard)->unfinished, append, shard_link);
    shard_appends_of(shard)->unfinished_count--;
    append->error = error;
    append->message = message;
    append->done(append);
}

static void finish_offline(struct shard *shard, struct partition_append *append)
{
    finish(shard, append, KAFKA_STORAGE_ERROR,
           "the partition is offline; the broker's log has the cause");
}

/* Fails an append whose batch may or may not end up in the partition. */
static void finish_uncertain(struct shard *shard, struct partition_append *append,
                             enum kafka_error error, const char *message)
{
    append->log_start_offset = -1;
    finish(shard, append, error, message);
}

/* Whether the lease may have run out, so that another broker could lead (invariant 17). */
static bool may_be_replaced(const struct partition *partition)
{
    const struct shard *shard = partition->shard;

    return partition->state->count > 1 &&
           loop_now_ms(shard->loop) >= atomic_load(&shard_broker(shard)->leader_acks_until_ms);
}

/* A leader that may soon be replaced must not acknowledge a record that only it has. */
static bool may_acknowledge_alone(const struct partition *partition)
{
    return partition->leader->handover_ms < 0 && !partition->leader->is_outdated &&
           !may_be_replaced(partition);
}

/*
 * Finishes an append that is in the log, or returns false if it has to wait. A producer's retry
 * has its original's offsets, so it waits just as long as that does (invariant 8).
 */
static bool try_finish(struct partition *partition, struct partition_append *append)
{
    int64_t goal =
        append->acks == ACKS_ALL ? partition->high_watermark : log_offsets(partition->log).durable;

    /* A successor must have all that was acknowledged before the leader hands over to it. */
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
        finish_uncertain(partition->shard, append, KAFKA_NOT_ENOUGH_REPLICAS_AFTER_APPEND,
                         "fewer than min.insync.replicas are in sync now");
    else
        return false;
    return true;
}

static void wait_for_followers_too(struct partition *partition)
{
    for (struct partition_append *append = TAILQ_FIRST(&appends_of(partition)->awaiting_disk),
                                 *next;
         append != NULL; append = next) {
        next = TAILQ_NEXT(append, queue_link);
        if (append->acks == ACKS_LEADER) {
            append->acks = ACKS_ALL;
            move_to_queue(append, &appends_of(partition)->awaiting_followers);
        }
    }
}

/* Appends that a handover held back are older than any in the queue, so they go first. */
static void release_held(struct partition *partition)
{
    struct shard *shard = partition->shard;
    struct partition_append *append;

    while ((append = TAILQ_LAST(&appends_of(partition)->awaiting_handover, append_list)) != NULL) {
        move_to_queue(append, NULL);
        append->queue = &shard_appends_of(shard)->queued;
        TAILQ_INSERT_HEAD(append->queue, append, queue_link);
    }
    loop_defer(shard->loop, &shard_appends_of(shard)->run_queue);
}

void appends_check(struct partition *partition)
{
    CHECK(partition->leader != NULL);
    if (!TAILQ_EMPTY(&appends_of(partition)->awaiting_handover) &&
        !leader_holds_appends(partition->leader, loop_now_ms(partition->shard->loop)))
        release_held(partition);
    if (!may_acknowledge_alone(partition))
        wait_for_followers_too(partition);
    while (!TAILQ_EMPTY(&appends_of(partition)->awaiting_disk) &&
           try_finish(partition, TAILQ_FIRST(&appends_of(partition)->awaiting_disk)))
        continue;
    while (!TAILQ_EMPTY(&appends_of(partition)->awaiting_followers) &&
           try_finish(partition, TAILQ_FIRST(&appends_of(partition)->awaiting_followers)))
        continue;
}

void appends_fail(struct partition *partition, enum kafka_error error)
{
    struct append_list *queues[] = {&appends_of(partition)->awaiting_disk,
                                    &appends_of(partition)->awaiting_followers,
                                    &appends_of(partition)->awaiting_handover};

    for (size_t i = 0; i < COUNT_OF(queues); i++)
        while (!TAILQ_EMPTY(queues[i]))
            finish_uncertain(partition->shard, TAILQ_FIRST(queues[i]), error, NULL);
}

bool appends_are_waiting(const struct partition *partition)
{
    const struct partition_appends *appends = appends_of(partition);

    return !TAILQ_EMPTY(&appends->awaiting_handover) || !TAILQ_EMPTY(&appends->awaiting_disk) ||
           !TAILQ_EMPTY(&appends->awaiting_followers);
}

/* Wakes the followers' fetches, so that their flushes overlap the leader's (invariant 19). */
static void offer_to_followers(struct partition *partition)
{
    if (partition->leader->count > 0)
        partition_notify(partition);
}

static void await_acks(struct partition *partition, struct partition_append *append)
{
    if (!try_finish(partition, append))
        move_to_queue(append, append->acks == ACKS_ALL ? &appends_of(partition)->awaiting_followers
                                                       : &appends_of(partition)->awaiting_disk);
}

/*
 * Appends the broker's own batches. A marker for a transaction that has already ended is
 * dropped, since it could end the producer's next transaction (invariant 14).
 */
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
    append->result =
        (struct append){.status = APPEND_NEW, .end_offset = log_offsets(partition->log).end};
    if (append->own_bytes > 0)
        offer_to_followers(partition);
    await_acks(partition, append);
}

/*
 * Refuses a batch that does not fit its producer's transaction, and returns whether it did. A
 * late write could otherwise open a transaction that no coordinator will ever end, which would
 * block read_committed consumers for good (invariant 14).
 */
static bool refuse_invalid_txn_write(struct partition *partition, struct partition_append *append)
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
    enum resumption_result resumption = resumption_check(partition, append->batch);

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
        offer_to_followers(partition);
    }
    /*
     * The missing batches may have gone to a new leader. Some clients never recover from
     * OUT_OF_ORDER_SEQUENCE_NUMBER, so they are sent to look for that leader instead.
     */
    if (append->result.status == APPEND_OUT_OF_SEQUENCE && may_be_replaced(partition))
        finish_uncertain(shard, append, KAFKA_NOT_LEADER_OR_FOLLOWER, NULL);
    else if (append->result.status == APPEND_OUT_OF_SEQUENCE)
        finish(shard, append, KAFKA_OUT_OF_ORDER_SEQUENCE_NUMBER,
               "the batch's sequence does not follow its producer's last");
    else if (append->result.status == APPEND_OLD_EPOCH)
        finish(shard, append, KAFKA_INVALID_PRODUCER_EPOCH,
               "the producer has since written with a newer epoch");
    else
        await_acks(partition, append);
}

/* Takes the append as far as it can go. Returns false if it must wait for room. */
static bool try_append(struct shard *shard, struct partition_append *append)
{
    struct partition *partition = partition_find(shard, append->id);
    enum kafka_error error =
        partition_check(partition, append->names_epoch ? append->leader_epoch : -1);

    if (error == KAFKA_NONE && partition->is_isolated)
        error = KAFKA_NOT_LEADER_OR_FOLLOWER;
    if (error == KAFKA_STORAGE_ERROR) {
        finish_offline(shard, append);
        return true;
    }
    if (error != KAFKA_NONE) {
        finish(shard, append, error, NULL);
        return true;
    }
    /*
     * An append is held during a handover. If it were refused, its client would learn of no new
     * leader yet, and would only retry here.
     */
    if (!TAILQ_EMPTY(&appends_of(partition)->awaiting_handover) ||
        leader_holds_appends(partition->leader, loop_now_ms(shard->loop))) {
        move_to_queue(append, &appends_of(partition)->awaiting_handover);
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
        else if (!refuse_invalid_txn_write(partition, append))
            append_now(partition, append);
        return true;
    case LOG_ROOM_DISK_FULL:
        /*
         * NOT_ENOUGH_REPLICAS stands in for KAFKA_STORAGE_ERROR here and below, because every
         * client retries it. Old releases of sarama do not retry the latter.
         */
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
    struct shard_appends *appends = shard_appends_of(shard);

    CHECK(loop_is_current(shard->loop));
    append->began_ms = loop_now_ms(shard->loop);
    append->log_start_offset = -1;
    append->queue = NULL;
    TAILQ_INSERT_TAIL(&appends->unfinished, append, shard_link);
    if (!timer_is_running(&appends->deadline_check))
        timer_start(shard->loop, &appends->deadline_check, DEADLINE_CHECK_MS);

    /* The time for which appends are gathered grows with the shard's backlog of requests. */
    int64_t linger_ns =
        MIN(server_backlog_ns(shard_private(shard)->server) / 2, LINGER_MAX_MS * NS_PER_MS);
    bool is_busy = ++appends->unfinished_count >= BUSY_APPENDS || linger_ns > 0;

    /* A quiet shard appends at once, unless that would overtake an append in the queue. */
    if (!is_busy && TAILQ_EMPTY(&appends->queued) && try_append(shard, append))
        return;
    move_to_queue(append, &appends->queued);
    /*
     * A busy shard appends many together, so that their cache misses overlap and they share a group
     * commit.
     */
    if (linger_ns > 0 && !timer_is_running(&appends->linger))
        timer_start_at(shard->loop, &appends->linger, loop_now_ns(shard->loop) + linger_ns);
    else if (linger_ns == 0 && is_busy)
        loop_defer(shard->loop, &appends->run_queue);
}

/* Prefetches what the next few queued appends will touch, and returns their number. */
static size_t prefetch_next(const struct shard *shard)
{
    struct {
        const struct partition *partition;
        const uint8_t *batch;
    } group[PREFETCH_APPENDS];
    size_t count = 0, seen = 0;

    for (const struct partition_append *append = TAILQ_FIRST(&shard_appends_of(shard)->queued);
         append != NULL && seen < PREFETCH_APPENDS;
         append = TAILQ_NEXT(append, queue_link), seen++) {
        const struct partition *partition = partition_find(shard, append->id);

        if (partition == NULL || append->is_own)
            continue;
        memory_prefetch(private_of(partition), sizeof(struct partition_private));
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

void appends_run_queue(struct shard *shard)
{
    struct shard_appends *appends = shard_appends_of(shard);

    for (size_t prefetched_count = 0; !TAILQ_EMPTY(&appends->queued); prefetched_count--) {
        if (prefetched_count == 0)
            prefetched_count = prefetch_next(shard);
        if (!try_append(shard, TAILQ_FIRST(&appends->queued)))
            break;
    }
}

static void on_run_queue(struct task *task)
{
    appends_run_queue(CONTAINER_OF(task, struct shard_partitions, appends.run_queue)->shard);
}

static void on_linger_over(struct timer *timer)
{
    appends_run_queue(CONTAINER_OF(timer, struct shard_partitions, appends.linger)->shard);
}

static bool waits_only_for_followers(const struct shard *shard,
                                     const struct partition_append *append)
{
    const struct partition *partition = partition_find(shard, append->id);

    return partition != NULL && append->queue == &appends_of(partition)->awaiting_followers &&
           append->result.end_offset <= log_offsets(partition->log).durable;
}

static void check_deadlines(struct timer *timer)
{
    struct shard *shard =
        CONTAINER_OF(timer, struct shard_partitions, appends.deadline_check)->shard;
    struct shard_appends *appends = shard_appends_of(shard);
    int64_t now_ms = loop_now_ms(shard->loop);

    for (struct partition_append *append = TAILQ_FIRST(&appends->unfinished), *next; append != NULL;
         append = next) {
        int64_t waited_ms = now_ms >= shard->give_up_ms ? INT64_MAX : now_ms - append->began_ms;

        next = TAILQ_NEXT(append, shard_link);
        if (waited_ms >= append->timeout_ms && waits_only_for_followers(shard, append))
            finish_uncertain(shard, append, KAFKA_REQUEST_TIMED_OUT,
                             "the followers did not take the batch in time");
        else if (waited_ms >= MAX(append->timeout_ms, DISK_TIMEOUT_MIN_MS))
            finish_uncertain(shard, append, KAFKA_REQUEST_TIMED_OUT,
                             "the broker's disk did not take the batch in time");
    }
    if (!TAILQ_EMPTY(&appends->unfinished))
        timer_start(shard->loop, timer, DEADLINE_CHECK_MS);
}

void appends_init(struct shard_appends *appends)
{
    TAILQ_INIT(&appends->queued);
    TAILQ_INIT(&appends->unfinished);
    appends->run_queue.run = on_run_queue;
    appends->linger.fire = on_linger_over;
    appends->deadline_check.fire = check_deadlines;
}
