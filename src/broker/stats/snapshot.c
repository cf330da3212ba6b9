/*
 * Takes a census. The first shard waits for fresh offsets, the walk fills the tables, and then the
 * loop that asked has every shard copy its counters.
 */
#include "millrace/broker/stats_snapshot.h"

#include "lag.h"
#include "walk.h"

enum { CLIENT_SNAPSHOTS_MAX = 2 };

struct taking {
    struct stats_snapshot snapshot;
    unsigned parts;
    void (*done)(struct stats_snapshot *snapshot, void *argument);
    void *argument;
    struct loop *home;
    struct message message;
    struct lag_waiter waiter;
    struct stats_walk walk;
    size_t unfinished;
};

static void count_clients(struct shard_stats *out)
{
    for (const struct account *each = out->shard->accounts; each != NULL; each = each->hh.next) {
        VECTOR_PUSH(&out->clients, each->facts);
        VECTOR_LAST(&out->clients).user = arena_copy(&out->arena, each->facts.user);
        VECTOR_LAST(&out->clients).client_id = arena_copy(&out->arena, each->facts.client_id);
    }
}

static void count_broker(struct stats_snapshot *snapshot, const struct shard *shard)
{
    struct broker *broker = shard->broker;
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

static void count_shard(struct job *job, struct loop *loop)
{
    struct shard_stats *out = CONTAINER_OF(job, struct shard_stats, job);
    unsigned parts = CONTAINER_OF(out->snapshot, struct taking, snapshot)->parts;
    const struct shard *shard = out->shard;
    struct io *io = loop_io(loop);

    out->cpu_ns = io->cpu_ns(io);
    out->connections = server_connection_count(shard->server);
    out->refused_connections = shard->acceptor != NULL ? acceptor_refusals(shard->acceptor) : 0;
    out->partition_count = HASH_COUNT(shard->partitions);
    out->counters = shard->counters;
    out->server = server_counters(shard->server);
    out->storage = storage_counters(shard->storage);
    if (io->network->count != NULL)
        io->network->count(io->network, &out->network);
    if (parts & STATS_CLIENTS)
        count_clients(out);
    if (shard->index == 0)
        count_broker(out->snapshot, shard);
}

static void on_counted(struct job *job)
{
    struct taking *taking =
        CONTAINER_OF(CONTAINER_OF(job, struct shard_stats, job)->snapshot, struct taking, snapshot);

    if (--taking->unfinished == 0)
        taking->done(&taking->snapshot, taking->argument);
}

static void ask_shards(struct message *message, struct loop *loop)
{
    struct stats_snapshot *snapshot = &CONTAINER_OF(message, struct taking, message)->snapshot;

    for (size_t i = 0; i < snapshot->count; i++) {
        snapshot->items[i] = (struct shard_stats){
            .snapshot = snapshot, snapshot->node->shards[i], {count_shard, on_counted}};
        loop_start_job(loop, snapshot->items[i].shard->loop, &snapshot->items[i].job);
    }
}

static void on_walked(struct stats_walk *walk, struct loop *loop)
{
    struct taking *taking = CONTAINER_OF(walk, struct taking, walk);

    taking->message.run = ask_shards;
    loop_send(loop, taking->home, &taking->message);
}

static void on_readers_fresh(struct lag_waiter *waiter)
{
    struct taking *taking = CONTAINER_OF(waiter, struct taking, waiter);

    taking->walk = (struct stats_walk){
        .snapshot = &taking->snapshot, .parts = taking->parts, .done = on_walked};
    stats_walk_start(&taking->walk);
}

static void await_readers(struct message *message, struct loop *loop)
{
    struct taking *taking = CONTAINER_OF(message, struct taking, message);

    (void)loop;
    lag_poller_await(taking->snapshot.node->shards[0], &taking->waiter);
}

void stats_snapshot_take(const struct node *node, struct loop *from, unsigned parts,
                         void (*done)(struct stats_snapshot *snapshot, void *argument),
                         void *argument)
{
    size_t count = node->config->shard_count;
    struct taking *taking = NEW(struct taking);

    *taking = (struct taking){
        .snapshot = {.node = node,
                     .items = NEW_ARRAY(struct shard_stats, count),
                     .count = count,
                     .spaces = NEW_ARRAY(struct disk_space, node->config->log_dir_count)},
        .parts = parts,
        .done = done,
        .argument = argument,
        .home = from,
        .message.run = await_readers,
        .waiter.done = on_readers_fresh,
        .unfinished = count,
    };
    if (parts & STATS_PARTITIONS)
        loop_send(from, node->shards[0]->loop, &taking->message);
    else
        ask_shards(&taking->message, from);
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
    free(CONTAINER_OF(snapshot, struct taking, snapshot));
}

bool stats_snapshot_reserve(const struct shard *shard)
{
    if (atomic_fetch_add(&shard->broker->activity_snapshots, 1) < CLIENT_SNAPSHOTS_MAX)
        return true;
    stats_snapshot_release(shard);
    return false;
}

void stats_snapshot_release(const struct shard *shard)
{
    atomic_fetch_sub(&shard->broker->activity_snapshots, 1);
}
