/*
 * Carries one kind of errand from a shard to another broker, one request at a time. Markers wait
 * for replication, so they have a connection apart from the questions that a produce waits for.
 */
#include "broker/peer_client.h"
#include "internal.h"
#include "millrace/broker/txn_rpc.h"

enum { LOAD_BYTES = 256 * KIB, TXN_RPC_BYTES = 64, WATCH_MS = 100 };

TAILQ_HEAD(txn_rpc_list, txn_rpc);

struct txn_rpc_sender {
    struct shard *shard;
    enum txn_rpc_kind kind;
    struct txn_rpc_sender *next;

    struct peer_client client;
    struct run_txn_rpcs_response reply;
    struct txn_rpc_list queued;
    struct txn_rpc_list carried;
    struct task leave;
    struct timer watch;
};

static void finish_first(struct txn_rpc_sender *sender, struct txn_rpc_list *list,
                         enum kafka_error error)
{
    struct txn_rpc *txn_rpc = TAILQ_FIRST(list);

    TAILQ_REMOVE(list, txn_rpc, link);
    txn_rpc_finish(sender->shard, txn_rpc, error);
}

static void give_up(struct txn_rpc_sender *sender)
{
    peer_client_close(&sender->client);
    TAILQ_CONCAT(&sender->carried, &sender->queued, link);
    while (!TAILQ_EMPTY(&sender->carried))
        finish_first(sender, &sender->carried, KAFKA_NETWORK_EXCEPTION);
}

static void on_failed(struct peer_client *client, const char *reason)
{
    (void)reason; /* the fetchers log why brokers cannot reach each other */
    give_up(CONTAINER_OF(client, struct txn_rpc_sender, client));
}

static void on_replied(struct peer_client *client)
{
    struct txn_rpc_sender *sender = CONTAINER_OF(client, struct txn_rpc_sender, client);
    const struct run_txn_rpcs_response *reply = &sender->reply;

    for (size_t i = 0; i < reply->results.count && !TAILQ_EMPTY(&sender->carried); i++) {
        /* A marker is sent again after a refusal, and must still name its own transaction. */
        if (sender->kind == TXN_RPC_VERIFY)
            TAILQ_FIRST(&sender->carried)->marker.txn.serial = reply->results.items[i].serial;
        finish_first(sender, &sender->carried, reply->results.items[i].error_code);
    }
    if (TAILQ_EMPTY(&sender->carried))
        peer_client_next(client);
    else
        give_up(sender);
    loop_defer(sender->shard->loop, &sender->leave);
}

static bool is_destination_alive(const struct txn_rpc_sender *sender)
{
    const struct cluster_member *member =
        roster_find(sender->shard->image->roster, sender->client.broker_id);

    return member != NULL && member->alive;
}

/* A broker that has lost power closes no connection, and its successor should not wait for that. */
static void watch(struct timer *timer)
{
    struct txn_rpc_sender *sender = CONTAINER_OF(timer, struct txn_rpc_sender, watch);

    if (!is_destination_alive(sender) || peer_client_broker_has_restarted(&sender->client) ||
        loop_now_ms(sender->shard->loop) >= sender->shard->give_up_ms)
        give_up(sender);
    if (!TAILQ_EMPTY(&sender->carried))
        timer_start(sender->shard->loop, timer, WATCH_MS);
}

static void send_load(struct txn_rpc_sender *sender)
{
    const struct node *node = sender->shard->node;
    VECTOR(struct run_txn_rpcs_request_txn_rpc) load = {0};
    struct txn_rpc *txn_rpc;

    for (size_t bytes = 0;
         bytes < LOAD_BYTES && (txn_rpc = TAILQ_FIRST(&sender->queued)) != NULL;) {
        const struct txn_id *txn = &txn_rpc->marker.txn;

        TAILQ_REMOVE(&sender->queued, txn_rpc, link);
        TAILQ_INSERT_TAIL(&sender->carried, txn_rpc, link);
        VECTOR_PUSH(&load, (struct run_txn_rpcs_request_txn_rpc){
                               (int8_t)txn_rpc->kind, txn_rpc->to.topic_id, txn_rpc->to.partition,
                               txn->producer_id, txn->epoch, txn->serial, txn_rpc->marker.commits,
                               txn_rpc->transactional_id, txn_rpc->partition.topic,
                               txn_rpc->partition.index});
        bytes += TXN_RPC_BYTES + txn_rpc->transactional_id.size + txn_rpc->partition.topic.size;
    }
    peer_client_send(
        &sender->client, API_RUN_TXN_RPCS,
        &(struct run_txn_rpcs_request){node->id, node->secret, {load.items, load.count}}, 0);
    VECTOR_FREE(&load);
}

static void leave(struct task *task)
{
    struct txn_rpc_sender *sender = CONTAINER_OF(task, struct txn_rpc_sender, leave);

    if (TAILQ_EMPTY(&sender->queued) || !TAILQ_EMPTY(&sender->carried))
        return;
    if (peer_client_broker_has_restarted(&sender->client))
        peer_client_close(&sender->client);
    if (!is_destination_alive(sender) || !peer_client_open(&sender->client)) {
        give_up(sender);
        return;
    }
    send_load(sender);
    if (!timer_is_running(&sender->watch))
        timer_start(sender->shard->loop, &sender->watch, WATCH_MS);
}

void txn_rpc_sender_take(struct shard *shard, int32_t broker_id, struct txn_rpc *txn_rpc)
{
    struct txn_rpc_sender *sender = coordinators_of(shard)->txn_rpc_senders;

    while (sender != NULL &&
           (sender->client.broker_id != broker_id || sender->kind != txn_rpc->kind))
        sender = sender->next;
    if (sender == NULL) {
        sender = NEW(struct txn_rpc_sender);
        *sender = (struct txn_rpc_sender){.shard = shard,
                                          .kind = txn_rpc->kind,
                                          .next = coordinators_of(shard)->txn_rpc_senders,
                                          .client = {.shard = shard,
                                                     .broker_id = broker_id,
                                                     .api = API_RUN_TXN_RPCS,
                                                     .reply = &sender->reply,
                                                     .replied = on_replied,
                                                     .failed = on_failed},
                                          .leave.run = leave,
                                          .watch.fire = watch};
        TAILQ_INIT(&sender->queued);
        TAILQ_INIT(&sender->carried);
        coordinators_of(shard)->txn_rpc_senders = sender;
    }
    TAILQ_INSERT_TAIL(&sender->queued, txn_rpc, link);
    loop_defer(shard->loop, &sender->leave);
}

void txn_rpc_senders_stop(struct shard *shard)
{
    while (coordinators_of(shard)->txn_rpc_senders != NULL) {
        struct txn_rpc_sender *sender = coordinators_of(shard)->txn_rpc_senders;

        coordinators_of(shard)->txn_rpc_senders = sender->next;
        give_up(sender);
        loop_cancel(shard->loop, &sender->leave);
        timer_stop(shard->loop, &sender->watch);
        free(sender);
    }
}
