/*
 * Three clients: a consumer that uses a fetch session, one that checks that the latest offset never
 * falls, and one that commits offsets.
 */
#include "client.h"
#include "ledger.h"

struct consumer {
    struct client client;
    int64_t offset;
    int64_t told_offset; /* the fetch offset that the broker's session holds */
    struct fetch_request request;
};

static void consume(struct client *client)
{
    struct consumer *consumer = CONTAINER_OF(client, struct consumer, client);

    consumer->offset =
        MAX(consumer->offset, client->world->ledger->partitions[client->partition].deletion_asked);
    client_ask_fetch(client, consumer->offset != consumer->told_offset ? consumer->offset : -1,
                     &consumer->request);
    consumer->told_offset = consumer->offset;
}

static void check_no_gap(void *argument, int64_t offset)
{
    struct consumer *consumer = argument;

    if (offset != consumer->offset && !consumer->client.world->plan.is_compacted)
        world_fail(consumer->client.world, "a consumer at offset %" PRId64 " was given %" PRId64,
                   consumer->offset, offset);
    consumer->offset = offset + 1;
}

static bool take_records(struct client *client, void *argument)
{
    struct consumer *consumer = CONTAINER_OF(client, struct consumer, client);
    const struct fetch_response *response = argument;
    struct world *world = client->world;

    if (response->error_code != KAFKA_NONE || response->session_id == 0)
        world_fail(world, "a fetch session failed: %s", kafka_error_name(response->error_code));
    VECTOR_EACH(topic, &response->responses) {
        const struct fetch_response_partition *result = topic->partitions.items;

        if (result->error_code != KAFKA_NONE)
            return false;

        int64_t end = ledger_read(world, client->partition, consumer->offset, result->records.bytes,
                                  check_no_gap, consumer);

        if (result->records.bytes.size > 0 && end > result->high_watermark)
            world_fail(world, "a consumer was given records above the high watermark");
        consumer->offset = MAX(consumer->offset, end);
    }
    consumer->request.session_id = response->session_id;
    consumer->request.session_epoch++;
    client->is_done =
        world->faults_have_ended &&
        consumer->offset >= (int64_t)world->ledger->partitions[client->partition].entries.count;
    client_pause(client, 200);
    return true;
}

static void end_session(struct client *client)
{
    struct consumer *consumer = CONTAINER_OF(client, struct consumer, client);

    consumer->told_offset = -1;
    consumer->request = fetch_request_defaults();
    consumer->request.max_wait_ms = 500;
    consumer->request.min_bytes = 1;
    consumer->request.session_epoch = 0;
}

static void ask_latest(struct client *client)
{
    struct list_offsets_request request = list_offsets_request_defaults();
    struct list_offsets_request_partition partition = {
        .partition_index = client->partition, .current_leader_epoch = -1, .timestamp = -1};

    request.replica_id = -1;
    request.topics = (struct list_offsets_request_topic_array){
        .items = &(struct list_offsets_request_topic){.name = slice_of_text(TOPIC),
                                                      .partitions = {&partition, 1}},
        .count = 1};
    client_ask(client, API_LIST_OFFSETS, &request);
}

/* A deposed leader may answer too. As a real client would, this ignores an older leader epoch. */
static bool take_latest(struct client *client, void *response)
{
    const struct list_offsets_response_partition *result =
        ((struct list_offsets_response *)response)->topics.items[0].partitions.items;
    struct partition_ledger *ledger = &client->world->ledger->partitions[client->partition];

    if (result->error_code != KAFKA_NONE || result->leader_epoch < ledger->latest_epoch)
        return false;
    if (result->offset < ledger->latest_offset)
        world_fail(client->world,
                   "the latest offset of partition %d has fallen from %" PRId64 " to %" PRId64,
                   client->partition, ledger->latest_offset, result->offset);
    ledger->latest_offset = result->offset;
    ledger->latest_epoch = result->leader_epoch;
    client->is_done = client->world->faults_have_ended;
    client_pause(client, 300);
    return true;
}

void readers_start(struct world *world, int32_t partition)
{
    end_session(client_create(world, sizeof(struct consumer),
                              (struct client){.topic = TOPIC,
                                              .partition = partition,
                                              .fixed_node = -1,
                                              .act = consume,
                                              .take = take_records,
                                              .reset = end_session}));
    client_create(world, sizeof(struct client),
                  (struct client){.topic = TOPIC,
                                  .partition = partition,
                                  .fixed_node = -1,
                                  .act = ask_latest,
                                  .take = take_latest});
}

/* Each commit is for a group of its own, so that a late repeat of one cannot undo another. */
static void commit(struct client *client)
{
    int32_t number = client->world->ledger->groups;
    struct offset_commit_request request = offset_commit_request_defaults();
    struct offset_commit_request_partition partition = offset_commit_request_partition_defaults();

    partition.committed_offset = number;
    request.group_id = arena_format(&client->arena, "g%d", number);
    request.topics = (struct offset_commit_request_topic_array){
        .items = &(struct offset_commit_request_topic){.name = slice_of_text(TOPIC),
                                                       .partitions = {&partition, 1}},
        .count = 1};
    client_ask(client, API_OFFSET_COMMIT, &request);
}

static bool take_commit(struct client *client, void *response)
{
    if (((struct offset_commit_response *)response)
            ->topics.items[0]
            .partitions.items[0]
            .error_code != KAFKA_NONE)
        return false;
    client->world->ledger->groups++;
    client->is_done = client->world->faults_have_ended;
    client_pause(client, 2000);
    return true;
}

void committer_start(struct world *world)
{
    client_create(world, sizeof(struct client),
                  (struct client){.topic = OFFSETS_TOPIC,
                                  .partition = 0,
                                  .fixed_node = -1,
                                  .act = commit,
                                  .take = take_commit});
}
