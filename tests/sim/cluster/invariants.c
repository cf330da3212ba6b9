/*
 * Checks replication's invariants inside every broker, after each turn of a shard and at each write
 * to a partition's state in the store. So a bug is caught when it happens, not at the audit.
 */
#include "broker/partition/internal.h"
#include "world.h"

/* One partition's history. */
struct partition_history {
    int64_t committed_offset; /* the highest high watermark that any leader has had */
    int32_t committed_epoch;  /* the first epoch in which a leader had it */
    struct leadership {
        int32_t epoch;
        int node;
        int64_t run;
    } leaderships[HOSTS_MAX]; /* the last time that each broker led */
};

struct invariants {
    struct partition_history histories[PARTITIONS_MAX];
};

struct partition *host_replica(const struct world *world, int node, const char *topic,
                               int32_t index)
{
    const struct process *process = world->hosts[node].process;

    if (process == NULL || process->broker == NULL || process->machine.crashed)
        return NULL;
    for (int shard = 0; shard < process->config.shard_count; shard++)
        for (struct partition *each = partitions_first(process->broker->node.shards[shard]);
             each != NULL; each = partitions_next(each))
            if (each->id.partition == index && slice_equal(each->topic, slice_of_text(topic)))
                return each;
    return NULL;
}

static void check_leader(struct world *world, int node, const struct partition *partition)
{
    struct partition_history *history = &world->invariants->histories[partition->id.partition];
    struct leadership leadership = {partition->leader_epoch, node,
                                    partition->shard->node->identity.run};

    for (const struct leadership *other = history->leaderships;
         other < history->leaderships + HOSTS_MAX; other++)
        if (other->run != 0 && other->epoch == leadership.epoch &&
            (other->node != node || other->run != leadership.run))
            world_fail(world, "epoch %d of partition %d has had two leading processes",
                       leadership.epoch, partition->id.partition);
    history->leaderships[node] = leadership;
    if (leadership.epoch > history->committed_epoch &&
        log_offsets(partition->log).end < history->committed_offset)
        world_fail(world,
                   "broker %d leads partition %d with records up to %" PRId64 ", of %" PRId64
                   " committed",
                   node + 1, partition->id.partition, log_offsets(partition->log).end,
                   history->committed_offset);
    if (partition->high_watermark > history->committed_offset) {
        history->committed_offset = partition->high_watermark;
        history->committed_epoch = leadership.epoch;
    }
}

/* Every replica that the store would allow to lead must have all committed records on disk. */
static void check_eligible(struct world *world, const struct replica_entry *entry,
                           const struct partition *partition)
{
    int64_t committed = world->invariants->histories[partition->id.partition].committed_offset;

    if (entry != NULL && entry->status != REPLICA_OUT && !entry->disowned &&
        entry->earned_by.run == partition->shard->node->identity.run &&
        log_offsets(partition->log).durable < committed)
        world_fail(world,
                   "broker %d is %s for partition %d with records up to %" PRId64 ", of %" PRId64
                   " committed",
                   entry->id, entry->status == REPLICA_IN_SYNC ? "in sync" : "eligible",
                   partition->id.partition, log_offsets(partition->log).durable, committed);
}

/*
 * No produce may keep waiting on a former leader. If the broker led again, other records could pass
 * the offset that it waits for, and it would be acknowledged wrongly.
 */
static void check_appends(struct world *world, int node, const struct partition *partition)
{
    if (partition->leader == NULL && appends_are_waiting(partition))
        world_fail(world, "a produce waits on broker %d, which no longer leads partition %d",
                   node + 1, partition->id.partition);
}

static void check_no_false_alarm(struct world *world, const struct process *process)
{
    if (process != NULL && process->broker != NULL && !process->has_hung &&
        broker_has_hung_disk(process->broker))
        world_fail(world, "broker %d takes a sound disk for hung", process->node + 1);
}

void invariants_check(struct world *world)
{
    for (int node = 0; node < world->plan.host_count; node++)
        check_no_false_alarm(world, world->hosts[node].process);
    for (int32_t index = 0; index < world->plan.partition_count; index++) {
        const struct partition *partitions[HOSTS_MAX] = {0};
        bool any_is_behind = false;

        for (int node = 0; node < world->plan.host_count; node++)
            if ((partitions[node] = host_partition(world, node, index)) != NULL &&
                partitions[node]->leader != NULL)
                check_leader(world, node, partitions[node]);
        for (int node = 0; node < world->plan.host_count; node++)
            if (partitions[node] != NULL)
                check_appends(world, node, partitions[node]);
        for (int node = 0; node < world->plan.host_count; node++)
            any_is_behind =
                any_is_behind || (partitions[node] != NULL &&
                                  log_offsets(partitions[node]->log).durable <
                                      world->invariants->histories[index].committed_offset);

        const struct partition_state *state =
            any_is_behind ? etcd_partition(world, TOPIC, index) : NULL;

        for (int node = 0; state != NULL && node < world->plan.host_count; node++)
            if (partitions[node] != NULL)
                check_eligible(world, partition_entry(state, node + 1), partitions[node]);
    }
}

static bool is_handover(const struct process *writer, const struct partition_state *old,
                        const struct partition_state *state)
{
    const struct replica_entry *successor = partition_successor(old);

    return old->leader == writer->node + 1 && successor != NULL && successor->id == state->leader;
}

void invariants_check_write(struct process *writer, const struct partition_state *old,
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
    if (elects && !world->plan.has_operator && etcd_controller(world) != writer->node &&
        !is_handover(writer, old, state))
        world_fail(world, "broker %d has chosen a leader, and is not the controller",
                   writer->node + 1);
    VECTOR_EACH(entry, state)
        if (partition_entry(old, entry->id) != NULL &&
            partition_entry(old, entry->id)->move == REPLICA_ADDING &&
            entry->move == REPLICA_STAYING && entry->status != REPLICA_IN_SYNC)
            world_fail(world, "a move has ended before broker %d caught up", entry->id);
}

void invariants_init(struct world *world)
{
    world->invariants = NEW(struct invariants);
}

void invariants_free(struct world *world)
{
    free(world->invariants);
}
