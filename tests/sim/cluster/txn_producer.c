/* A transactional producer, which sends one request at a time. Any may be sent again much later. */
#include "millrace/record/builder.h"
#include "txn_workload.h"

enum stage { MAKE_TOPIC, FIND, INIT, ADD, WRITE_0, WRITE_1, ADD_GROUP, OFFSETS, END };
enum { TXN_TIMEOUT_MS = 6000 };

struct stance {
    int dealer;
    enum stage stage;
    int64_t id; /* -1 for a new instance */
    int16_t epoch;
    int32_t sequences[DEAL_PARTITIONS];
    int32_t deal;
    bool commits;
};

struct dealer {
    struct client client;
    struct stance now;
    bool is_late;         /* it sends its one request, and is gone */
    bool has_sent;        /* in this stage */
    bool needs_new_epoch; /* a write or an EndTxn of this one may still be on its way */
    bool is_last;
    bool is_fenced; /* a late one, for sure */
};

static void aim(struct client *client, const char *topic, int32_t partition)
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
    struct create_topics_request_topic topic = {slice_of_text(DEALS_TOPIC), DEAL_PARTITIONS,
                                                (int16_t)plan->factor,
                                                .configs = {configs, COUNT_OF(configs)}};

    client_ask(client, API_CREATE_TOPICS, &(struct create_topics_request){{&topic, 1}});
}

static void write_record(struct client *client, const struct stance *now, struct slice name)
{
    int32_t index = (int32_t)now->stage - WRITE_0,
            key = deal_is_replaced(client->world, now->deal) ? -1 : now->deal;
    int32_t value[100] = {now->deal};
    struct batch_builder builder = {0};
    byte_vector batch = {0};

    batch_builder_add(&builder, &(struct new_record){
                                    machine_wall_ms(&client->world->clients->machine),
                                    slice_of(&key, sizeof(key)), slice_of(value, sizeof(value))});
    batch_builder_finish(
        &builder, CODEC_NONE,
        (struct batch_producer){now->id, now->epoch, now->sequences[index], BATCH_TRANSACTIONAL},
        &batch);

    struct produce_request_partition partition = {index,
                                                  {.source = batch.items, .size = batch.count}};

    aim(client, DEALS_TOPIC, index);
    client_ask(
        client, API_PRODUCE,
        &(struct produce_request){
            name,
            -1,
            TIMEOUT_MS,
            {&(struct produce_request_topic){slice_of_text(DEALS_TOPIC), {&partition, 1}}, 1}});
    batch_builder_free(&builder);
    VECTOR_FREE(&batch);
}

static void commit_offset(struct client *client, const struct stance *now, struct slice name)
{
    struct txn_offset_commit_request_topic topic = {
        slice_of_text(DEALS_TOPIC),
        {&(struct txn_offset_commit_request_partition){0, now->deal, -1}, 1}};

    aim(client, OFFSETS_TOPIC, 0);
    client_ask(client, API_TXN_OFFSET_COMMIT,
               &(struct txn_offset_commit_request){name, name, now->id, now->epoch, -1,
                                                   .topics = {&topic, 1}});
}

static void ask_coordinator(struct client *client, const struct stance *now, struct slice name)
{
    struct add_partitions_to_txn_request_topic both = {slice_of_text(DEALS_TOPIC),
                                                       {(int32_t[]){0, 1}, DEAL_PARTITIONS}};

    aim(client, TRANSACTIONS_TOPIC, 0);
    if (now->stage == MAKE_TOPIC)
        make_topic(client);
    else if (now->stage == FIND)
        client_ask(
            client, API_FIND_COORDINATOR,
            &(struct find_coordinator_request){.key_type = 1, .coordinator_keys = {&name, 1}});
    else if (now->stage == INIT)
        client_ask(client, API_INIT_PRODUCER_ID,
                   &(struct init_producer_id_request){name, TXN_TIMEOUT_MS, now->id,
                                                      (int16_t)(now->id < 0 ? -1 : now->epoch)});
    else if (now->stage == ADD)
        client_ask(client, API_ADD_PARTITIONS_TO_TXN,
                   &(struct add_partitions_to_txn_request){name, now->id, now->epoch, {&both, 1}});
    else if (now->stage == ADD_GROUP)
        client_ask(client, API_ADD_OFFSETS_TO_TXN,
                   &(struct add_offsets_to_txn_request){name, now->id, now->epoch, name});
    else
        client_ask(client, API_END_TXN,
                   &(struct end_txn_request){name, now->id, now->epoch, now->commits});
}

static struct dealer *create(struct world *world, struct stance stance);

static struct dealer *send_late(struct world *world, struct stance stance)
{
    struct dealer *late = create(world, stance);

    late->is_late = true;
    client_pause(&late->client, 5000);
    return late;
}

static void enter(struct dealer *dealer, enum stage stage)
{
    struct world *world = dealer->client.world;

    dealer->now.stage = stage;
    dealer->has_sent = false;
    if (stage == ADD) {
        dealer->is_last = world->is_calm;
        dealer->now.deal = (int32_t)world->deals->all.count;
        dealer->now.commits = world->is_calm || !dice_one_in(&world->dice, 3);
        VECTOR_PUSH(&world->deals->all, (struct deal){dealer->now.dealer});
    }
}

/* A late offset would land in the next transaction of its epoch, so it is given up like a write. */
static void make_mischief(struct dealer *dealer)
{
    struct world *world = dealer->client.world;
    enum stage stage = dealer->now.stage;
    bool is_write = stage == WRITE_0 || stage == WRITE_1;

    if (world->is_calm || stage < ADD || stage == END || !dice_one_in(&world->dice, 10))
        return;
    send_late(world, dealer->now);
    dealer->needs_new_epoch |= stage == OFFSETS;
    if ((is_write || stage == OFFSETS) && dice_one_in(&world->dice, 2)) {
        dealer->needs_new_epoch = true;
        dealer->now.commits = false;
        enter(dealer, END);
    } else if (dice_one_in(&world->dice, 3)) {
        dealer->now.id = -1;
        enter(dealer, INIT);
    }
}

static void act(struct client *client)
{
    struct dealer *dealer = CONTAINER_OF(client, struct dealer, client);
    const struct stance *now = &dealer->now;
    struct slice name = arena_format(&client->arena, "d%d", now->dealer);

    if (!dealer->is_late)
        make_mischief(dealer);
    dealer->needs_new_epoch |= dealer->has_sent && now->stage >= OFFSETS;
    dealer->has_sent = true;
    if (now->stage == END && now->commits && !dealer->is_fenced)
        client->world->deals->all.items[now->deal].fate = DEAL_MAY_BE_COMMITTED;
    if (now->stage == WRITE_0 || now->stage == WRITE_1)
        write_record(client, now, name);
    else if (now->stage == OFFSETS)
        commit_offset(client, now, name);
    else
        ask_coordinator(client, now, name);
}

static void retire(struct client *client)
{
    client->world->deals->busy_count -= !client->is_done;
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

/* The instance that it has replaced goes on, in a transaction that it believes to be open. */
static void take_epoch(struct dealer *dealer, const struct init_producer_id_response *given)
{
    struct world *world = dealer->client.world;
    struct stance zombie = dealer->now;

    zombie.id = given->producer_id;
    dealer->now =
        (struct stance){dealer->now.dealer, INIT, given->producer_id, given->producer_epoch};
    dealer->needs_new_epoch = false;
    if (given->producer_epoch == 0 || world->is_calm || world->deals->all.count == 0)
        return;
    zombie.stage = (enum stage)dice_between(&world->dice, ADD, END);
    zombie.commits = true;
    zombie.deal = (int32_t)world->deals->all.count;
    VECTOR_PUSH(&world->deals->all, (struct deal){zombie.dealer});
    send_late(world, zombie)->is_fenced = true;
}

static void take_success(struct dealer *dealer, const void *response)
{
    struct deals *deals = dealer->client.world->deals;
    struct stance *now = &dealer->now;
    enum stage next = now->stage + 1;

    if (now->stage == INIT) {
        take_epoch(dealer, response);
    } else if (now->stage == WRITE_0 || now->stage == WRITE_1) {
        const struct produce_response_partition *out = ((const struct produce_response *)response)
                                                           ->responses.items[0]
                                                           .partition_responses.items;

        now->sequences[out->index]++;
        deals->end_offsets[out->index] = MAX(deals->end_offsets[out->index], out->base_offset + 1);
    } else if (now->stage == END) {
        deals->all.items[now->deal].fate = now->commits ? DEAL_COMMITTED : DEAL_NOT_COMMITTED;
        *(now->commits ? &tally.committed : &tally.aborted) += 1;
        next = dealer->needs_new_epoch ? INIT : ADD;
        if (dealer->is_last) {
            retire(&dealer->client);
            return;
        }
    }
    enter(dealer, next);
}

static bool take(struct client *client, void *response)
{
    struct dealer *dealer = CONTAINER_OF(client, struct dealer, client);
    enum kafka_error error = error_of(dealer->now.stage, response);
    bool is_fatal = error == KAFKA_PRODUCER_FENCED || error == KAFKA_INVALID_PRODUCER_EPOCH ||
                    error == KAFKA_INVALID_TXN_STATE;

    if (dealer->is_late) {
        tally.late_refusals += is_fatal;
        /* A write may pass for a retry of an old one. The readers would see it if it were stored.
         */
        if (dealer->is_fenced && error == KAFKA_NONE && dealer->now.stage != WRITE_0 &&
            dealer->now.stage != WRITE_1)
            world_fail(client->world, "a fenced producer succeeded in stage %d", dealer->now.stage);
        return false;
    }
    if (error == KAFKA_NONE || error == KAFKA_TOPIC_ALREADY_EXISTS) {
        take_success(dealer, response);
    } else if (is_fatal) {
        dealer->now.id = -1;
        enter(dealer, INIT);
    } else {
        return false;
    }
    client_pause(client, 40);
    return true;
}

static void reset(struct client *client)
{
    if (CONTAINER_OF(client, struct dealer, client)->is_late)
        retire(client);
}

static struct dealer *create(struct world *world, struct stance stance)
{
    struct client *client =
        client_create(world, sizeof(struct dealer),
                      (struct client){NULL, TRANSACTIONS_TOPIC, 0, -1, act, take, reset});

    world->deals->busy_count++;
    CONTAINER_OF(client, struct dealer, client)->now = stance;
    return CONTAINER_OF(client, struct dealer, client);
}

void dealers_start(struct world *world)
{
    for (int number = 0; number < DEALERS; number++)
        create(world, (struct stance){number, MAKE_TOPIC, -1});
}
