/* The census, summed by topic, and without the topics and groups that the asker may not see. */
#include "access.h"
#include "handlers.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/broker/census.h"

/* A census is large, and is charged to no budget. */
enum { CENSUSES_PER_SHARD = 2, RETRY_MS = 50 };

struct activity {
    struct describe_activity_request in;
    struct describe_activity_response out;
    struct census *census;
};

/* Finds a row of the reply by its names. */
struct row {
    size_t number;
    UT_hash_handle hh;
};

static void on_census(struct census *census, void *argument)
{
    struct request *request = argument;

    ((struct activity *)request_state(request))->census = census;
    request_resume(request);
}

static enum step take_census(struct request *request)
{
    struct activity *activity = request_state(request);

    activity->out.error_code = (int16_t)check_cluster(request, OPERATION_DESCRIBE);
    if (activity->out.error_code != KAFKA_NONE)
        return STEP_REPLY;
    if (request->shard->census_count >= CENSUSES_PER_SHARD) {
        request_sleep(request, RETRY_MS);
        return exchange_input_has_ended(&request->exchange) ? STEP_NEXT : STEP_AGAIN;
    }
    request->shard->census_count++;
    request->pending++;
    census_take(request->shard->node, request->shard->loop,
                CENSUS_PARTITIONS | (activity->in.with_clients ? CENSUS_CLIENTS : 0), on_census,
                request);
    return STEP_NEXT;
}

/* A new one takes the next number. */
static size_t find_row(struct row **table, struct arena *arena, struct slice key, size_t *count)
{
    struct row *row;

    HASH_FIND(hh, *table, key.data, key.size, row);
    if (row == NULL) {
        row = ARENA_NEW(arena, struct row, 1);
        row->number = (*count)++;
        HASH_ADD_KEYPTR(hh, *table, arena_copy(arena, key).data, key.size, row);
    }
    return row->number;
}

static void sum_topics(struct request *request, const struct census *census,
                       struct describe_activity_response_topic_array *out)
{
    struct row *rows = NULL;
    size_t most = 0;

    VECTOR_EACH(shard, census)
        most += shard->partitions.count;
    out->items = ARENA_NEW(&request->arena, struct describe_activity_response_topic, most);
    VECTOR_EACH(shard, census) {
        VECTOR_EACH(each, &shard->partitions) {
            if (!request_may(request, OPERATION_DESCRIBE, RESOURCE_TOPIC, each->topic))
                continue;

            struct describe_activity_response_topic *topic =
                &out->items[find_row(&rows, &request->arena, each->topic, &out->count)];

            topic->name = each->topic;
            topic->led_partitions += each->is_led;
            topic->size_bytes += each->size_bytes;
            topic->produced_bytes += each->counters.produced_bytes;
            topic->produced_records += each->counters.produced_records;
            topic->fetched_bytes += each->counters.fetched_bytes;
        }
    }
    HASH_CLEAR(hh, rows);
}

static void sum_groups(struct request *request, const struct census *census,
                       struct describe_activity_response_group_array *out)
{
    struct row *rows = NULL;
    byte_vector key = {0};
    size_t most = 0;

    VECTOR_EACH(shard, census)
        most += shard->readers.count;
    out->items = ARENA_NEW(&request->arena, struct describe_activity_response_group, most);
    VECTOR_EACH(shard, census) {
        VECTOR_EACH(each, &shard->readers) {
            if (!request_may(request, OPERATION_DESCRIBE, RESOURCE_GROUP, each->group) ||
                !request_may(request, OPERATION_DESCRIBE, RESOURCE_TOPIC, each->topic))
                continue;
            key.count = 0;
            pack_bytes(&key, slice_of(each->topic.data, each->topic.size + 1));
            pack_bytes(&key, each->group);

            struct describe_activity_response_group *group =
                &out->items[find_row(&rows, &request->arena, packed(&key), &out->count)];

            *group = (struct describe_activity_response_group){
                each->group, each->topic, group->lag_records + each->lag_records,
                MAX(group->lag_ms, each->lag_ms), group->expired_records + each->expired_records};
        }
    }
    HASH_CLEAR(hh, rows);
    VECTOR_FREE(&key);
}

static void list_shards(struct arena *arena, const struct census *census,
                        struct describe_activity_response *out)
{
    size_t client_count = 0;

    VECTOR_EACH(shard, census)
        client_count += shard->clients.count;
    out->shards.items = ARENA_NEW(arena, struct describe_activity_response_shard, census->count);
    out->clients.items = ARENA_NEW(arena, struct describe_activity_response_client, client_count);
    VECTOR_EACH(shard, census) {
        int64_t requests = 0;

        for (size_t i = 0; i < API_COUNT; i++)
            requests += durations_count(&shard->counters.request_times[i]);
        out->shards.items[out->shards.count++] = (struct describe_activity_response_shard){
            shard->cpu_ns, shard->connections, (int64_t)shard->partitions.count, requests};
        VECTOR_EACH(each, &shard->clients)
            out->clients.items[out->clients.count++] =
                (struct describe_activity_response_client){each->serial,
                                                           each->user,
                                                           each->client_id,
                                                           slice_of_text(each->host.text),
                                                           slice_of_text(each->software),
                                                           (int8_t)each->codec,
                                                           each->requests,
                                                           each->batches,
                                                           each->produced_bytes,
                                                           each->fetched_bytes,
                                                           each->throttled_ns / NS_PER_MS};
    }
}

static enum step answer(struct request *request)
{
    struct activity *activity = request_state(request);

    if (activity->census == NULL)
        return STEP_CLOSE;
    activity->out.monotonic_ns = loop_now_ns(request->shard->loop);
    list_shards(&request->arena, activity->census, &activity->out);
    sum_topics(request, activity->census, &activity->out.topics);
    sum_groups(request, activity->census, &activity->out.groups);
    return STEP_REPLY;
}

static void clean_up(struct request *request)
{
    const struct activity *activity = request_state(request);

    request->shard->census_count -= activity->census != NULL;
    census_free(activity->census);
}

const struct handler describe_activity_handler = {HANDLER(activity, take_census, answer),
                                                  .clean_up = clean_up};
