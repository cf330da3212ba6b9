/*
 * One consumer's connection to one leader, on its worker's thread. It has one request in flight,
 * and parses only the headers of batches. When retention overtakes it, it asks for the log start
 * offset and continues from there.
 */
#include "internal.h"

/* The Java consumer's defaults. */
enum { MAX_WAIT_MS = 500, FETCH_MAX_BYTES = 50 * MIB, PARTITION_MAX_BYTES = MIB };

enum awaited { AWAITS_NOTHING, AWAITS_FETCH, AWAITS_LIST_OFFSETS };

struct consumer_position {
    int64_t offset;
    bool is_out_of_range;
    bool is_in_session; /* the broker's fetch session has this offset */
};

struct load_consumer {
    struct load_client client;
    const struct consumer_hooks *hooks;
    struct consumer_position *positions; /* by slot */
    /*
     * The slot that the next fetch lists first. It rotates, because full replies would otherwise
     * starve the last partitions.
     */
    size_t first_slot;
    int32_t session_id, session_epoch; /* the id is 0 without a session */
    bool must_ask_earliest;
    enum awaited awaited;
    int64_t asked_ns;
    int64_t progress_ns; /* the last time that it read something, or had nothing to wait for */
};

static int64_t end_of(const struct load_consumer *consumer, size_t slot)
{
    const struct load *load = consumer->client.worker->load;
    int32_t partition = consumer->client.leader->partitions.items[slot];

    return load->ends_are_known ? load->ranges[partition].end_offset : INT64_MAX;
}

/* The slot of a partition that has records left to read, or SIZE_MAX. */
static size_t find_unread(const struct load_consumer *consumer)
{
    for (size_t slot = 0; slot < consumer->client.leader->partitions.count; slot++)
        if (consumer->positions[slot].offset < end_of(consumer, slot))
            return slot;
    return SIZE_MAX;
}

static void send_fetch(struct load_consumer *consumer, struct arena *arena)
{
    const struct load *load = consumer->client.worker->load;
    const struct client_leader *leader = consumer->client.leader;
    size_t count = leader->partitions.count;
    struct fetch_request request = fetch_request_defaults();
    struct fetch_request_topic topic = {.topic = load->topic.name,
                                        .partitions =
                                            fetch_request_partition_array_create(arena, count)};

    topic.partitions.count = 0;
    for (size_t i = 0; i < count; i++) {
        size_t slot = (consumer->first_slot + i) % count;
        struct fetch_request_partition *wanted = &topic.partitions.items[topic.partitions.count];
        struct consumer_position *position = &consumer->positions[slot];

        if (position->offset >= end_of(consumer, slot) && !load->plan->fetch_sessions)
            continue;
        if (position->is_in_session && consumer->session_id != 0)
            continue;
        position->is_in_session = true;
        wanted->partition = leader->partitions.items[slot];
        wanted->fetch_offset = position->offset;
        wanted->partition_max_bytes = PARTITION_MAX_BYTES;
        topic.partitions.count++;
    }
    if (load->plan->fetch_sessions) {
        request.session_id = consumer->session_id;
        request.session_epoch = consumer->session_id != 0 ? consumer->session_epoch : 0;
    }
    /* The answer ends a pause, so a wait for records would make the pause seem longer. */
    request.max_wait_ms =
        consumer->client.is_paused ? 0 : (int32_t)MIN(MAX_WAIT_MS, load->plan->timeout_ms / 2);
    request.min_bytes = 1;
    request.max_bytes = FETCH_MAX_BYTES;
    request.topics = (struct fetch_request_topic_array){&topic, topic.partitions.count > 0};
    consumer->awaited = AWAITS_FETCH;
    client_connection_send(consumer->client.connection, API_FETCH, &request, true);
}

static void send_list_offsets(struct load_consumer *consumer, struct arena *arena)
{
    struct list_offsets_request request = client_topic_offsets_request(
        &consumer->client.worker->load->topic, consumer->client.leader, OFFSET_EARLIEST, arena);

    consumer->must_ask_earliest = false;
    consumer->awaited = AWAITS_LIST_OFFSETS;
    client_connection_send(consumer->client.connection, API_LIST_OFFSETS, &request, true);
}

static void advance(struct load_client *client)
{
    struct load_consumer *consumer = (struct load_consumer *)client;
    const struct load *load = client->worker->load;
    _Alignas(16) uint8_t memory[CLIENT_ARENA_BYTES];
    struct arena arena;

    if (find_unread(consumer) == SIZE_MAX || (load->plan->mode == LOAD_FETCH && load->is_stopping))
        load_client_finish(client);
    if (client->has_finished || consumer->awaited != AWAITS_NOTHING)
        return;
    consumer->asked_ns = worker_now_ns(client->worker);
    if (consumer->progress_ns == 0 || !load->ends_are_known)
        consumer->progress_ns = consumer->asked_ns;
    arena_init(&arena, memory, sizeof(memory));
    if (consumer->must_ask_earliest)
        send_list_offsets(consumer, &arena);
    else
        send_fetch(consumer, &arena);
    arena_free(&arena);
}

static void move_to(struct load_consumer *consumer, size_t slot, int64_t offset)
{
    consumer->positions[slot] = (struct consumer_position){.offset = offset};
    consumer->progress_ns = loop_now_ns(consumer->client.worker->context.loop);
}

static bool take_batches(struct load_consumer *consumer, size_t slot, struct slice bytes,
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

static bool take_partition(struct load_consumer *consumer,
                           const struct fetch_response_partition *answer, struct error *error)
{
    size_t slot;

    if (!client_leader_find_slot(consumer->client.leader, answer->partition_index, &slot, error))
        return false;
    if (answer->error_code == KAFKA_NONE)
        return take_batches(consumer, slot, answer->records.bytes, error);
    if (answer->error_code != KAFKA_OFFSET_OUT_OF_RANGE)
        return load_client_refused(&consumer->client, answer->error_code,
                                   slice_of_text("cannot fetch"), error);
    consumer->positions[slot].is_out_of_range = true;
    consumer->must_ask_earliest = true;
    return true;
}

static bool take_fetched(struct load_consumer *consumer, struct slice frame, struct arena *arena,
                         struct error *error)
{
    struct fetch_response response;

    if (!client_connection_decode(consumer->client.connection, frame, arena, &response, error))
        return false;
    /* A broker may evict a session at any time. The next fetch then asks for a new one. */
    if (response.error_code == KAFKA_FETCH_SESSION_ID_NOT_FOUND && consumer->session_id != 0) {
        consumer->session_id = 0;
        return true;
    }
    if (response.error_code != KAFKA_NONE)
        return broker_refused(error, response.error_code, slice_of_text("cannot fetch"));
    if (consumer->session_id == 0) {
        consumer->session_id =
            consumer->client.worker->load->plan->fetch_sessions ? response.session_id : 0;
        consumer->session_epoch = 0;
    }
    consumer->session_epoch = consumer->session_epoch % INT32_MAX + 1;
    VECTOR_EACH(topic, &response.responses)
        VECTOR_EACH(answer, &topic->partitions)
            if (!take_partition(consumer, answer, error))
                return error_wrap(error, "partition %d", answer->partition_index);
    if (consumer->hooks->answered != NULL)
        consumer->hooks->answered(consumer->client.worker, consumer->asked_ns);
    return true;
}

static bool skip_to_log_start(struct load_consumer *consumer,
                              const struct list_offsets_response_partition *answer,
                              struct error *error)
{
    struct load_worker *worker = consumer->client.worker;
    int32_t partition = answer->partition_index;
    size_t slot;

    if (!client_leader_find_slot(consumer->client.leader, partition, &slot, error))
        return false;
    if (answer->error_code != KAFKA_NONE)
        return load_client_refused(&consumer->client, answer->error_code,
                                   slice_of_text("cannot list offsets"), error);

    struct consumer_position position = consumer->positions[slot];
    int64_t earliest = MIN(answer->offset, end_of(consumer, slot));

    /* An offset that is out of range, yet not below the log start, must be past the log end. */
    if (earliest <= position.offset)
        return !position.is_out_of_range || position.offset >= end_of(consumer, slot) ||
               error_set(error, "records are lost: offset %" PRId64 " is now past the end",
                         position.offset);
    consumer->hooks->skipped(worker, partition, position.offset, earliest);
    move_to(consumer, slot, earliest);
    return true;
}

static bool take_earliest(struct load_consumer *consumer, struct slice frame, struct arena *arena,
                          struct error *error)
{
    struct list_offsets_response response;

    if (!client_connection_decode(consumer->client.connection, frame, arena, &response, error))
        return false;
    VECTOR_EACH(topic, &response.topics)
        VECTOR_EACH(answer, &topic->partitions)
            if (!skip_to_log_start(consumer, answer, error))
                return error_wrap(error, "partition %d", answer->partition_index);
    return true;
}

/* A broker that answers every Fetch with nothing would otherwise be waited on for ever. */
static bool check_progress(const struct load_consumer *consumer, struct error *error)
{
    const struct client_context *context = &consumer->client.worker->context;

    if (loop_now_ns(context->loop) - consumer->progress_ns < context->timeout_ms * NS_PER_MS)
        return true;

    size_t slot = find_unread(consumer);

    return slot == SIZE_MAX ||
           error_set(error,
                     "records are lost or withheld: partition %d gives none from offset %" PRId64
                     ", though it ends at %" PRId64,
                     consumer->client.leader->partitions.items[slot],
                     consumer->positions[slot].offset, end_of(consumer, slot));
}

static bool on_replied(struct load_client *client, struct slice frame, struct error *error)
{
    struct load_consumer *consumer = (struct load_consumer *)client;
    _Alignas(16) uint8_t memory[CLIENT_ARENA_BYTES];
    struct arena arena;

    if (consumer->client.has_finished)
        return true;
    arena_init(&arena, memory, sizeof(memory));

    bool ok = consumer->awaited == AWAITS_FETCH ? take_fetched(consumer, frame, &arena, error)
                                                : take_earliest(consumer, frame, &arena, error);

    arena_free(&arena);
    if (!ok || !check_progress(consumer, error))
        return false;
    consumer->awaited = AWAITS_NOTHING;
    advance(&consumer->client);
    return true;
}

static void free_consumer(struct load_client *client)
{
    free(((struct load_consumer *)client)->positions);
    free(client);
}

static struct load_client *succeed(const struct load_client *stalled,
                                   const struct client_leader *leader)
{
    const struct load_consumer *old = (const struct load_consumer *)stalled;
    struct load_consumer *consumer =
        (struct load_consumer *)consumer_create(stalled->worker, leader, old->hooks);

    /* Both lists of partitions are in order, and the new one is part of the old one. */
    for (size_t old_slot = 0, slot = 0; slot < leader->partitions.count; old_slot++)
        if (stalled->leader->partitions.items[old_slot] == leader->partitions.items[slot])
            consumer->positions[slot++].offset = old->positions[old_slot].offset;
    return &consumer->client;
}

struct load_client *consumer_create(struct load_worker *worker, const struct client_leader *leader,
                                    const struct consumer_hooks *hooks)
{
    struct load_consumer *consumer = NEW(struct load_consumer);

    *consumer = (struct load_consumer){
        .client = {.role = CONSUMERS,
                   .replied = on_replied,
                   .succeed = succeed,
                   .advance = advance,
                   .free = free_consumer,
                   .worker = worker,
                   .leader = leader},
        .hooks = hooks,
        .positions = NEW_ARRAY(struct consumer_position, leader->partitions.count),
    };
    for (size_t slot = 0; slot < leader->partitions.count; slot++)
        consumer->positions[slot].offset =
            worker->load->ranges[leader->partitions.items[slot]].start_offset;
    return &consumer->client;
}
