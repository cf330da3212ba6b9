/* Nothing in a response is trusted: each partition number is checked before it indexes anything. */
#include "millrace/client/topic.h"

static bool answers_one_topic(size_t count, struct error *error)
{
    return count == 1 || error_set(error, "the broker answered for %zu topics, not one", count);
}

static void forget_leaders(struct client_topic *topic)
{
    VECTOR_EACH(leader, &topic->leaders)
        VECTOR_FREE(&leader->partitions);
    topic->leaders.count = 0;
    topic->partitions.count = 0;
}

void client_topic_free(struct client_topic *topic)
{
    forget_leaders(topic);
    VECTOR_FREE(&topic->brokers);
    VECTOR_FREE(&topic->leaders);
    VECTOR_FREE(&topic->partitions);
}

bool client_leader_find_slot(const struct client_leader *leader, int32_t partition, size_t *slot,
                             struct error *error)
{
    const int32_t *partitions = leader->partitions.items;
    size_t count = leader->partitions.count;

    /* A broker that leads every partition needs no search. */
    *slot = (size_t)partition;
    if (*slot >= count || partitions[*slot] != partition)
        *slot = FIRST_WHERE(i, count, partitions[i] >= partition);
    return (*slot < count && partitions[*slot] == partition) ||
           error_set(error, "it answered for partition %d, which it was not asked", partition);
}

bool client_topic_fetch_metadata(struct client_topic *topic, struct metadata_response *response,
                                 struct error *error)
{
    struct metadata_request_topic named = {.name = topic->name};
    struct metadata_request request = {.topics = {&named, 1}, .allow_auto_topic_creation = false};
    size_t server_count = topic->bootstrap_count + topic->brokers.count;

    CHECK(server_count > 0);
    /* The first round leaves the suspect out, and the second asks only the suspect. */
    for (size_t tried = 0; tried < 2 * server_count; tried++, topic->server_index++) {
        size_t i = topic->server_index % server_count;
        const struct remote *server = i < topic->bootstrap_count
                                          ? &topic->bootstrap_servers[i]
                                          : &topic->brokers.items[i - topic->bootstrap_count];
        bool is_suspect =
            memcmp(&server->address.v6, &topic->suspect.v6, sizeof(topic->suspect)) == 0;

        if (is_suspect != (tried >= server_count))
            continue;
        topic->bootstrap = *server;
        if (sync_client_request(topic->client, &topic->bootstrap, API_METADATA, &request, response,
                                error))
            return answers_one_topic(response->topics.count, error);
        if (is_suspect)
            break;
    }
    return false;
}

void client_topic_remember_brokers(struct client_topic *topic,
                                   const struct metadata_response *metadata)
{
    struct remote remote;
    struct error ignored;

    topic->server_index %= topic->bootstrap_count + topic->brokers.count;
    topic->brokers.count = 0;
    VECTOR_EACH(broker, &metadata->brokers)
        if (sync_client_resolve(topic->client, broker->host, broker->port, &remote, &ignored))
            VECTOR_PUSH(&topic->brokers, remote);
}

static bool resolve_broker(struct client_topic *topic, const struct metadata_response *metadata,
                           int32_t node_id, struct remote *remote, struct error *error)
{
    VECTOR_EACH(broker, &metadata->brokers) {
        if (broker->node_id != node_id)
            continue;

        return sync_client_resolve(topic->client, broker->host, broker->port, remote, error) ||
               error_wrap(error, "the address that broker %d advertises", node_id);
    }
    /* The broker is down, or the id is -1. An election may change either, so a retry may help. */
    return sync_client_check_code(topic->client, KAFKA_LEADER_NOT_AVAILABLE, (struct slice){0},
                                  error);
}

bool client_topic_find_controller(struct client_topic *topic,
                                  const struct metadata_response *metadata, struct error *error)
{
    return resolve_broker(topic, metadata, metadata->controller_id, &topic->controller, error) ||
           error_wrap(error, "cannot find the controller");
}

static bool add_partition(struct client_topic *topic, const struct metadata_response *metadata,
                          const struct metadata_response_partition *found, struct error *error)
{
    int32_t index = found->partition_index;
    size_t leader = 0;

    if ((size_t)index >= topic->partitions.count ||
        topic->partitions.items[index].leader != SIZE_MAX)
        return error_set(error, "the broker's list of partitions is malformed");
    while (leader < topic->leaders.count &&
           topic->leaders.items[leader].node_id != found->leader_id)
        leader++;
    if (leader == topic->leaders.count) {
        VECTOR_PUSH(&topic->leaders, (struct client_leader){.node_id = found->leader_id});
        if (!resolve_broker(topic, metadata, found->leader_id, &VECTOR_LAST(&topic->leaders).remote,
                            error))
            return error_wrap(error, "partition %d", index);
    }
    topic->partitions.items[index] =
        (struct client_partition){.leader = leader,
                                  .replica_count = found->replica_nodes.count,
                                  .in_sync_count = found->isr_nodes.count};
    return true;
}

bool client_topic_find_leaders(struct client_topic *topic, struct error *error)
{
    struct metadata_response metadata;

    if (!client_topic_fetch_metadata(topic, &metadata, error))
        return false;

    const struct metadata_response_topic *found = metadata.topics.items;

    if (!sync_client_check_code(topic->client, found->error_code, (struct slice){0}, error))
        return false;
    if (found->partitions.count == 0)
        return sync_client_check_code(topic->client, KAFKA_LEADER_NOT_AVAILABLE, (struct slice){0},
                                      error);
    forget_leaders(topic);
    /* SIZE_MAX marks a partition that has not been seen yet, so that a repeated one is noticed. */
    for (size_t i = 0; i < found->partitions.count; i++)
        VECTOR_PUSH(&topic->partitions, (struct client_partition){.leader = SIZE_MAX});
    VECTOR_EACH(partition, &found->partitions)
        if (!add_partition(topic, &metadata, partition, error))
            return false;
    for (size_t i = 0; i < topic->partitions.count; i++) {
        struct client_leader *leader = &topic->leaders.items[topic->partitions.items[i].leader];

        VECTOR_PUSH(&leader->partitions, (int32_t)i);
    }
    return true;
}

struct list_offsets_request client_topic_offsets_request(const struct client_topic *topic,
                                                         const struct client_leader *leader,
                                                         int64_t which, struct arena *arena)
{
    struct list_offsets_request request = {
        .replica_id = -1, .topics = list_offsets_request_topic_array_create(arena, 1)};
    struct list_offsets_request_topic *named = request.topics.items;

    named->name = topic->name;
    named->partitions =
        list_offsets_request_partition_array_create(arena, leader->partitions.count);
    for (size_t slot = 0; slot < leader->partitions.count; slot++) {
        named->partitions.items[slot].partition_index = leader->partitions.items[slot];
        named->partitions.items[slot].timestamp = which;
    }
    return request;
}

static bool list_leader_offsets(struct client_topic *topic, const struct client_leader *leader,
                                int64_t which, int64_t *offsets, struct error *error)
{
    struct sync_client *client = topic->client;
    struct list_offsets_request request =
        client_topic_offsets_request(topic, leader, which, &client->arena);
    struct list_offsets_response response;
    size_t slot;

    if (!sync_client_request(client, &leader->remote, API_LIST_OFFSETS, &request, &response,
                             error) ||
        !answers_one_topic(response.topics.count, error))
        return false;
    VECTOR_EACH(answer, &response.topics.items->partitions) {
        if (!client_leader_find_slot(leader, answer->partition_index, &slot, error) ||
            !sync_client_check_code(client, answer->error_code, (struct slice){0}, error))
            return error_wrap(error, "cannot list partition %d's offsets", answer->partition_index);
        offsets[answer->partition_index] = answer->offset;
    }
    return true;
}

const int64_t *client_topic_list_offsets(struct client_topic *topic, int64_t which,
                                         struct error *error)
{
    int64_t *offsets = ARENA_NEW(&topic->client->arena, int64_t, topic->partitions.count);

    VECTOR_EACH(leader, &topic->leaders)
        if (!list_leader_offsets(topic, leader, which, offsets, error))
            return NULL;
    for (size_t i = 0; i < topic->partitions.count; i++)
        offsets[i] = clamp(offsets[i], 0, INT64_MAX / 2);
    return offsets;
}

bool client_topic_create(struct client_topic *topic, int32_t partitions, int16_t replication_factor,
                         struct create_topics_request_config_array configs, bool *existed,
                         struct error *error)
{
    struct create_topics_request_topic wanted = create_topics_request_topic_defaults();
    struct create_topics_request request = {
        .topics = {&wanted, 1}, .timeout_ms = (int32_t)topic->client->context.timeout_ms};
    struct create_topics_response response;

    wanted.name = topic->name;
    wanted.num_partitions = partitions;
    wanted.replication_factor = replication_factor;
    wanted.configs = configs;
    if (!sync_client_request(topic->client, &topic->controller, API_CREATE_TOPICS, &request,
                             &response, error) ||
        !answers_one_topic(response.topics.count, error))
        return false;

    const struct create_topics_response_topic *answer = response.topics.items;

    *existed = answer->error_code == KAFKA_TOPIC_ALREADY_EXISTS;
    return *existed ||
           sync_client_check_code(topic->client, answer->error_code, answer->error_message, error);
}

bool client_topic_delete(struct client_topic *topic, struct error *error)
{
    struct delete_topics_request_topic named = {.name = topic->name};
    struct delete_topics_request request = {.topics = {&named, 1},
                                            .topic_names = {&topic->name, 1},
                                            .timeout_ms =
                                                (int32_t)topic->client->context.timeout_ms};
    struct delete_topics_response response;

    if (!sync_client_request(topic->client, &topic->controller, API_DELETE_TOPICS, &request,
                             &response, error) ||
        !answers_one_topic(response.responses.count, error))
        return false;

    const struct delete_topics_response_topic *answer = response.responses.items;

    return answer->error_code == KAFKA_UNKNOWN_TOPIC_OR_PARTITION ||
           sync_client_check_code(topic->client, answer->error_code, answer->error_message, error);
}
