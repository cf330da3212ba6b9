/* Faults that leave a broker alive but unable to do its job. Each lasts until it is cured. */
#include "world.h"

static struct thread *helper_thread(const struct process *process, int shard, int helper)
{
    return thread_of_loop(process->loops[shard].helpers[helper]);
}

/*
 * A simulated disk call cannot block halfway. So the helper is given no turns, and its call_steps
 * is made odd, as if it were inside a call.
 */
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

void health_fault_start(struct process *process, enum health_fault fault, int64_t until_ns)
{
    static const char *const descriptions[HEALTH_FAULT_COUNT] = {
        [FAULT_FULL_DISK] = "a full disk",
        [FAULT_HUNG_WRITES] = "a disk that hangs on writes",
        [FAULT_HUNG_DISK] = "a disk that hangs on every call",
        [FAULT_HUNG_HELPERS] = "a disk that hangs on its helpers' calls",
        [FAULT_STUCK_SHARD] = "a stuck shard",
    };
    struct machine *machine = &process->machine;
    int64_t shard = rng_between(machine->rng, 0, process->config.shard_count - 1);

    world_note(process->world, "broker %d has %s", process->node + 1, descriptions[fault]);
    process->health_fault_until_ns = until_ns;
    process->has_hung =
        process->has_hung || (fault != FAULT_FULL_DISK && fault != FAULT_STUCK_SHARD);
    if (fault == FAULT_FULL_DISK)
        machine->faults.capacity_bytes = 0;
    if (fault == FAULT_HUNG_WRITES || fault == FAULT_HUNG_DISK)
        machine->faults.is_hung = true;
    if (fault == FAULT_HUNG_HELPERS || fault == FAULT_HUNG_DISK)
        block_helpers(process, true);
    if (fault == FAULT_STUCK_SHARD)
        thread_of_loop(process->loops[shard].shard)->blocked_until_ns = INT64_MAX;
    tally.health_faults[fault]++;
}

void health_fault_end(struct process *process)
{
    if (process->health_fault_until_ns == 0)
        return;
    world_note(process->world, "broker %d is well again", process->node + 1);
    process->health_fault_until_ns = process->next_turn_ns = 0;
    process->machine.faults.capacity_bytes = DISK_CAPACITY_BYTES;
    process->machine.faults.is_hung = false;
    block_helpers(process, false);
    for (int shard = 0; shard < process->config.shard_count; shard++)
        thread_of_loop(process->loops[shard].shard)->blocked_until_ns = 0;
}

static bool is_in_folder(const struct media *media, int node, const char *path)
{
    const char *name;
    int parent, folder = media_find(media, path, &parent, &name);

    if (folder < 0)
        return false;
    VECTOR_EACH(each, &media->nodes.items[folder]->names)
        if (each->node == node)
            return true;
    return false;
}

void health_fault_start_operation(struct disk *disk, struct disk_operation *operation)
{
    struct process *process = process_of(CONTAINER_OF(disk, struct thread, disk));
    struct machine *machine = &process->machine;

    simulated_disk.start(disk, operation);

    struct disk_request *request = &VECTOR_LAST(&machine->disk_requests);

    if (process->flush_ns > 0 && (operation->action == DISK_ACTION_FLUSH || operation->is_durable))
        request->due_ns = machine->now_ns + process->flush_ns;
    if (process->slow_folder != NULL &&
        is_in_folder(&machine->media, request->node, process->slow_folder))
        request->due_ns = machine->now_ns + SLOW_FOLDER_NS;
}
