/*
 * Takes a stats snapshot, in three steps. Without STATS_PARTITIONS, only the last is needed.
 *
 *   1. The first shard waits for the lag tables to be fresh.
 *   2. A walk over all shards fills the snapshot's tables.
 *   3. The loop that asked has every shard copy its counters, all at once.
 */
#include "millrace/broker/stats_snapshot.h"

#include "broker/internal.h"
#include "internal.h"
#include "walk.h"

enum { CLIENT_SNAPSHOTS_MAX = 2 };

struct snapshot_request {
    struct stats_snapshot snapshot;
    unsigned parts;
    void (*done)(struct stats_snapshot *snapshot, void *argument);
    void *argument;
    struct loop *home;
    struct message message;
    struct lag_waiter waiter;
    struct stats_walk walk;
    size_t unfinished; /* shards that have yet to copy their counters */
};

static void copy_broker_stats(struct stats_snapshot *snapshot, const struct shard *shard)
{
    struct broker *broker = shard_broker(shard);
    const struct image *image = shard->image;

    for (size_t i = 0; i < shard->node->config->log_dir_count; i++)
        snapshot->spaces[i] = storage_folder_space(shard->storage, i);
    snapshot->budget_bytes = image->settings->disk_budget_bytes;
    snapshot->used_bytes = atomic_load(&broker->disk_budget.used_bytes);
    snapshot->is_over_budget = atomic_load(&broker->disk_budget.is_exhausted);
    snapshot->store_works = !health_has_store_problem(broker);
    snapshot->is_controller = image->roster->controller_id == shard->node->id;
    VECTOR_EACH(member, image->roster)
        snapshot->live_brokers += member->alive;
}

static void copy_shard_stats(struct job *job, struct loop *loop)
{
    struct shard_stats *out = CONTAINER_OF(job, struct shard_stats, job);
    unsigned parts = CONTAINER_OF(out->snapshot, struct snapshot_request, snapshot)->parts;
    const struct shard *shard = out->shard;
    const struct shard_private *private = shard_private(shard);
    struct io *io = loop_io(loop);

    out->cpu_ns = io->cpu_ns(io);
    out->connections = server_connection_count(private->server);
    out->refused_connections = private->acceptor != NULL ? acceptor_refusals(private->acceptor) : 0;
    out->partition_count = partitions_count(shard);
    out->counters = shard->counters;
    out->server = server_counters(private->server);
    out->storage = storage_counters(shard->storage);
    if (io->network->count != NULL)
        io->network->count(io->network, &out->network);
    if (parts & STATS_CLIENTS)
        quota_clients_copy_stats(shard, &out->clients, &out->arena);
    if (shard->index == 0)
        copy_broker_stats(out->snapshot, shard);
}

static void on_copied(struct job *job)
{
    struct snapshot_request *request = CONTAINER_OF(
        CONTAINER_OF(job, struct shard_stats, job)->snapshot, struct snapshot_request, snapshot);

    if (--request->unfinished == 0)
        request->done(&request->snapshot, request->argument);
}

static void ask_shards(struct message *message, struct loop *loop)
{
    struct stats_snapshot *snapshot =
        &CONTAINER_OF(message, struct snapshot_request, message)->snapshot;

    for (size_t i = 0; i < snapshot->count; i++) {
        snapshot->items[i] =
            (struct shard_stats){.snapshot = snapshot,
                                 .shard = snapshot->node->shards[i],
                                 .job = {.work = copy_shard_stats, .done = on_copied}};
        loop_start_job(loop, snapshot->items[i].shard->loop, &snapshot->items[i].job);
    }
}

static void on_walked(struct stats_walk *walk, struct loop *loop)
{
    struct snapshot_request *request = CONTAINER_OF(walk, struct snapshot_request, walk);

    request->message.run = ask_shards;
    loop_send(loop, request->home, &request->message);
}

static void on_lag_fresh(struct lag_waiter *waiter)
{
    struct snapshot_request *request = CONTAINER_OF(waiter, struct snapshot_request, waiter);

    request->walk = (struct stats_walk){
        .snapshot = &request->snapshot, .parts = request->parts, .done = on_walked};
    stats_walk_start(&request->walk);
}

static void await_lag(struct message *message, struct loop *loop)
{
    struct snapshot_request *request = CONTAINER_OF(message, struct snapshot_request, message);

    (void)loop;
    lag_poller_await(stats_of(request->snapshot.node->shards[0])->lag_poller, &request->waiter);
}

void stats_snapshot_take(const struct node *node, struct loop *from, unsigned parts,
                         void (*done)(struct stats_snapshot *snapshot, void *argument),
                         void *argument)
{
    size_t count = node->config->shard_count;
    struct snapshot_request *request = NEW(struct snapshot_request);

    CHECK(loop_is_current(from));
    *request = (struct snapshot_request){
        .snapshot = {.node = node,
                     .items = NEW_ARRAY(struct shard_stats, count),
                     .count = count,
                     .spaces = NEW_ARRAY(struct disk_space, node->config->log_dir_count)},
        .parts = parts,
        .done = done,
        .argument = argument,
        .home = from,
        .message.run = await_lag,
        .waiter.done = on_lag_fresh,
        .unfinished = count,
    };
    if (parts & STATS_PARTITIONS)
        loop_send(from, node->shards[0]->loop, &request->message);
    else
        ask_shards(&request->message, from);
}

void stats_snapshot_free(struct stats_snapshot *snapshot)
{
    if (snapshot == NULL)
        return;
    VECTOR_EACH(each, snapshot) {
        VECTOR_FREE(&each->network);
        VECTOR_FREE(&each->clients);
        arena_free(&each->arena);
    }
    for (size_t i = 0; i < STATS_SUBJECTS; i++)
        stats_table_free(&snapshot->tables[i]);
    free(snapshot->spaces);
    free(snapshot->items);
    free(CONTAINER_OF(snapshot, struct snapshot_request, snapshot));
}

bool stats_snapshot_reserve(const struct shard *shard)
{
    if (atomic_fetch_add(&shard_broker(shard)->activity_snapshots, 1) < CLIENT_SNAPSHOTS_MAX)
        return true;
    stats_snapshot_release(shard);
    return false;
}

void stats_snapshot_release(const struct shard *shard)
{
    atomic_fetch_sub(&shard_broker(shard)->activity_snapshots, 1);
}
