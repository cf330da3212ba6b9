/*
 * Runs one seed: builds the world, gives turns to its processes in a random order on one clock,
 * injects the faults, audits the result, and frees everything.
 */
#include "client.h"
#include "ledger.h"
#include "millrace/base/logger.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

struct tally tally;
bool is_verbose;
static char abort_message[64];

uint64_t number_from(const char *variable, uint64_t otherwise)
{
    return getenv(variable) != NULL ? strtoull(getenv(variable), NULL, 10) : otherwise;
}

static void print_abort_message(int signal_number)
{
    (void)signal_number;
    (void)!write(STDERR_FILENO, abort_message, strlen(abort_message));
}

void worlds_init(void)
{
    is_verbose = getenv("MILLRACE_SEED") != NULL;
    logger_set_level(is_verbose ? LOGGER_INFO : LOGGER_SILENT);
    signal(SIGABRT, print_abort_message);
}

void world_fail(struct world *world, const char *format, ...)
{
    va_list arguments;

    if (world->problem[0] != '\0')
        return;
    va_start(arguments, format);
    vsnprintf(world->problem, sizeof(world->problem), format, arguments);
    va_end(arguments);
    world_note(world, "FAILED: %s", world->problem);
}

void world_note(const struct world *world, const char *format, ...)
{
    va_list arguments;

    if (!is_verbose)
        return;
    va_start(arguments, format);
    fprintf(stderr, "%9.3f ", (double)world->now_ns / 1e9);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

struct process *world_add_process(struct world *world, int node, struct media media)
{
    struct process *process = NEW(struct process);

    machine_init(&process->machine, &world->rng, media,
                 (struct faults){.short_write_chances = 20, .capacity_bytes = DISK_CAPACITY_BYTES},
                 world->now_ns);
    process->world = world;
    process->node = node;
    VECTOR_PUSH(&world->processes, process);
    return process;
}

struct loop *process_add_loop(struct process *process, int64_t slowness_ns)
{
    struct loop *loop = machine_add_loop(&process->machine, slowness_ns);

    loop_io(loop)->network = network_create(thread_of_loop(loop));
    loop_io(loop)->disk->start = health_fault_start_operation;
    return loop;
}

void process_schedule(struct thread *thread, int64_t due_ns, void (*run)(void *), void *argument)
{
    VECTOR_PUSH(&thread->machine->events,
                (struct scheduled_event){
                    .thread = thread, .due_ns = due_ns, .run = run, .argument = argument});
    process_of(thread)->next_turn_ns = MIN(process_of(thread)->next_turn_ns, due_ns);
}

static void give_turn(struct world *world, size_t number)
{
    struct process *process = world->processes.items[number];

    process->machine.now_ns = world->now_ns;

    const struct thread *thread = machine_take_turn(&process->machine);

    world->trace = (world->trace ^ world->rng.state ^ (uint64_t)world->now_ns) * 0x100000001b3;
    if (process != world->clients && !host_after_turn(process)) {
        world->processes.items[number] = world->processes.items[--world->processes.count];
        return;
    }
    process->next_turn_ns = machine_next_turn_ns(&process->machine);
    for (int i = 0; thread != NULL && !process->is_dead && i < SHARDS_MAX; i++)
        if (thread->loop == process->loops[i].shard)
            invariants_check(world);
}

void world_step(struct world *world, int64_t limit_ns)
{
    size_t count = world->processes.count, first = rng_between(&world->rng, 0, (int64_t)count - 1);

    limit_ns = MIN(limit_ns, etcd_tick(world));
    for (size_t i = 0; i < count; i++) {
        struct process *process = world->processes.items[(first + i) % count];

        if (process->health_fault_until_ns <= world->now_ns)
            health_fault_end(process);
        else
            limit_ns = MIN(limit_ns, process->health_fault_until_ns);

        int64_t due_ns = MAX(process->next_turn_ns, process->paused_until_ns);

        if (due_ns <= world->now_ns) {
            give_turn(world, (first + i) % count);
            return;
        }
        limit_ns = MIN(limit_ns, due_ns);
    }
    for (int node = 0; node < world->plan.host_count; node++) {
        const struct host *host = &world->hosts[node];

        if (host->process == NULL && host->start_ns <= world->now_ns) {
            host_start(world, node);
            return;
        }
        limit_ns = MIN(limit_ns, host->process == NULL ? host->start_ns : INT64_MAX);
    }
    world->now_ns = MAX(world->now_ns, limit_ns);
}

void world_wait(struct world *world, int64_t duration_ns)
{
    for (int64_t end_ns = world->now_ns + duration_ns; world->now_ns < end_ns;)
        world_step(world, end_ns);
}

static struct plan choose_plan(struct rng *rng)
{
    struct plan plan = {.host_count = rng_one_in(rng, 4) ? 4 : 3, .replication_factor = 3};

    plan.partition_count = (int)rng_between(rng, 1, PARTITIONS_MAX);
    plan.has_durability_written = rng_one_in(rng, 5);
    plan.is_compacted = rng_one_in(rng, 4);
    plan.has_operator = rng_one_in(rng, 3);
    plan.has_corruption = rng_one_in(rng, 6) && !plan.has_durability_written;
    if (!plan.has_durability_written && !plan.has_corruption && rng_one_in(rng, 3))
        plan.replication_factor = rng_one_in(rng, 2) ? 2 : -1;
    plan.faults_end_ns = rng_between(rng, SECONDS(8), SECONDS(25));
    return plan;
}

/* Every broker must be able to stop cleanly, whatever state the faults have left it in. */
static void end(struct world *world)
{
    int64_t limit_ns = world->now_ns + SECONDS(120);

    clients_stop(world);
    for (int node = 0; node < world->plan.host_count; node++) {
        world->hosts[node].start_ns = INT64_MAX;
        if (world->hosts[node].process != NULL)
            host_stop(world->hosts[node].process);
    }
    while (world->processes.count > 1 || world->peer_count > 0 ||
           world->clients->machine.events.count > 0) {
        if (world->now_ns >= limit_ns) {
            fprintf(stderr, "seed %" PRIu64 ": a broker does not stop. %s\n", world->seed,
                    world->problem);
            abort();
        }
        world_wait(world, NS_PER_MS * 50);
    }

    struct media media = machine_finish(&world->clients->machine);

    media_free(&media);
    free(world->clients);
    clients_free(world);
    hosts_free(world);
    network_free(world);
    etcd_free(world);
    ledger_free(world);
    invariants_free(world);
    VECTOR_FREE(&world->processes);
}

static void inject_random_faults(struct world *world)
{
    while (world->now_ns < world->plan.faults_end_ns && world->problem[0] == '\0') {
        world_wait(world, rng_scaled(&world->rng, 20 * NS_PER_MS, SECONDS(4)));
        random_faults_inject(world);
    }
}

static uint64_t run(struct world *world, char problem[512])
{
    struct media media;

    snprintf(abort_message, sizeof(abort_message), "MILLRACE_SEED=%" PRIu64 " aborted\n",
             world->seed);
    world_note(world, "%d hosts, %d partitions, factor %d%s%s%s%s", world->plan.host_count,
               world->plan.partition_count, world->plan.replication_factor,
               world->plan.has_durability_written ? ", written" : "",
               world->plan.is_compacted ? ", compacted" : "",
               world->plan.has_operator ? ", an operator" : "",
               world->plan.has_corruption ? ", corruption" : "");
    network_init(world);
    etcd_init(world);
    ledger_start(world);
    invariants_init(world);
    hosts_init(world);
    media_init(&media);
    world->clients = world_add_process(world, CLIENTS, media);
    world->clients->main = process_add_loop(world->clients, NS_PER_MS / 10);
    clients_start(world);
    if (world->script != NULL)
        world->script(world);
    else
        inject_random_faults(world);
    audit_run(world);
    end(world);
    memcpy(problem, world->problem, sizeof(world->problem));
    return world->trace;
}

uint64_t world_run(uint64_t seed, char problem[512])
{
    struct world world = {.seed = seed, .rng = {seed}};

    world.plan = choose_plan(&world.rng);
    world.plan.has_transactions = seed >= FIRST_SEED_WITH_TRANSACTIONS;
    return run(&world, problem);
}

uint64_t world_run_script(uint64_t seed, struct plan plan, world_script *script, char problem[512])
{
    return run(&(struct world){.seed = seed, .rng = {seed}, .plan = plan, .script = script},
               problem);
}
