/* Faults that leave a broker alive but unable to do its job. Each lasts until it is cured. */
#include "world.h"

static struct thread *helper_thread(const struct process *process, int shard, int helper)
{
    return thread_of_loop(process->loops[shard].helpers[helper]);
}

/* A simulated call cannot block halfway, so the helper is stopped as if it were inside one. */
static void block_helpers(struct process *process, bool is_blocked)
{
    thread_of_loop(process->options.store_loops[STORE_COPY])->blocked_until_ns =
        is_blocked ? INT64_MAX : 0;
    for (int shard = 0; shard < process->config.shard_count; shard++) {
        for (int helper = 0; helper < HELPER_COUNT; helper++) {
            struct thread *thread = helper_thread(process, shard, helper);

            thread->blocked_until_ns = is_blocked ? INT64_MAX : 0;
            thread->disk.call_steps += (thread->disk.call_steps % 2 == 1) != is_blocked;
        }
    }
}

void sickness_cause(struct process *process, enum sickness sickness, int64_t until_ns)
{
    static const char *const descriptions[SICKNESS_COUNT] = {
        [SICKNESS_FULL_DISK] = "a full disk",
        [SICKNESS_HUNG_WRITES] = "a disk that hangs on writes",
        [SICKNESS_HUNG_DISK] = "a disk that hangs on every call",
        [SICKNESS_HUNG_HELPERS] = "a disk that hangs on its helpers' calls",
        [SICKNESS_STUCK_SHARD] = "a stuck shard",
    };
    struct machine *machine = &process->machine;
    int64_t shard = dice_between(machine->dice, 0, process->config.shard_count - 1);

    world_note(process->world, "broker %d has %s", process->place + 1, descriptions[sickness]);
    process->sick_until_ns = until_ns;
    process->has_hung =
        process->has_hung || (sickness != SICKNESS_FULL_DISK && sickness != SICKNESS_STUCK_SHARD);
    if (sickness == SICKNESS_FULL_DISK)
        machine->faults.capacity_bytes = 0;
    if (sickness == SICKNESS_HUNG_WRITES || sickness == SICKNESS_HUNG_DISK)
        machine->faults.is_hung = true;
    if (sickness == SICKNESS_HUNG_HELPERS || sickness == SICKNESS_HUNG_DISK)
        block_helpers(process, true);
    if (sickness == SICKNESS_STUCK_SHARD)
        thread_of_loop(process->loops[shard].shard)->blocked_until_ns = INT64_MAX;
    tally.sicknesses[sickness]++;
}

void sickness_cure(struct process *process)
{
    if (process->sick_until_ns == 0)
        return;
    world_note(process->world, "broker %d is well again", process->place + 1);
    process->sick_until_ns = process->next_turn_ns = 0;
    process->machine.faults.capacity_bytes = DISK_CAPACITY_BYTES;
    process->machine.faults.is_hung = false;
    block_helpers(process, false);
    for (int shard = 0; shard < process->config.shard_count; shard++)
        thread_of_loop(process->loops[shard].shard)->blocked_until_ns = 0;
}
