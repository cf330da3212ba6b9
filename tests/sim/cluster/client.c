/*
 * Clients use the broker's own peer connections and codec, always with each API's latest version.
 */
#include "client.h"

#include "ledger.h"
#include "millrace/base/bytes.h"
#include "txn_workload.h"

static void fail(struct client *client)
{
    peer_close(client->peer);
    client->peer = NULL;
    if (client->reset != NULL)
        client->reset(client);
    client_pause(client, 400);
}

static void on_failed(void *client, const char *reason)
{
    (void)reason;
    fail(client);
}

/* A request's correlation id is its API's key. */
static void on_received(void *owner, struct slice frame)
{
    struct client *client = owner;
    const struct kafka_api *api = kafka_api_find(load_i32(frame.data));
    struct wire_reader reader = wire_reader_of(frame, &client->arena, MIB);
    void *response = arena_allocate(&client->arena, api->response.size_bytes);
    int32_t correlation_id;

    CHECK(response_decode(&reader, api, api->max_version, &correlation_id, response));
    if (client->take(client, response))
        peer_next(client->peer);
    else
        fail(client);
    arena_free(&client->arena);
}

static int choose_node(const struct client *client)
{
    struct world *world = client->world;
    const struct partition_state *state = etcd_partition(world, client->topic, client->partition);

    if (client->fixed_node >= 0)
        return client->fixed_node;
    if (state != NULL && state->leader != NO_BROKER && !rng_one_in(&world->rng, 5))
        return state->leader - 1;
    return (int)rng_between(&world->rng, 0, world->plan.host_count - 1);
}

void client_ask(struct client *client, enum api_key key, const void *request)
{
    static const struct client_config no_security;
    static const struct client_credentials plain = {.config = &no_security};
    struct world *world = client->world;
    struct wire_writer writer = {0};
    byte_vector frame = {0};

    if (client->peer == NULL)
        client->node = choose_node(client);
    if (client->peer == NULL)
        client->peer = peer_open(&(struct peer_options){.loop = world->clients->main,
                                                        .resolver = world->clients->main,
                                                        .credentials = &plain,
                                                        .host = "127.0.0.1",
                                                        .port = FIRST_PORT + client->node,
                                                        .max_frame_bytes = 64 * MIB,
                                                        .open_count = &world->peer_count,
                                                        .owner = client,
                                                        .received = on_received,
                                                        .failed = on_failed});
    CHECK(request_encode(&writer,
                         &(struct request_header){.api_key = (int16_t)key,
                                                  .api_version = kafka_api_find(key)->max_version,
                                                  .correlation_id = key},
                         request));
    wire_writer_flatten(&writer, &frame);
    peer_send(client->peer, packed(&frame), TIMEOUT_MS + 500);
    VECTOR_FREE(&frame);
    wire_writer_free(&writer);
}

void client_ask_fetch(struct client *client, int64_t offset, struct fetch_request *request)
{
    struct fetch_request_partition partition = fetch_request_partition_defaults();
    struct fetch_request_topic topic = {.topic = slice_of_text(client->topic),
                                        .partitions = {&partition, 1}};

    partition.partition = client->partition;
    partition.fetch_offset = offset;
    partition.partition_max_bytes = (int32_t)rng_scaled(&client->world->rng, 10 * KIB, MIB);
    request->topics = (struct fetch_request_topic_array){.items = &topic, .count = offset >= 0};
    client_ask(client, API_FETCH, request);
    request->topics = (struct fetch_request_topic_array){0};
}

void client_pause(struct client *client, int64_t most_ms)
{
    timer_start(client->world->clients->main, &client->timer,
                rng_scaled(&client->world->rng, 1 + most_ms / 50, most_ms));
}

static void on_timer(struct timer *timer)
{
    struct client *client = CONTAINER_OF(timer, struct client, timer);

    if (!client->is_done)
        client->act(client);
    arena_free(&client->arena);
}

struct client *client_create(struct world *world, size_t size, struct client client)
{
    struct client *made = memory_zeroed(1, size);

    *made = client;
    made->world = world;
    made->timer.fire = on_timer;
    VECTOR_PUSH(&world->all_clients, made);
    client_pause(made, 100);
    world->clients->next_turn_ns = 0;
    return made;
}

void clients_start(struct world *world)
{
    operator_start(world);
    committer_start(world);
    if (world->plan.has_transactions)
        txn_workload_start(world);
    for (int32_t partition = 0; partition < world->plan.partition_count; partition++) {
        readers_start(world, partition);
        for (int32_t number = 0; number < PRODUCERS; number++)
            producer_start(world, partition, number);
    }
}

bool clients_are_done(const struct world *world)
{
    VECTOR_EACH(client, &world->all_clients)
        if (!(*client)->is_done)
            return false;
    return true;
}

void clients_stop(struct world *world)
{
    VECTOR_EACH(client, &world->all_clients) {
        peer_close((*client)->peer);
        (*client)->peer = NULL;
        timer_stop(world->clients->main, &(*client)->timer);
    }
    world->clients->next_turn_ns = 0;
}

void clients_free(struct world *world)
{
    txn_workload_free(world);
    VECTOR_EACH(client, &world->all_clients)
        free(*client);
    VECTOR_FREE(&world->all_clients);
}
