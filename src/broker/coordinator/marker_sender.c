/*
 * Writes a transaction's marker to each of its partitions. No marker is sent before the record of
 * the decision is durable, since a new coordinator without that record could decide otherwise.
 *
 * Markers go in rounds. Each round tries every partition that still lacks one, a bounded number at
 * a time, and a pause follows if any has failed. There is no limit to the number of rounds.
 */
#include "internal.h"
#include "millrace/base/logger.h"
#include "millrace/broker/txn_rpc.h"

enum {
    /* This bounds the sender's memory, and the appends that one turn of a shard gets from it. */
    IN_FLIGHT_MAX = 512,
    FIRST_PAUSE_MS = 10,
    LONGEST_PAUSE_MS = 500,
    WARN_AFTER_MS = 30 * 1000,
};

struct marker_sender {
    struct coordinator *coordinator;
    struct txn_entry *entry; /* NULL once the sender is abandoned */
    struct marker marker;
    /* This call is never served. It is only held by the writer, as an answer would be. */
    struct coordinator_call decision;
    bool is_decision_durable;

    /* In a round, those from `next` on are untried, and the failed ones gather at the front. */
    VECTOR(struct log_id) partitions;
    size_t next;
    size_t failed_count;
    struct txn_rpc *rpcs;
    size_t in_flight_count; /* of RPCs, or 1 while the writer holds `decision` */

    struct timer pause;
    int64_t pause_ms;
    int64_t warn_ms;
};

static void destroy(struct marker_sender *sender)
{
    struct coordinator *coordinator = sender->coordinator;

    timer_stop(coordinator->shard->loop, &sender->pause);
    VECTOR_FREE(&sender->partitions);
    free(sender->rpcs);
    free(sender);
    coordinator->marker_sender_count--;
    coordinator_free_if_closed(coordinator);
}

static void try_later(struct marker_sender *sender)
{
    sender->pause_ms = clamp(2 * sender->pause_ms, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    timer_start(sender->coordinator->shard->loop, &sender->pause, sender->pause_ms);
}

static void note_failure(struct marker_sender *sender, const struct txn_rpc *rpc)
{
    const struct shard *shard = sender->coordinator->shard;
    const struct topic *topic = image_find_id(shard->image, rpc->to.topic_id);
    int64_t now_ms = loop_now_ms(shard->loop);

    /* A topic that has been deleted needs no marker. */
    if (topic == NULL)
        return;
    sender->partitions.items[sender->failed_count++] = rpc->to;
    if (now_ms < sender->warn_ms)
        return;
    sender->warn_ms = now_ms + WARN_AFTER_MS;
    logger_warn_limited("the transaction of \"%.*s\" cannot end until %.*s-%d takes its marker: %s",
                        SLICE_PRINT(txn_transactional_id(sender->entry->txn)),
                        SLICE_PRINT(topic->name), rpc->to.partition, kafka_error_name(rpc->error));
}

static void end_round(struct marker_sender *sender)
{
    struct txn_entry *entry = sender->entry;

    sender->partitions.count = sender->failed_count;
    if (sender->partitions.count > 0) {
        try_later(sender);
        return;
    }
    destroy(sender);
    txn_entry_take_written_markers(entry);
}

static void on_rpc_done(struct txn_rpc *rpc);

static void send_next(struct marker_sender *sender, struct txn_rpc *rpc)
{
    CHECK(sender->is_decision_durable);
    *rpc = (struct txn_rpc){.kind = TXN_RPC_WRITE_MARKER,
                            .to = sender->partitions.items[sender->next++],
                            .txn = sender->marker.txn,
                            .commits = sender->marker.commits,
                            .done = on_rpc_done,
                            .owner = sender};
    sender->in_flight_count++;
    txn_rpc_send(sender->coordinator->shard, rpc);
}

static void on_rpc_done(struct txn_rpc *rpc)
{
    struct marker_sender *sender = rpc->owner;

    sender->in_flight_count--;
    if (sender->entry == NULL) {
        if (sender->in_flight_count == 0)
            destroy(sender);
        return;
    }
    if (rpc->error != KAFKA_NONE)
        note_failure(sender, rpc);
    if (sender->next < sender->partitions.count)
        send_next(sender, rpc);
    else if (sender->in_flight_count == 0)
        end_round(sender);
}

/* The writer may call this from inside an operation, so the round is left to the timer. */
static void on_decision_written(struct coordinator_call *call)
{
    struct marker_sender *sender = CONTAINER_OF(call, struct marker_sender, decision);

    sender->in_flight_count = 0;
    sender->is_decision_durable = call->error == KAFKA_NONE;
    if (sender->entry == NULL)
        destroy(sender);
    else if (sender->is_decision_durable)
        timer_start(sender->coordinator->shard->loop, &sender->pause, 0);
    else
        try_later(sender);
}

static void await_decision(struct marker_sender *sender)
{
    struct coordinator_call_list calls = TAILQ_HEAD_INITIALIZER(calls);

    sender->in_flight_count = 1;
    sender->decision = (struct coordinator_call){.done = on_decision_written};
    TAILQ_INSERT_TAIL(&calls, &sender->decision, link);
    state_writer_hold(sender->coordinator, &calls);
}

static void begin_round(struct timer *timer)
{
    struct marker_sender *sender = CONTAINER_OF(timer, struct marker_sender, pause);

    /* A closed coordinator abandons its senders, but that may be queued behind a long operation. */
    if (sender->coordinator->state != COORDINATOR_READY)
        return;
    if (!sender->is_decision_durable) {
        await_decision(sender);
        return;
    }
    sender->next = sender->failed_count = 0;
    while (sender->next < MIN(sender->partitions.count, (size_t)IN_FLIGHT_MAX))
        send_next(sender, &sender->rpcs[sender->next]);
    if (sender->partitions.count == 0)
        end_round(sender);
}

struct marker_sender *marker_sender_start(struct txn_entry *entry)
{
    const struct shard *shard = entry->coordinator->shard;
    struct txn_partition_array partitions = txn_partitions(entry->txn);
    struct marker_sender *sender = NEW(struct marker_sender);

    *sender = (struct marker_sender){.coordinator = entry->coordinator,
                                     .entry = entry,
                                     .marker = txn_marker(entry->txn),
                                     .pause.fire = begin_round,
                                     .warn_ms = loop_now_ms(shard->loop) + WARN_AFTER_MS};
    entry->coordinator->marker_sender_count++;
    VECTOR_EACH(partition, &partitions) {
        const struct topic *topic = image_find(shard->image, partition->topic);

        if (topic_has_partition(topic, partition->index))
            VECTOR_PUSH(&sender->partitions,
                        (struct log_id){.topic_id = topic->id, .partition = partition->index});
        progress_report(100);
    }
    sender->rpcs = NEW_ARRAY(struct txn_rpc, MIN(sender->partitions.count, (size_t)IN_FLIGHT_MAX));
    await_decision(sender);
    return sender;
}

void marker_sender_abandon(struct marker_sender *sender)
{
    if (sender == NULL)
        return;
    sender->entry = NULL;
    if (sender->in_flight_count == 0)
        destroy(sender);
}
