/* One consumer's connection to one leader. It reads the headers of batches and nothing more. */
#include "run.h"

/* The Java consumer's defaults. */
enum { MAX_WAIT_MS = 500, FETCH_MAX_BYTES = 50 * MIB, PARTITION_MAX_BYTES = MIB };

enum question { ASKED_NOTHING, ASKED_FETCH, ASKED_EARLIEST };

struct position {
    int64_t offset;
    bool is_out_of_range;
};

struct consumer {
    struct client client;
    const struct consumer_hooks *hooks;
    struct position *positions; /* by slot */
    size_t first_slot;          /* rotates, or a full reply would starve the last partitions */
    bool must_ask_earliest;
    enum question question;
    int64_t asked_ns;
    int64_t moved_ns; /* the last time that it read something, or had nothing to wait for */
};

static int64_t end_of(const struct consumer *consumer, size_t slot)
{
    const struct load *load = consumer->client.worker->load;
    int32_t partition = consumer->client.leader->partitions.items[slot];

    return load->ends_are_known ? load->topic.partitions.items[partition].end_offset : INT64_MAX;
}

/* The slot of a partition that has records left to read, or SIZE_MAX. */
static size_t find_unread(const struct consumer *consumer)
{
    for (size_t slot = 0; slot < consumer->client.leader->partitions.count; slot++)
        if (consumer->positions[slot].offset < end_of(consumer, slot))
            return slot;
    return SIZE_MAX;
}

static void ask_fetch(struct consumer *consumer, struct arena *arena)
{
    const struct load *load = consumer->client.worker->load;
    const struct leader *leader = consumer->client.leader;
    size_t count = leader->partitions.count;
    struct fetch_request request = fetch_request_defaults();
    struct fetch_request_topic topic = {load->topic.name,
                                        fetch_request_partition_array_create(arena, count)};

    topic.partitions.count = 0;
    for (size_t i = 0; i < count; i++) {
        size_t slot = (consumer->first_slot + i) % count;
        struct fetch_request_partition *wanted = &topic.partitions.items[topic.partitions.count];

        wanted->partition = leader->partitions.items[slot];
        wanted->fetch_offset = consumer->positions[slot].offset;
        wanted->partition_max_bytes = PARTITION_MAX_BYTES;
        topic.partitions.count += wanted->fetch_offset < end_of(consumer, slot);
    }
    request.max_wait_ms = (int32_t)MIN(MAX_WAIT_MS, load->plan->timeout_ms / 2);
    request.min_bytes = 1;
    request.max_bytes = FETCH_MAX_BYTES;
    request.topics = (struct fetch_request_topic_array){&topic, 1};
    consumer->question = ASKED_FETCH;
    link_request(consumer->client.link, API_FETCH, &request, true);
}

static void ask_earliest(struct consumer *consumer, struct arena *arena)
{
    struct list_offsets_request request = topic_offsets_request(
        &consumer->client.worker->load->topic, consumer->client.leader, OFFSET_EARLIEST, arena);

    consumer->must_ask_earliest = false;
    consumer->question = ASKED_EARLIEST;
    link_request(consumer->client.link, API_LIST_OFFSETS, &request, true);
}

static void advance(struct client *client)
{
    struct consumer *consumer = (struct consumer *)client;
    const struct load *load = client->worker->load;
    _Alignas(16) uint8_t memory[CLIENT_ARENA_BYTES];
    struct arena arena;

    if (find_unread(consumer) == SIZE_MAX || (load->plan->mode == LOAD_FETCH && load->is_stopping))
        client_finish(client);
    if (client->has_finished || consumer->question != ASKED_NOTHING)
        return;
    consumer->asked_ns = worker_now_ns(client->worker);
    if (consumer->moved_ns == 0 || !load->ends_are_known)
        consumer->moved_ns = consumer->asked_ns;
    arena_init(&arena, memory, sizeof(memory));
    if (consumer->must_ask_earliest)
        ask_earliest(consumer, &arena);
    else
        ask_fetch(consumer, &arena);
    arena_free(&arena);
}

static void move_to(struct consumer *consumer, size_t slot, int64_t offset)
{
    consumer->positions[slot] = (struct position){offset};
    consumer->moved_ns = loop_now_ns(consumer->client.worker->links.loop);
}

static bool take_batches(struct consumer *consumer, size_t slot, struct slice bytes,
                         struct error *error)
{
    int32_t partition = consumer->client.leader->partitions.items[slot];
    const int64_t *offset = &consumer->positions[slot].offset;

    while (bytes.size >= BATCH_HEADER_BYTES && *offset < end_of(consumer, slot)) {
        struct batch_header header = batch_header_read(bytes.data);

        if (!batch_header_is_plausible(&header))
            return error_set(
                error, "the batch at offset %" PRId64 " is corrupt, or not of format 2", *offset);
        /* The last batch may be cut short by the size limit. */
        if ((size_t)header.size_bytes > bytes.size)
            break;
        if (batch_last_offset(&header) < *offset)
            return error_set(error,
                             "a batch is duplicated or out of order: offset %" PRId64
                             " came where %" PRId64 " was due",
                             header.base_offset, *offset);
        if (!consumer->hooks->batch(consumer->client.worker, partition, &header,
                                    slice_of(bytes.data, header.size_bytes), error))
            return false;
        move_to(consumer, slot, batch_last_offset(&header) + 1);
        consumer->first_slot = slot + 1;
        bytes = slice_skip(bytes, header.size_bytes);
    }
    return true;
}

static bool take_partition(struct consumer *consumer, const struct fetch_response_partition *answer,
                           struct error *error)
{
    const struct topic *topic = &consumer->client.worker->load->topic;
    size_t slot;

    if (!topic_find_slot(topic, consumer->client.leader, answer->partition_index, &slot, error))
        return false;
    if (answer->error_code == KAFKA_NONE)
        return take_batches(consumer, slot, answer->records.bytes, error);
    if (answer->error_code != KAFKA_OFFSET_OUT_OF_RANGE)
        return broker_refused(error, answer->error_code, slice_of_text("cannot fetch"));
    consumer->positions[slot].is_out_of_range = true;
    consumer->must_ask_earliest = true;
    return true;
}

static bool take_fetched(struct consumer *consumer, struct slice frame, struct arena *arena,
                         struct error *error)
{
    struct fetch_response response;

    if (!link_decode(consumer->client.link, frame, arena, &response, error))
        return false;
    if (response.error_code != KAFKA_NONE)
        return broker_refused(error, response.error_code, slice_of_text("cannot fetch"));
    VECTOR_EACH(topic, &response.responses)
        VECTOR_EACH(answer, &topic->partitions)
            if (!take_partition(consumer, answer, error))
                return error_wrap(error, "partition %d", answer->partition_index);
    if (consumer->hooks->answered != NULL)
        consumer->hooks->answered(consumer->client.worker, consumer->asked_ns);
    return true;
}

static bool catch_up(struct consumer *consumer,
                     const struct list_offsets_response_partition *answer, struct error *error)
{
    struct worker *worker = consumer->client.worker;
    int32_t partition = answer->partition_index;
    size_t slot;

    if (!topic_find_slot(&worker->load->topic, consumer->client.leader, partition, &slot, error))
        return false;
    if (answer->error_code != KAFKA_NONE)
        return broker_refused(error, answer->error_code, slice_of_text("cannot list offsets"));

    struct position position = consumer->positions[slot];
    int64_t earliest = MIN(answer->offset, end_of(consumer, slot));

    if (earliest <= position.offset)
        return !position.is_out_of_range || position.offset >= end_of(consumer, slot) ||
               error_set(error, "records are lost: offset %" PRId64 " is now past the end",
                         position.offset);
    consumer->hooks->skipped(worker, partition, position.offset, earliest);
    move_to(consumer, slot, earliest);
    return true;
}

static bool take_earliest(struct consumer *consumer, struct slice frame, struct arena *arena,
                          struct error *error)
{
    struct list_offsets_response response;

    if (!link_decode(consumer->client.link, frame, arena, &response, error))
        return false;
    VECTOR_EACH(topic, &response.topics)
        VECTOR_EACH(answer, &topic->partitions)
            if (!catch_up(consumer, answer, error))
                return error_wrap(error, "partition %d", answer->partition_index);
    return true;
}

/* A broker that answers every Fetch with nothing would otherwise be waited on for ever. */
static bool is_moving(const struct consumer *consumer, struct error *error)
{
    const struct link_group *links = &consumer->client.worker->links;

    if (loop_now_ns(links->loop) - consumer->moved_ns < links->timeout_ms * NS_PER_MS)
        return true;

    size_t slot = find_unread(consumer);

    return slot == SIZE_MAX ||
           error_set(error,
                     "records are lost or withheld: partition %d gives none from offset %" PRId64
                     ", though it ends at %" PRId64,
                     consumer->client.leader->partitions.items[slot],
                     consumer->positions[slot].offset, end_of(consumer, slot));
}

static bool on_replied(struct link_owner *owner, struct slice frame, struct error *error)
{
    struct consumer *consumer = CONTAINER_OF(owner, struct consumer, client.owner);
    _Alignas(16) uint8_t memory[CLIENT_ARENA_BYTES];
    struct arena arena;

    if (consumer->client.has_finished)
        return true;
    arena_init(&arena, memory, sizeof(memory));

    bool ok = consumer->question == ASKED_FETCH ? take_fetched(consumer, frame, &arena, error)
                                                : take_earliest(consumer, frame, &arena, error);

    arena_free(&arena);
    if (!ok || !is_moving(consumer, error))
        return false;
    consumer->question = ASKED_NOTHING;
    advance(&consumer->client);
    return true;
}

static void free_consumer(struct client *client)
{
    free(((struct consumer *)client)->positions);
    free(client);
}

struct client *consumer_create(struct worker *worker, const struct leader *leader,
                               const struct consumer_hooks *hooks)
{
    const struct topic *topic = &worker->load->topic;
    struct consumer *consumer = NEW(struct consumer);

    *consumer = (struct consumer){
        .client = {{.replied = on_replied}, CONSUMERS, advance, free_consumer, worker, leader},
        .hooks = hooks,
        .positions = NEW_ARRAY(struct position, leader->partitions.count),
    };
    for (size_t slot = 0; slot < leader->partitions.count; slot++)
        consumer->positions[slot].offset =
            topic->partitions.items[leader->partitions.items[slot]].start_offset;
    return &consumer->client;
}
