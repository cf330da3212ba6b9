/*
 * Injects one random fault at each call. Faults may overlap freely, except for those that destroy
 * records, which are limited to what the cluster promises to survive.
 */
#include "txn_workload.h"

static int64_t until_ns(struct world *world)
{
    return world->now_ns + rng_scaled(&world->rng, 100 * NS_PER_MS, SECONDS(7));
}

/* Chooses a leader half of the time, since that is where the most can go wrong. */
static int choose_node(struct world *world)
{
    const char *topic = TOPIC;

    if (world->txn_workload != NULL)
        topic = rng_one_in(&world->rng, 2) ? TXN_DATA_TOPIC : TRANSACTIONS_TOPIC;

    /* Only the topic's first partition is considered. */
    const struct partition_state *state = etcd_partition(world, topic, 0);

    if (state != NULL && state->leader != NO_BROKER && rng_one_in(&world->rng, 2))
        return state->leader - 1;
    return (int)rng_between(&world->rng, 0, world->plan.host_count - 1);
}

/* Whether the partition is promised to keep its records if this node loses its copy. */
static bool survives_loss(const struct world *world, const struct partition_state *state, int node)
{
    bool has_copy = false, has_other_loss = false;

    VECTOR_EACH(entry, state) {
        bool is_intact = entry->earned_by.run > world->hosts[entry->id - 1].lost_run;

        if (entry->id != node + 1 && entry->status != REPLICA_OUT) {
            has_copy = has_copy || is_intact;
            has_other_loss = has_other_loss || !is_intact;
        }
    }
    return has_copy &&
           (!has_other_loss || !(world->plan.has_durability_written || world->plan.has_operator)) &&
           state->min_isr >= (world->plan.has_durability_written ? 2 : 1) &&
           (int32_t)state->count - partition_count_move(state, REPLICA_ADDING) > 1;
}

/*
 * Whether every partition survives that. If so, it notes that the node's present run has lost
 * records.
 */
static bool may_lose_records(struct world *world, int node)
{
    struct slice value = etcd_get(world, key_format(MEMBERS_PREFIX "%d", node + 1).text);
    const struct partition_state *offsets = etcd_partition(world, OFFSETS_TOPIC, 0);
    bool may = !world->plan.has_corruption && value.data != NULL && offsets != NULL &&
               survives_loss(world, offsets, node) && txn_workload_all(world, node, survives_loss);
    struct cluster_member member;
    struct arena arena = {0};

    for (int32_t i = 0; may && i < world->plan.partition_count; i++)
        may = etcd_partition(world, TOPIC, i) != NULL &&
              survives_loss(world, etcd_partition(world, TOPIC, i), node);
    if (may && decode_member(value, &arena, &member))
        world->hosts[node].lost_run = member.identity.run;
    arena_free(&arena);
    return may;
}

static void crash(struct world *world, int node, bool loses_power)
{
    struct process *process = world->hosts[node].process;

    if (process != NULL)
        host_crash(process, loses_power && (!world->plan.has_durability_written ||
                                            may_lose_records(world, node)));
}

static void wipe(struct world *world, int node)
{
    if (!may_lose_records(world, node))
        return;
    crash(world, node, false);
    world_note(world, "broker %d's disk is wiped", node + 1);
    media_free(&world->hosts[node].media);
    media_init(&world->hosts[node].media);
    tally.wipes++;
}

static void cut(struct world *world, int from, int to, int64_t end_ns)
{
    world_note(world, "nothing passes from %d to %d until %.3f", from + 1, to + 1,
               (double)end_ns / 1e9);
    if (from != to)
        world->cut_until_ns[from][to] = end_ns;
}

/* Cuts a node off from the other brokers and perhaps from etcd, in one direction or in both. */
static void isolate(struct world *world, int node)
{
    int64_t end_ns = until_ns(world), directions = rng_between(&world->rng, 1, 3);
    bool keeps_etcd = rng_one_in(&world->rng, 2);

    for (int other = 0; other < NODE_COUNT; other++) {
        if (other == CLIENTS || (other == ETCD && keeps_etcd))
            continue;
        if (directions & 1)
            cut(world, node, other, end_ns);
        if (directions & 2)
            cut(world, other, node, end_ns);
    }
}

static void fault_process(struct world *world, struct process *process)
{
    switch (rng_between(&world->rng, 0, 6)) {
    case 0:
        world_note(world, "broker %d is stopping", process->node + 1);
        host_stop(process);
        break;
    case 1:
        process->loses_power = !world->plan.has_durability_written;
        process->machine.calls_until_crash = rng_scaled(&world->rng, 1, 100);
        break;
    case 2:
    case 3:
    case 4:
        health_fault_start(process, rng_between(&world->rng, 0, HEALTH_FAULT_COUNT - 1),
                           until_ns(world) + SECONDS(2));
        break;
    default:
        process->paused_until_ns = until_ns(world);
        world_note(world, "broker %d is paused until %.3f", process->node + 1,
                   (double)process->paused_until_ns / 1e9);
    }
}

static void fault_etcd(struct world *world, int node)
{
    struct etcd_faults *faults = etcd_faults(world);
    int64_t *const ends[] = {&faults->down_until_ns,         &faults->flaky_until_ns,
                             &faults->flaky_until_ns,        &faults->lossy_until_ns,
                             &faults->silent_until_ns[node], NULL};
    size_t chosen = rng_between(&world->rng, 0, COUNT_OF(ends) - 1);

    world_note(world, "etcd has fault %zu", chosen);
    if (ends[chosen] != NULL)
        *ends[chosen] = until_ns(world);
    else
        etcd_expire_all(world);
}

void random_faults_inject(struct world *world)
{
    int node = choose_node(world);
    int64_t kind = rng_between(&world->rng, 0, 114);

    if (world->plan.has_corruption && !world->has_flipped_bit && rng_one_in(&world->rng, 2))
        corruption_flip_bit(world, node);
    if (kind < 15) {
        crash(world, node, rng_one_in(&world->rng, 2));
    } else if (kind < 19) {
        for (int each = 0; each < world->plan.host_count; each++)
            crash(world, each, true);
    } else if (kind < 26) {
        wipe(world, node);
    } else if (kind < 38) {
        cut(world, (int)rng_between(&world->rng, 0, NODE_COUNT - 1), node, until_ns(world));
    } else if (kind < 52) {
        isolate(world, node);
    } else if (kind < 87 && world->hosts[node].process != NULL) {
        fault_process(world, world->hosts[node].process);
    } else if (kind >= 87) {
        fault_etcd(world, node);
    }
}
