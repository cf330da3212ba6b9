/*
 * Produce appends one record batch to each partition that it names.
 *
 * The connection's shard validates the batches while they are in its CPU's cache, unless that would
 * take too long (see support/validation.h). A transactional batch is then verified with its
 * coordinator if need be (KIP-890). Finally each partition's owner appends its batch, and answers
 * once that is durable or, with acks=all, below the high watermark. The connection's next Produce
 * starts as soon as this one's batches have been sent to their owners.
 *
 * Unlike Kafka, it refuses any batch that a consumer could not decode, and it delays a client that
 * is over its quota before the append, not only after it.
 */
#include "api/support/access.h"
#include "api/support/calls.h"
#include "api/support/txn_verification.h"
#include "api/support/validation.h"
#include "handlers.h"
#include "millrace/record/legacy.h"

enum {
    /* These estimate the time that validating a partition takes, for request_yields. */
    PARTITION_NS = 100,
    EFFORT_PER_NS = 4,
    /* The most bad records that one reply names. It is librdkafka's default for a batch. */
    RECORD_ERRORS_MAX = 10000,
    RECORD_ERROR_BYTES = 128, /* in the response, and encoded */
    /* A batch that recompression has enlarged waits this long for memory, and is then refused. */
    MEMORY_WAIT_MS = 10 * 1000,
    MEMORY_RETRY_MS = 10,
    /* Reading one batch may hold memory.bytes / HELD_SHARE at once, up to HELD_MAX_BYTES. */
    HELD_SHARE = 8,
    HELD_MAX_BYTES = 512 * MIB,
    /* A request may wait for its quota as long as its timeout_ms, kept between these two. */
    QUOTA_WAIT_MIN_MS = 1000,
    QUOTA_WAIT_MAX_MS = 20 * 1000, /* below clients' timeouts */
    FIRST_VERSION_WITH_BATCHES = 3,
    FIRST_VERSION_WITH_STORAGE_ERROR = 4,
    FIRST_VERSION_WITH_ZSTD = 7,
    FIRST_VERSION_WITH_RECORD_ERRORS = 8,
    FIRST_VERSION_WITH_ABORTABLE = 11,
};

struct produce_item {
    struct partition_call call;
    struct partition_append append;
    struct produce_response_partition *out;
    bool log_append_time;
    struct txn_verification *verification; /* if the batch is transactional */
};

struct produce {
    struct produce_request in;
    struct produce_response out;
    struct calls calls;
    /* Validation may yield or wait, so these record the partition that it has reached. */
    size_t topic_index;
    size_t partition_index;
    struct validation validation; /* of that partition's batch */
    bool is_validating;           /* the batch is with a validator thread, or has just come back */
    struct uuid validated_topic_id;
    size_t record_error_count;
    int64_t added_bytes;   /* reserved by reserve_more, beyond the request's first reservation */
    int64_t awaited_bytes; /* the size of a rewritten batch for which there was no memory */
    int64_t spare_bytes;   /* reserved for that batch, and not yet used */
    bool is_over_quota;
    struct txn_verifications verifications;
};

static const enum kafka_error verdict_errors[] = {
    [BATCH_VALID] = KAFKA_NONE,
    [BATCH_CORRUPT] = KAFKA_CORRUPT_MESSAGE,
    [BATCH_INVALID_RECORD] = KAFKA_INVALID_RECORD,
    [BATCH_TOO_LARGE] = KAFKA_MESSAGE_TOO_LARGE,
    [BATCH_INVALID_TIMESTAMP] = KAFKA_INVALID_TIMESTAMP,
    [BATCH_UNSUPPORTED_COMPRESSION] = KAFKA_UNSUPPORTED_COMPRESSION_TYPE,
    [BATCH_UNFINISHED] = KAFKA_REQUEST_TIMED_OUT,
};

static void refuse(struct produce_response_partition *out, enum kafka_error error,
                   const char *message)
{
    out->error_code = (int16_t)error;
    out->error_message = slice_of_text(message);
    out->base_offset = -1;
}

/*
 * Sleeps until the clients that share this quota have paid off their earlier bytes. If that would
 * take so long that the client would time out and send the request again, every partition is
 * refused instead, and the bytes are not charged. With acks=0 the client would not hear of a
 * refusal, so it always waits.
 */
static enum step await_quota(struct request *request)
{
    struct produce *produce = request_state(request);
    struct quota_client *quota_client = request->quota_client;
    int64_t size_bytes = (int64_t)request->exchange.frame_bytes;

    quota_client->stats.produced_bytes += size_bytes;
    if (quota_client_rate(quota_client, QUOTA_PRODUCE) == 0)
        return STEP_NEXT;
    produce->is_over_quota =
        produce->in.acks != 0 &&
        quota_client_debt_ns(quota_client, QUOTA_PRODUCE) / NS_PER_MS >
            clamp(produce->in.timeout_ms, QUOTA_WAIT_MIN_MS, QUOTA_WAIT_MAX_MS);

    int64_t wait_ns =
        produce->is_over_quota ? 0 : quota_client_spend(quota_client, QUOTA_PRODUCE, size_bytes);

    produce->out.throttle_time_ms = request_throttle(request, QUOTA_PRODUCE, wait_ns);
    if (wait_ns > 0)
        request_sleep(request, howmany(wait_ns, NS_PER_MS));
    return STEP_NEXT;
}

static enum step prepare(struct request *request)
{
    struct produce *produce = request_state(request);

    produce->out.responses =
        produce_response_topic_array_create(&request->arena, produce->in.topic_data.count);
    for (size_t i = 0; i < produce->in.topic_data.count; i++) {
        const struct produce_request_topic *in = &produce->in.topic_data.items[i];
        struct produce_response_topic *out = &produce->out.responses.items[i];

        out->name = in->name;
        out->partition_responses =
            produce_response_partition_array_create(&request->arena, in->partition_data.count);
    }
    return STEP_NEXT;
}

static struct compression compression_for(const struct topic_config *config)
{
    switch (config->compression) {
    case TOPIC_GZIP:
        return (struct compression){.codec = CODEC_GZIP, .level = (int)config->gzip_level};
    case TOPIC_SNAPPY:
        return (struct compression){.codec = CODEC_SNAPPY};
    case TOPIC_LZ4:
        return (struct compression){.codec = CODEC_LZ4, .level = (int)config->lz4_level};
    case TOPIC_ZSTD:
        return (struct compression){.codec = CODEC_ZSTD, .level = (int)config->zstd_level};
    default:
        return (struct compression){.codec = CODEC_NONE};
    }
}

static struct batch_rules rules_for(const struct request *request,
                                    const struct topic_config *config)
{
    const struct produce *produce = request_state(request);
    const struct config *broker = request->shard->node->config;
    bool names_records = request_version(request) >= FIRST_VERSION_WITH_RECORD_ERRORS;

    return (struct batch_rules){
        .max_batch_bytes = config->max_message_bytes,
        .max_decompressed_bytes = broker->message_max_decompressed_bytes,
        .max_held_bytes = MIN(broker->memory_bytes / HELD_SHARE, HELD_MAX_BYTES),
        .now_ms = loop_wall_ms(request->shard->loop),
        .timestamp_before_max_ms = config->timestamp_before_max_ms,
        .timestamp_after_max_ms = config->timestamp_after_max_ms,
        .log_append_time = config->timestamp_type == TOPIC_LOG_APPEND_TIME,
        .keys_required = config->cleanup_policy & CLEANUP_COMPACT,
        .zstd_allowed = request_version(request) >= FIRST_VERSION_WITH_ZSTD,
        .max_record_errors = names_records ? RECORD_ERRORS_MAX - produce->record_error_count : 0,
        .compression = compression_for(config),
    };
}

static bool accept_request(const struct request *request, struct produce_response_partition *out)
{
    const struct produce *produce = request_state(request);

    if (produce->in.acks < -1 || produce->in.acks > 1)
        refuse(out, KAFKA_INVALID_REQUIRED_ACKS, "acks must be 0, 1 or -1");
    else if (produce->is_over_quota)
        refuse(out, KAFKA_REQUEST_TIMED_OUT, "the client is far over its producer_byte_rate");
    return out->error_code == KAFKA_NONE;
}

static void add_item(struct request *request, const struct topic *topic, uint8_t *batch,
                     struct produce_response_partition *out)
{
    struct produce *produce = request_state(request);
    struct produce_item *item = ARENA_NEW(&request->arena, struct produce_item, 1);

    CHECK(calls_add(request->shard, &produce->calls, &item->call, topic, out->index) == KAFKA_NONE);
    if (produce->in.acks != -1)
        item->append.acks = produce->in.acks == 1 ? ACKS_LEADER : ACKS_NONE;
    item->append.batch = batch;
    item->append.timeout_ms = produce->in.timeout_ms;
    item->out = out;
    if (load_i16(batch + BATCH_AT_ATTRIBUTES) & BATCH_TRANSACTIONAL)
        item->verification = txn_verifications_add(
            &produce->verifications, request, topic, out->index,
            (struct txn_id){.producer_id = load_i64(batch + BATCH_AT_PRODUCER_ID),
                            .epoch = load_i16(batch + BATCH_AT_PRODUCER_EPOCH)});
    request->quota_client->stats.batches++;
    item->log_append_time = produce->validation.rules.log_append_time;
}

static bool may_write_in_transaction(const struct request *request)
{
    struct slice id = ((const struct produce *)request_state(request))->in.transactional_id;

    return id.data != NULL && check_txn(request, OPERATION_WRITE, id) == KAFKA_NONE;
}

/*
 * Adds to the request's reservation, using any spare bytes first. It returns false if the memory
 * cannot be had now.
 */
static bool reserve_more(struct request *request, int64_t size_bytes)
{
    struct produce *produce = request_state(request);
    int64_t added_bytes = MAX(size_bytes - produce->spare_bytes, 0);

    if (produce->added_bytes + added_bytes >
            request->shard->node->config->socket_request_max_bytes ||
        !exchange_extend(&request->exchange, request->reserved_bytes + added_bytes))
        return false;
    request->reserved_bytes += added_bytes;
    produce->added_bytes += added_bytes;
    produce->spare_bytes += added_bytes - size_bytes;
    return true;
}

/* Fills in record_errors (KIP-467). They are optional, so they are left out if memory is short. */
static void list_record_errors(struct request *request, struct produce_response_partition *out)
{
    struct produce *produce = request_state(request);
    const struct batch_validation *result = &produce->validation.result;

    if (!reserve_more(request, (int64_t)result->record_errors.count * RECORD_ERROR_BYTES))
        return;
    produce->record_error_count += result->record_errors.count;
    out->record_errors =
        produce_response_record_error_array_create(&request->arena, result->record_errors.count);
    for (size_t i = 0; i < result->record_errors.count; i++) {
        struct record_error error = result->record_errors.items[i];

        out->record_errors.items[i].batch_index = error.index;
        out->record_errors.items[i].batch_index_error_message = slice_of_text(error.reason);
    }
}

/* A broker that is stopping does not wait. */
static bool may_wait_for_memory(const struct request *request)
{
    return loop_now_ns(request->shard->loop) - request->began_ns < MEMORY_WAIT_MS * NS_PER_MS &&
           request->shard->give_up_ms == INT64_MAX;
}

/*
 * Queues a valid batch for its owner. If validation rewrote it and it did not grow, the new bytes
 * overwrite the old in the frame. If it grew, it needs more memory, and may set awaited_bytes.
 */
static void queue_valid_batch(struct request *request, const struct topic *topic,
                              struct produce_response_partition *out)
{
    struct produce *produce = request_state(request);
    const struct validation *validation = &produce->validation;
    struct slice rewritten = packed(&validation->result.rewritten);
    struct slice batch = validation->records;
    /* A message in format 0 or 1 has one byte of attributes, just after its magic byte. */
    int attributes = validation->is_legacy ? batch.data[BATCH_AT_MAGIC + 1] & BATCH_CODEC_MASK
                                           : load_i16(batch.data + BATCH_AT_ATTRIBUTES);

    if ((attributes & BATCH_TRANSACTIONAL) && !may_write_in_transaction(request)) {
        refuse(out, KAFKA_TRANSACTIONAL_ID_AUTHORIZATION_FAILED, NULL);
        return;
    }
    if (rewritten.size > batch.size) {
        if (!reserve_more(request, (int64_t)rewritten.size)) {
            /*
             * Only a request that holds no extra memory may wait, or two could wait for each other.
             */
            if (produce->added_bytes == 0 && may_wait_for_memory(request))
                produce->awaited_bytes = (int64_t)rewritten.size;
            else
                refuse(out, KAFKA_REQUEST_TIMED_OUT,
                       "the broker has no memory for the batch in the topic's compression.type");
            return;
        }
        batch = arena_copy(&request->arena, rewritten);
    } else if (rewritten.size > 0) {
        memcpy((uint8_t *)batch.data, rewritten.data, rewritten.size);
    }
    request->quota_client->stats.codec = attributes & BATCH_CODEC_MASK;
    add_item(request, topic, (uint8_t *)batch.data, out);
}

/*
 * Makes the checks that do not need the batch. If one fails, it sets the error and returns false.
 */
static bool accept_partition(const struct request *request, const struct topic *topic,
                             enum kafka_error denial, struct produce_response_partition *out)
{
    if (!accept_request(request, out))
        return false;
    if (denial != KAFKA_NONE)
        refuse(out, denial, NULL);
    else if (!topic_has_partition(topic, out->index))
        refuse(out, KAFKA_UNKNOWN_TOPIC_OR_PARTITION, NULL);
    else if (topic_name_is_internal(topic->name))
        refuse(out, KAFKA_INVALID_TOPIC_EXCEPTION, "only the broker writes to this topic");
    else if (shard_owner_of(request->shard, topic, out->index) == NO_SHARD)
        refuse(out, KAFKA_NOT_LEADER_OR_FOLLOWER, NULL);
    return out->error_code == KAFKA_NONE;
}

/*
 * Returns false if the batch has gone to a validator thread, and the request is pending. The
 * records are part of the frame, which the handler may change.
 */
static bool start_validation(struct request *request, const struct topic *topic,
                             struct slice records)
{
    struct produce *produce = request_state(request);
    struct validation *validation = &produce->validation;

    validation->records = records;
    validation->is_legacy =
        request_version(request) < FIRST_VERSION_WITH_BATCHES && records_are_legacy(records);
    validation->recompresses = topic->config.compression != TOPIC_COMPRESSION_PRODUCER;
    validation->expects_reply = produce->in.acks != 0;
    validation->rules = rules_for(request, &topic->config);
    produce->validated_topic_id = topic->id;
    produce->is_validating = true;
    return validation_start(validation, request);
}

static void apply_validation(struct request *request, const struct topic *topic,
                             struct produce_response_partition *out)
{
    const struct produce *produce = request_state(request);
    const struct batch_validation *result = &produce->validation.result;

    /*
     * While the batch was with a validator, the topic may have been recreated with other settings.
     */
    if (!uuid_equal(topic->id, produce->validated_topic_id)) {
        refuse(out, KAFKA_UNKNOWN_TOPIC_OR_PARTITION, NULL);
    } else if (result->verdict != BATCH_VALID) {
        refuse(out, verdict_errors[result->verdict], result->reason);
        list_record_errors(request, out);
    } else {
        queue_valid_batch(request, topic, out);
    }
}

/*
 * Returns an estimate of the time that it took. If it leaves `is_validating` or `awaited_bytes`
 * set, it must be called for the same partition again when the request resumes.
 */
static int64_t validate_partition(struct request *request, const struct topic *topic,
                                  enum kafka_error denial,
                                  const struct produce_request_partition *in,
                                  struct produce_response_partition *out)
{
    struct produce *produce = request_state(request);
    struct batch_validation *result = &produce->validation.result;
    int64_t effort = 0;

    out->index = in->index;
    if (accept_partition(request, topic, denial, out)) {
        if (!produce->is_validating) {
            if (!start_validation(request, topic, in->records.bytes))
                return 0;
            effort = result->effort;
        }
        effort += (int64_t)result->rewritten.count;
        apply_validation(request, topic, out);
    }
    produce->is_validating = false;
    batch_validation_free(result);
    return PARTITION_NS + effort / EFFORT_PER_NS;
}

/*
 * Reserves room for an enlarged batch, and returns true if it has gone to sleep to try again. The
 * rewritten batch is not kept meanwhile, so it is validated and rewritten again afterwards.
 */
static bool await_memory(struct request *request)
{
    struct produce *produce = request_state(request);

    if (reserve_more(request, produce->awaited_bytes)) {
        produce->spare_bytes += produce->awaited_bytes;
    } else if (may_wait_for_memory(request)) {
        request_sleep(request, MEMORY_RETRY_MS);
        return true;
    }
    produce->awaited_bytes = 0;
    return false;
}

static enum step validate(struct request *request)
{
    struct produce *produce = request_state(request);

    if (produce->awaited_bytes > 0 && await_memory(request))
        return STEP_AGAIN;
    for (; produce->topic_index < produce->in.topic_data.count;
         produce->topic_index++, produce->partition_index = 0) {
        const struct produce_request_topic *in =
            &produce->in.topic_data.items[produce->topic_index];
        const struct produce_response_topic *out =
            &produce->out.responses.items[produce->topic_index];

        if (produce->partition_index == in->partition_data.count)
            continue;

        const struct topic *topic = image_find(request->shard->image, in->name);
        enum kafka_error denial = check_topic(request, OPERATION_WRITE, in->name);

        while (produce->partition_index < in->partition_data.count) {
            size_t i = produce->partition_index;
            int64_t work_ns =
                validate_partition(request, topic, denial, &in->partition_data.items[i],
                                   &out->partition_responses.items[i]);

            if (produce->is_validating || produce->awaited_bytes > 0)
                return STEP_AGAIN;
            produce->partition_index++;
            if (request_yields(request, work_ns))
                return STEP_AGAIN;
        }
    }
    return STEP_NEXT;
}

static enum step look_for_open(struct request *request)
{
    txn_verifications_find_open(&((struct produce *)request_state(request))->verifications,
                                request);
    return STEP_NEXT;
}

static enum step ask_for_verifications(struct request *request)
{
    struct produce *produce = request_state(request);

    txn_verifications_ask(&produce->verifications, request, produce->in.transactional_id);
    return STEP_NEXT;
}

static void on_appended(struct partition_append *append)
{
    struct produce_item *item = CONTAINER_OF(append, struct produce_item, append);

    item->out->log_start_offset = append->log_start_offset;
    if (append->error != KAFKA_NONE) {
        refuse(item->out, append->error, append->message);
    } else {
        item->out->base_offset = append->result.base_offset;
        item->out->log_append_time_ms = item->log_append_time ? append->result.max_timestamp : -1;
    }
    partition_call_finish(&item->call);
}

static void refuse_unverified(const struct produce_item *item, int16_t version)
{
    enum kafka_error error = item->verification->error;

    if (error == KAFKA_INVALID_TXN_STATE && version >= FIRST_VERSION_WITH_ABORTABLE)
        error = KAFKA_TRANSACTION_ABORTABLE;
    if (item->verification->is_in_doubt)
        refuse(item->out, KAFKA_NOT_ENOUGH_REPLICAS,
               "the transaction's coordinator does not answer");
    else
        refuse(item->out, error, "the partition is not in the producer's transaction");
}

static void append_on_owner(struct partition_call *call, struct shard *owner)
{
    struct produce_item *item = CONTAINER_OF(call, struct produce_item, call);

    item->append.id = call->id;
    item->append.done = on_appended;
    if (item->verification == NULL || item->verification->error == KAFKA_NONE) {
        item->append.verified_txn =
            item->verification != NULL ? item->verification->verified : NULL;
        partition_append(owner, &item->append);
        return;
    }
    refuse_unverified(item, request_version(call->shard_call->request));
    partition_call_finish(call);
}

static enum step append(struct request *request)
{
    struct produce *produce = request_state(request);

    calls_send_each(&produce->calls, request, append_on_owner);
    /*
     * A batch was refused with a retriable error, because its coordinator did not answer. A
     * partition that does not know the producer yet would accept the next batch out of order, so
     * the connection closes before any later request runs.
     */
    if (produce->verifications.is_in_doubt)
        exchange_make_last(&request->exchange);
    /* Messages to an owner keep their order, so the next produce cannot overtake this one. */
    exchange_start_next(&request->exchange);
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct produce *produce = request_state(request);
    bool failed = false;

    VECTOR_EACH(topic, &produce->out.responses) {
        VECTOR_EACH(out, &topic->partition_responses) {
            if (out->error_code == KAFKA_NONE)
                continue;
            /*
             * Only the first failure is logged. NOT_LEADER_OR_FOLLOWER is routine after a change of
             * leader, and check_topic has already logged a denial.
             */
            if (!failed && out->error_code != KAFKA_NOT_LEADER_OR_FOLLOWER &&
                out->error_code != KAFKA_TOPIC_AUTHORIZATION_FAILED)
                request_warn(request, "%.*s-%d: %s%s%.*s", SLICE_PRINT(topic->name), out->index,
                             kafka_error_name(out->error_code), out->error_message.data ? ", " : "",
                             SLICE_PRINT(out->error_message));
            failed = true;
            request->shard->counters.produce_errors[MAX(out->error_code, 0)]++;
            if (out->error_code == KAFKA_STORAGE_ERROR &&
                request_version(request) < FIRST_VERSION_WITH_STORAGE_ERROR)
                out->error_code = KAFKA_NOT_LEADER_OR_FOLLOWER;
        }
    }
    if (produce->in.acks != 0)
        return STEP_REPLY;
    /*
     * With acks=0, closing the connection is the only way to make the client refresh its metadata.
     */
    return failed ? STEP_CLOSE : STEP_NO_REPLY;
}

static void hurry(struct request *request)
{
    request_wake(request);
    validation_hurry(&((struct produce *)request_state(request))->validation);
}

const struct handler produce_handler = {HANDLER(produce, await_quota, prepare, validate,
                                                look_for_open, ask_for_verifications, append,
                                                answer),
                                        .hurry = hurry};
