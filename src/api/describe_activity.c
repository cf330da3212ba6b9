/*
 * DescribeActivity is Millrace's own API, for `millrace top` and `millrace bench`. It returns a
 * snapshot of this broker's statistics by shard, topic, group and client, without the topics and
 * groups that the client may not describe.
 */
#include "api/support/access.h"
#include "handlers.h"
#include "millrace/broker/stats_snapshot.h"

#include <time.h>

enum { RETRY_MS = 50 };

struct activity {
    struct describe_activity_request in;
    struct describe_activity_response out;
    struct stats_snapshot *snapshot;
};

static void on_snapshot(struct stats_snapshot *snapshot, void *argument)
{
    struct request *request = argument;

    ((struct activity *)request_state(request))->snapshot = snapshot;
    request_resume(request);
}

static enum step take_snapshot(struct request *request)
{
    struct activity *activity = request_state(request);

    activity->out.error_code = (int16_t)check_cluster(request, OPERATION_DESCRIBE);
    if (activity->out.error_code != KAFKA_NONE)
        return STEP_REPLY;
    /*
     * The number of snapshots is limited, so it retries until there is room. If the client has
     * gone, the next step finds no snapshot and closes the connection.
     */
    if (!stats_snapshot_reserve(request->shard)) {
        request_sleep(request, RETRY_MS);
        return exchange_input_has_ended(&request->exchange) ? STEP_NEXT : STEP_AGAIN;
    }
    request->pending++;
    stats_snapshot_take(request->shard->node, request->shard->loop,
                        STATS_PARTITIONS | STATS_SUMS |
                            (activity->in.with_clients ? STATS_CLIENTS : 0),
                        on_snapshot, request);
    return STEP_NEXT;
}

static void list_topics(struct request *request, const struct stats_table *table,
                        struct describe_activity_response_topic_array *out)
{
    out->items = ARENA_NEW(&request->arena, struct describe_activity_response_topic,
                           HASH_COUNT(table->rows));
    for (const struct stats_row *row = table->rows; row != NULL; row = row->hh.next) {
        const int64_t *values = row->sum.values;

        if (request_may(request, OPERATION_DESCRIBE, RESOURCE_TOPIC, row->sum.topic))
            out->items[out->count++] = (struct describe_activity_response_topic){
                .name = arena_copy(&request->arena, row->sum.topic),
                .led_partitions = values[REPLICAS_LED],
                .size_bytes = values[REPLICAS_SIZE_BYTES],
                .produced_bytes = values[REPLICAS_PRODUCED_BYTES],
                .produced_records = values[REPLICAS_PRODUCED_RECORDS],
                .fetched_bytes = values[REPLICAS_FETCHED_BYTES],
            };
    }
}

static void list_groups(struct request *request, const struct stats_table *table,
                        struct describe_activity_response_group_array *out)
{
    out->items = ARENA_NEW(&request->arena, struct describe_activity_response_group,
                           HASH_COUNT(table->rows));
    for (const struct stats_row *row = table->rows; row != NULL; row = row->hh.next) {
        if (request_may(request, OPERATION_DESCRIBE, RESOURCE_GROUP, row->sum.group) &&
            request_may(request, OPERATION_DESCRIBE, RESOURCE_TOPIC, row->sum.topic))
            out->items[out->count++] = (struct describe_activity_response_group){
                .name = arena_copy(&request->arena, row->sum.group),
                .topic = arena_copy(&request->arena, row->sum.topic),
                .lag_records = row->sum.values[OFFSETS_LAG_RECORDS],
                .lag_ms = row->sum.values[OFFSETS_LAG_MS],
                .expired_records = row->sum.values[OFFSETS_EXPIRED_RECORDS],
            };
    }
}

static void list_shards(struct arena *arena, const struct stats_snapshot *snapshot,
                        struct describe_activity_response *out)
{
    size_t client_count = 0;

    VECTOR_EACH(shard, snapshot)
        client_count += shard->clients.count;
    out->shards.items = ARENA_NEW(arena, struct describe_activity_response_shard, snapshot->count);
    out->clients.items = ARENA_NEW(arena, struct describe_activity_response_client, client_count);
    VECTOR_EACH(shard, snapshot) {
        int64_t requests = 0;

        for (size_t i = 0; i < API_COUNT; i++)
            requests += durations_count(&shard->counters.request_times[i]);
        out->shards.items[out->shards.count++] =
            (struct describe_activity_response_shard){.cpu_ns = shard->cpu_ns,
                                                      .connections = shard->connections,
                                                      .partitions = shard->partition_count,
                                                      .requests = requests};
        VECTOR_EACH(each, &shard->clients)
            out->clients.items[out->clients.count++] = (struct describe_activity_response_client){
                .serial = each->serial,
                .user = arena_copy(arena, each->user),
                .client_id = arena_copy(arena, each->client_id),
                .host = arena_copy(arena, slice_of_text(each->host.text)),
                .software = arena_copy(arena, slice_of_text(each->software)),
                .codec = (int8_t)each->codec,
                .requests = each->requests,
                .batches = each->batches,
                .produced_bytes = each->produced_bytes,
                .fetched_bytes = each->fetched_bytes,
                .throttled_ms = each->throttled_ns / NS_PER_MS};
    }
}

static void clean_up(struct request *request)
{
    struct activity *activity = request_state(request);

    if (activity->snapshot != NULL)
        stats_snapshot_release(request->shard);
    stats_snapshot_free(activity->snapshot);
    activity->snapshot = NULL;
}

/* This is the metric process_cpu_seconds_total. Nothing in the broker acts on it. */
static int64_t process_cpu_ns(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * NS_PER_SECOND + used.tv_nsec;
}

static enum step answer(struct request *request)
{
    struct activity *activity = request_state(request);
    const struct stats_snapshot *snapshot = activity->snapshot;

    if (snapshot == NULL)
        return STEP_CLOSE;
    activity->out.monotonic_ns = loop_now_ns(request->shard->loop);
    activity->out.version = slice_of_text(MILLRACE_VERSION);
    activity->out.process_cpu_ns = process_cpu_ns();
    list_shards(&request->arena, snapshot, &activity->out);
    list_topics(request, &snapshot->tables[STATS_REPLICAS], &activity->out.topics);
    list_groups(request, &snapshot->tables[STATS_OFFSETS], &activity->out.groups);
    /*
     * The reply has its own copies. Releasing the snapshot now means that a client that never reads
     * the reply cannot keep others from taking one.
     */
    clean_up(request);
    return STEP_REPLY;
}

const struct handler describe_activity_handler = {HANDLER(activity, take_snapshot, answer),
                                                  .clean_up = clean_up};
