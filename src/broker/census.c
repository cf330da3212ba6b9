#include "millrace/broker/census.h"

#include "coordinating.h"
#include "reading.h"

struct taking {
    struct census census;
    unsigned parts;
    void (*done)(struct census *census, void *argument);
    void *argument;
    struct loop *home;
    struct message message;
    struct roll_waiter waiter;
    size_t unfinished;
};

/* Neighbours mostly share their names. */
static struct slice keep_name(struct arena *arena, struct slice *last, struct slice name)
{
    if (last->data == NULL || !slice_equal(*last, name))
        *last = arena_copy(arena, name);
    return *last;
}

static void count_partitions(struct shard_census *out)
{
    struct slice topic = {0};

    for (const struct partition *each = out->shard->partitions; each != NULL;
         each = each->hh.next) {
        int64_t start = log_offsets(each->log).start;

        VECTOR_PUSH(&out->partitions,
                    (struct counted_partition){keep_name(&out->arena, &topic, each->topic),
                                               each->id.partition, each->leader != NULL, start,
                                               MAX(each->high_watermark, start),
                                               log_usage(each->log).size_bytes, each->counters});
    }
}

static void count_readers(struct shard_census *out)
{
    struct slice topic = {0}, group = {0};

    for (const struct reader *each = out->shard->readers; each != NULL; each = each->hh.next) {
        const struct partition *partition = partition_find(out->shard, each->id);

        if (partition != NULL && partition->leader != NULL)
            VECTOR_PUSH(&out->readers,
                        (struct counted_reader){keep_name(&out->arena, &group, each->group),
                                                keep_name(&out->arena, &topic, partition->topic),
                                                each->id.partition, each->offset, each->lag_records,
                                                each->lag_ms, each->expired_records});
    }
}

static void count_groups(struct shard_census *out)
{
    const struct coordinator *coordinator;

    TAILQ_FOREACH(coordinator, &out->shard->coordinators, link)
        for (const struct hosted_group *each = coordinator->groups; each != NULL;
             each = each->hh.next)
            VECTOR_PUSH(&out->groups,
                        (struct counted_group){arena_copy(&out->arena, group_id(each->group)),
                                               (int64_t)group_member_count(each->group)});
}

static void count_clients(struct shard_census *out)
{
    for (const struct account *each = out->shard->accounts; each != NULL; each = each->hh.next) {
        VECTOR_PUSH(&out->clients, each->facts);
        VECTOR_LAST(&out->clients).user = arena_copy(&out->arena, each->facts.user);
        VECTOR_LAST(&out->clients).client_id = arena_copy(&out->arena, each->facts.client_id);
    }
}

static void count_topic(struct census *census, const struct topic *topic,
                        const struct roster *roster)
{
    struct slice name = arena_copy(&census->items[0].arena, topic->name);

    for (int32_t i = 0; i < topic->partition_count; i++) {
        const struct partition_state *state = topic->partitions[i].state;

        if (state == NULL)
            continue;

        const struct cluster_member *leader = roster_find(roster, state->leader);

        VECTOR_PUSH(&census->states,
                    (struct counted_state){
                        name, i, topic->partition_count,
                        leader != NULL && leader->alive ? leader->id : NO_BROKER,
                        (int32_t)state->count, partition_count_status(state, REPLICA_IN_SYNC),
                        state->leader == state->items[0].id, partition_is_below_minimum(state)});
    }
}

static void count_broker(struct census *census, const struct shard *shard, unsigned parts)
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
    if (!census->is_controller || !(parts & CENSUS_CLUSTER))
        return;
    VECTOR_EACH(member, image->roster)
        census->live_brokers += member->alive;
    for (size_t i = 0; i < image->topic_count; i++)
        count_topic(census, image->by_name[i], image->roster);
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
    out->counters = shard->counters;
    out->server = server_counters(shard->server);
    out->storage = storage_counters(shard->storage);
    if (io->network->count != NULL)
        io->network->count(io->network, &out->network);
    if (parts & CENSUS_PARTITIONS) {
        count_partitions(out);
        count_readers(out);
        count_groups(out);
    }
    if (parts & CENSUS_CLIENTS)
        count_clients(out);
    if (shard->index == 0)
        count_broker(out->census, shard, parts);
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

static void on_readers_fresh(struct roll_waiter *waiter)
{
    struct taking *taking = CONTAINER_OF(waiter, struct taking, waiter);

    taking->message.run = ask_shards;
    loop_send(taking->census.node->shards[0]->loop, taking->home, &taking->message);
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

    *taking = (struct taking){{node, NEW_ARRAY(struct shard_census, count), count,
                               NEW_ARRAY(struct disk_space, node->config->log_dir_count)},
                              parts,
                              done,
                              argument,
                              from,
                              {await_readers},
                              {on_readers_fresh},
                              count};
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
        VECTOR_FREE(&each->partitions);
        VECTOR_FREE(&each->readers);
        VECTOR_FREE(&each->groups);
        VECTOR_FREE(&each->clients);
        arena_free(&each->arena);
    }
    VECTOR_FREE(&census->states);
    free(census->spaces);
    free(census->items);
    free(CONTAINER_OF(census, struct taking, census));
}
