/*
 * Carries one kind of errand from a shard to another broker, one request at a time. Markers wait
 * for replication, so they have a connection apart from the questions that a produce waits for.
 */
#include "fetching.h"
#include "millrace/broker/errand.h"

enum { LOAD_BYTES = 256 * KIB, ERRAND_BYTES = 64, WATCH_MS = 100, DECODED_MAX_BYTES = MIB };

TAILQ_HEAD(errand_list, errand);

struct courier {
    struct shard *shard;
    int32_t broker_id;
    enum errand_kind kind;
    struct courier *next;

    struct peer *peer;
    int64_t run; /* of the broker that it connected to */
    struct errand_list queued;
    struct errand_list carried;
    struct task leave;
    struct timer watch;
};

static void finish_first(struct courier *courier, struct errand_list *list, enum kafka_error error)
{
    struct errand *errand = TAILQ_FIRST(list);

    TAILQ_REMOVE(list, errand, link);
    errand_finish(courier->shard, errand, error);
}

static void give_up(void *owner, const char *reason)
{
    struct courier *courier = owner;

    (void)reason; /* the fetchers report what keeps brokers apart */
    peer_close(courier->peer);
    courier->peer = NULL;
    TAILQ_CONCAT(&courier->carried, &courier->queued, link);
    while (!TAILQ_EMPTY(&courier->carried))
        finish_first(courier, &courier->carried, KAFKA_NETWORK_EXCEPTION);
}

static void on_received(void *owner, struct slice frame)
{
    struct courier *courier = owner;
    struct arena arena = {0};
    struct run_errands_response reply;

    if (!decode_peer_reply(frame, API_RUN_ERRANDS, &arena, DECODED_MAX_BYTES, &reply))
        reply.results.count = 0;
    for (size_t i = 0; i < reply.results.count && !TAILQ_EMPTY(&courier->carried); i++) {
        /* A marker is sent again after a refusal, and must still name its own transaction. */
        if (courier->kind == ERRAND_VOUCH)
            TAILQ_FIRST(&courier->carried)->marker.txn.serial = reply.results.items[i].serial;
        finish_first(courier, &courier->carried, reply.results.items[i].error_code);
    }
    arena_free(&arena);
    if (TAILQ_EMPTY(&courier->carried))
        peer_next(courier->peer);
    else
        give_up(courier, NULL);
    loop_defer(courier->shard->loop, &courier->leave);
}

static const struct cluster_member *destination(const struct courier *courier)
{
    const struct cluster_member *member =
        roster_find(courier->shard->image->roster, courier->broker_id);

    return member != NULL && member->alive ? member : NULL;
}

/* A broker that has lost power closes no connection, and its successor should not wait for that. */
static void watch(struct timer *timer)
{
    struct courier *courier = CONTAINER_OF(timer, struct courier, watch);
    const struct cluster_member *member = destination(courier);

    if (member == NULL || member->identity.run != courier->run ||
        loop_now_ms(courier->shard->loop) >= courier->shard->give_up_ms)
        give_up(courier, NULL);
    if (!TAILQ_EMPTY(&courier->carried))
        timer_start(courier->shard->loop, timer, WATCH_MS);
}

static void send_load(struct courier *courier)
{
    const struct node *node = courier->shard->node;
    VECTOR(struct run_errands_request_errand) load = {0};
    struct errand *errand;

    for (size_t bytes = 0;
         bytes < LOAD_BYTES && (errand = TAILQ_FIRST(&courier->queued)) != NULL;) {
        const struct txn_id *txn = &errand->marker.txn;

        TAILQ_REMOVE(&courier->queued, errand, link);
        TAILQ_INSERT_TAIL(&courier->carried, errand, link);
        VECTOR_PUSH(&load, (struct run_errands_request_errand){
                               (int8_t)errand->kind, errand->to.topic_id, errand->to.partition,
                               txn->producer_id, txn->epoch, txn->serial, errand->marker.commits,
                               errand->transactional_id, errand->partition.topic,
                               errand->partition.index});
        bytes += ERRAND_BYTES + errand->transactional_id.size + errand->partition.topic.size;
    }
    shard_ask_peer(courier->shard, courier->peer, API_RUN_ERRANDS,
                   &(struct run_errands_request){node->id, node->secret, {load.items, load.count}},
                   0);
    VECTOR_FREE(&load);
}

static void leave(struct task *task)
{
    struct courier *courier = CONTAINER_OF(task, struct courier, leave);
    const struct cluster_member *member = destination(courier);

    if (TAILQ_EMPTY(&courier->queued) || !TAILQ_EMPTY(&courier->carried))
        return;
    if (member != NULL && (courier->peer == NULL || member->identity.run != courier->run)) {
        peer_close(courier->peer);
        courier->run = member->identity.run;
        courier->peer =
            shard_open_peer(courier->shard, member->id,
                            (struct peer_options){.owner = courier, on_received, give_up});
    }
    if (member == NULL || courier->peer == NULL) {
        give_up(courier, NULL);
        return;
    }
    send_load(courier);
    if (!timer_is_running(&courier->watch))
        timer_start(courier->shard->loop, &courier->watch, WATCH_MS);
}

void courier_take(struct shard *shard, int32_t broker_id, struct errand *errand)
{
    struct courier *courier = shard->couriers;

    while (courier != NULL && (courier->broker_id != broker_id || courier->kind != errand->kind))
        courier = courier->next;
    if (courier == NULL) {
        courier = NEW(struct courier);
        *courier = (struct courier){shard,           broker_id,          errand->kind,
                                    shard->couriers, .leave.run = leave, .watch.fire = watch};
        TAILQ_INIT(&courier->queued);
        TAILQ_INIT(&courier->carried);
        shard->couriers = courier;
    }
    TAILQ_INSERT_TAIL(&courier->queued, errand, link);
    loop_defer(shard->loop, &courier->leave);
}

void couriers_stop(struct shard *shard)
{
    while (shard->couriers != NULL) {
        struct courier *courier = shard->couriers;

        shard->couriers = courier->next;
        give_up(courier, NULL);
        loop_cancel(shard->loop, &courier->leave);
        timer_stop(shard->loop, &courier->watch);
        free(courier);
    }
}
