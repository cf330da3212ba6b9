/* Asks other replicas, in turn, for the batches that a damaged segment needs. One at a time a
 * shard. */
#include "fetching.h"
#include "millrace/storage/replication.h"

enum { RETRY_MS = 1000 };

struct repairer {
    struct shard *shard;
    VECTOR(struct log_id) queue;
    size_t attempts;
    struct timer next;

    struct peer *peer; /* while the first in the queue is being seen to */
    int64_t offset;
    struct arena arena;
    struct log_mend mend;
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
    struct log_id id = repairer->queue.items[0];

    peer_close(repairer->peer);
    repairer->peer = NULL;
    arena_free(&repairer->arena);
    VECTOR_DROP_FIRST(&repairer->queue, 1);
    VECTOR_PUSH(&repairer->queue, id);
    timer_start(repairer->shard->loop, &repairer->next, delay_ms);
}

static void on_failed(void *owner, const char *reason)
{
    struct repairer *repairer = owner;

    (void)reason;
    if (!repairer->is_mending)
        end_attempt(repairer, RETRY_MS);
}

static void on_mended(struct log_mend *mend)
{
    struct repairer *repairer = CONTAINER_OF(mend, struct repairer, mend);
    struct partition *partition = partition_find(repairer->shard, repairer->queue.items[0]);

    repairer->is_mending = false;
    end_attempt(repairer, 0);
    if (partition != NULL)
        loop_defer(repairer->shard->loop, &partition->review);
}

/* NULL unless it has the batches, or has deleted them, so that only a new copy will do. */
static const struct fetch_response_partition *find_answer(const struct fetch_response *reply,
                                                          int64_t offset)
{
    if (reply->responses.count != 1 || reply->responses.items[0].partitions.count != 1)
        return NULL;

    const struct fetch_response_partition *answer = reply->responses.items[0].partitions.items;

    return answer->records.bytes.size > 0 || answer->log_start_offset > offset ? answer : NULL;
}

static void on_received(void *owner, struct slice frame)
{
    struct repairer *repairer = owner;
    struct partition *partition = partition_find(repairer->shard, repairer->queue.items[0]);
    struct fetch_response reply;
    const struct fetch_response_partition *answer =
        fetch_reply_decode(frame, &repairer->arena, &reply) ? find_answer(&reply, repairer->offset)
                                                            : NULL;

    if (answer == NULL || !needs_repair(partition) ||
        log_damaged_offset(partition->log) != repairer->offset) {
        end_attempt(repairer, RETRY_MS);
        return;
    }
    repairer->mend = (struct log_mend){answer->records.bytes, on_mended};
    repairer->is_mending = true;
    log_mend(partition->log, &repairer->mend);
}

/* The other replica sends only what is below its high watermark, and checks it first. */
static void ask(struct repairer *repairer, const struct partition *partition)
{
    const struct partition_state *state = partition->state;
    const struct replica_entry *other = &state->items[repairer->attempts++ % state->count];
    struct fetch_request request = fetch_request_defaults();
    struct fetch_request_partition wanted = fetch_request_partition_defaults();

    if (other->id != repairer->shard->node->id)
        repairer->peer =
            shard_open_peer(repairer->shard, other->id,
                            (struct peer_options){.owner = repairer, on_received, on_failed});
    if (repairer->peer == NULL) {
        timer_start(repairer->shard->loop, &repairer->next,
                    other->id == repairer->shard->node->id ? 0 : RETRY_MS);
        return;
    }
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
        struct partition *partition = partition_find(repairer->shard, repairer->queue.items[0]);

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
    VECTOR_PUSH(&shard->repairer->queue, partition->id);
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
