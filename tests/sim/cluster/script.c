/* The steps that scripts share. Like the rest of the world, they run on the test's one thread. */
#include "script.h"

#include "client.h"
#include "millrace/broker/partition.h"

/* A client that asks for one reassignment, until that is accepted. */
struct mover {
    struct client client;
    struct node_list nodes;
};

bool script_leads(const struct world *world, int node, const char *topic, int32_t index)
{
    const struct partition_state *state = etcd_partition(world, topic, index);
    const struct partition *replica = host_replica(world, node, topic, index);

    return state != NULL && state->leader == node + 1 && replica != NULL &&
           replica->leader != NULL && replica->leader_epoch == state->leader_epoch;
}

bool script_is_in_sync(const struct world *world, int node, const char *topic, int32_t index)
{
    const struct replica_entry *entry =
        partition_entry(etcd_partition(world, topic, index), node + 1);

    return entry != NULL && entry->status == REPLICA_IN_SYNC;
}

static void ask_to_move(struct client *client)
{
    const struct node_list *nodes = &CONTAINER_OF(client, struct mover, client)->nodes;
    int32_t ids[HOSTS_MAX];
    struct alter_partition_reassignments_request_partition partition = {
        .partition_index = client->partition, .replicas = {ids, nodes->count}};
    struct alter_partition_reassignments_request_topic topic = {
        .name = slice_of_text(client->topic), .partitions = {&partition, 1}};

    for (size_t i = 0; i < nodes->count; i++)
        ids[i] = nodes->items[i] + 1;
    client_ask(client, API_ALTER_PARTITION_REASSIGNMENTS,
               &(struct alter_partition_reassignments_request){.topics = {&topic, 1}});
}

static bool take_answer(struct client *client, void *argument)
{
    const struct alter_partition_reassignments_response *response = argument;

    client->is_done = response->error_code == KAFKA_NONE &&
                      response->responses.items[0].partitions.items[0].error_code == KAFKA_NONE;
    return client->is_done;
}

void script_move(struct world *world, const char *topic, int32_t index, struct node_list nodes)
{
    struct client *client = client_create(world, sizeof(struct mover),
                                          (struct client){.topic = topic,
                                                          .partition = index,
                                                          .fixed_node = etcd_controller(world),
                                                          .act = ask_to_move,
                                                          .take = take_answer});

    CONTAINER_OF(client, struct mover, client)->nodes = nodes;
}

static bool is_assigned(const struct world *world, const char *topic, int32_t index,
                        struct node_list nodes)
{
    const struct partition_state *state = etcd_partition(world, topic, index);

    if (state->count != nodes.count || partition_is_moving(state))
        return false;
    for (size_t i = 0; i < nodes.count; i++)
        if (state->items[i].id != nodes.items[i] + 1 || state->items[i].status != REPLICA_IN_SYNC)
            return false;
    return script_leads(world, nodes.items[0], topic, index);
}

bool script_assign(struct world *world, const char *topic, int32_t index, struct node_list nodes)
{
    /* A move keeps a leader that stays, so the chosen leader is first made the only replica. */
    struct node_list steps[] = {NODES_OF(nodes.items[0]), nodes};

    AWAIT(world, etcd_partition(world, topic, index) != NULL);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        if (!is_assigned(world, topic, index, steps[i]))
            script_move(world, topic, index, steps[i]);
        AWAIT(world, is_assigned(world, topic, index, steps[i]));
    }
    return true;
}

void script_cut(struct world *world, int from, int to)
{
    world_note(world, "nothing passes from %d to %d", from + 1, to + 1);
    world->cut_until_ns[from][to] = INT64_MAX;
}

void script_cut_clients(struct world *world)
{
    for (int node = 0; node < world->plan.host_count; node++)
        script_cut(world, CLIENTS, node);
}

void script_kill(struct world *world, int node)
{
    host_crash(world->hosts[node].process, false);
    world->hosts[node].start_ns = INT64_MAX;
}

void script_heal(struct world *world, int from, int to)
{
    world_note(world, "the way from %d to %d is open again", from + 1, to + 1);
    world->cut_until_ns[from][to] = 0;
}

void script_restart(struct world *world, int node)
{
    world->hosts[node].start_ns = world->now_ns;
}
