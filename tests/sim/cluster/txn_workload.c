/*
 * read_committed consumers of the transactions' topic. They must never see an aborted record, and
 * on their last pass they must see each committed transaction in both partitions.
 */
#include "txn_workload.h"

#include "millrace/record/marker.h"
#include "millrace/record/reader.h"

/* It starts again from offset 0 now and then, and a last time once the producers have finished. */
struct reader {
    struct client client;
    int64_t offset;
    bool is_last_pass;
    VECTOR(int32_t) seen;
};

static void fetch(struct client *client)
{
    struct reader *reader = CONTAINER_OF(client, struct reader, client);
    struct world *world = client->world;
    struct fetch_request request = fetch_request_defaults();

    if (!reader->is_last_pass &&
        (world->txn_workload->busy_count == 0 || rng_one_in(&world->rng, 30))) {
        reader->is_last_pass = world->txn_workload->busy_count == 0;
        reader->offset = 0;
        reader->seen.count = 0;
    }
    request.isolation_level = READ_COMMITTED;
    client_ask_fetch(client, reader->offset, &request);
}

static void take_txn_record(struct reader *reader, int32_t number)
{
    struct world *world = reader->client.world;
    struct test_txn *txn = &world->txn_workload->all.items[number];

    if (txn->outcome == OUTCOME_NOT_COMMITTED)
        world_fail(world, "a record of transaction %d was read, and no one had committed that",
                   number);
    VECTOR_EACH(seen, &reader->seen)
        if (*seen == number)
            world_fail(world, "a record of transaction %d was read twice", number);
    VECTOR_PUSH(&reader->seen, number);
    txn->is_seen[reader->client.partition] |= reader->is_last_pass;
}

/*
 * Filters as a consumer does: an aborted transaction runs from its first offset to its producer's
 * next abort marker.
 */
static void take_batch(struct reader *reader, struct slice bytes,
                       struct fetch_response_aborted_array *aborted)
{
    struct batch_header batch = batch_header_read(bytes.data);
    struct record_reader records;
    struct record record;
    struct marker marker;
    bool is_aborted = false;
    bool is_abort = batch_is_control(&batch) && marker_parse(bytes, &marker) && !marker.commits;
    int32_t number;

    VECTOR_EACH(each, aborted) {
        if (each->producer_id == batch.producer_id && each->first_offset <= batch.base_offset) {
            is_aborted = true;
            each->producer_id = is_abort ? INT64_MIN : each->producer_id;
        }
    }
    record_reader_open(&records, NULL, bytes, INT32_MAX);
    if (!is_aborted && !batch_is_control(&batch) && record_reader_next(&records, &record))
        take_txn_record(reader, *(int32_t *)memcpy(&number, record.value.data, sizeof(number)));
    record_reader_close(&records);
    reader->offset = batch_last_offset(&batch) + 1;
}

static bool take_records(struct client *client, void *response)
{
    struct reader *reader = CONTAINER_OF(client, struct reader, client);
    struct fetch_response_partition *in =
        ((struct fetch_response *)response)->responses.items[0].partitions.items;

    if (in->error_code != KAFKA_NONE)
        return false;
    for (struct slice rest = in->records.bytes; rest.size > 0;
         rest = slice_skip(rest, batch_header_read(rest.data).size_bytes))
        take_batch(reader, rest, &in->aborted_transactions);
    /* A hanging transaction would hold the last stable offset back, so this would never be true. */
    client->is_done = reader->is_last_pass && reader->offset == in->high_watermark &&
                      reader->offset >= client->world->txn_workload->end_offsets[client->partition];
    client_pause(client, 200);
    return in->records.bytes.size > 0 || !reader->is_last_pass;
}

static void fetch_offsets(struct client *client)
{
    struct offset_fetch_request_topic topic = {.name = slice_of_text(TXN_DATA_TOPIC),
                                               .partition_indexes = {(int32_t[]){0}, 1}};
    struct offset_fetch_request_group groups[TXN_PRODUCERS];

    for (int i = 0; i < TXN_PRODUCERS; i++)
        groups[i] = (struct offset_fetch_request_group){
            .group_id = arena_format(&client->arena, "d%d", i), .topics = {&topic, 1}};
    if (client->world->txn_workload->busy_count > 0)
        client_pause(client, 1000);
    else
        client_ask(client, API_OFFSET_FETCH,
                   &(struct offset_fetch_request){.groups = {groups, TXN_PRODUCERS},
                                                  .require_stable = true});
}

static bool take_offsets(struct client *client, void *response)
{
    const struct offset_fetch_response_group *groups =
        ((struct offset_fetch_response *)response)->groups.items;

    for (int i = 0; i < TXN_PRODUCERS; i++) {
        if (groups[i].error_code != KAFKA_NONE ||
            groups[i].topics.items[0].partitions.items[0].error_code != KAFKA_NONE)
            return false;
        client->world->txn_workload->offsets[i] =
            groups[i].topics.items[0].partitions.items[0].committed_offset;
    }
    return client->is_done = true;
}

void txn_workload_start(struct world *world)
{
    world->txn_workload = NEW(struct txn_workload);
    txn_producers_start(world);
    for (int32_t index = 0; index < TXN_PARTITIONS; index++)
        client_create(world, sizeof(struct reader),
                      (struct client){.topic = TXN_DATA_TOPIC,
                                      .partition = index,
                                      .fixed_node = -1,
                                      .act = fetch,
                                      .take = take_records});
    client_create(world, sizeof(struct client),
                  (struct client){.topic = OFFSETS_TOPIC,
                                  .partition = 0,
                                  .fixed_node = -1,
                                  .act = fetch_offsets,
                                  .take = take_offsets});
}

void txn_workload_audit(struct world *world)
{
    int64_t last_committed[TXN_PRODUCERS] = {0};

    VECTOR_EACH(txn, &world->txn_workload->all) {
        int32_t number = (int32_t)(txn - world->txn_workload->all.items);

        if (txn->outcome == OUTCOME_COMMITTED)
            last_committed[txn->producer] = number;
        if (txn_shares_key(world, number))
            continue;
        if (txn->is_seen[0] != txn->is_seen[1])
            world_fail(world, "transaction %d shows in one partition only", number);
        if (txn->outcome == OUTCOME_COMMITTED && !txn->is_seen[0])
            world_fail(world, "transaction %d was committed, and is missing", number);
    }
    if (memcmp(last_committed, world->txn_workload->offsets, sizeof(last_committed)) != 0)
        world_fail(world, "a group's offset is not that of its last committed transaction");
}

bool txn_workload_all(const struct world *world, int node,
                      bool (*holds)(const struct world *, const struct partition_state *, int node))
{
    for (int32_t i = 0; world->txn_workload != NULL && i <= TXN_PARTITIONS; i++) {
        const struct partition_state *state = i < TXN_PARTITIONS
                                                  ? etcd_partition(world, TXN_DATA_TOPIC, i)
                                                  : etcd_partition(world, TRANSACTIONS_TOPIC, 0);

        if (state == NULL || !holds(world, state, node))
            return false;
    }
    return true;
}

void txn_workload_free(struct world *world)
{
    VECTOR_EACH(client, &world->all_clients)
        if ((*client)->act == fetch)
            VECTOR_FREE(&CONTAINER_OF(*client, struct reader, client)->seen);
    if (world->txn_workload != NULL)
        VECTOR_FREE(&world->txn_workload->all);
    free(world->txn_workload);
}
