/* Looks inside every broker after each turn of a shard, so that a fault is caught where it is made.
 */
#include "broker/internal.h"
#include "world.h"

/* One partition's history. */
struct chronicle {
    int64_t committed_offset; /* the highest high watermark that any leader has had */
    int32_t committed_epoch;  /* the first in which one had it */
    struct reign {
        int32_t epoch;
        int place;
        int64_t run;
    } reigns[HOSTS_MAX]; /* each broker's latest */
};

struct watchdog {
    struct chronicle chronicles[PARTITIONS_MAX];
};

struct partition *host_replica(const struct world *world, int place, const char *topic,
                               int32_t index)
{
    const struct process *process = world->hosts[place].process;

    if (process == NULL || process->broker == NULL || process->machine.crashed)
        return NULL;
    for (int shard = 0; shard < process->config.shard_count; shard++)
        for (struct partition *each = process->broker->node.shards[shard]->partitions; each != NULL;
             each = each->hh.next)
            if (each->id.partition == index && slice_equal(each->topic, slice_of_text(topic)))
                return each;
    return NULL;
}

static void check_leader(struct world *world, int place, const struct partition *partition)
{
    struct chronicle *chronicle = &world->watchdog->chronicles[partition->id.partition];
    struct reign reign = {partition->leader_epoch, place, partition->shard->node->identity.run};

    for (const struct reign *other = chronicle->reigns; other < chronicle->reigns + HOSTS_MAX;
         other++)
        if (other->run != 0 && other->epoch == reign.epoch &&
            (other->place != place || other->run != reign.run))
            world_fail(world, "epoch %d of partition %d has had two leading processes", reign.epoch,
                       partition->id.partition);
    chronicle->reigns[place] = reign;
    if (reign.epoch > chronicle->committed_epoch &&
        log_offsets(partition->log).end < chronicle->committed_offset)
        world_fail(world,
                   "broker %d leads partition %d with records up to %" PRId64 ", of %" PRId64
                   " committed",
                   place + 1, partition->id.partition, log_offsets(partition->log).end,
                   chronicle->committed_offset);
    if (partition->high_watermark > chronicle->committed_offset) {
        chronicle->committed_offset = partition->high_watermark;
        chronicle->committed_epoch = reign.epoch;
    }
}

/* Whoever the store would let lead has every committed record, durably. */
static void check_claim(struct world *world, const struct replica_entry *entry,
                        const struct partition *partition)
{
    int64_t committed = world->watchdog->chronicles[partition->id.partition].committed_offset;

    if (entry != NULL && entry->status != REPLICA_OUT && !entry->disowned &&
        entry->earned_by.run == partition->shard->node->identity.run &&
        log_offsets(partition->log).durable < committed)
        world_fail(world,
                   "broker %d is %s for partition %d with records up to %" PRId64 ", of %" PRId64
                   " committed",
                   entry->id, entry->status == REPLICA_IN_SYNC ? "in sync" : "eligible",
                   partition->id.partition, log_offsets(partition->log).durable, committed);
}

/* If the broker led again, other records could pass the offset that such a produce waits for. */
static void check_appends(struct world *world, int place, const struct partition *partition)
{
    if (partition->leader == NULL &&
        !(TAILQ_EMPTY(&partition->awaiting_commit) && TAILQ_EMPTY(&partition->awaiting_followers)))
        world_fail(world, "a produce waits on broker %d, which no longer leads partition %d",
                   place + 1, partition->id.partition);
}

static void check_no_false_alarm(struct world *world, const struct process *process)
{
    if (process != NULL && process->broker != NULL && !process->has_hung &&
        broker_has_hung_disk(process->broker))
        world_fail(world, "broker %d takes a sound disk for hung", process->place + 1);
}

void watchdog_check(struct world *world)
{
    for (int place = 0; place < world->plan.host_count; place++)
        check_no_false_alarm(world, world->hosts[place].process);
    for (int32_t index = 0; index < world->plan.partition_count; index++) {
        const struct partition *partitions[HOSTS_MAX] = {0};
        bool any_is_behind = false;

        for (int place = 0; place < world->plan.host_count; place++)
            if ((partitions[place] = host_partition(world, place, index)) != NULL &&
                partitions[place]->leader != NULL)
                check_leader(world, place, partitions[place]);
        for (int place = 0; place < world->plan.host_count; place++)
            if (partitions[place] != NULL)
                check_appends(world, place, partitions[place]);
        for (int place = 0; place < world->plan.host_count; place++)
            any_is_behind =
                any_is_behind || (partitions[place] != NULL &&
                                  log_offsets(partitions[place]->log).durable <
                                      world->watchdog->chronicles[index].committed_offset);

        const struct partition_state *state =
            any_is_behind ? etcd_partition(world, TOPIC, index) : NULL;

        for (int place = 0; state != NULL && place < world->plan.host_count; place++)
            if (partitions[place] != NULL)
                check_claim(world, partition_entry(state, place + 1), partitions[place]);
    }
}

static bool is_handover(const struct process *writer, const struct partition_state *old,
                        const struct partition_state *state)
{
    const struct replica_entry *successor = partition_successor(old);

    return old->leader == writer->place + 1 && successor != NULL && successor->id == state->leader;
}

void watchdog_check_write(struct process *writer, const struct partition_state *old,
                          const struct partition_state *state)
{
    struct world *world = writer->world;
    bool elects = state->leader != NO_BROKER && state->leader != old->leader;

    tally.elections += elects;
    tally.handovers += is_handover(writer, old, state);
    tally.longest_log_elections += elects && old->wants_reports;
    world->has_elected_by_reports = world->has_elected_by_reports || state->wants_reports;
    tally.moves += partition_is_moving(old) && !partition_is_moving(state);
    if (state->leader_epoch < old->leader_epoch + (state->leader != old->leader))
        world_fail(world, "the leader has changed in epoch %d", old->leader_epoch);
    if (elects && !world->plan.has_operator && etcd_controller(world) != writer->place &&
        !is_handover(writer, old, state))
        world_fail(world, "broker %d has chosen a leader, and is not the controller",
                   writer->place + 1);
    VECTOR_EACH(entry, state)
        if (partition_entry(old, entry->id) != NULL &&
            partition_entry(old, entry->id)->move == REPLICA_ADDING &&
            entry->move == REPLICA_STAYING && entry->status != REPLICA_IN_SYNC)
            world_fail(world, "a move has ended before broker %d caught up", entry->id);
}

void watchdog_init(struct world *world)
{
    world->watchdog = NEW(struct watchdog);
}

void watchdog_free(struct world *world)
{
    free(world->watchdog);
}
