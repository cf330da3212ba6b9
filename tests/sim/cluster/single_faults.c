/*
 * Worlds in which one thing happens at a time to a cluster that is whole, so that more can be asked
 * of it than under random faults. Writes must resume while a broker is still sick, and where no
 * broker dies or hangs, not even an acks=1 record may be lost. The ledger checks the latter.
 */
#include "broker/control/internal.h"
#include "ledger.h"
#include "millrace/broker/health.h"
#include "script.h"

enum { EPISODES = 3 };

/* This is ample for any probation to end, and for clients that try the wrong broker by chance. */
static const int64_t PATIENCE_NS = SECONDS(60);

static int choose_place(struct world *world)
{
    if (dice_one_in(&world->dice, 3))
        return (int)dice_between(&world->dice, 0, world->plan.host_count - 1);
    return dice_one_in(&world->dice, 3) ? etcd_controller(world)
                                        : etcd_partition(world, TOPIC, 0)->leader - 1;
}

/* Whether every replica is in sync in its present run, and knows who leads. */
static bool is_whole(const struct world *world, int32_t index)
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

static bool is_well(const struct world *world)
{
    for (int place = 0; place < world->plan.host_count; place++) {
        const struct process *process = world->hosts[place].process;
        const struct cluster_member *self =
            process != NULL && process->is_ready ? control_self(process->broker->control) : NULL;

        if (self == NULL || process->is_stopping || !self->alive || member_is_sick(self) ||
            atomic_load(&process->broker->sure_until_ms) <= world->now_ns / NS_PER_MS)
            return false;
    }
    for (int32_t index = 0; index < world->plan.partition_count; index++)
        if (!is_whole(world, index))
            return false;
    return etcd_controller(world) >= 0;
}

static void await_written(struct world *world, int32_t index, const char *circumstance)
{
    const struct book *book = &world->ledger->books[index];
    int64_t since_ns = world->now_ns;

    if (!WORLD_WAIT_UNTIL(world, book->replicated_ns > since_ns, PATIENCE_NS))
        world_fail(world, "partition %d takes no writes %s", index, circumstance);
}

static bool has_majority_without(const struct partition_state *state, int place)
{
    int32_t others = 0;

    VECTOR_EACH(entry, state)
        others += entry->id != place + 1 && entry->status == REPLICA_IN_SYNC;
    return others >= state->min_isr && 2 * others > (int32_t)state->count;
}

/* Call it as the fault begins. The fault is still there when it returns. */
static void await_failover(struct world *world, int place)
{
    bool has_majority[PARTITIONS_MAX] = {0};

    for (int32_t index = 0; index < world->plan.partition_count; index++)
        has_majority[index] = has_majority_without(etcd_partition(world, TOPIC, index), place);
    world_wait(world, SECONDS(3));
    for (int32_t index = 0; index < world->plan.partition_count; index++) {
        if (!has_majority[index])
            continue;
        if (!WORLD_WAIT_UNTIL(world, etcd_partition(world, TOPIC, index)->leader != place + 1,
                              SECONDS(9)))
            world_fail(world, "broker %d still leads partition %d", place + 1, index);
        await_written(world, index, "beside a healthy majority");
        tally.resumptions++;
    }
}

/* A hung shard, or a disk that cannot be read, may keep acks=1 records from the followers. */
static enum sickness choose_sickness(struct world *world)
{
    return dice_between(&world->dice, 0,
                        world->plan.has_acks_one ? SICKNESS_HUNG_WRITES : SICKNESS_COUNT - 1);
}

static void one_broker_falls_sick(struct world *world)
{
    int place = choose_place(world);

    sickness_cause(world->hosts[place].process, choose_sickness(world), INT64_MAX);
    await_failover(world, place);
    sickness_cure(world->hosts[place].process);
}

/* The brokers notice at different moments, so each may be handed a partition once before it does.
 */
static void every_disk_falls_sick(struct world *world)
{
    enum sickness sickness = dice_one_in(&world->dice, 2) ? SICKNESS_FULL_DISK : SICKNESS_HUNG_DISK;
    int64_t elections = tally.elections;

    for (int place = 0; place < world->plan.host_count; place++)
        sickness_cause(world->hosts[place].process,
                       world->plan.has_acks_one ? SICKNESS_FULL_DISK : sickness, INT64_MAX);
    world_wait(world, SECONDS(20));
    /* The offsets topic has a partition too. */
    if (!world->plan.has_operator &&
        tally.elections - elections > (world->plan.partition_count + 1) * world->plan.host_count)
        world_fail(world, "leadership goes round in circles while every disk is sick");
    for (int place = 0; place < world->plan.host_count; place++)
        sickness_cure(world->hosts[place].process);
}

static bool leads_followers(const struct partition *partition)
{
    return partition != NULL && partition->leader != NULL && !partition->is_deserted &&
           partition_count_status(partition->state, REPLICA_IN_SYNC) > 1;
}

static void one_broker_loses_etcd(struct world *world)
{
    int place = choose_place(world);

    /* If a move begins a new epoch at this moment, the followers stop copying before it can know.
     */
    if (world->plan.has_operator && world->plan.has_acks_one)
        return;
    if (!dice_one_in(&world->dice, 4))
        script_cut(world, ETCD, place);
    script_cut(world, place, ETCD);
    await_failover(world, place);
    for (int32_t index = 0; index < world->plan.partition_count; index++)
        if (!WORLD_WAIT_UNTIL(world, !leads_followers(host_partition(world, place, index)),
                              SECONDS(10)))
            world_fail(world, "broker %d has been replaced, and keeps its clients", place + 1);
    script_heal(world, ETCD, place);
    script_heal(world, place, ETCD);
}

static void etcd_goes_down(struct world *world)
{
    /* A broker that has only just started must be known to the others first. */
    world_wait(world, SECONDS(1));
    etcd_faults(world)->down_until_ns = INT64_MAX;
    world_wait(world, SECONDS(6));
    /* A change that was made just before may have reached only some of the brokers. */
    for (int32_t index = 0; index < world->plan.partition_count; index++)
        if (is_whole(world, index))
            await_written(world, index, "while etcd is down for everyone");
    etcd_faults(world)->down_until_ns = 0;
}

/* The followers hear nothing from it for a while, so it acknowledges records that they lack. */
static void slow_followers_of(struct world *world, int place)
{
    int64_t until_ns = world->now_ns + dice_scaled(&world->dice, 50 * NS_PER_MS, SECONDS(3));

    for (int other = 0; other < world->plan.host_count; other++)
        if (other != place && !dice_one_in(&world->dice, 4))
            world->cut_until_ns[place][other] = until_ns;
    world_wait(world, dice_between(&world->dice, 0, until_ns - world->now_ns));
}

static void stop(struct world *world, int place)
{
    world_note(world, "broker %d is stopping", place + 1);
    host_stop(world->hosts[place].process);
    world->hosts[place].start_ns = INT64_MAX;
}

static void await_exit(struct world *world, int place)
{
    if (!WORLD_WAIT_UNTIL(world, world->hosts[place].process == NULL, PATIENCE_NS))
        world_fail(world, "broker %d does not stop", place + 1);
}

static void one_broker_restarts(struct world *world)
{
    int place = choose_place(world);

    slow_followers_of(world, place);
    stop(world, place);
    await_exit(world, place);
    world->hosts[place].start_ns = world->now_ns + dice_between(&world->dice, 0, SECONDS(3));
}

/* They stop together or one after another, and start in any order. */
static void the_cluster_restarts(struct world *world)
{
    int last = choose_place(world), count = world->plan.host_count;
    bool takes_turns = dice_one_in(&world->dice, 2);

    slow_followers_of(world, last);
    for (int i = 1; i <= count; i++) {
        stop(world, (last + i) % count);
        if (takes_turns)
            await_exit(world, (last + i) % count);
    }
    for (int place = 0; place < count; place++)
        await_exit(world, place);
    for (int place = 0; place < count; place++)
        world->hosts[place].start_ns = world->now_ns + dice_between(&world->dice, 0, SECONDS(8));
}

/* The operator, or the return of preferred leaders, changes leaders meanwhile. */
static void followers_are_slow(struct world *world)
{
    for (int i = 0; i < 4; i++) {
        slow_followers_of(world, (int)dice_between(&world->dice, 0, world->plan.host_count - 1));
        world_wait(world, SECONDS(1));
    }
}

static void play(struct world *world)
{
    static world_script *const episodes[] = {
        one_broker_falls_sick, one_broker_falls_sick, one_broker_falls_sick,
        every_disk_falls_sick, one_broker_loses_etcd, etcd_goes_down,
        one_broker_restarts,   the_cluster_restarts,  followers_are_slow,
    };

    for (int i = 0; i < EPISODES && world->problem[0] == '\0'; i++) {
        /* A leader that has been cut off and then loses etcd has failed twice. */
        memset(world->cut_until_ns, 0, sizeof(world->cut_until_ns));
        world_wait(world, dice_between(&world->dice, SECONDS(2), SECONDS(4)));
        if (WORLD_WAIT_UNTIL(world, is_well(world), PATIENCE_NS))
            episodes[dice_between(&world->dice, 0, COUNT_OF(episodes) - 1)](world);
        else
            world_fail(world, "the cluster does not become whole between two episodes");
    }
}

uint64_t episodes_run(uint64_t seed, char problem[512])
{
    struct dice dice = {~seed};
    struct plan plan = {
        .host_count = dice_one_in(&dice, 4) ? 4 : 3, .factor = 3, .has_episodes = true};

    plan.partition_count = (int)dice_between(&dice, 1, PARTITIONS_MAX);
    plan.has_operator = dice_one_in(&dice, 3);
    plan.has_acks_one = !dice_one_in(&dice, 3);
    return world_run_script(seed, plan, play, problem);
}
