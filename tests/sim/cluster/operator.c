/*
 * An admin client. It creates the topic and then, if the plan has an operator, reassigns
 * partitions, elects leaders and deletes records at random.
 */
#include "client.h"
#include "ledger.h"

struct admin {
    struct client client;
    enum api_key asked;
    int64_t deletion;
};

static void ask(struct admin *self, enum api_key key, const void *request)
{
    self->asked = key;
    client_ask(&self->client, key, request);
}

static void create_topic(struct admin *self)
{
    const struct plan *plan = &self->client.world->plan;
    struct create_topics_request request = create_topics_request_defaults();
    struct create_topics_request_topic topic = create_topics_request_topic_defaults();
    struct create_topics_request_config policy = {.name = slice_of_text("cleanup.policy"),
                                                  .value = slice_of_text("compact")};

    topic.name = slice_of_text(TOPIC);
    topic.num_partitions = plan->partition_count;
    topic.replication_factor = (int16_t)plan->replication_factor;
    topic.configs =
        (struct create_topics_request_config_array){.items = &policy, .count = plan->is_compacted};
    request.topics = (struct create_topics_request_topic_array){.items = &topic, .count = 1};
    ask(self, API_CREATE_TOPICS, &request);
}

static void move(struct admin *self)
{
    struct world *world = self->client.world;
    int32_t ids[HOSTS_MAX] = {1, 2, 3, 4};
    size_t count = world->plan.has_durability_written || world->plan.has_corruption
                       ? 3
                       : rng_between(&world->rng, 2, 3);
    struct alter_partition_reassignments_request_partition partition = {
        .partition_index = self->client.partition, .replicas = {ids, count}};
    struct alter_partition_reassignments_request request = {
        .topics = {&(struct alter_partition_reassignments_request_topic){
                       .name = slice_of_text(TOPIC), .partitions = {&partition, 1}},
                   1}};

    for (int i = 1; i < world->plan.host_count; i++) {
        int64_t other = rng_between(&world->rng, 0, i);
        int32_t id = ids[i];

        ids[i] = ids[other];
        ids[other] = id;
    }
    if (rng_one_in(&world->rng, 5))
        partition.replicas = (struct wire_int32_array){0};
    ask(self, API_ALTER_PARTITION_REASSIGNMENTS, &request);
}

/*
 * Chooses an offset that keeps each producer's last batches. Without them, a replica that is copied
 * anew could not recognise a retry.
 */
static int64_t choose_deletion(struct world *world, const struct partition_ledger *ledger)
{
    int64_t offset = MIN(ledger->latest_offset, (int64_t)ledger->entries.count);
    int counts[PRODUCERS] = {0};

    while (offset > 0 && MIN(counts[0], counts[1]) < 24)
        if (ledger->entries.items[--offset].is_acknowledged)
            counts[ledger->entries.items[offset].id.producer]++;
    return rng_between(&world->rng, MIN(ledger->deletion_asked, offset), offset);
}

static void delete_records(struct admin *self)
{
    struct partition_ledger *ledger =
        &self->client.world->ledger->partitions[self->client.partition];
    struct delete_records_request_partition partition = {
        .partition_index = self->client.partition,
        .offset = choose_deletion(self->client.world, ledger)};
    struct delete_records_request request = {
        .topics = {&(struct delete_records_request_topic){.name = slice_of_text(TOPIC),
                                                          .partitions = {&partition, 1}},
                   1},
        .timeout_ms = TIMEOUT_MS};

    self->deletion = partition.offset;
    ledger->deletion_asked = MAX(ledger->deletion_asked, partition.offset);
    ask(self, API_DELETE_RECORDS, &request);
}

static void act(struct client *client)
{
    struct admin *self = CONTAINER_OF(client, struct admin, client);
    struct world *world = client->world;
    int64_t kind = rng_between(&world->rng, 0, 50);

    if (etcd_get(world, TOPICS_PREFIX TOPIC).data == NULL)
        create_topic(self);
    else if (!world->plan.has_operator || world->faults_have_ended)
        client->is_done = true;
    else if (kind > 5)
        client_pause(client, 400);
    else if (kind < 3)
        move(self);
    else if (kind < 5 && !world->plan.is_compacted)
        delete_records(self);
    else
        ask(self, API_ELECT_LEADERS, &(struct elect_leaders_request){0});
}

static bool take(struct client *client, void *response)
{
    struct admin *self = CONTAINER_OF(client, struct admin, client);
    struct partition_ledger *ledger = &client->world->ledger->partitions[client->partition];

    if (self->asked == API_DELETE_RECORDS && ((struct delete_records_response *)response)
                                                     ->topics.items[0]
                                                     .partitions.items[0]
                                                     .error_code == KAFKA_NONE)
        ledger->deletion_done = MAX(ledger->deletion_done, self->deletion);
    client->partition =
        (int32_t)rng_between(&client->world->rng, 0, client->world->plan.partition_count - 1);
    return false;
}

void operator_start(struct world *world)
{
    client_create(world, sizeof(struct admin),
                  (struct client){
                      .topic = TOPIC, .partition = 0, .fixed_node = -1, .act = act, .take = take});
}
