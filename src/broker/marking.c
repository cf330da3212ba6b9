/* Sends a transaction's marker to each of its partitions, once the decision is durable, until all
 * have it. */
#include "coordinating.h"
#include "millrace/base/logger.h"
#include "millrace/broker/errand.h"

enum { FIRST_PAUSE_MS = 10, LONGEST_PAUSE_MS = 500, WARN_AFTER_MS = 30 * 1000 };

struct marking {
    struct coordinator *coordinator;
    struct hosted_txn *hosted; /* NULL once it is abandoned */
    struct coordinator_call decision;
    bool is_decided;
    VECTOR(struct errand) errands; /* those that have yet to succeed */
    size_t in_flight;
    struct timer pause;
    int64_t pause_ms;
    int64_t warn_ms;
};

static void end(struct marking *marking)
{
    struct coordinator *coordinator = marking->coordinator;

    timer_stop(coordinator->shard->loop, &marking->pause);
    VECTOR_FREE(&marking->errands);
    free(marking);
    if (--coordinator->marking_count == 0 && coordinator->partition == NULL)
        loop_defer(coordinator->shard->loop, &coordinator->free);
}

static void try_later(struct marking *marking)
{
    marking->pause_ms = clamp(2 * marking->pause_ms, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    timer_start(marking->coordinator->shard->loop, &marking->pause, marking->pause_ms);
}

static void warn_if_stuck(struct marking *marking, const struct topic *topic,
                          const struct errand *errand)
{
    int64_t now_ms = loop_now_ms(marking->coordinator->shard->loop);

    if (now_ms < marking->warn_ms)
        return;
    marking->warn_ms = now_ms + WARN_AFTER_MS;
    logger_warn_limited("the transaction of \"%.*s\" cannot end until %.*s-%d takes its marker: %s",
                        SLICE_PRINT(txn_name(marking->hosted->txn)), SLICE_PRINT(topic->name),
                        errand->to.partition, kafka_error_name(errand->error));
}

/* A topic that has been deleted needs none. */
static void end_round(struct marking *marking)
{
    struct hosted_txn *hosted = marking->hosted;
    size_t kept = 0;

    VECTOR_EACH(errand, &marking->errands) {
        const struct topic *topic =
            image_find_id(marking->coordinator->shard->image, errand->to.topic_id);

        if (errand->error == KAFKA_NONE || topic == NULL)
            continue;
        warn_if_stuck(marking, topic, errand);
        marking->errands.items[kept++] = *errand;
    }
    if ((marking->errands.count = kept) > 0) {
        try_later(marking);
        return;
    }
    end(marking);
    hosted_txn_complete(hosted);
}

static void on_errand_done(struct errand *errand)
{
    struct marking *marking = errand->owner;

    if (--marking->in_flight == 0)
        (marking->hosted != NULL ? end_round : end)(marking);
}

/* It may be called from within the writer, so the next step is left to the timer. */
static void on_decided(struct coordinator_call *call)
{
    struct marking *marking = CONTAINER_OF(call, struct marking, decision);

    marking->in_flight = 0;
    marking->is_decided = call->call.error == KAFKA_NONE;
    if (marking->hosted == NULL)
        end(marking);
    else if (marking->is_decided)
        timer_start(marking->coordinator->shard->loop, &marking->pause, 0);
    else
        try_later(marking);
}

static void await_decision(struct marking *marking)
{
    struct group_call_list calls = TAILQ_HEAD_INITIALIZER(calls);

    marking->in_flight = 1;
    marking->decision = (struct coordinator_call){.done = on_decided};
    TAILQ_INSERT_TAIL(&calls, &marking->decision.call, link);
    state_writer_hold(marking->coordinator, &calls);
}

static void begin_round(struct timer *timer)
{
    struct marking *marking = CONTAINER_OF(timer, struct marking, pause);

    if (!marking->is_decided) {
        await_decision(marking);
        return;
    }
    marking->in_flight = marking->errands.count;
    VECTOR_EACH(errand, &marking->errands)
        errand_send(marking->coordinator->shard, errand);
    if (marking->errands.count == 0)
        end_round(marking);
}

void marking_begin(struct hosted_txn *hosted)
{
    struct shard *shard = hosted->coordinator->shard;
    struct marking *marking = hosted->marking = NEW(struct marking);

    *marking = (struct marking){hosted->coordinator, hosted, .pause.fire = begin_round,
                                .warn_ms = loop_now_ms(shard->loop) + WARN_AFTER_MS};
    hosted->coordinator->marking_count++;
    for (size_t i = 0; i < txn_partition_count(hosted->txn); i++) {
        struct txn_partition partition = txn_partition_at(hosted->txn, i);
        const struct topic *topic = image_find(shard->image, partition.topic);

        if (topic_has_partition(topic, partition.index))
            VECTOR_PUSH(&marking->errands, (struct errand){ERRAND_MARK,
                                                           {topic->id, partition.index},
                                                           txn_marker(hosted->txn),
                                                           .done = on_errand_done,
                                                           marking});
    }
    await_decision(marking);
}

void marking_abandon(struct marking *marking)
{
    if (marking == NULL)
        return;
    marking->hosted = NULL;
    if (marking->in_flight == 0)
        end(marking);
}
