/*
 * `millrace cluster --rebalance` and `--decommission`. They only ask for reassignments and wait for
 * them. The controller does the work, so it is safe to interrupt them.
 */
#include "cluster.h"
#include "millrace/config/live.h"

#include <time.h>

enum { POLL_MS = 200, NOTE_MS = 5000, WAIT_MS = 10000, NO_BROKER = -1 };
enum { BROKER_RESOURCE = 4 };

/* With --throttle, sets or removes the replication throttle, as a default for all brokers. */
static bool set_throttle(struct cluster_snapshot *snapshot, const struct cluster_options *options,
                         bool on, struct error *error)
{
    struct slice rate =
        arena_format(&snapshot->admin->client.arena, "%" PRId64, options->throttle.value);
    int8_t operation = on ? EDIT_SET : EDIT_DELETE;
    struct incremental_alter_configs_request_config rates[] = {
        {slice_of_text("leader.replication.throttled.rate"), operation, rate},
        {slice_of_text("follower.replication.throttled.rate"), operation, rate},
    };
    struct incremental_alter_configs_request_resource every_broker = {
        .resource_type = BROKER_RESOURCE,
        .resource_name = slice_of_text(""),
        .configs = {rates, COUNT_OF(rates)}};
    struct incremental_alter_configs_response response;

    if (!options->throttle.given)
        return true;
    if (!admin_client_request(
            snapshot->admin, API_INCREMENTAL_ALTER_CONFIGS,
            &(struct incremental_alter_configs_request){.resources = {&every_broker, 1}}, &response,
            error))
        return false;
    VECTOR_EACH(result, &response.responses)
        if (!sync_client_check_code(&snapshot->admin->client, result->error_code,
                                    result->error_message, error))
            return error_wrap(error, "cannot %s the throttle", on ? "set" : "lift");
    return true;
}

/* Counts the partitions that are being reassigned or, if a broker is leaving, that it still has. */
static bool count_unfinished(struct cluster_snapshot *snapshot, int32_t leaving, size_t *count,
                             struct error *error)
{
    struct list_partition_reassignments_response moves = {0};

    *count = 0;
    if (!cluster_snapshot_refresh(snapshot, error))
        return false;
    if (leaving != NO_BROKER) {
        VECTOR_EACH(topic, &snapshot->metadata.topics)
            VECTOR_EACH(partition, &topic->partitions)
                *count += ids_contain(&partition->replica_nodes, leaving);
        return true;
    }
    if (!admin_client_request(snapshot->admin, API_LIST_PARTITION_REASSIGNMENTS,
                              &(struct list_partition_reassignments_request){.timeout_ms = WAIT_MS},
                              &moves, error))
        return false;
    VECTOR_EACH(topic, &moves.topics)
        *count += topic->partitions.count;
    return sync_client_check_code(&snapshot->admin->client, moves.error_code, moves.error_message,
                                  error);
}

/* Waits until no more than `stuck` partitions are unfinished, and then refreshes the snapshot. */
static bool await_moves(struct cluster_snapshot *snapshot, int32_t leaving, size_t stuck,
                        struct error *error)
{
    int64_t note_ms = tool_monotonic_ms() + NOTE_MS;
    size_t count;

    while (count_unfinished(snapshot, leaving, &count, error)) {
        if (count <= stuck)
            return cluster_snapshot_refresh(snapshot, error);
        if (tool_monotonic_ms() >= note_ms) {
            output_note("%zu partitions are still moving; `millrace cluster` shows their lag",
                        count);
            note_ms += NOTE_MS;
        }
        nanosleep(&(struct timespec){.tv_sec = 0, .tv_nsec = POLL_MS * NS_PER_MS}, NULL);
    }
    return error_wrap(error, "the moves go on, but cannot be watched");
}

/* A request that would put every partition where it is now. */
static struct alter_partition_reassignments_request copy_replicas(struct cluster_snapshot *snapshot)
{
    struct arena *arena = &snapshot->admin->client.arena;
    const struct metadata_response_topic_array *topics = &snapshot->metadata.topics;
    struct alter_partition_reassignments_request request = {
        .timeout_ms = WAIT_MS,
        .topics = alter_partition_reassignments_request_topic_array_create(arena, topics->count)};

    for (size_t t = 0; t < topics->count; t++) {
        struct alter_partition_reassignments_request_topic *copy = &request.topics.items[t];

        copy->name = topics->items[t].name;
        copy->partitions = alter_partition_reassignments_request_partition_array_create(
            arena, topics->items[t].partitions.count);
        for (size_t i = 0; i < copy->partitions.count; i++) {
            const struct metadata_response_partition *found = &topics->items[t].partitions.items[i];
            struct slice ids =
                arena_copy(arena, slice_of(found->replica_nodes.items,
                                           found->replica_nodes.count * sizeof(int32_t)));

            copy->partitions.items[i] = (struct alter_partition_reassignments_request_partition){
                .partition_index = found->partition_index,
                .replicas = {(int32_t *)ids.data, found->replica_nodes.count}};
        }
    }
    return request;
}

/* Keeps in `moves` only the partitions whose replicas the plan changed, and adds a row for each. */
static void keep_changes(struct alter_partition_reassignments_request_topic *moves,
                         const struct metadata_response_topic *balanced, json_t *rows)
{
    size_t kept = 0;

    for (size_t i = 0; i < moves->partitions.count; i++) {
        struct alter_partition_reassignments_request_partition move = moves->partitions.items[i];
        struct wire_int32_array wanted = balanced->partitions.items[i].replica_nodes;

        if (memcmp(move.replicas.items, wanted.items, wanted.count * sizeof(int32_t)) == 0)
            continue;
        json_array_append_new(rows,
                              json_pack("{s:o,s:i,s:o,s:o}", "topic", output_bytes(moves->name),
                                        "partition", move.partition_index, "from",
                                        ids_to_json(&move.replicas), "to", ids_to_json(&wanted)));
        move.replicas = wanted;
        moves->partitions.items[kept++] = move;
    }
    moves->partitions.count = kept;
}

static struct alter_partition_reassignments_request plan_moves(struct cluster_snapshot *snapshot,
                                                               bool as_json)
{
    struct alter_partition_reassignments_request request = copy_replicas(snapshot);
    json_t *rows = json_array();

    balance_replicas(snapshot);
    for (size_t t = 0; t < request.topics.count; t++)
        keep_changes(&request.topics.items[t], &snapshot->metadata.topics.items[t], rows);
    if (json_array_size(rows) > 0 || as_json)
        output_rows(rows, "topic partition from to", as_json);
    else
        puts("The replicas are balanced.");
    fflush(stdout);
    json_decref(rows);
    return request;
}

static void report_refusal(struct slice topic, int32_t partition, int code, struct slice message)
{
    struct error error;

    if (code == KAFKA_NONE || code == KAFKA_ELECTION_NOT_NEEDED)
        return;
    broker_refused(&error, code, message);
    output_problem("%.*s-%d: %s", (int)topic.size, topic.data, partition, error.text);
}

static bool start_moves(struct cluster_snapshot *snapshot, bool as_json, struct error *error)
{
    struct alter_partition_reassignments_request request = plan_moves(snapshot, as_json);
    struct alter_partition_reassignments_response response;

    if (!admin_client_request(snapshot->admin, API_ALTER_PARTITION_REASSIGNMENTS, &request,
                              &response, error))
        return false;
    VECTOR_EACH(topic, &response.responses)
        VECTOR_EACH(result, &topic->partitions)
            report_refusal(topic->name, result->partition_index, result->error_code,
                           result->error_message);
    return sync_client_check_code(&snapshot->admin->client, response.error_code,
                                  response.error_message, error);
}

static bool elect_preferred(struct cluster_snapshot *snapshot, struct error *error)
{
    struct elect_leaders_response response;

    if (!admin_client_request(snapshot->admin, API_ELECT_LEADERS,
                              &(struct elect_leaders_request){.timeout_ms = WAIT_MS}, &response,
                              error))
        return false;
    VECTOR_EACH(topic, &response.replica_election_results)
        VECTOR_EACH(result, &topic->partition_result)
            report_refusal(topic->topic, result->partition_id, result->error_code,
                           result->error_message);
    return sync_client_check_code(&snapshot->admin->client, response.error_code, (struct slice){0},
                                  error);
}

/*
 * A partition that is being reassigned lists both its old and its new replicas. So a plan is made
 * only once all earlier reassignments have finished.
 */
bool cluster_rebalance(struct cluster_snapshot *snapshot, const struct cluster_options *options,
                       struct error *error)
{
    size_t moving;

    if (!options->dry_run)
        return set_throttle(snapshot, options, true, error) &&
               await_moves(snapshot, NO_BROKER, 0, error) &&
               start_moves(snapshot, options->common.json, error) &&
               await_moves(snapshot, NO_BROKER, 0, error) &&
               set_throttle(snapshot, options, false, error) && elect_preferred(snapshot, error);
    if (!count_unfinished(snapshot, NO_BROKER, &moving, error))
        return false;
    if (moving > 0)
        return error_set(error, "%zu partitions are moving, so there is no plan yet", moving);
    plan_moves(snapshot, options->common.json);
    return true;
}

static void print_plan(const struct decommission_broker_response *response, bool as_json)
{
    json_t *rows = json_array();

    VECTOR_EACH(each, &response->partitions)
        json_array_append_new(rows, json_pack("{s:o,s:i,s:o,s:o,s:o}", "topic",
                                              output_bytes(each->topic), "partition", each->index,
                                              "from", ids_to_json(&each->old_replicas), "to",
                                              ids_to_json(&each->new_replicas), "effect",
                                              output_bytes(each->effect)));
    if (json_array_size(rows) > 0 || as_json)
        output_rows(rows, "topic partition from to effect", as_json);
    else if (response->error_code == KAFKA_NONE)
        puts("No replica has to move.");
    fflush(stdout);
    json_decref(rows);
}

/*
 * The response lasts until the snapshot is refreshed. A dry run prints the plan even if it is
 * refused.
 */
static bool ask_to_decommission(struct cluster_snapshot *snapshot,
                                const struct cluster_options *options, bool validate_only,
                                struct decommission_broker_response *response, struct error *error)
{
    struct decommission_broker_request request = {
        .broker_id = (int32_t)options->decommission.value,
        .allows_fewer_replicas = options->allow_fewer_replicas,
        .validate_only = validate_only,
    };

    if (!admin_client_request(snapshot->admin, API_DECOMMISSION_BROKER, &request, response, error))
        return false;
    if (options->dry_run)
        print_plan(response, options->common.json);
    return sync_client_check_code(&snapshot->admin->client, response->error_code,
                                  response->error_message, error) ||
           error_wrap(error, "cannot decommission broker %d", request.broker_id);
}

bool cluster_decommission(struct cluster_snapshot *snapshot, const struct cluster_options *options,
                          struct error *error)
{
    int32_t id = (int32_t)options->decommission.value;
    struct decommission_broker_response response;
    struct error ignored;
    size_t stuck = 0;

    /*
     * The request is validated before the throttle is set. A refusal then leaves alone a throttle
     * that other reassignments are using.
     */
    if (!ask_to_decommission(snapshot, options, true, &response, error))
        return false;
    if (options->dry_run)
        return true;
    if (!set_throttle(snapshot, options, true, error))
        return false;
    if (!ask_to_decommission(snapshot, options, false, &response, error)) {
        (void)!set_throttle(snapshot, options, false, &ignored);
        return false;
    }
    print_plan(&response, options->common.json);
    /*
     * These partitions cannot move until a broker that is down returns, so they are not waited for.
     */
    VECTOR_EACH(each, &response.partitions)
        stuck += ids_contain(&each->old_replicas, id) &&
                 (slice_equal(each->effect, slice_of_text("waits")) ||
                  slice_equal(each->effect, slice_of_text("blocks")));
    if (!await_moves(snapshot, id, stuck, error) || !count_unfinished(snapshot, id, &stuck, error))
        return false;
    if (stuck > 0)
        return error_set(
            error,
            "broker %d is leaving, but keeps %zu partitions until the brokers that are down "
            "return, are replaced or are decommissioned too; then run this again",
            id, stuck);
    output_note("broker %d has no replica left. It is forgotten once it has stopped", id);
    return set_throttle(snapshot, options, false, error);
}
