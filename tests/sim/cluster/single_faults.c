/*
 * Seeds in which one fault at a time hits a healthy cluster. More is promised there than under
 * overlapping faults. Writes must resume while the fault lasts, and unless a broker dies or hangs,
 * not even an acks=1 record may be lost. The ledger checks the latter.
 */
#include "broker/control/internal.h"
#include "ledger.h"
#include "millrace/broker/health.h"
#include "script.h"

enum { FAULTS_PER_SEED = 3 };

/* This is ample for any probation to end, and for clients that try the wrong broker by chance. */
static const int64_t WAIT_LIMIT_NS = SECONDS(60);

static int choose_node(struct world *world)
{
    if (rng_one_in(&world->rng, 3))
        return (int)rng_between(&world->rng, 0, world->plan.host_count - 1);
    return rng_one_in(&world->rng, 3) ? etcd_controller(world)
                                      : etcd_partition(world, TOPIC, 0)->leader - 1;
}

/* Whether every replica is in sync in its present run, and knows who leads. */
static bool is_fully_in_sync(const struct world *world, int32_t index)
{
    const struct partition_state *state = etcd_partition(world, TOPIC, index);

    if (state == NULL || state->leader == NO_BROKER)
        return false;
    VECTOR_EACH(entry, state) {
        const struct partition *replica = host_partition(world, entry->id - 1, index);

        if (entry->status != REPLICA_IN_SYNC || replica == NULL ||
            replica->leader_epoch != state->leader_epoch ||
            entry->earned_by.run != replica->shard->node->identity.run)
            return false;
    }
    return true;
}

static bool is_healthy(const struct world *world)
{
    for (int node = 0; node < world->plan.host_count; node++) {
        const struct process *process = world->hosts[node].process;
        const struct cluster_member *self =
            process != NULL && process->is_ready ? control_self(process->broker->control) : NULL;

        if (self == NULL || process->is_stopping || !self->alive || member_is_sick(self) ||
            atomic_load(&process->broker->leader_acks_until_ms) <= world->now_ns / NS_PER_MS)
            return false;
    }
    for (int32_t index = 0; index < world->plan.partition_count; index++)
        if (!is_fully_in_sync(world, index))
            return false;
    return etcd_controller(world) >= 0;
}

static void await_written(struct world *world, int32_t index, const char *circumstance)
{
    const struct partition_ledger *ledger = &world->ledger->partitions[index];
    int64_t since_ns = world->now_ns;

    if (!WORLD_WAIT_UNTIL(world, ledger->replicated_ns > since_ns, WAIT_LIMIT_NS))
        world_fail(world, "partition %d takes no writes %s", index, circumstance);
}

static bool has_majority_without(const struct partition_state *state, int node)
{
    int32_t others = 0;

    VECTOR_EACH(entry, state)
        others += entry->id != node + 1 && entry->status == REPLICA_IN_SYNC;
    return others >= state->min_isr && 2 * others > (int32_t)state->count;
}

/* Call it as the fault begins. The fault is still there when it returns. */
static void await_failover(struct world *world, int node)
{
    bool has_majority[PARTITIONS_MAX] = {0};

    for (int32_t index = 0; index < world->plan.partition_count; index++)
        has_majority[index] = has_majority_without(etcd_partition(world, TOPIC, index), node);
    world_wait(world, SECONDS(3));
    for (int32_t index = 0; index < world->plan.partition_count; index++) {
        if (!has_majority[index])
            continue;
        if (!WORLD_WAIT_UNTIL(world, etcd_partition(world, TOPIC, index)->leader != node + 1,
                              SECONDS(9)))
            world_fail(world, "broker %d still leads partition %d", node + 1, index);
        await_written(world, index, "beside a healthy majority");
        tally.resumptions++;
    }
}

/* A hung shard, or a disk that cannot be read, may keep acks=1 records from the followers. */
static enum health_fault choose_health_fault(struct world *world)
{
    return rng_between(&world->rng, 0,
                       world->plan.has_acks_one ? FAULT_HUNG_WRITES : HEALTH_FAULT_COUNT - 1);
}

static void one_broker_falls_sick(struct world *world)
{
    int node = choose_node(world);

    health_fault_start(world->hosts[node].process, choose_health_fault(world), INT64_MAX);
    await_failover(world, node);
    health_fault_end(world->hosts[node].process);
}

/*
 * The brokers notice at different moments, so each may be given a partition once before it does.
 * More elections than that are a failure.
 */
static void every_disk_falls_sick(struct world *world)
{
    enum health_fault fault = rng_one_in(&world->rng, 2) ? FAULT_FULL_DISK : FAULT_HUNG_DISK;
    int64_t elections = tally.elections;

    for (int node = 0; node < world->plan.host_count; node++)
        health_fault_start(world->hosts[node].process,
                           world->plan.has_acks_one ? FAULT_FULL_DISK : fault, INT64_MAX);
    world_wait(world, SECONDS(20));
    /* The offsets topic has a partition too. */
    if (!world->plan.has_operator &&
        tally.elections - elections > (world->plan.partition_count + 1) * world->plan.host_count)
        world_fail(world, "leadership goes round in circles while every disk is sick");
    for (int node = 0; node < world->plan.host_count; node++)
        health_fault_end(world->hosts[node].process);
}

static bool leads_followers(const struct partition *partition)
{
    return partition != NULL && partition->leader != NULL && !partition->is_isolated &&
           partition_count_status(partition->state, REPLICA_IN_SYNC) > 1;
}

static void one_broker_loses_etcd(struct world *world)
{
    int node = choose_node(world);

    /*
     * Skip this fault: if a reassignment began a new epoch just now, the followers would stop
     * fetching before the leader could learn of it, and acks=1 records would be lost.
     */
    if (world->plan.has_operator && world->plan.has_acks_one)
        return;
    if (!rng_one_in(&world->rng, 4))
        script_cut(world, ETCD, node);
    script_cut(world, node, ETCD);
    await_failover(world, node);
    for (int32_t index = 0; index < world->plan.partition_count; index++)
        if (!WORLD_WAIT_UNTIL(world, !leads_followers(host_partition(world, node, index)),
                              SECONDS(10)))
            world_fail(world, "broker %d has been replaced, and keeps its clients", node + 1);
    script_heal(world, ETCD, node);
    script_heal(world, node, ETCD);
}

static void etcd_goes_down(struct world *world)
{
    /* A broker that has only just started must be known to the others first. */
    world_wait(world, SECONDS(1));
    etcd_faults(world)->down_until_ns = INT64_MAX;
    world_wait(world, SECONDS(6));
    /* A change that was made just before may have reached only some of the brokers. */
    for (int32_t index = 0; index < world->plan.partition_count; index++)
        if (is_fully_in_sync(world, index))
            await_written(world, index, "while etcd is down for everyone");
    etcd_faults(world)->down_until_ns = 0;
}

/* The followers hear nothing from it for a while, so it acknowledges records that they lack. */
static void slow_followers_of(struct world *world, int node)
{
    int64_t until_ns = world->now_ns + rng_scaled(&world->rng, 50 * NS_PER_MS, SECONDS(3));

    for (int other = 0; other < world->plan.host_count; other++)
        if (other != node && !rng_one_in(&world->rng, 4))
            world->cut_until_ns[node][other] = until_ns;
    world_wait(world, rng_between(&world->rng, 0, until_ns - world->now_ns));
}

static void stop(struct world *world, int node)
{
    world_note(world, "broker %d is stopping", node + 1);
    host_stop(world->hosts[node].process);
    world->hosts[node].start_ns = INT64_MAX;
}

static void await_exit(struct world *world, int node)
{
    if (!WORLD_WAIT_UNTIL(world, world->hosts[node].process == NULL, WAIT_LIMIT_NS))
        world_fail(world, "broker %d does not stop", node + 1);
}

static void one_broker_restarts(struct world *world)
{
    int node = choose_node(world);

    slow_followers_of(world, node);
    stop(world, node);
    await_exit(world, node);
    world->hosts[node].start_ns = world->now_ns + rng_between(&world->rng, 0, SECONDS(3));
}

/* They stop together or one after another, and start in any order. */
static void the_cluster_restarts(struct world *world)
{
    int last = choose_node(world), count = world->plan.host_count;
    bool takes_turns = rng_one_in(&world->rng, 2);

    slow_followers_of(world, last);
    for (int i = 1; i <= count; i++) {
        stop(world, (last + i) % count);
        if (takes_turns)
            await_exit(world, (last + i) % count);
    }
    for (int node = 0; node < count; node++)
        await_exit(world, node);
    for (int node = 0; node < count; node++)
        world->hosts[node].start_ns = world->now_ns + rng_between(&world->rng, 0, SECONDS(8));
}

/* Meanwhile leaders change, through the operator or the election of preferred leaders. */
static void followers_are_slow(struct world *world)
{
    for (int i = 0; i < 4; i++) {
        slow_followers_of(world, (int)rng_between(&world->rng, 0, world->plan.host_count - 1));
        world_wait(world, SECONDS(1));
    }
}

static void inject_faults(struct world *world)
{
    static world_script *const faults[] = {
        one_broker_falls_sick, one_broker_falls_sick, one_broker_falls_sick,
        every_disk_falls_sick, one_broker_loses_etcd, etcd_goes_down,
        one_broker_restarts,   the_cluster_restarts,  followers_are_slow,
    };

    for (int i = 0; i < FAULTS_PER_SEED && world->problem[0] == '\0'; i++) {
        /* Heal the last fault's cuts first, or the next fault would be a second one at once. */
        memset(world->cut_until_ns, 0, sizeof(world->cut_until_ns));
        world_wait(world, rng_between(&world->rng, SECONDS(2), SECONDS(4)));
        if (WORLD_WAIT_UNTIL(world, is_healthy(world), WAIT_LIMIT_NS))
            faults[rng_between(&world->rng, 0, COUNT_OF(faults) - 1)](world);
        else
            world_fail(world, "the cluster does not become whole between two faults");
    }
}

uint64_t single_faults_run(uint64_t seed, char problem[512])
{
    struct rng rng = {~seed};
    struct plan plan = {.host_count = rng_one_in(&rng, 4) ? 4 : 3,
                        .replication_factor = 3,
                        .has_single_faults = true};

    plan.partition_count = (int)rng_between(&rng, 1, PARTITIONS_MAX);
    plan.has_operator = rng_one_in(&rng, 3);
    plan.has_acks_one = !rng_one_in(&rng, 3);
    return world_run_script(seed, plan, inject_faults, problem);
}
