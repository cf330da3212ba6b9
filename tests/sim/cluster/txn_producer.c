/*
 * A transactional producer that sends one request at a time. To imitate requests that the network
 * delays, it sometimes clones itself, and the clone sends the same request up to 5 s later.
 */
#include "millrace/record/builder.h"
#include "txn_workload.h"

enum stage { MAKE_TOPIC, FIND, INIT, ADD, WRITE_0, WRITE_1, ADD_GROUP, OFFSETS, END };
enum { TXN_TIMEOUT_MS = 6000 };

/* All that is needed to build the producer's next request. */
struct txn_producer_state {
    int producer;
    enum stage stage;
    int64_t id; /* -1 for a new instance */
    int16_t epoch;
    int32_t sequences[TXN_PARTITIONS];
    int32_t txn;
    bool commits;
};

struct txn_producer {
    struct client client;
    struct txn_producer_state now;
    bool is_late;         /* a clone, which sends one request and ends */
    bool has_sent;        /* in this stage */
    bool needs_new_epoch; /* a request of this epoch may still be on its way */
    bool is_last;
    bool is_fenced; /* a clone whose epoch has certainly been replaced */
};

static void set_target(struct client *client, const char *topic, int32_t partition)
{
    if (strcmp(client->topic, topic) != 0 || client->partition != partition) {
        peer_close(client->peer);
        client->peer = NULL;
    }
    client->topic = topic;
    client->partition = partition;
}

static void make_topic(struct client *client)
{
    const struct plan *plan = &client->world->plan;
    struct create_topics_request_config configs[] = {
        {slice_of_text("segment.bytes"), slice_of_text("2048")},
        {slice_of_text("cleanup.policy"),
         slice_of_text(plan->is_compacted ? "compact" : "delete")}};
    struct create_topics_request_topic topic = {.name = slice_of_text(TXN_DATA_TOPIC),
                                                .num_partitions = TXN_PARTITIONS,
                                                .replication_factor =
                                                    (int16_t)plan->replication_factor,
                                                .configs = {configs, COUNT_OF(configs)}};

    client_ask(client, API_CREATE_TOPICS, &(struct create_topics_request){.topics = {&topic, 1}});
}

static void write_record(struct client *client, const struct txn_producer_state *now,
                         struct slice name)
{
    int32_t index = (int32_t)now->stage - WRITE_0,
            key = txn_shares_key(client->world, now->txn) ? -1 : now->txn;
    int32_t value[100] = {now->txn};
    struct batch_builder builder = {0};
    byte_vector batch = {0};

    batch_builder_add(&builder, &(struct new_record){
                                    .timestamp = machine_wall_ms(&client->world->clients->machine),
                                    .key = slice_of(&key, sizeof(key)),
                                    .value = slice_of(value, sizeof(value))});
    batch_builder_finish(&builder, CODEC_NONE,
                         (struct batch_producer){.id = now->id,
                                                 .epoch = now->epoch,
                                                 .base_sequence = now->sequences[index],
                                                 .attributes = BATCH_TRANSACTIONAL},
                         &batch);

    struct produce_request_partition partition = {
        .index = index, .records = {.source = batch.items, .size = batch.count}};

    set_target(client, TXN_DATA_TOPIC, index);
    client_ask(client, API_PRODUCE,
               &(struct produce_request){.transactional_id = name,
                                         .acks = -1,
                                         .timeout_ms = TIMEOUT_MS,
                                         .topic_data = {&(struct produce_request_topic){
                                                            .name = slice_of_text(TXN_DATA_TOPIC),
                                                            .partition_data = {&partition, 1}},
                                                        1}});
    batch_builder_free(&builder);
    VECTOR_FREE(&batch);
}

static void commit_offset(struct client *client, const struct txn_producer_state *now,
                          struct slice name)
{
    struct txn_offset_commit_request_topic topic = {
        .name = slice_of_text(TXN_DATA_TOPIC),
        .partitions = {&(struct txn_offset_commit_request_partition){.partition_index = 0,
                                                                     .committed_offset = now->txn,
                                                                     .committed_leader_epoch = -1},
                       1}};

    set_target(client, OFFSETS_TOPIC, 0);
    client_ask(client, API_TXN_OFFSET_COMMIT,
               &(struct txn_offset_commit_request){.transactional_id = name,
                                                   .group_id = name,
                                                   .producer_id = now->id,
                                                   .producer_epoch = now->epoch,
                                                   .generation_id = -1,
                                                   .topics = {&topic, 1}});
}

static void ask_coordinator(struct client *client, const struct txn_producer_state *now,
                            struct slice name)
{
    struct add_partitions_to_txn_request_topic both = {
        .name = slice_of_text(TXN_DATA_TOPIC), .partitions = {(int32_t[]){0, 1}, TXN_PARTITIONS}};

    set_target(client, TRANSACTIONS_TOPIC, 0);
    if (now->stage == MAKE_TOPIC)
        make_topic(client);
    else if (now->stage == FIND)
        client_ask(
            client, API_FIND_COORDINATOR,
            &(struct find_coordinator_request){.key_type = 1, .coordinator_keys = {&name, 1}});
    else if (now->stage == INIT)
        client_ask(client, API_INIT_PRODUCER_ID,
                   &(struct init_producer_id_request){
                       .transactional_id = name,
                       .transaction_timeout_ms = TXN_TIMEOUT_MS,
                       .producer_id = now->id,
                       .producer_epoch = (int16_t)(now->id < 0 ? -1 : now->epoch)});
    else if (now->stage == ADD)
        client_ask(client, API_ADD_PARTITIONS_TO_TXN,
                   &(struct add_partitions_to_txn_request){.transactional_id = name,
                                                           .producer_id = now->id,
                                                           .producer_epoch = now->epoch,
                                                           .topics = {&both, 1}});
    else if (now->stage == ADD_GROUP)
        client_ask(client, API_ADD_OFFSETS_TO_TXN,
                   &(struct add_offsets_to_txn_request){.transactional_id = name,
                                                        .producer_id = now->id,
                                                        .producer_epoch = now->epoch,
                                                        .group_id = name});
    else
        client_ask(client, API_END_TXN,
                   &(struct end_txn_request){.transactional_id = name,
                                             .producer_id = now->id,
                                             .producer_epoch = now->epoch,
                                             .committed = now->commits});
}

static struct txn_producer *create(struct world *world, struct txn_producer_state state);

static struct txn_producer *send_late(struct world *world, struct txn_producer_state state)
{
    struct txn_producer *late = create(world, state);

    late->is_late = true;
    client_pause(&late->client, 5000);
    return late;
}

static void enter(struct txn_producer *producer, enum stage stage)
{
    struct world *world = producer->client.world;

    producer->now.stage = stage;
    producer->has_sent = false;
    if (stage == ADD) {
        producer->is_last = world->faults_have_ended;
        producer->now.txn = (int32_t)world->txn_workload->all.count;
        producer->now.commits = world->faults_have_ended || !rng_one_in(&world->rng, 3);
        VECTOR_PUSH(&world->txn_workload->all,
                    (struct test_txn){.producer = producer->now.producer});
    }
}

/*
 * Sometimes sends a late copy of the next request, and may then abort or start a new instance. A
 * late offset commit would land in the next transaction of the same epoch, so it forces a new
 * epoch.
 */
static void maybe_send_late_copy(struct txn_producer *producer)
{
    struct world *world = producer->client.world;
    enum stage stage = producer->now.stage;
    bool is_write = stage == WRITE_0 || stage == WRITE_1;

    if (world->faults_have_ended || stage < ADD || stage == END || !rng_one_in(&world->rng, 10))
        return;
    send_late(world, producer->now);
    producer->needs_new_epoch |= stage == OFFSETS;
    if ((is_write || stage == OFFSETS) && rng_one_in(&world->rng, 2)) {
        producer->needs_new_epoch = true;
        producer->now.commits = false;
        enter(producer, END);
    } else if (rng_one_in(&world->rng, 3)) {
        producer->now.id = -1;
        enter(producer, INIT);
    }
}

static void act(struct client *client)
{
    struct txn_producer *producer = CONTAINER_OF(client, struct txn_producer, client);
    const struct txn_producer_state *now = &producer->now;
    struct slice name = arena_format(&client->arena, "d%d", now->producer);

    if (!producer->is_late)
        maybe_send_late_copy(producer);
    producer->needs_new_epoch |= producer->has_sent && now->stage >= OFFSETS;
    producer->has_sent = true;
    if (now->stage == END && now->commits && !producer->is_fenced)
        client->world->txn_workload->all.items[now->txn].outcome = OUTCOME_UNKNOWN;
    if (now->stage == WRITE_0 || now->stage == WRITE_1)
        write_record(client, now, name);
    else if (now->stage == OFFSETS)
        commit_offset(client, now, name);
    else
        ask_coordinator(client, now, name);
}

static void finish(struct client *client)
{
    client->world->txn_workload->busy_count -= !client->is_done;
    client->is_done = true;
}

static enum kafka_error error_of(enum stage stage, const void *response)
{
    switch (stage) {
    case MAKE_TOPIC:
        return ((const struct create_topics_response *)response)->topics.items[0].error_code;
    case FIND:
        return ((const struct find_coordinator_response *)response)
            ->coordinators.items[0]
            .error_code;
    case INIT:
        return ((const struct init_producer_id_response *)response)->error_code;
    case ADD:
        return ((const struct add_partitions_to_txn_response *)response)
            ->topics.items[0]
            .partitions.items[0]
            .error_code;
    case ADD_GROUP:
        return ((const struct add_offsets_to_txn_response *)response)->error_code;
    case OFFSETS:
        return ((const struct txn_offset_commit_response *)response)
            ->topics.items[0]
            .partitions.items[0]
            .error_code;
    case END:
        return ((const struct end_txn_response *)response)->error_code;
    default:
        return ((const struct produce_response *)response)
            ->responses.items[0]
            .partition_responses.items[0]
            .error_code;
    }
}

/* Takes a new epoch. A clone plays the zombie: the old instance, which must now be fenced. */
static void take_epoch(struct txn_producer *producer, const struct init_producer_id_response *given)
{
    struct world *world = producer->client.world;
    struct txn_producer_state zombie = producer->now;

    zombie.id = given->producer_id;
    producer->now = (struct txn_producer_state){.producer = producer->now.producer,
                                                .stage = INIT,
                                                .id = given->producer_id,
                                                .epoch = given->producer_epoch};
    producer->needs_new_epoch = false;
    if (given->producer_epoch == 0 || world->faults_have_ended ||
        world->txn_workload->all.count == 0)
        return;
    zombie.stage = (enum stage)rng_between(&world->rng, ADD, END);
    zombie.commits = true;
    zombie.txn = (int32_t)world->txn_workload->all.count;
    VECTOR_PUSH(&world->txn_workload->all, (struct test_txn){.producer = zombie.producer});
    send_late(world, zombie)->is_fenced = true;
}

static void take_success(struct txn_producer *producer, const void *response)
{
    struct txn_workload *txn_workload = producer->client.world->txn_workload;
    struct txn_producer_state *now = &producer->now;
    enum stage next = now->stage + 1;

    if (now->stage == INIT) {
        take_epoch(producer, response);
    } else if (now->stage == WRITE_0 || now->stage == WRITE_1) {
        const struct produce_response_partition *out = ((const struct produce_response *)response)
                                                           ->responses.items[0]
                                                           .partition_responses.items;

        now->sequences[out->index]++;
        txn_workload->end_offsets[out->index] =
            MAX(txn_workload->end_offsets[out->index], out->base_offset + 1);
    } else if (now->stage == END) {
        txn_workload->all.items[now->txn].outcome =
            now->commits ? OUTCOME_COMMITTED : OUTCOME_NOT_COMMITTED;
        *(now->commits ? &tally.committed : &tally.aborted) += 1;
        next = producer->needs_new_epoch ? INIT : ADD;
        if (producer->is_last) {
            finish(&producer->client);
            return;
        }
    }
    enter(producer, next);
}

static bool take(struct client *client, void *response)
{
    struct txn_producer *producer = CONTAINER_OF(client, struct txn_producer, client);
    enum kafka_error error = error_of(producer->now.stage, response);
    bool is_fatal = error == KAFKA_PRODUCER_FENCED || error == KAFKA_INVALID_PRODUCER_EPOCH ||
                    error == KAFKA_INVALID_TXN_STATE;

    if (producer->is_late) {
        tally.late_refusals += is_fatal;
        /*
         * A zombie's write may succeed as a duplicate of an old one. If it were stored, the
         * consumers would catch it.
         */
        if (producer->is_fenced && error == KAFKA_NONE && producer->now.stage != WRITE_0 &&
            producer->now.stage != WRITE_1)
            world_fail(client->world, "a fenced producer succeeded in stage %d",
                       producer->now.stage);
        return false;
    }
    if (error == KAFKA_NONE || error == KAFKA_TOPIC_ALREADY_EXISTS) {
        take_success(producer, response);
    } else if (is_fatal) {
        producer->now.id = -1;
        enter(producer, INIT);
    } else {
        return false;
    }
    client_pause(client, 40);
    return true;
}

static void reset(struct client *client)
{
    if (CONTAINER_OF(client, struct txn_producer, client)->is_late)
        finish(client);
}

static struct txn_producer *create(struct world *world, struct txn_producer_state state)
{
    struct client *client = client_create(world, sizeof(struct txn_producer),
                                          (struct client){.topic = TRANSACTIONS_TOPIC,
                                                          .partition = 0,
                                                          .fixed_node = -1,
                                                          .act = act,
                                                          .take = take,
                                                          .reset = reset});

    world->txn_workload->busy_count++;
    CONTAINER_OF(client, struct txn_producer, client)->now = state;
    return CONTAINER_OF(client, struct txn_producer, client);
}

void txn_producers_start(struct world *world)
{
    for (int number = 0; number < TXN_PRODUCERS; number++)
        create(world,
               (struct txn_producer_state){.producer = number, .stage = MAKE_TOPIC, .id = -1});
}
