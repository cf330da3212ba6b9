#include "internal.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/base/logger.h"

/* A call waits this long for the last transaction to end. A client would pause before it retried.
 */
enum { PARKING_MS = 500 };

static void on_timer(struct timer *timer);

static struct hosted_txn *find_or_add(struct coordinator *coordinator, struct slice name)
{
    struct hosted_txn *hosted;

    HASH_FIND(hh, coordinator->txns, name.data, name.size, hosted);
    if (hosted != NULL)
        return hosted;
    hosted = NEW(struct hosted_txn);
    *hosted = (struct hosted_txn){coordinator, txn_create(name), .timer.fire = on_timer};
    TAILQ_INIT(&hosted->parked);
    HASH_ADD_KEYPTR(hh, coordinator->txns, txn_name(hosted->txn).data, name.size, hosted);
    return hosted;
}

static void drop(struct hosted_txn *hosted)
{
    struct coordinator *coordinator = hosted->coordinator;

    CHECK(coordinator->txns != NULL);
    HASH_DEL(coordinator->txns, hosted);
    TAILQ_CONCAT(&coordinator->waiting, &hosted->parked, link);
    marking_abandon(hosted->marking);
    timer_stop(coordinator->shard->loop, &hosted->timer);
    coordinators_of(coordinator->shard)->txn_bytes -= hosted->size_bytes;
    txn_destroy(hosted->txn);
    free(hosted);
}

/* After it has had an event. It may be freed. */
static void settle(struct hosted_txn *hosted)
{
    struct shard *shard = hosted->coordinator->shard;
    int64_t size_bytes = txn_size_bytes(hosted->txn);
    int64_t wait_ms = txn_wake_ms(hosted->txn, shard->node->config) - loop_wall_ms(shard->loop);

    coordinators_of(shard)->txn_bytes += size_bytes - hosted->size_bytes;
    hosted->size_bytes = size_bytes;
    if (txn_is_dead(hosted->txn))
        drop(hosted);
    else if (hosted->coordinator->state != COORDINATOR_READY)
        return;
    else if (!txn_is_ending(hosted->txn))
        timer_start(shard->loop, &hosted->timer, clamp(wait_ms, 1, INT32_MAX));
    else if (hosted->marking == NULL)
        marking_begin(hosted);
}

static struct txn_turn begin_turn(struct coordinator *coordinator)
{
    const struct shard *shard = coordinator->shard;
    const struct config *config = shard->node->config;

    return (struct txn_turn){config, loop_wall_ms(shard->loop),
                             config->transaction_max_memory_bytes / config->shard_count -
                                 coordinators_of(shard)->txn_bytes,
                             &coordinator->writer.queued};
}

static void on_timer(struct timer *timer)
{
    struct hosted_txn *hosted = CONTAINER_OF(timer, struct hosted_txn, timer);
    struct coordinator *coordinator = hosted->coordinator;
    struct group_call_list answered = TAILQ_HEAD_INITIALIZER(answered);
    struct txn_turn turn = begin_turn(coordinator);

    TAILQ_CONCAT(&answered, &hosted->parked, link);
    if (txn_tick(hosted->txn, &turn))
        logger_warn_limited("aborting the transaction of \"%.*s\", which has outlasted its timeout",
                            SLICE_PRINT(txn_name(hosted->txn)));
    settle(hosted);
    coordinator_answer_later(coordinator, &answered);
}

static void serve_txn(struct hosted_txn *hosted, struct coordinator_call *call)
{
    struct txn_turn turn = begin_turn(hosted->coordinator);
    struct txn_call asked = {call->call.in, call->call.out, &call->call.arena};

    call->call.error = call->serve_txn(hosted->txn, &asked, &turn);
    call->call.problem = asked.problem;
}

static void serve(struct coordinator *coordinator, struct coordinator_call *call)
{
    struct group_call_list answered = TAILQ_HEAD_INITIALIZER(answered), *list = &answered;

    if (call->call.group_id.data == NULL) {
        for (struct hosted_txn *each = coordinator->txns; each != NULL; each = each->hh.next)
            serve_txn(each, call);
    } else {
        struct hosted_txn *hosted = find_or_add(coordinator, call->call.group_id);

        serve_txn(hosted, call);
        if (call->call.error == KAFKA_CONCURRENT_TRANSACTIONS)
            list = &hosted->parked;
        if (list != &answered && TAILQ_EMPTY(list))
            timer_start(coordinator->shard->loop, &hosted->timer, PARKING_MS);
        settle(hosted);
    }
    TAILQ_INSERT_TAIL(list, &call->call, link);
    coordinator_answer_later(coordinator, &answered);
}

void hosted_txn_complete(struct hosted_txn *hosted)
{
    struct coordinator *coordinator = hosted->coordinator;
    struct group_call_list parked = TAILQ_HEAD_INITIALIZER(parked);
    struct txn_turn turn = begin_turn(coordinator);
    struct group_call *call;

    hosted->marking = NULL;
    TAILQ_CONCAT(&parked, &hosted->parked, link);
    txn_complete(hosted->txn, &turn);
    settle(hosted);
    while ((call = TAILQ_FIRST(&parked)) != NULL) {
        TAILQ_REMOVE(&parked, call, link);
        serve(coordinator, coordinator_call_of(call));
    }
    coordinator_answer_later(coordinator, &parked); /* with none left, this only writes */
}

static bool restore(struct coordinator *coordinator, const struct batch_header *batch,
                    const struct record *stored)
{
    struct slice name;

    (void)batch;
    if (!txn_parse_name(stored, &name))
        return false;

    struct hosted_txn *hosted = find_or_add(coordinator, name);
    bool understood = txn_restore(hosted->txn, stored);

    settle(hosted);
    return understood;
}

static bool names_unknown(const struct coordinator *coordinator)
{
    for (const struct hosted_txn *each = coordinator->txns; each != NULL; each = each->hh.next) {
        for (size_t i = 0; i < txn_partition_count(each->txn); i++) {
            struct txn_partition partition = txn_partition_at(each->txn, i);

            if (!topic_has_partition(image_find(coordinator->shard->image, partition.topic),
                                     partition.index))
                return true;
        }
    }
    return false;
}

/* The last coordinator may not have sent all of its markers, so they are sent again. */
static void resume(struct coordinator *coordinator)
{
    struct hosted_txn *hosted, *next;

    HASH_ITER(hh, coordinator->txns, hosted, next)
        settle(hosted);
}

static void drop_all(struct coordinator *coordinator)
{
    struct hosted_txn *hosted, *next;

    HASH_ITER(hh, coordinator->txns, hosted, next)
        drop(hosted);
}

const struct coordinator_kind txn_kind = {
    TRANSACTIONS_TOPIC, "transactions", serve, restore, NULL, names_unknown, resume, drop_all};
