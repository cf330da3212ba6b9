/* Asks other replicas, in turn, for the batches that a damaged segment needs. One at a time a
 * shard. */
#include "fetcher.h"
#include "millrace/storage/replication.h"

enum { RETRY_MS = 1000 };

struct repair {
    struct log_id id;
    size_t attempts;
    int refusals; /* how many replicas in a row have had no sound copy */
};

struct repairer {
    struct shard *shard;
    VECTOR(struct repair) queue;
    struct timer next;

    struct peer *peer; /* while the first in the queue is being seen to */
    int32_t peer_id;
    int64_t offset;
    struct arena arena;
    struct segment_repair mend;
    bool is_mending;
};

static bool needs_repair(const struct partition *partition)
{
    return partition_check_replica(partition, -1) == KAFKA_NONE &&
           log_damaged_offset(partition->log) >= 0 && !log_is_incomplete(partition->log) &&
           partition->state->count > 1;
}

/* It goes to the back, so that one for which no replica answers holds up no other. */
static void end_attempt(struct repairer *repairer, int64_t delay_ms)
{
    struct repair repair = repairer->queue.items[0];

    peer_close(repairer->peer);
    repairer->peer = NULL;
    arena_free(&repairer->arena);
    VECTOR_DROP_FIRST(&repairer->queue, 1);
    VECTOR_PUSH(&repairer->queue, repair);
    timer_start(repairer->shard->loop, &repairer->next, delay_ms);
}

static void on_failed(void *owner, const char *reason)
{
    struct repairer *repairer = owner;

    (void)reason;
    if (repairer->is_mending)
        return;
    repairer->queue.items[0].refusals = 0;
    end_attempt(repairer, RETRY_MS);
}

static void on_mended(struct segment_repair *mend)
{
    struct repairer *repairer = CONTAINER_OF(mend, struct repairer, mend);
    struct partition *partition = partition_find(repairer->shard, repairer->queue.items[0].id);

    repairer->is_mending = false;
    /* If the damage is still on record, the mend has failed. */
    end_attempt(repairer,
                needs_repair(partition) && log_damaged_offset(partition->log) == repairer->offset
                    ? RETRY_MS
                    : 0);
    if (partition != NULL)
        loop_defer(repairer->shard->loop, &partition->review);
}

/* NULL if the reply is malformed. */
static const struct fetch_response_partition *find_answer(struct slice frame, struct arena *arena)
{
    struct fetch_response reply;

    if (!fetch_reply_decode(frame, arena, &reply) || reply.responses.count != 1 ||
        reply.responses.items[0].partitions.count != 1)
        return NULL;
    return reply.responses.items[0].partitions.items;
}

/* Whether asking this replica again is unlikely to help. */
static bool has_no_good_copy(const struct repairer *repairer, const struct partition *partition,
                             const struct fetch_response_partition *answer)
{
    const struct replica_entry *entry = partition_entry(partition->state, repairer->peer_id);
    bool is_behind =
        answer->error_code == KAFKA_NONE || answer->error_code == KAFKA_OFFSET_OUT_OF_RANGE;

    /* One that is in sync has the batch, and will send it when its high watermark has risen. */
    return answer->error_code == KAFKA_CORRUPT_MESSAGE ||
           (is_behind && entry != NULL && entry->status == REPLICA_OUT);
}

static void on_received(void *owner, struct slice frame)
{
    struct repairer *repairer = owner;
    struct repair *repair = &repairer->queue.items[0];
    struct partition *partition = partition_find(repairer->shard, repair->id);
    const struct fetch_response_partition *answer = find_answer(frame, &repairer->arena);
    int refusals = repair->refusals;

    repair->refusals = 0;
    if (answer == NULL || !needs_repair(partition) ||
        log_damaged_offset(partition->log) != repairer->offset) {
        end_attempt(repairer, RETRY_MS);
        return;
    }
    /* If it has deleted the batches, the mend fails and asks for a new copy. */
    if (answer->records.bytes.size == 0 && answer->log_start_offset <= repairer->offset) {
        if (has_no_good_copy(repairer, partition, answer))
            repair->refusals = MIN(refusals + 1, (int)partition->state->count - 1);
        if (repair->refusals == (int)partition->state->count - 1)
            log_note_no_good_copy(partition->log);
        end_attempt(repairer, RETRY_MS);
        return;
    }
    repairer->mend = (struct segment_repair){answer->records.bytes, on_mended};
    repairer->is_mending = true;
    segment_repair(partition->log, &repairer->mend);
}

/* The other replica sends only what is below its high watermark, and checks it first. */
static void ask(struct repairer *repairer, const struct partition *partition)
{
    const struct partition_state *state = partition->state;
    struct repair *repair = &repairer->queue.items[0];
    const struct replica_entry *other = &state->items[repair->attempts++ % state->count];
    struct fetch_request request = fetch_request_defaults();
    struct fetch_request_partition wanted = fetch_request_partition_defaults();

    if (other->id != repairer->shard->node->id)
        repairer->peer =
            shard_open_peer(repairer->shard, other->id,
                            (struct peer_options){.owner = repairer, on_received, on_failed});
    if (repairer->peer == NULL) {
        if (other->id != repairer->shard->node->id)
            on_failed(repairer, "it is not running");
        else
            timer_start(repairer->shard->loop, &repairer->next, 0);
        return;
    }
    repairer->peer_id = other->id;
    wanted.partition = partition->id.partition;
    wanted.fetch_offset = repairer->offset = log_damaged_offset(partition->log);
    wanted.partition_max_bytes = request.max_bytes = MIB;
    request.replica_id = ANY_REPLICA;
    request.replica_secret = repairer->shard->node->secret;
    request.topics.items =
        &(struct fetch_request_topic){partition->topic, {&wanted, 1}, partition->id.topic_id};
    request.topics.count = 1;
    shard_ask_peer(repairer->shard, repairer->peer, API_FETCH, &request, 0);
}

static void take_next(struct timer *timer)
{
    struct repairer *repairer = CONTAINER_OF(timer, struct repairer, next);

    while (repairer->queue.count > 0) {
        struct partition *partition = partition_find(repairer->shard, repairer->queue.items[0].id);

        if (needs_repair(partition)) {
            ask(repairer, partition);
            return;
        }
        if (partition != NULL)
            partition->is_queued_for_repair = false;
        VECTOR_DROP_FIRST(&repairer->queue, 1);
    }
}

void repair_request(struct partition *partition)
{
    struct shard *shard = partition->shard;

    if (partition->is_queued_for_repair)
        return;
    if (shard->repairer == NULL) {
        shard->repairer = NEW(struct repairer);
        *shard->repairer = (struct repairer){shard, .next.fire = take_next};
    }
    partition->is_queued_for_repair = true;
    VECTOR_PUSH(&shard->repairer->queue, (struct repair){.id = partition->id});
    if (shard->repairer->queue.count == 1)
        timer_start(shard->loop, &shard->repairer->next, 0);
}

bool repair_stop(struct shard *shard)
{
    struct repairer *repairer = shard->repairer;

    if (repairer == NULL || repairer->is_mending)
        return repairer == NULL;
    peer_close(repairer->peer);
    timer_stop(shard->loop, &repairer->next);
    arena_free(&repairer->arena);
    VECTOR_FREE(&repairer->queue);
    free(repairer);
    shard->repairer = NULL;
    return true;
}
