/*
 * Starts, stops and crashes real brokers on simulated machines. A host's disk outlives its
 * processes, and a host that is down restarts after a random delay.
 */
#include "millrace/api/api.h"
#include "world.h"

#include <errno.h>

static const int64_t QUICK_NS = NS_PER_MS / 10, SLOW_NS = 10 * NS_PER_MS;

static void load_config(struct world *world, int node)
{
    char *id = memory_format("node.id=%d", node + 1);
    char *listener = memory_format("listeners=PLAINTEXT://127.0.0.1:%d", FIRST_PORT + node);
    const char *overrides[] = {
        id,
        listener,
        "log.dirs=/simulated",
        "etcd.endpoints=http://etcd",
        "shard.count=1",
        "cache.bytes=2097152",
        "log.segment.bytes=65536",
        "log.index.interval.bytes=1024",
        "offsets.topic.num.partitions=1",
        "transaction.state.log.num.partitions=1",
        "transaction.state.log.segment.bytes=4096",
        /* A disk must be found hung before the followers that wait for it are found to lag. */
        world->plan.has_single_faults ? "replica.lag.time.max.ms=4000"
                                      : "replica.lag.time.max.ms=1500",
        "log.dir.io.timeout.ms=1000",
        "replica.socket.timeout.ms=1500",
        "replica.fetch.max.bytes=131072",
        "controlled.shutdown.timeout.ms=2000",
        "leader.imbalance.check.interval.seconds=7",
        "log.cleaner.backoff.ms=300",
        "log.cleaner.dedupe.buffer.size=65536",
        "log.cleaner.delete.retention.ms=100",
        "log.cleaner.min.cleanable.ratio=0.01",
        "log.retention.check.interval.ms=2000",
        "log.scrub.interval.ms=3000",
        world->plan.has_corruption ? "log.scrub.bytes.per.second=8388608"
                                   : "log.scrub.bytes.per.second=100000",
        world->plan.has_durability_written ? "durability=written" : "durability=sync",
    };
    struct error error;

    CHECK(config_load(NULL, overrides, COUNT_OF(overrides), &world->hosts[node].config, &error));
    free(id);
    free(listener);
}

void hosts_init(struct world *world)
{
    for (int node = 0; node < world->plan.host_count; node++) {
        load_config(world, node);
        media_init(&world->hosts[node].media);
        if (world->plan.replication_factor == -1 && node > 0)
            world->hosts[node].start_ns = rng_between(&world->rng, 0, world->plan.faults_end_ns);
    }
}

void hosts_free(struct world *world)
{
    for (int node = 0; node < world->plan.host_count; node++) {
        config_free(&world->hosts[node].config);
        media_free(&world->hosts[node].media);
    }
}

static void on_ready(void *process)
{
    ((struct process *)process)->is_ready = true;
}

static void on_failed(void *argument)
{
    struct process *process = argument;

    if (process->machine.crashed)
        return;
    /* A broker exits when a failed flush has taken its only log folder offline. */
    if (process->machine.failed_flushes > 0)
        machine_crash(&process->machine);
    else
        world_fail(process->world, "broker %d gave up", process->node + 1);
}

static void add_loops(struct process *process)
{
    process->main = process_add_loop(process, QUICK_NS);
    process->options.control = process_add_loop(process, QUICK_NS);
    for (int i = 0; i < STORE_LOOP_COUNT; i++)
        process->options.store_loops[i] = process_add_loop(process, SLOW_NS);
    for (int shard = 0; shard < process->config.shard_count; shard++) {
        process->loops[shard].shard = process_add_loop(process, QUICK_NS);
        process->loops[shard].validator = process->options.control;
        for (int i = 0; i < HELPER_COUNT; i++)
            process->loops[shard].helpers[i] = process_add_loop(process, SLOW_NS);
    }
}

static bool create_broker(struct process *process, struct error *error)
{
    struct broker_options *options = &process->options;
    struct network *network = loop_io(process->loops[0].shard)->network;
    union address address = {
        .v4 = {AF_INET, htons(FIRST_PORT + process->node), {htonl(INADDR_LOOPBACK)}}};

    process->listener_socket.listener = network->listen(network, address, -1, -1, error);
    options->config = &process->config;
    CHECK(broker_security_open(&process->security, &process->config, error));
    options->security = &process->security;
    options->hasher = options->control;
    options->slow_validator = options->control;
    options->folders = &process->folder;
    options->store = etcd_connect(process);
    options->listener_sockets = &process->listener_socket;
    options->listener_socket_count = 1;
    options->loops = process->loops;
    options->service = api_service;
    options->max_connections = options->max_open_files = 100;
    options->ready = on_ready;
    options->failed = on_failed;
    options->argument = process;
    return folder_open(&process->folder, loop_io(process->main)->disk, "/simulated", 0, error) &&
           (process->broker = broker_create(options, error)) != NULL;
}

void host_start(struct world *world, int node)
{
    struct host *host = &world->hosts[node];
    struct process *process = host->process = world_add_process(world, node, host->media);
    struct error error;

    world_note(world, "broker %d starts", node + 1);
    process->config = host->config;
    process->config.shard_count =
        rng_between(&world->rng, 1, world->plan.has_one_shard ? 1 : SHARDS_MAX);
    if (world->script == NULL && !world->faults_have_ended && world->now_ns > 0 &&
        rng_one_in(&world->rng, 6))
        process->machine.calls_until_crash = rng_scaled(&world->rng, 10, 2000);
    add_loops(process);
    if (create_broker(process, &error))
        return;
    world_note(world, "broker %d cannot start: %s", node + 1, error.text);
    if (error.code != EAGAIN && error.code != EBUSY && !process->machine.crashed)
        world_fail(world, "broker %d cannot start: %s", node + 1, error.text);
}

void host_stop(struct process *process)
{
    if (!process->is_stopping && process->broker != NULL)
        broker_stop(process->broker, process->main);
    process->is_stopping = true;
    process->next_turn_ns = process->paused_until_ns = 0;
}

static void return_media(struct process *process, struct media media)
{
    struct world *world = process->world;
    struct host *host = &world->hosts[process->node];

    host->process = NULL;
    host->media = media;
    if (host->start_ns != INT64_MAX)
        host->start_ns =
            world->now_ns + rng_scaled(&world->rng, 20 * NS_PER_MS,
                                       world->faults_have_ended ? SECONDS(1) : SECONDS(6));
}

/* Gives the host its crash image, and stops the crashed process in the background. */
static void handle_crash(struct process *process)
{
    world_note(process->world, "broker %d %s", process->node + 1,
               process->loses_power ? "loses power" : "is killed");
    process->is_dead = true;
    health_fault_end(process);
    if (process->loses_power) {
        media_lose_power(&process->machine.crash_image, &process->world->rng);
        tally.power_losses++;
    }
    return_media(process, process->machine.crash_image);
    media_init(&process->machine.crash_image);
    network_drop(process);
    host_stop(process);
}

void host_crash(struct process *process, bool loses_power)
{
    process->loses_power = loses_power;
    machine_crash(&process->machine);
    handle_crash(process);
}

static bool has_stopped(const struct process *process)
{
    VECTOR_EACH(thread, &process->machine.threads)
        if (process->broker != NULL && (*thread)->loop != process->main &&
            !loop_is_stopped((*thread)->loop))
            return false;
    return true;
}

bool host_after_turn(struct process *process)
{
    if (process->machine.crashed && !process->is_dead)
        handle_crash(process);
    if (!has_stopped(process))
        return true;
    process->machine.calls_until_crash = 0;
    if (process->broker != NULL)
        broker_destroy(process->broker);
    broker_security_close(&process->security);
    process->listener_socket.listener->close(process->listener_socket.listener);
    network_drop(process);
    process->options.store->close(process->options.store);
    folder_close(&process->folder, loop_io(process->main)->disk);

    struct media media = machine_finish(&process->machine);

    if (process->is_dead)
        media_free(&media);
    else
        return_media(process, media);
    free(process);
    return false;
}
