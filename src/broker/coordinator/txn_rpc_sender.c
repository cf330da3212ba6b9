/*
 * Sends a shard's transaction RPCs of one kind to one other broker. One request is in flight at a
 * time, and the RPCs that come meanwhile form the next. Markers wait for replication, so they do
 * not share a connection with verifications, for which a produce is waiting.
 */
#include "broker/peer_client.h"
#include "internal.h"
#include "millrace/broker/txn_rpc.h"

enum { REQUEST_BYTES = 256 * KIB, TXN_RPC_BYTES = 64, LIVENESS_CHECK_MS = 100 };

TAILQ_HEAD(txn_rpc_list, txn_rpc);

struct txn_rpc_sender {
    struct shard *shard;
    enum txn_rpc_kind kind;
    struct txn_rpc_sender *next;

    struct peer_client client;
    struct run_txn_rpcs_response reply;
    struct txn_rpc_list queued;
    struct txn_rpc_list in_flight;
    struct task send;
    struct timer liveness_check;
};

static void finish_first(struct txn_rpc_sender *sender, struct txn_rpc_list *list,
                         enum kafka_error error)
{
    struct txn_rpc *rpc = TAILQ_FIRST(list);

    TAILQ_REMOVE(list, rpc, link);
    txn_rpc_finish(sender->shard, rpc, error);
}

static void fail_all(struct txn_rpc_sender *sender)
{
    peer_client_close(&sender->client);
    TAILQ_CONCAT(&sender->in_flight, &sender->queued, link);
    while (!TAILQ_EMPTY(&sender->in_flight))
        finish_first(sender, &sender->in_flight, KAFKA_NETWORK_EXCEPTION);
}

static void on_failed(struct peer_client *client, const char *reason)
{
    (void)reason; /* the fetchers log why brokers cannot reach each other */
    fail_all(CONTAINER_OF(client, struct txn_rpc_sender, client));
}

static void on_replied(struct peer_client *client)
{
    struct txn_rpc_sender *sender = CONTAINER_OF(client, struct txn_rpc_sender, client);
    const struct run_txn_rpcs_response *reply = &sender->reply;

    for (size_t i = 0; i < reply->results.count && !TAILQ_EMPTY(&sender->in_flight); i++) {
        /* Only a verification learns a serial. A marker's must not be changed by a refusal. */
        if (sender->kind == TXN_RPC_VERIFY)
            TAILQ_FIRST(&sender->in_flight)->txn.serial = reply->results.items[i].serial;
        finish_first(sender, &sender->in_flight, reply->results.items[i].error_code);
    }
    /* Any that are left got no result, which no healthy broker does. */
    if (TAILQ_EMPTY(&sender->in_flight))
        peer_client_next(client);
    else
        fail_all(sender);
    loop_defer(sender->shard->loop, &sender->send);
}

static bool is_destination_alive(const struct txn_rpc_sender *sender)
{
    const struct cluster_member *member =
        roster_find(sender->shard->image->roster, sender->client.broker_id);

    return member != NULL && member->alive;
}

/*
 * A broker that has lost power never closes its connections. Failing its RPCs once the metadata
 * shows that it is gone lets them be retried at the new leader, long before the connection would
 * time out.
 */
static void check_liveness(struct timer *timer)
{
    struct txn_rpc_sender *sender = CONTAINER_OF(timer, struct txn_rpc_sender, liveness_check);

    if (!is_destination_alive(sender) || peer_client_broker_has_restarted(&sender->client) ||
        loop_now_ms(sender->shard->loop) >= sender->shard->give_up_ms)
        fail_all(sender);
    if (!TAILQ_EMPTY(&sender->in_flight))
        timer_start(sender->shard->loop, timer, LIVENESS_CHECK_MS);
}

static void send_request(struct txn_rpc_sender *sender)
{
    const struct node *node = sender->shard->node;
    VECTOR(struct run_txn_rpcs_request_txn_rpc) items = {0};
    struct txn_rpc *rpc;

    for (size_t bytes = 0; bytes < REQUEST_BYTES && (rpc = TAILQ_FIRST(&sender->queued)) != NULL;) {
        const struct txn_id *txn = &rpc->txn;

        TAILQ_REMOVE(&sender->queued, rpc, link);
        TAILQ_INSERT_TAIL(&sender->in_flight, rpc, link);
        VECTOR_PUSH(&items, (struct run_txn_rpcs_request_txn_rpc){
                                .kind = (int8_t)rpc->kind,
                                .to_topic_id = rpc->to.topic_id,
                                .to_partition = rpc->to.partition,
                                .producer_id = txn->producer_id,
                                .producer_epoch = txn->epoch,
                                .serial = txn->serial,
                                .commits = rpc->commits,
                                .transactional_id = rpc->transactional_id,
                                .topic = rpc->partition.topic,
                                .partition = rpc->partition.index,
                            });
        bytes += TXN_RPC_BYTES + rpc->transactional_id.size + rpc->partition.topic.size;
    }
    peer_client_send(
        &sender->client, API_RUN_TXN_RPCS,
        &(struct run_txn_rpcs_request){.replica_id = node->id,
                                       .replica_secret = node->secret,
                                       .txn_rpcs = {.items = items.items, .count = items.count}},
        0);
    VECTOR_FREE(&items);
}

static void send_queued(struct task *task)
{
    struct txn_rpc_sender *sender = CONTAINER_OF(task, struct txn_rpc_sender, send);

    if (TAILQ_EMPTY(&sender->queued) || !TAILQ_EMPTY(&sender->in_flight))
        return;
    if (peer_client_broker_has_restarted(&sender->client))
        peer_client_close(&sender->client);
    if (!is_destination_alive(sender) || !peer_client_open(&sender->client)) {
        fail_all(sender);
        return;
    }
    send_request(sender);
    if (!timer_is_running(&sender->liveness_check))
        timer_start(sender->shard->loop, &sender->liveness_check, LIVENESS_CHECK_MS);
}

void txn_rpc_sender_take(struct shard *shard, int32_t broker_id, struct txn_rpc *rpc)
{
    struct txn_rpc_sender *sender = coordinators_of(shard)->txn_rpc_senders;

    while (sender != NULL && (sender->client.broker_id != broker_id || sender->kind != rpc->kind))
        sender = sender->next;
    if (sender == NULL) {
        sender = NEW(struct txn_rpc_sender);
        *sender = (struct txn_rpc_sender){.shard = shard,
                                          .kind = rpc->kind,
                                          .next = coordinators_of(shard)->txn_rpc_senders,
                                          .client = {.shard = shard,
                                                     .broker_id = broker_id,
                                                     .api = API_RUN_TXN_RPCS,
                                                     .reply = &sender->reply,
                                                     .replied = on_replied,
                                                     .failed = on_failed},
                                          .send.run = send_queued,
                                          .liveness_check.fire = check_liveness};
        TAILQ_INIT(&sender->queued);
        TAILQ_INIT(&sender->in_flight);
        coordinators_of(shard)->txn_rpc_senders = sender;
    }
    TAILQ_INSERT_TAIL(&sender->queued, rpc, link);
    loop_defer(shard->loop, &sender->send);
}

void txn_rpc_senders_stop(struct shard *shard)
{
    while (coordinators_of(shard)->txn_rpc_senders != NULL) {
        struct txn_rpc_sender *sender = coordinators_of(shard)->txn_rpc_senders;

        coordinators_of(shard)->txn_rpc_senders = sender->next;
        fail_all(sender);
        loop_cancel(shard->loop, &sender->send);
        timer_stop(shard->loop, &sender->liveness_check);
        free(sender);
    }
}
