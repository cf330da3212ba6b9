/* Chooses faults. Only those that destroy records are limited, to what the broker promises to
 * survive. */
#include "txn_workload.h"

static int64_t until_ns(struct world *world)
{
    return world->now_ns + dice_scaled(&world->dice, 100 * NS_PER_MS, SECONDS(7));
}

/* Half of the time a leader, since that is where most can go wrong. */
static int choose_place(struct world *world)
{
    const char *topic = world->deals == NULL           ? TOPIC
                        : dice_one_in(&world->dice, 2) ? DEALS_TOPIC
                                                       : TRANSACTIONS_TOPIC;
    const struct partition_state *state = etcd_partition(world, topic, 0);

    if (state != NULL && state->leader != NO_BROKER && dice_one_in(&world->dice, 2))
        return state->leader - 1;
    return (int)dice_between(&world->dice, 0, world->plan.host_count - 1);
}

static bool survives_loss(const struct world *world, const struct partition_state *state, int place)
{
    bool has_copy = false, has_other_loss = false;

    VECTOR_EACH(entry, state) {
        bool is_whole = entry->earned_by.run > world->hosts[entry->id - 1].lost_run;

        if (entry->id != place + 1 && entry->status != REPLICA_OUT) {
            has_copy = has_copy || is_whole;
            has_other_loss = has_other_loss || !is_whole;
        }
    }
    return has_copy && (!has_other_loss || !(world->plan.is_written || world->plan.has_operator)) &&
           state->min_isr >= (world->plan.is_written ? 2 : 1) &&
           (int32_t)state->count - partition_count_move(state, REPLICA_ADDING) > 1;
}

static bool may_lose_records(struct world *world, int place)
{
    struct slice value = etcd_get(world, key_format(MEMBERS_PREFIX "%d", place + 1).text);
    const struct partition_state *offsets = etcd_partition(world, OFFSETS_TOPIC, 0);
    bool may = !world->plan.has_rot && value.data != NULL && offsets != NULL &&
               survives_loss(world, offsets, place) && deals_all(world, place, survives_loss);
    struct cluster_member member;
    struct arena arena = {0};

    for (int32_t i = 0; may && i < world->plan.partition_count; i++)
        may = etcd_partition(world, TOPIC, i) != NULL &&
              survives_loss(world, etcd_partition(world, TOPIC, i), place);
    if (may && decode_member(value, &arena, &member))
        world->hosts[place].lost_run = member.identity.run;
    arena_free(&arena);
    return may;
}

static void crash(struct world *world, int place, bool loses_power)
{
    struct process *process = world->hosts[place].process;

    if (process != NULL)
        host_crash(process,
                   loses_power && (!world->plan.is_written || may_lose_records(world, place)));
}

static void wipe(struct world *world, int place)
{
    if (!may_lose_records(world, place))
        return;
    crash(world, place, false);
    world_note(world, "broker %d's disk is wiped", place + 1);
    media_free(&world->hosts[place].media);
    media_init(&world->hosts[place].media);
    tally.wipes++;
}

static void cut(struct world *world, int from, int to, int64_t end_ns)
{
    world_note(world, "nothing passes from %d to %d until %.3f", from + 1, to + 1,
               (double)end_ns / 1e9);
    if (from != to)
        world->cut_until_ns[from][to] = end_ns;
}

/* From everything, or from the other brokers alone; in either direction or in both. */
static void isolate(struct world *world, int place)
{
    int64_t end_ns = until_ns(world), directions = dice_between(&world->dice, 1, 3);
    bool keeps_etcd = dice_one_in(&world->dice, 2);

    for (int other = 0; other < PLACES; other++) {
        if (other == CLIENTS || (other == ETCD && keeps_etcd))
            continue;
        if (directions & 1)
            cut(world, place, other, end_ns);
        if (directions & 2)
            cut(world, other, place, end_ns);
    }
}

static void trouble_process(struct world *world, struct process *process)
{
    switch (dice_between(&world->dice, 0, 6)) {
    case 0:
        world_note(world, "broker %d is stopping", process->place + 1);
        host_stop(process);
        break;
    case 1:
        process->loses_power = !world->plan.is_written;
        process->machine.calls_until_crash = dice_scaled(&world->dice, 1, 100);
        break;
    case 2:
    case 3:
    case 4:
        sickness_cause(process, dice_between(&world->dice, 0, SICKNESS_COUNT - 1),
                       until_ns(world) + SECONDS(2));
        break;
    default:
        process->paused_until_ns = until_ns(world);
        world_note(world, "broker %d is paused until %.3f", process->place + 1,
                   (double)process->paused_until_ns / 1e9);
    }
}

static void trouble_etcd(struct world *world, int place)
{
    struct etcd_faults *faults = etcd_faults(world);
    int64_t *const ends[] = {&faults->down_until_ns,          &faults->flaky_until_ns,
                             &faults->flaky_until_ns,         &faults->lossy_until_ns,
                             &faults->silent_until_ns[place], NULL};
    size_t chosen = dice_between(&world->dice, 0, COUNT_OF(ends) - 1);

    world_note(world, "etcd has fault %zu", chosen);
    if (ends[chosen] != NULL)
        *ends[chosen] = until_ns(world);
    else
        etcd_expire_all(world);
}

void trouble_make(struct world *world)
{
    int place = choose_place(world);
    int64_t kind = dice_between(&world->dice, 0, 114);

    if (world->plan.has_rot && !world->has_rotted && dice_one_in(&world->dice, 2))
        rot_flip_bit(world, place);
    if (kind < 15) {
        crash(world, place, dice_one_in(&world->dice, 2));
    } else if (kind < 19) {
        for (int each = 0; each < world->plan.host_count; each++)
            crash(world, each, true);
    } else if (kind < 26) {
        wipe(world, place);
    } else if (kind < 38) {
        cut(world, (int)dice_between(&world->dice, 0, PLACES - 1), place, until_ns(world));
    } else if (kind < 52) {
        isolate(world, place);
    } else if (kind < 87 && world->hosts[place].process != NULL) {
        trouble_process(world, world->hosts[place].process);
    } else if (kind >= 87) {
        trouble_etcd(world, place);
    }
}
