/*
 * Repairs a damaged segment with batches from another replica, which may be a leader or a follower.
 * Each shard has one queue of damaged partitions, and makes one attempt at a time. An attempt asks
 * one replica, on a connection of its own, and the partition's next attempt asks the next replica.
 */
#include "broker/peer_client.h"
#include "internal.h"
#include "millrace/storage/replication.h"

enum { RETRY_MS = 1000 };

struct queued_repair {
    struct log_id id;
    size_t attempts;
    int refusals; /* how many replicas in a row have had no good copy */
};

struct repairer {
    struct shard *shard;
    VECTOR(struct queued_repair) queue;
    struct timer next_attempt;

    /* The attempt in progress, which is for the first partition in the queue. */
    struct peer_client client;
    struct fetch_response reply;
    int64_t offset;
    struct segment_repair write;
    bool is_writing; /* the storage has borrowed the reply's batches */
};

/* The partition may be NULL. A log that is incomplete gets a whole new copy instead. */
static bool needs_repair(const struct partition *partition)
{
    return partition_check_replica(partition, -1) == KAFKA_NONE &&
           log_damaged_offset(partition->log) >= 0 && !log_is_incomplete(partition->log) &&
           partition->state->count > 1;
}

static bool is_still_damaged(const struct repairer *repairer, const struct partition *partition)
{
    return needs_repair(partition) && log_damaged_offset(partition->log) == repairer->offset;
}

/* The partition goes to the back, so that one for which no replica answers holds up no other. */
static void end_attempt(struct repairer *repairer, int64_t delay_ms)
{
    struct queued_repair repair = repairer->queue.items[0];

    CHECK(!repairer->is_writing);
    peer_client_close(&repairer->client);
    VECTOR_DROP_FIRST(&repairer->queue, 1);
    VECTOR_PUSH(&repairer->queue, repair);
    timer_start(repairer->shard->loop, &repairer->next_attempt, delay_ms);
}

/* Nothing was learnt about that replica's copy, so the run of refusals is broken. */
static void fail_attempt(struct repairer *repairer)
{
    repairer->queue.items[0].refusals = 0;
    end_attempt(repairer, RETRY_MS);
}

static void on_failed(struct peer_client *client, const char *reason)
{
    struct repairer *repairer = CONTAINER_OF(client, struct repairer, client);

    (void)reason;
    /* Closing the client would free the batches that are being written. */
    if (!repairer->is_writing)
        fail_attempt(repairer);
}

static void on_written(struct segment_repair *write)
{
    struct repairer *repairer = CONTAINER_OF(write, struct repairer, write);
    struct partition *partition = partition_find(repairer->shard, repairer->queue.items[0].id);

    repairer->is_writing = false;
    end_attempt(repairer, is_still_damaged(repairer, partition) ? RETRY_MS : 0);
    if (partition != NULL)
        loop_defer(repairer->shard->loop, &role_of(partition)->update);
}

/* For an answer with no batches: whether asking this replica again is unlikely to help. */
static bool has_no_good_copy(const struct repairer *repairer, const struct partition *partition,
                             const struct fetch_response_partition *answer)
{
    const struct replica_entry *entry =
        partition_entry(partition->state, repairer->client.broker_id);
    bool is_behind =
        answer->error_code == KAFKA_NONE || answer->error_code == KAFKA_OFFSET_OUT_OF_RANGE;

    /* A replica that is in sync has the batch, and will send it once its high watermark rises. */
    return answer->error_code == KAFKA_CORRUPT_MESSAGE ||
           (is_behind && entry != NULL && entry->status == REPLICA_OUT);
}

static void on_replied(struct peer_client *client)
{
    struct repairer *repairer = CONTAINER_OF(client, struct repairer, client);
    struct queued_repair *repair = &repairer->queue.items[0];
    struct partition *partition = partition_find(repairer->shard, repair->id);
    const struct fetch_response *reply = &repairer->reply;

    if (reply->responses.count != 1 || reply->responses.items[0].partitions.count != 1 ||
        !is_still_damaged(repairer, partition)) {
        fail_attempt(repairer);
        return;
    }

    const struct fetch_response_partition *answer = reply->responses.items[0].partitions.items;
    int other_count = (int)partition->state->count - 1;

    /*
     * If the replica has deleted the batches, the repair goes ahead without any. It then fails and
     * marks the log incomplete, which leads to a new copy.
     */
    if (answer->records.bytes.size > 0 || answer->log_start_offset > repairer->offset) {
        repair->refusals = 0;
        repairer->write =
            (struct segment_repair){.batches = answer->records.bytes, .done = on_written};
        repairer->is_writing = true;
        segment_repair(partition->log, &repairer->write);
    } else if (has_no_good_copy(repairer, partition, answer)) {
        repair->refusals = MIN(repair->refusals + 1, other_count);
        if (repair->refusals == other_count)
            log_note_no_good_copy(partition->log);
        end_attempt(repairer, RETRY_MS);
    } else {
        fail_attempt(repairer);
    }
}

/* The other replica sends only batches that are below its high watermark, and checks them first. */
static void ask_next_replica(struct repairer *repairer, const struct partition *partition)
{
    const struct partition_state *state = partition->state;
    const struct node *node = repairer->shard->node;
    int32_t other_id = state->items[repairer->queue.items[0].attempts++ % state->count].id;
    struct fetch_request request = fetch_request_defaults();
    struct fetch_request_partition wanted = fetch_request_partition_defaults();

    if (other_id == node->id) {
        timer_start(repairer->shard->loop, &repairer->next_attempt, 0);
        return;
    }
    CHECK(!peer_client_is_open(&repairer->client));
    repairer->client.broker_id = other_id;
    if (!peer_client_open(&repairer->client)) {
        fail_attempt(repairer);
        return;
    }
    wanted.partition = partition->id.partition;
    wanted.fetch_offset = repairer->offset = log_damaged_offset(partition->log);
    wanted.partition_max_bytes = request.max_bytes = MIB;
    request.replica_id = ANY_REPLICA;
    request.replica_secret = node->secret;
    request.topics.items =
        &(struct fetch_request_topic){.topic = partition->topic,
                                      .partitions = {.items = &wanted, .count = 1},
                                      .expected_id = partition->id.topic_id};
    request.topics.count = 1;
    peer_client_send(&repairer->client, API_FETCH, &request, 0);
}

static void on_next_attempt(struct timer *timer)
{
    struct repairer *repairer = CONTAINER_OF(timer, struct repairer, next_attempt);

    while (repairer->queue.count > 0) {
        struct partition *partition = partition_find(repairer->shard, repairer->queue.items[0].id);

        if (needs_repair(partition)) {
            ask_next_replica(repairer, partition);
            return;
        }
        if (partition != NULL)
            private_of(partition)->is_queued_for_repair = false;
        VECTOR_DROP_FIRST(&repairer->queue, 1);
    }
}

static struct repairer *repairer_create(struct shard *shard)
{
    struct repairer *repairer = NEW(struct repairer);

    *repairer = (struct repairer){
        .shard = shard,
        .next_attempt.fire = on_next_attempt,
        .client = {.shard = shard,
                   .api = API_FETCH,
                   .reply = &repairer->reply,
                   .replied = on_replied,
                   .failed = on_failed},
    };
    return repairer;
}

void repair_request(struct partition *partition)
{
    struct shard_partitions *partitions = partitions_of(partition->shard);

    if (private_of(partition)->is_queued_for_repair)
        return;
    if (partitions->repairer == NULL)
        partitions->repairer = repairer_create(partition->shard);
    private_of(partition)->is_queued_for_repair = true;
    VECTOR_PUSH(&partitions->repairer->queue, (struct queued_repair){.id = partition->id});
    if (partitions->repairer->queue.count == 1)
        timer_start(partition->shard->loop, &partitions->repairer->next_attempt, 0);
}

bool repair_stop(struct shard *shard)
{
    struct repairer *repairer = partitions_of(shard)->repairer;

    if (repairer == NULL)
        return true;
    if (repairer->is_writing)
        return false;
    peer_client_close(&repairer->client);
    timer_stop(shard->loop, &repairer->next_attempt);
    VECTOR_FREE(&repairer->queue);
    free(repairer);
    partitions_of(shard)->repairer = NULL;
    return true;
}
