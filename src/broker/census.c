/*
 * Takes a census. The first shard waits for fresh offsets, the walk fills the tables, and then the
 * loop that asked has every shard copy its counters.
 */
#include "millrace/broker/census.h"

#include "census_walk.h"
#include "reading.h"

enum { CLIENT_CENSUSES_MAX = 2 };

struct taking {
    struct census census;
    unsigned parts;
    void (*done)(struct census *census, void *argument);
    void *argument;
    struct loop *home;
    struct message message;
    struct roll_waiter waiter;
    struct census_walk walk;
    size_t unfinished;
};

static void count_clients(struct shard_census *out)
{
    for (const struct account *each = out->shard->accounts; each != NULL; each = each->hh.next) {
        VECTOR_PUSH(&out->clients, each->facts);
        VECTOR_LAST(&out->clients).user = arena_copy(&out->arena, each->facts.user);
        VECTOR_LAST(&out->clients).client_id = arena_copy(&out->arena, each->facts.client_id);
    }
}

static void count_broker(struct census *census, const struct shard *shard)
{
    struct broker *broker = shard->broker;
    const struct image *image = shard->image;

    for (size_t i = 0; i < shard->node->config->log_dir_count; i++)
        census->spaces[i] = storage_folder_space(shard->storage, i);
    census->budget_bytes = image->settings->disk_budget_bytes;
    census->used_bytes = atomic_load(&broker->eviction.budget.used_bytes);
    census->is_over_budget = atomic_load(&broker->eviction.budget.is_exhausted);
    census->store_works = !atomic_load(&broker->control.has_store_problem);
    census->is_controller = image->roster->controller_id == shard->node->id;
    VECTOR_EACH(member, image->roster)
        census->live_brokers += member->alive;
}

static void count_shard(struct job *job, struct loop *loop)
{
    struct shard_census *out = CONTAINER_OF(job, struct shard_census, job);
    unsigned parts = CONTAINER_OF(out->census, struct taking, census)->parts;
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
    if (parts & CENSUS_CLIENTS)
        count_clients(out);
    if (shard->index == 0)
        count_broker(out->census, shard);
}

static void on_counted(struct job *job)
{
    struct taking *taking =
        CONTAINER_OF(CONTAINER_OF(job, struct shard_census, job)->census, struct taking, census);

    if (--taking->unfinished == 0)
        taking->done(&taking->census, taking->argument);
}

static void ask_shards(struct message *message, struct loop *loop)
{
    struct census *census = &CONTAINER_OF(message, struct taking, message)->census;

    for (size_t i = 0; i < census->count; i++) {
        census->items[i] = (struct shard_census){
            .census = census, census->node->shards[i], {count_shard, on_counted}};
        loop_start_job(loop, census->items[i].shard->loop, &census->items[i].job);
    }
}

static void on_walked(struct census_walk *walk, struct loop *loop)
{
    struct taking *taking = CONTAINER_OF(walk, struct taking, walk);

    taking->message.run = ask_shards;
    loop_send(loop, taking->home, &taking->message);
}

static void on_readers_fresh(struct roll_waiter *waiter)
{
    struct taking *taking = CONTAINER_OF(waiter, struct taking, waiter);

    taking->walk =
        (struct census_walk){.census = &taking->census, .parts = taking->parts, .done = on_walked};
    census_walk_start(&taking->walk);
}

static void await_readers(struct message *message, struct loop *loop)
{
    struct taking *taking = CONTAINER_OF(message, struct taking, message);

    (void)loop;
    roll_call_await(taking->census.node->shards[0], &taking->waiter);
}

void census_take(const struct node *node, struct loop *from, unsigned parts,
                 void (*done)(struct census *census, void *argument), void *argument)
{
    size_t count = node->config->shard_count;
    struct taking *taking = NEW(struct taking);

    *taking = (struct taking){
        .census = {.node = node,
                   .items = NEW_ARRAY(struct shard_census, count),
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
    if (parts & CENSUS_PARTITIONS)
        loop_send(from, node->shards[0]->loop, &taking->message);
    else
        ask_shards(&taking->message, from);
}

void census_free(struct census *census)
{
    if (census == NULL)
        return;
    VECTOR_EACH(each, census) {
        VECTOR_FREE(&each->network);
        VECTOR_FREE(&each->clients);
        arena_free(&each->arena);
    }
    for (size_t i = 0; i < CENSUS_SUBJECTS; i++)
        census_table_free(&census->tables[i]);
    free(census->spaces);
    free(census->items);
    free(CONTAINER_OF(census, struct taking, census));
}

bool census_reserve(const struct shard *shard)
{
    if (atomic_fetch_add(&shard->broker->activity_censuses, 1) < CLIENT_CENSUSES_MAX)
        return true;
    census_release(shard);
    return false;
}

void census_release(const struct shard *shard)
{
    atomic_fetch_sub(&shard->broker->activity_censuses, 1);
}
