/*
 * One producer's connection to one leader, on its worker's thread. It writes to that leader's
 * partitions in rotation, with up to the plan's `in_flight` requests unanswered.
 *
 * At a fixed rate, latency is measured from when a request was due and not from when it was sent. A
 * broker that stalls is therefore charged for every request that it held up.
 */
#include "internal.h"
#include "payload.h"

#include <math.h>

enum { SEND_TIME_SLOTS = 1 << 22 };
/* A broker recognises a repeat of only this many of a producer's latest batches in a partition. */
enum { REMEMBERED_BATCHES = 5 };

/* A request that awaits its response. It has one batch each for consecutive slots of the leader. */
struct pending_produce {
    int64_t scheduled_ns;
    int64_t batch_bytes;
    size_t first_slot, batch_count;
    bool is_measured;
};

struct load_producer {
    struct load_client client;
    int32_t index;
    size_t next_slot, batches_per_request;
    bool has_run_out; /* the load's limit on records has been reached */

    /* At a fixed rate: the mean time between requests, and how long after the start the next is
     * due. */
    double interval_ns, due_ns;
    uint64_t seed;
    struct timer send_timer;

    struct pending_produce *pending_ring; /* has the plan's `in_flight` entries */
    int64_t sent_count, completed_count;

    /* The batches that its predecessor had no answer for, oldest first. They are sent before
     * others. */
    VECTOR(struct pending_produce) resends;
    size_t resent_count;
    bool is_successor;
};

int32_t producer_find(const struct load *load, int64_t id)
{
    size_t count = load->plan->producers;
    size_t found = FIRST_WHERE(i, count, load->producers[i].id >= id);

    return found < count && load->producers[found].id == id ? (int32_t)found : -1;
}

void producer_keep_send_times(struct load *load)
{
    size_t pair_count = (size_t)load->history.producers * load->history.partitions;
    size_t per_pair = clamp((int64_t)(SEND_TIME_SLOTS / pair_count), 1, KIB);

    load->send_times = (struct send_times){
        .microseconds = NEW_ARRAY(_Atomic uint16_t, pair_count *per_pair), .per_pair = per_pair};
}

static _Atomic uint16_t *send_time_of(const struct load *load, int32_t index, int32_t partition,
                                      int32_t sequence)
{
    size_t acks = ack_history_index(&load->history, index, partition);
    size_t number = (uint32_t)sequence / load->batches.records_per_batch;
    size_t per_pair = load->send_times.per_pair;

    return &load->send_times.microseconds[acks * per_pair + number % per_pair];
}

int64_t producer_scheduled_ns(const struct load *load, int32_t index, int32_t partition,
                              const struct batch_header *header)
{
    int64_t timestamp_ms =
        clamp(header->base_timestamp, load->start_wall_ms, load->start_wall_ms + INT32_MAX);
    int64_t microseconds = *send_time_of(load, index, partition, header->base_sequence);

    return load->start_ns + (timestamp_ms - load->start_wall_ms) * NS_PER_MS +
           microseconds * NS_PER_US;
}

/* Gives a partition's next batch its sequence, and its scheduled time as the timestamp. */
static void stamp(const struct load_producer *producer, int32_t partition, int64_t scheduled_ns,
                  struct stamped_batch *batch)
{
    const struct load *load = producer->client.worker->load;
    struct partition_acks *acks = ack_history_of(&load->history, producer->index, partition);
    struct batch_producer identity = load->producers[producer->index];
    int64_t since_start_ns = scheduled_ns - load->start_ns;

    identity.base_sequence = ack_history_sequence(&load->history, acks->sent_batches++);
    batches_stamp(&load->batches, identity, load->start_wall_ms + since_start_ns / NS_PER_MS,
                  batch);
    if (load->send_times.microseconds != NULL)
        *send_time_of(load, producer->index, partition, identity.base_sequence) =
            since_start_ns % NS_PER_MS / NS_PER_US;
}

static void send_request(struct load_producer *producer, struct pending_produce *pending)
{
    const struct load *load = producer->client.worker->load;
    const struct client_leader *leader = producer->client.leader;
    size_t slot = pending->first_slot;
    _Alignas(16) uint8_t memory[CLIENT_ARENA_BYTES];
    struct arena arena;

    arena_init(&arena, memory, sizeof(memory));

    struct produce_request_topic topic = {
        .name = load->topic.name,
        .partition_data = produce_request_partition_array_create(&arena, pending->batch_count)};
    struct produce_request request = {.acks = (int16_t)load->plan->acks,
                                      .timeout_ms = (int32_t)load->plan->timeout_ms,
                                      .topic_data = {&topic, 1}};

    VECTOR_EACH(partition, &topic.partition_data) {
        struct stamped_batch *batch = ARENA_NEW(&arena, struct stamped_batch, 1);

        partition->index = leader->partitions.items[slot];
        slot = (slot + 1) % leader->partitions.count;
        stamp(producer, partition->index, pending->scheduled_ns, batch);
        partition->records = (union wire_records){.source = batch, .size = batch->whole->capacity};
        pending->batch_bytes += (int64_t)batch->whole->capacity;
    }
    client_connection_send(producer->client.connection, API_PRODUCE, &request, request.acks != 0);
    arena_free(&arena);
    producer->pending_ring[producer->sent_count++ % load->plan->in_flight] = *pending;
}

/* Takes up to `wanted` batches from the number that all producers together may still send. */
static size_t claim_batches(struct load *load, size_t wanted)
{
    if (load->plan->records == 0)
        return wanted;
    return clamp(atomic_fetch_sub(&load->batches_left, wanted), 0, (int64_t)wanted);
}

static double draw_random_interval_ns(struct load_producer *producer)
{
    return -producer->interval_ns * log(payload_draw_fraction(&producer->seed));
}

/* Returns false if it is too early for the next request, or there will be none. */
static bool send_if_due(struct load_producer *producer, int64_t now_ns)
{
    struct load *load = producer->client.worker->load;
    struct pending_produce pending = {.scheduled_ns = now_ns,
                                      .first_slot = producer->next_slot,
                                      .batch_count = producer->batches_per_request,
                                      .is_measured = now_ns >= load->measure_from_ns};

    if (producer->interval_ns > 0)
        pending.scheduled_ns = load->start_ns + (int64_t)MIN(producer->due_ns, 1e18);
    if (pending.scheduled_ns > now_ns) {
        timer_start_at(producer->client.worker->context.loop, &producer->send_timer,
                       pending.scheduled_ns);
        return false;
    }
    if (pending.is_measured)
        pending.batch_count = claim_batches(load, pending.batch_count);
    producer->has_run_out = pending.batch_count == 0;
    if (producer->has_run_out)
        return false;
    send_request(producer, &pending);
    producer->next_slot =
        (producer->next_slot + pending.batch_count) % producer->client.leader->partitions.count;
    if (load->plan->arrivals == LOAD_RANDOM_ARRIVALS)
        producer->due_ns += draw_random_interval_ns(producer);
    else
        producer->due_ns += producer->interval_ns;
    return true;
}

static void advance_at(struct load_producer *producer, int64_t now_ns)
{
    const struct load *load = producer->client.worker->load;
    bool is_stopping = load->is_stopping;

    while (producer->sent_count - producer->completed_count < load->plan->in_flight) {
        if (producer->resent_count < producer->resends.count) {
            send_request(producer, &producer->resends.items[producer->resent_count++]);
            producer->client.worker->resent_batches++;
        } else if (is_stopping || !send_if_due(producer, now_ns)) {
            break;
        }
    }
    if ((is_stopping || producer->has_run_out) && producer->completed_count == producer->sent_count)
        load_client_finish(&producer->client);
}

static void advance(struct load_client *client)
{
    advance_at((struct load_producer *)client, worker_now_ns(client->worker));
}

static void on_send_timer(struct timer *timer)
{
    load_client_advance(&CONTAINER_OF(timer, struct load_producer, send_timer)->client);
}

static const struct pending_produce *oldest_pending(const struct load_producer *producer)
{
    return &producer->pending_ring[producer->completed_count %
                                   producer->client.worker->load->plan->in_flight];
}

static void complete_oldest(struct load_producer *producer, int64_t now_ns)
{
    struct load_worker *worker = producer->client.worker;
    struct load_tally *tally = &worker->tallies.produced;
    const struct pending_produce *pending = oldest_pending(producer);

    producer->completed_count++;
    if (!pending->is_measured)
        return;
    tally->requests++;
    tally->records += (int64_t)pending->batch_count * worker->load->batches.records_per_batch;
    tally->batch_bytes += pending->batch_bytes;
    if (worker->load->plan->acks != 0)
        histogram_add(&tally->latency_ns, now_ns - pending->scheduled_ns);
}

static bool refuse(struct load_producer *producer, const struct produce_response_partition *answer,
                   struct error *error)
{
    const struct load_plan *plan = producer->client.worker->load->plan;

    load_client_refused(&producer->client, answer->error_code, answer->error_message, error);
    if (producer->is_successor && answer->error_code == KAFKA_OUT_OF_ORDER_SEQUENCE_NUMBER) {
        if (plan->in_flight > REMEMBERED_BATCHES)
            error_prefix(error, "a retry needs --in-flight %d or less", REMEMBERED_BATCHES);
        else if (plan->acks == 1)
            error_prefix(error, "acknowledged records are lost, as --acks 1 allows");
    }
    return error_wrap(error, "cannot produce to partition %d", answer->index);
}

static bool check_answer(struct load_producer *producer,
                         const struct produce_response_partition *answer, struct error *error)
{
    const struct pending_produce *pending = oldest_pending(producer);
    size_t slot, slot_count = producer->client.leader->partitions.count;

    if (!client_leader_find_slot(producer->client.leader, answer->index, &slot, error))
        return false;
    if ((slot + slot_count - pending->first_slot) % slot_count >= pending->batch_count)
        return error_set(error, "it acknowledged partition %d, which was not sent", answer->index);
    return answer->error_code == KAFKA_NONE || refuse(producer, answer, error);
}

/*
 * A response counts whole or not at all. If one batch was refused, all are sent again, and the
 * broker answers those that it has with the same offsets.
 */
static bool take_response(struct load_producer *producer, const struct produce_response *response,
                          struct error *error)
{
    const struct load *load = producer->client.worker->load;
    size_t answer_count = 0, batch_count = oldest_pending(producer)->batch_count;

    VECTOR_EACH(topic, &response->responses) {
        answer_count += topic->partition_responses.count;
        VECTOR_EACH(answer, &topic->partition_responses)
            if (!check_answer(producer, answer, error))
                return false;
    }
    if (answer_count != batch_count)
        return error_set(error, "it answered for %zu batches of %zu", answer_count, batch_count);
    if (!load->plan->check)
        return true;
    VECTOR_EACH(topic, &response->responses)
        VECTOR_EACH(answer, &topic->partition_responses)
            ack_history_acknowledge(&load->history,
                                    ack_history_of(&load->history, producer->index, answer->index),
                                    answer->base_offset);
    return true;
}

static bool on_replied(struct load_client *client, struct slice frame, struct error *error)
{
    struct load_producer *producer = (struct load_producer *)client;
    int64_t now_ns = worker_now_ns(producer->client.worker);
    _Alignas(16) uint8_t memory[CLIENT_ARENA_BYTES];
    struct produce_response response;
    struct arena arena;

    arena_init(&arena, memory, sizeof(memory));

    bool ok =
        client_connection_decode(producer->client.connection, frame, &arena, &response, error) &&
        take_response(producer, &response, error);

    arena_free(&arena);
    if (ok) {
        complete_oldest(producer, now_ns);
        advance_at(producer, now_ns);
    }
    return ok;
}

/* With acks=0, a request is over once it is sent. */
static void on_drained(struct client_connection_owner *owner)
{
    struct load_producer *producer = CONTAINER_OF(owner, struct load_producer, client.owner);

    if (producer->completed_count == producer->sent_count)
        return;
    while (producer->completed_count < producer->sent_count)
        complete_oldest(producer, 0);
    advance(&producer->client);
}

static void free_producer(struct load_client *client)
{
    struct load_producer *producer = (struct load_producer *)client;

    timer_stop(client->worker->context.loop, &producer->send_timer);
    VECTOR_FREE(&producer->resends);
    free(producer->pending_ring);
    free(producer);
}

/* The mean time between requests that gives the connection its partitions' share of the rate. */
static double interval_ns_of(const struct load_producer *producer)
{
    const struct load *load = producer->client.worker->load;
    double share = (double)producer->client.leader->partitions.count /
                   (double)load->result.partitions / (double)load->plan->producers;
    double records = (double)producer->batches_per_request * load->batches.records_per_batch;

    return 1e9 * records / (share * (double)load->plan->records_per_second);
}

static struct load_client *succeed(const struct load_client *stalled,
                                   const struct client_leader *leader);

static struct load_producer *new_producer(struct load_worker *worker,
                                          const struct client_leader *leader, int32_t index)
{
    const struct load_plan *plan = worker->load->plan;
    struct load_producer *producer = NEW(struct load_producer);

    *producer = (struct load_producer){
        .client = {.owner.drained = plan->acks ? NULL : on_drained,
                   .role = PRODUCERS,
                   .advance = advance,
                   .replied = on_replied,
                   .succeed = succeed,
                   .free = free_producer,
                   .worker = worker,
                   .leader = leader},
        .index = index,
        .next_slot = index * leader->partitions.count / plan->producers,
        /* A request may hold only one batch for each partition. */
        .batches_per_request = MIN((size_t)plan->batches_per_request, leader->partitions.count),
        .seed = scramble((uint64_t)index << 32 | (uint32_t)leader->partitions.items[0]),
        .send_timer.fire = on_send_timer,
        .pending_ring = NEW_ARRAY(struct pending_produce, plan->in_flight),
    };
    if (plan->records_per_second > 0)
        producer->interval_ns = interval_ns_of(producer);
    return producer;
}

struct load_client *producer_create(struct load_worker *worker, const struct client_leader *leader,
                                    int32_t index)
{
    const struct load *load = worker->load;
    struct load_producer *producer = new_producer(worker, leader, index);
    double place = (double)(leader - load->topic.leaders.items) / (double)load->topic.leaders.count;

    /* Each connection gets a different phase, so that they do not all send at once. */
    if (load->plan->arrivals == LOAD_RANDOM_ARRIVALS)
        producer->due_ns = draw_random_interval_ns(producer);
    else
        producer->due_ns = producer->interval_ns * (index + place) / (double)load->plan->producers;
    return &producer->client;
}

/*
 * Queues those batches of a predecessor's request that are for this producer's partitions. If they
 * were sent, their sequences are taken back, so that stamping them again gives the same bytes.
 */
static void inherit_batches(struct load_producer *producer, const struct client_leader *old_leader,
                            const struct pending_produce *request, bool was_sent)
{
    const struct ack_history *history = &producer->client.worker->load->history;
    struct error ignored;

    for (size_t i = 0; i < request->batch_count; i++) {
        int32_t partition =
            old_leader->partitions.items[(request->first_slot + i) % old_leader->partitions.count];
        struct pending_produce resend = {.scheduled_ns = request->scheduled_ns,
                                         .batch_count = 1,
                                         .is_measured = request->is_measured};

        if (!client_leader_find_slot(producer->client.leader, partition, &resend.first_slot,
                                     &ignored))
            continue;
        VECTOR_PUSH(&producer->resends, resend);
        if (was_sent)
            CHECK(ack_history_of(history, producer->index, partition)->sent_batches-- > 0);
    }
}

static struct load_client *succeed(const struct load_client *stalled,
                                   const struct client_leader *leader)
{
    const struct load_producer *old = (const struct load_producer *)stalled;
    struct load_producer *producer = new_producer(stalled->worker, leader, old->index);
    int64_t in_flight = stalled->worker->load->plan->in_flight;

    producer->is_successor = true;
    /* The schedule carries on, so every request that fell due during the pause is sent late. */
    producer->due_ns = old->due_ns;
    for (int64_t i = old->completed_count; i < old->sent_count; i++)
        inherit_batches(producer, stalled->leader, &old->pending_ring[i % in_flight], true);
    for (size_t i = old->resent_count; i < old->resends.count; i++)
        inherit_batches(producer, stalled->leader, &old->resends.items[i], false);
    return &producer->client;
}
