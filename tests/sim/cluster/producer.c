/* An idempotent producer that keeps several batches in flight, and retries until they succeed. */
#include "client.h"
#include "ledger.h"
#include "millrace/record/builder.h"

enum { IN_FLIGHT_MAX = 4, VALUE_MAX_BYTES = 64 * KIB };

struct pending {
    int32_t record_count;
    int32_t value_bytes;
};

struct producer {
    struct client client;
    int32_t number;
    int16_t acks;
    int64_t id;
    int32_t sequence; /* of the first pending batch */
    int64_t next_offset;
    struct pending pending[IN_FLIGHT_MAX];
    size_t pending_count;
    size_t sent_count;
    int32_t sent_epoch;  /* the leader epoch when the first of the sent batches went */
    bool has_last_batch; /* it has made a batch since the faults ended */
};

static void build(const struct producer *producer, struct pending pending, int32_t sequence,
                  byte_vector *out)
{
    static const uint8_t value[VALUE_MAX_BYTES] = {1};
    const struct world *world = producer->client.world;
    struct batch_builder builder = {0};

    for (int32_t i = 0; i < pending.record_count; i++) {
        struct record_id id = {.producer = producer->number, .sequence = sequence + i};
        int32_t key = record_id_key(id);

        batch_builder_add(
            &builder,
            &(struct new_record){
                .timestamp = machine_wall_ms(&world->clients->machine),
                .key = slice_of(&key, sizeof(key)),
                .value = record_id_is_tombstone(world, id) ? slice_of(NULL, 0)
                                                           : slice_of(value, pending.value_bytes),
                .headers = &(struct record_header){.key = slice_of_text("mark"),
                                                   .value = slice_of(&id, sizeof(id))},
                .header_count = 1});
    }
    batch_builder_finish(
        &builder, CODEC_NONE,
        (struct batch_producer){.id = producer->id, .epoch = 0, .base_sequence = sequence}, out);
    batch_builder_free(&builder);
}

static int32_t epoch_if_it_leads(const struct client *client)
{
    const struct partition_state *state = etcd_partition(client->world, TOPIC, client->partition);

    return state != NULL && state->leader == client->node + 1 ? state->leader_epoch : -1;
}

static void send_next(struct producer *producer)
{
    struct produce_request request = produce_request_defaults();
    int32_t sequence = producer->sequence;
    byte_vector batch = {0};

    for (size_t i = 0; i < producer->sent_count; i++)
        sequence += producer->pending[i].record_count;
    build(producer, producer->pending[producer->sent_count++], sequence, &batch);

    struct produce_request_partition partition = {
        .index = producer->client.partition,
        .records = {.source = batch.items, .size = batch.count}};

    request.acks = producer->acks;
    request.timeout_ms = TIMEOUT_MS;
    request.topic_data = (struct produce_request_topic_array){
        .items = &(struct produce_request_topic){.name = slice_of_text(TOPIC),
                                                 .partition_data = {&partition, 1}},
        .count = 1};
    client_ask(&producer->client, API_PRODUCE, &request);
    if (producer->sent_count == 1)
        producer->sent_epoch = epoch_if_it_leads(&producer->client);
    VECTOR_FREE(&batch);
}

static void act(struct client *client)
{
    struct producer *producer = CONTAINER_OF(client, struct producer, client);
    struct rng *rng = &client->world->rng;

    if (producer->id < 0) {
        struct init_producer_id_request request = init_producer_id_request_defaults();

        request.transactional_id = slice_of(NULL, 0);
        client_ask(client, API_INIT_PRODUCER_ID, &request);
        return;
    }
    /*
     * A partition accepts any sequence from a producer that it does not know, so a later batch
     * could overtake the first. The first is therefore sent alone.
     */
    if (producer->pending_count < (producer->sequence == 0 ? 1 : IN_FLIGHT_MAX) &&
        !producer->has_last_batch) {
        int32_t value_bytes =
            (int32_t)rng_scaled(rng, 16, rng_one_in(rng, 30) ? VALUE_MAX_BYTES : 4 * KIB);

        producer->pending[producer->pending_count++] = (struct pending){
            .record_count = (int32_t)rng_between(rng, 1, 4), .value_bytes = value_bytes};
        if (client->world->has_large_batches &&
            client->partition == client->world->plan.partition_count - 1)
            producer->pending[producer->pending_count - 1] =
                (struct pending){.record_count = 3, .value_bytes = 48 * KIB};
        producer->has_last_batch = client->world->faults_have_ended;
    }
    while (producer->sent_count < producer->pending_count)
        send_next(producer);
    client_pause(client, rng_one_in(rng, 40) ? 4000 : 500);
}

static bool take_id(struct producer *producer, const struct init_producer_id_response *response)
{
    struct world *world = producer->client.world;

    if (response->error_code != KAFKA_NONE)
        return false;
    VECTOR_EACH(id, &world->ledger->producer_ids)
        if (*id == response->producer_id)
            world_fail(world, "producer id %" PRId64 " has been given out twice", *id);
    VECTOR_PUSH(&world->ledger->producer_ids, producer->id = response->producer_id);
    client_pause(&producer->client, 10);
    return true;
}

static bool take_acknowledgement(struct producer *producer,
                                 const struct produce_response_partition *result)
{
    struct world *world = producer->client.world;
    int32_t count = producer->pending[0].record_count;

    /*
     * OUT_OF_ORDER_SEQUENCE_NUMBER is legitimate only from a deposed leader, which may lack the
     * earlier batches. And a failed produce must not report an offset.
     */
    if ((result->error_code == KAFKA_OUT_OF_ORDER_SEQUENCE_NUMBER && producer->sent_epoch >= 0 &&
         producer->sent_epoch == epoch_if_it_leads(&producer->client)) ||
        (result->error_code != KAFKA_NONE && result->base_offset != -1))
        world_fail(world, "sequence %d of producer %d in partition %d got %s", producer->sequence,
                   producer->number, result->index, kafka_error_name(result->error_code));
    if (result->error_code != KAFKA_NONE)
        return false;
    if (result->base_offset < producer->next_offset)
        world_fail(world, "sequence %d of producer %d in partition %d is out of order",
                   producer->sequence, producer->number, result->index);
    for (int32_t i = 0; i < count; i++)
        ledger_note(
            world, result->index, result->base_offset + i,
            (struct record_id){.producer = producer->number, .sequence = producer->sequence + i},
            true);
    if (producer->acks == -1)
        world->ledger->partitions[result->index].replicated_ns = world->now_ns;
    producer->next_offset = result->base_offset + count;
    producer->sequence += count;
    producer->sent_count--;
    memmove(producer->pending, producer->pending + 1,
            --producer->pending_count * sizeof(struct pending));
    producer->client.is_done = producer->has_last_batch && producer->pending_count == 0;
    return true;
}

static bool take(struct client *client, void *response)
{
    struct producer *producer = CONTAINER_OF(client, struct producer, client);

    return producer->id < 0 ? take_id(producer, response)
                            : take_acknowledgement(producer, ((struct produce_response *)response)
                                                                 ->responses.items[0]
                                                                 .partition_responses.items);
}

static void reset(struct client *client)
{
    CONTAINER_OF(client, struct producer, client)->sent_count = 0;
}

void producer_start(struct world *world, int32_t partition, int32_t number)
{
    struct client *client = client_create(world, sizeof(struct producer),
                                          (struct client){.topic = TOPIC,
                                                          .partition = partition,
                                                          .fixed_node = -1,
                                                          .act = act,
                                                          .take = take,
                                                          .reset = reset});
    struct producer *producer = CONTAINER_OF(client, struct producer, client);

    producer->number = number;
    producer->acks = world->plan.has_acks_one && number > 0 ? 1 : -1;
    producer->id = -1;
}
