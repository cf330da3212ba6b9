/*
 * The end of every seed. It ends the faults, waits for the cluster to heal, and then reads every
 * replica from start to end and compares it with the ledger.
 */
#include "ledger.h"
#include "millrace/broker/partition.h"
#include "millrace/storage/replication.h"
#include "txn_workload.h"

/*
 * A broker mends a watch that skipped a change by listing the store periodically. This is longer
 * than two of those periods.
 */
static const int64_t HEAL_TIMEOUT_NS = SECONDS(100);

struct auditor {
    struct client client;
    int64_t offset;
    int64_t read_offset;                   /* all below it has been accounted for */
    int64_t last_by_key[PRODUCERS * KEYS]; /* the offset of the last record seen, plus one */
};

static bool is_superseded(const struct partition_ledger *ledger, int64_t offset)
{
    for (size_t later = offset + 1; later < ledger->entries.count; later++)
        if (record_id_key(ledger->entries.items[later].id) ==
            record_id_key(ledger->entries.items[offset].id))
            return true;
    return false;
}

static void check_absent_below(struct auditor *auditor, int64_t end)
{
    struct world *world = auditor->client.world;
    const struct partition_ledger *ledger = &world->ledger->partitions[auditor->client.partition];

    for (int64_t offset = auditor->read_offset; offset < end; offset++) {
        struct record_id id = ledger->entries.items[offset].id;

        if (world->plan.is_compacted && is_superseded(ledger, offset))
            continue;
        if (!record_id_is_tombstone(world, id))
            world_fail(world, "broker %d has lost offset %" PRId64 " of partition %d",
                       auditor->client.fixed_node + 1, offset, auditor->client.partition);
        else if (auditor->last_by_key[record_id_key(id)] > 0 &&
                 !record_id_is_tombstone(
                     world, ledger->entries.items[auditor->last_by_key[record_id_key(id)] - 1].id))
            world_fail(
                world,
                "broker %d has a deleted key of partition %d, and not its tombstone at %" PRId64,
                auditor->client.fixed_node + 1, auditor->client.partition, offset);
    }
    auditor->read_offset = end;
}

static void take_record(void *argument, int64_t offset)
{
    struct auditor *auditor = argument;
    const struct ledger_entry *entry =
        &auditor->client.world->ledger->partitions[auditor->client.partition].entries.items[offset];

    if (!entry->is_acknowledged) {
        world_fail(auditor->client.world, "offset %" PRId64 " of partition %d is a duplicate",
                   offset, auditor->client.partition);
        return;
    }
    check_absent_below(auditor, offset);
    auditor->read_offset = auditor->last_by_key[record_id_key(entry->id)] = offset + 1;
}

static void read_replica(struct client *client)
{
    struct fetch_request request = fetch_request_defaults();

    /* Kafka's debugging replica id, with which a follower serves a fetch too. */
    request.replica_id = -2;
    client_ask_fetch(client, CONTAINER_OF(client, struct auditor, client)->offset, &request);
}

static bool take_replica(struct client *client, void *response)
{
    struct auditor *auditor = CONTAINER_OF(client, struct auditor, client);
    const struct fetch_response_partition *result =
        ((struct fetch_response *)response)->responses.items[0].partitions.items;
    const struct partition_ledger *ledger = &client->world->ledger->partitions[client->partition];

    world_note(
        client->world,
        "broker %d at %" PRId64 " of %zu in partition %d: %s, %zu bytes, high watermark %" PRId64,
        client->fixed_node + 1, auditor->offset, ledger->entries.count, client->partition,
        kafka_error_name(result->error_code), result->records.bytes.size, result->high_watermark);
    if (result->error_code != KAFKA_NONE)
        return false;
    if (result->log_start_offset > ledger->deletion_asked)
        world_fail(client->world, "partition %d starts at %" PRId64 ", which no one asked for",
                   client->partition, result->log_start_offset);
    auditor->offset = ledger_read(client->world, client->partition, auditor->offset,
                                  result->records.bytes, take_record, auditor);
    client->is_done = auditor->offset >= (int64_t)ledger->entries.count;
    if (client->is_done)
        check_absent_below(auditor, (int64_t)ledger->entries.count);
    client_pause(client, result->records.bytes.size > 0 ? 1 : 200);
    return true;
}

static void read_groups(struct client *client)
{
    struct offset_fetch_request request = offset_fetch_request_defaults();

    request.groups =
        offset_fetch_request_group_array_create(&client->arena, client->world->ledger->groups);
    for (size_t i = 0; i < request.groups.count; i++)
        request.groups.items[i] = (struct offset_fetch_request_group){
            .group_id = arena_format(&client->arena, "g%zu", i)};
    client_ask(client, API_OFFSET_FETCH, &request);
}

static bool take_groups(struct client *client, void *argument)
{
    const struct offset_fetch_response *response = argument;

    for (size_t i = 0; i < response->groups.count; i++) {
        const struct offset_fetch_response_group *group = &response->groups.items[i];

        if (group->error_code != KAFKA_NONE)
            return false;
        if (group->topics.count != 1 ||
            group->topics.items[0].partitions.items[0].committed_offset != (int64_t)i)
            world_fail(client->world, "group %zu has lost its committed offset", i);
    }
    return client->is_done = true;
}

static bool is_fully_replicated(const struct world *world, const struct partition_state *state)
{
    return state != NULL && state->leader != NO_BROKER && !partition_is_moving(state) &&
           partition_count_status(state, REPLICA_IN_SYNC) == (int32_t)state->count &&
           (int32_t)state->count >= MIN(state->goal, world->plan.host_count);
}

static bool is_fully_replicated_anywhere(const struct world *world,
                                         const struct partition_state *state, int node)
{
    (void)node;
    return is_fully_replicated(world, state);
}

static bool has_healed(const struct world *world)
{
    for (int32_t i = 0; i < world->plan.partition_count; i++)
        if (!is_fully_replicated(world, etcd_partition(world, TOPIC, i)))
            return false;
    return clients_are_done(world) && txn_workload_all(world, 0, is_fully_replicated_anywhere) &&
           is_fully_replicated(world, etcd_partition(world, OFFSETS_TOPIC, 0));
}

static bool await(struct world *world, bool (*condition)(const struct world *), const char *what)
{
    int64_t limit_ns = world->now_ns + HEAL_TIMEOUT_NS;

    while (world->problem[0] == '\0' && !condition(world)) {
        if (world->now_ns > limit_ns)
            world_fail(world, "%s, long after the last fault", what);
        world_wait(world, 100 * NS_PER_MS);
    }
    return world->problem[0] == '\0';
}

static void end_faults(struct world *world)
{
    world_note(world, "the faults end");
    world->faults_have_ended = true;
    memset(world->cut_until_ns, 0, sizeof(world->cut_until_ns));
    *etcd_faults(world) = (struct etcd_faults){0};
    VECTOR_EACH(process, &world->processes) {
        (*process)->paused_until_ns = (*process)->machine.calls_until_crash = 0;
        health_fault_end(*process);
    }
    for (int node = 0; node < world->plan.host_count; node++)
        world->hosts[node].start_ns = 0;
}

static void start_auditors(struct world *world, int32_t index)
{
    int64_t start = world->ledger->partitions[index].deletion_asked;

    VECTOR_EACH(entry, etcd_partition(world, TOPIC, index)) {
        struct client *client = client_create(world, sizeof(struct auditor),
                                              (struct client){.topic = TOPIC,
                                                              .partition = index,
                                                              .fixed_node = entry->id - 1,
                                                              .act = read_replica,
                                                              .take = take_replica});
        struct auditor *auditor = CONTAINER_OF(client, struct auditor, client);

        auditor->offset = auditor->read_offset = start;
    }
}

/*
 * Deleted records must not reappear. The exception is an election by the longest log, which may
 * choose a replica that the deletion never waited for.
 */
static void check_deletions(struct world *world, int32_t index)
{
    for (int node = 0; !world->has_elected_by_reports && node < world->plan.host_count; node++) {
        const struct partition *partition = host_partition(world, node, index);

        if (partition != NULL && partition->leader != NULL &&
            partition->leader_epoch == etcd_partition(world, TOPIC, index)->leader_epoch &&
            log_offsets(partition->log).start < world->ledger->partitions[index].deletion_done)
            world_fail(world, "records that were deleted from partition %d have come back", index);
    }
}

void audit_run(struct world *world)
{
    end_faults(world);
    if (!await(world, has_healed, "clients are stuck, or an ISR is not whole"))
        return;
    /*
     * Give the scrubber time to repair, and let compaction finish, so that it does not remove a
     * tombstone while an auditor is reading.
     */
    if (world->has_flipped_bit || world->plan.is_compacted)
        world_wait(world, SECONDS(8));
    if (!await(world, has_healed, "an ISR is not whole"))
        return;
    world_note(world, "the audit begins");
    if (world->txn_workload != NULL)
        txn_workload_audit(world);
    for (int32_t index = 0; index < world->plan.partition_count; index++) {
        check_deletions(world, index);
        start_auditors(world, index);
    }
    client_create(world, sizeof(struct client),
                  (struct client){.topic = OFFSETS_TOPIC,
                                  .partition = 0,
                                  .fixed_node = -1,
                                  .act = read_groups,
                                  .take = take_groups});
    await(world, clients_are_done, "a replica cannot be read to its end");
}
