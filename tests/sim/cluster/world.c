#include "client.h"
#include "ledger.h"
#include "millrace/base/logger.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

struct tally tally;
bool is_verbose;
static char last_words[64];

uint64_t number_from(const char *variable, uint64_t otherwise)
{
    return getenv(variable) != NULL ? strtoull(getenv(variable), NULL, 10) : otherwise;
}

static void name_seed(int signal_number)
{
    (void)signal_number;
    (void)!write(STDERR_FILENO, last_words, strlen(last_words));
}

void worlds_init(void)
{
    is_verbose = getenv("MILLRACE_SEED") != NULL;
    logger_set_level(is_verbose ? LOGGER_INFO : LOGGER_SILENT);
    signal(SIGABRT, name_seed);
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

struct process *world_add_process(struct world *world, int place, struct media media)
{
    struct process *process = NEW(struct process);

    machine_init(&process->machine, &world->dice, media,
                 (struct faults){.short_write_chances = 20, .capacity_bytes = DISK_CAPACITY_BYTES},
                 world->now_ns);
    process->world = world;
    process->place = place;
    VECTOR_PUSH(&world->processes, process);
    return process;
}

struct loop *process_add_loop(struct process *process, int64_t slowness_ns)
{
    struct loop *loop = machine_add_loop(&process->machine, slowness_ns);

    loop_io(loop)->network = network_create(thread_of_loop(loop));
    return loop;
}

void process_schedule(struct thread *thread, int64_t due_ns, void (*run)(void *), void *argument)
{
    VECTOR_PUSH(&thread->machine->happenings, (struct happening){thread, due_ns, run, argument});
    process_of(thread)->next_turn_ns = MIN(process_of(thread)->next_turn_ns, due_ns);
}

static void give_turn(struct world *world, size_t number)
{
    struct process *process = world->processes.items[number];

    process->machine.now_ns = world->now_ns;

    const struct thread *thread = machine_take_turn(&process->machine);

    world->trace = (world->trace ^ world->dice.state ^ (uint64_t)world->now_ns) * 0x100000001b3;
    if (process != world->clients && !host_tend(process)) {
        world->processes.items[number] = world->processes.items[--world->processes.count];
        return;
    }
    process->next_turn_ns = machine_next_turn_ns(&process->machine);
    for (int i = 0; thread != NULL && !process->is_dead && i < SHARDS_MAX; i++)
        if (thread->loop == process->loops[i].shard)
            watchdog_check(world);
}

void world_step(struct world *world, int64_t limit_ns)
{
    size_t count = world->processes.count,
           first = dice_between(&world->dice, 0, (int64_t)count - 1);

    limit_ns = MIN(limit_ns, etcd_tick(world));
    for (size_t i = 0; i < count; i++) {
        struct process *process = world->processes.items[(first + i) % count];

        if (process->sick_until_ns <= world->now_ns)
            sickness_cure(process);
        else
            limit_ns = MIN(limit_ns, process->sick_until_ns);

        int64_t due_ns = MAX(process->next_turn_ns, process->paused_until_ns);

        if (due_ns <= world->now_ns) {
            give_turn(world, (first + i) % count);
            return;
        }
        limit_ns = MIN(limit_ns, due_ns);
    }
    for (int place = 0; place < world->plan.host_count; place++) {
        const struct host *host = &world->hosts[place];

        if (host->process == NULL && host->start_ns <= world->now_ns) {
            host_start(world, place);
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

static struct plan choose_plan(struct dice *dice)
{
    struct plan plan = {.host_count = dice_one_in(dice, 4) ? 4 : 3, .factor = 3};

    plan.partition_count = (int)dice_between(dice, 1, PARTITIONS_MAX);
    plan.is_written = dice_one_in(dice, 5);
    plan.is_compacted = dice_one_in(dice, 4);
    plan.has_operator = dice_one_in(dice, 3);
    plan.has_rot = dice_one_in(dice, 6) && !plan.is_written;
    if (!plan.is_written && !plan.has_rot && dice_one_in(dice, 3))
        plan.factor = dice_one_in(dice, 2) ? 2 : -1;
    plan.trouble_ns = dice_between(dice, SECONDS(8), SECONDS(25));
    return plan;
}

/* Every program has to stop cleanly, whatever state it is in. */
static void end(struct world *world)
{
    int64_t limit_ns = world->now_ns + SECONDS(120);

    clients_stop(world);
    for (int place = 0; place < world->plan.host_count; place++) {
        world->hosts[place].start_ns = INT64_MAX;
        if (world->hosts[place].process != NULL)
            host_stop(world->hosts[place].process);
    }
    while (world->processes.count > 1 || world->peer_count > 0 ||
           world->clients->machine.happenings.count > 0) {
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
    wires_free(world);
    etcd_free(world);
    ledger_free(world);
    watchdog_free(world);
    VECTOR_FREE(&world->processes);
}

static void make_random_trouble(struct world *world)
{
    while (world->now_ns < world->plan.trouble_ns && world->problem[0] == '\0') {
        world_wait(world, dice_scaled(&world->dice, 20 * NS_PER_MS, SECONDS(4)));
        trouble_make(world);
    }
}

static uint64_t run(struct world *world, char problem[512])
{
    struct media media;

    snprintf(last_words, sizeof(last_words), "MILLRACE_SEED=%" PRIu64 " aborted\n", world->seed);
    world_note(world, "%d hosts, %d partitions, factor %d%s%s%s%s", world->plan.host_count,
               world->plan.partition_count, world->plan.factor,
               world->plan.is_written ? ", written" : "",
               world->plan.is_compacted ? ", compacted" : "",
               world->plan.has_operator ? ", an operator" : "", world->plan.has_rot ? ", rot" : "");
    wires_init(world);
    etcd_init(world);
    ledger_start(world);
    watchdog_init(world);
    hosts_init(world);
    media_init(&media);
    world->clients = world_add_process(world, CLIENTS, media);
    world->clients->main = process_add_loop(world->clients, NS_PER_MS / 10);
    clients_start(world);
    if (world->script != NULL)
        world->script(world);
    else
        make_random_trouble(world);
    audit_run(world);
    end(world);
    memcpy(problem, world->problem, sizeof(world->problem));
    return world->trace;
}

uint64_t world_run(uint64_t seed, char problem[512])
{
    struct world world = {.seed = seed, .dice = {seed}};

    world.plan = choose_plan(&world.dice);
    world.plan.has_deals = seed >= FIRST_SEED_WITH_DEALS;
    return run(&world, problem);
}

uint64_t world_run_script(uint64_t seed, struct plan plan, world_script *script, char problem[512])
{
    return run(&(struct world){.seed = seed, .dice = {seed}, .plan = plan, .script = script},
               problem);
}
