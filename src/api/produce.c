/*
 * The connection's shard validates the batches while they are in its cache. Their owners append
 * them and answer once they are durable there or, with acks=all, below the high watermark.
 */
#include "access.h"
#include "calls.h"
#include "handlers.h"
#include "millrace/record/legacy.h"
#include "permits.h"

enum {
    /* After validating this much, let the shard's other connections have a turn. */
    SLICE_BYTES = 4 * MIB,
    COMPRESSED_WEIGHT = 16,
    QUOTA_WAIT_MIN_MS = 1000,
    QUOTA_WAIT_MAX_MS = 20 * 1000, /* below clients' timeouts */
    FIRST_VERSION_WITH_BATCHES = 3,
    FIRST_VERSION_WITH_STORAGE_ERROR = 4,
    FIRST_VERSION_WITH_ZSTD = 7,
    FIRST_VERSION_WITH_ABORTABLE = 11,
};

struct produce_item {
    struct partition_call call;
    struct partition_append append;
    struct produce_response_partition *out;
    bool log_append_time;
    struct permit *permit; /* if the batch is transactional */
};

struct produce {
    struct produce_request in;
    struct produce_response out;
    struct calls calls;
    size_t topic_index; /* how far validation has come */
    size_t partition_index;
    bool is_over_quota;
    struct permits permits;
};

static const enum kafka_error verdict_errors[] = {
    [BATCH_VALID] = KAFKA_NONE,
    [BATCH_CORRUPT] = KAFKA_CORRUPT_MESSAGE,
    [BATCH_INVALID_RECORD] = KAFKA_INVALID_RECORD,
    [BATCH_TOO_LARGE] = KAFKA_MESSAGE_TOO_LARGE,
    [BATCH_INVALID_TIMESTAMP] = KAFKA_INVALID_TIMESTAMP,
    [BATCH_UNSUPPORTED_COMPRESSION] = KAFKA_UNSUPPORTED_COMPRESSION_TYPE,
};

static void refuse(struct produce_response_partition *out, enum kafka_error error,
                   const char *message)
{
    out->error_code = (int16_t)error;
    out->error_message = slice_of_text(message);
    out->base_offset = -1;
}

/*
 * Waits until those who share its quota have paid for what they sent before. If that would take so
 * long that the client would send it again, it is refused, and costs nothing.
 */
static enum step await_quota(struct request *request)
{
    struct produce *produce = request_state(request);
    struct account *account = request->account;
    int64_t size_bytes = (int64_t)request->exchange.frame_bytes;

    account->facts.produced_bytes += size_bytes;
    if (account_quota(account, QUOTA_PRODUCE) == 0)
        return STEP_NEXT;
    produce->is_over_quota =
        produce->in.acks != 0 &&
        account_debt_ns(account, QUOTA_PRODUCE) / NS_PER_MS >
            clamp(produce->in.timeout_ms, QUOTA_WAIT_MIN_MS, QUOTA_WAIT_MAX_MS);

    int64_t wait_ns =
        produce->is_over_quota ? 0 : account_spend(account, QUOTA_PRODUCE, size_bytes);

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

static struct batch_rules rules_for(const struct request *request,
                                    const struct topic_config *config)
{
    return (struct batch_rules){
        .max_batch_bytes = config->max_message_bytes,
        .max_decompressed_bytes = request->shard->node->config->message_max_decompressed_bytes,
        .now_ms = loop_wall_ms(request->shard->loop),
        .timestamp_before_max_ms = config->timestamp_before_max_ms,
        .timestamp_after_max_ms = config->timestamp_after_max_ms,
        .log_append_time = config->timestamp_type == TOPIC_LOG_APPEND_TIME,
        .keys_required = config->cleanup_policy & CLEANUP_COMPACT,
        .zstd_allowed = request_version(request) >= FIRST_VERSION_WITH_ZSTD,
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

    CHECK(calls_add(&produce->calls, &item->call, topic, out->index) == KAFKA_NONE);
    if (produce->in.acks != -1)
        item->append.acks = produce->in.acks == 1 ? ACKS_LEADER : ACKS_NONE;
    item->append.batch = batch;
    item->append.timeout_ms = produce->in.timeout_ms;
    item->out = out;
    if (load_i16(batch + BATCH_AT_ATTRIBUTES) & BATCH_TRANSACTIONAL)
        item->permit = permits_add(&produce->permits, request, topic, out->index,
                                   (struct txn_id){load_i64(batch + BATCH_AT_PRODUCER_ID),
                                                   load_i16(batch + BATCH_AT_PRODUCER_EPOCH)});
    request->account->facts.batches++;
    request->account->facts.codec = load_i16(batch + BATCH_AT_ATTRIBUTES) & BATCH_CODEC_MASK;
    item->log_append_time = topic->config.timestamp_type == TOPIC_LOG_APPEND_TIME;
}

static int attributes_of(struct slice batch)
{
    return batch.size >= BATCH_HEADER_BYTES ? load_i16(batch.data + BATCH_AT_ATTRIBUTES) : 0;
}

/* The records are part of the frame, which is ours to change. */
static struct batch_validation check_records(struct request *request, const struct topic *topic,
                                             struct slice *records)
{
    struct decompressor *decompressor = request->shard->decompressor;
    struct batch_rules rules = rules_for(request, &topic->config);
    struct batch_validation converted = {BATCH_VALID};

    if (request_version(request) < FIRST_VERSION_WITH_BATCHES && records_are_legacy(*records)) {
        byte_vector batch = {0};

        converted =
            legacy_convert(decompressor, (uint8_t *)records->data, records->size, &rules, &batch);
        *records = arena_copy(&request->arena, packed(&batch));
        VECTOR_FREE(&batch);
        if (converted.verdict != BATCH_VALID)
            return converted;
    }

    struct batch_validation result =
        batch_validate(decompressor, (uint8_t *)records->data, records->size, &rules);

    result.decompressed_bytes += converted.decompressed_bytes * COMPRESSED_WEIGHT;
    return result;
}

static bool may_write_in_transaction(const struct request *request)
{
    struct slice id = ((const struct produce *)request_state(request))->in.transactional_id;

    return id.data != NULL && check_txn(request, OPERATION_WRITE, id) == KAFKA_NONE;
}

/* Returns the work done, in bytes. */
static int64_t take_records(struct request *request, const struct topic *topic,
                            struct slice records, struct produce_response_partition *out)
{
    int64_t size_bytes = (int64_t)records.size;
    struct batch_validation result = check_records(request, topic, &records);
    int attributes = attributes_of(records);

    if (result.verdict != BATCH_VALID)
        refuse(out, verdict_errors[result.verdict], result.reason);
    else if ((attributes & BATCH_TRANSACTIONAL) && !may_write_in_transaction(request))
        refuse(out, KAFKA_TRANSACTIONAL_ID_AUTHORIZATION_FAILED, NULL);
    else
        add_item(request, topic, (uint8_t *)records.data, out);
    /* Compressed bytes can be made slow to decode while yielding nothing. */
    return size_bytes * (attributes & BATCH_CODEC_MASK ? COMPRESSED_WEIGHT : 1) +
           result.decompressed_bytes;
}

static int64_t validate_partition(struct request *request, const struct topic *topic,
                                  enum kafka_error denial,
                                  const struct produce_request_partition *in,
                                  struct produce_response_partition *out)
{
    out->index = in->index;
    if (!accept_request(request, out))
        return 0;
    if (denial != KAFKA_NONE)
        refuse(out, denial, NULL);
    else if (!topic_has_partition(topic, in->index))
        refuse(out, KAFKA_UNKNOWN_TOPIC_OR_PARTITION, NULL);
    else if (topic_name_is_internal(topic->name))
        refuse(out, KAFKA_INVALID_TOPIC_EXCEPTION, "only the broker writes to this topic");
    else if (topic->partitions[in->index].shard == NO_SHARD)
        refuse(out, KAFKA_NOT_LEADER_OR_FOLLOWER, NULL);
    else
        return take_records(request, topic, in->records.bytes, out);
    return 0;
}

static enum step validate(struct request *request)
{
    struct produce *produce = request_state(request);
    int64_t work_bytes = 0;

    for (; produce->topic_index < produce->in.topic_data.count;
         produce->topic_index++, produce->partition_index = 0) {
        const struct produce_request_topic *in =
            &produce->in.topic_data.items[produce->topic_index];
        const struct produce_response_topic *out =
            &produce->out.responses.items[produce->topic_index];
        const struct topic *topic = image_find(request->shard->image, in->name);
        enum kafka_error denial = check_topic(request, OPERATION_WRITE, in->name);

        while (produce->partition_index < in->partition_data.count) {
            size_t i = produce->partition_index++;

            work_bytes += validate_partition(request, topic, denial, &in->partition_data.items[i],
                                             &out->partition_responses.items[i]);
            if (work_bytes >= SLICE_BYTES) {
                request_sleep(request, 0);
                return STEP_AGAIN;
            }
        }
    }
    return STEP_NEXT;
}

static enum step look_for_open(struct request *request)
{
    permits_look(&((struct produce *)request_state(request))->permits, request);
    return STEP_NEXT;
}

static enum step ask_for_permits(struct request *request)
{
    struct produce *produce = request_state(request);

    permits_ask(&produce->permits, request, produce->in.transactional_id);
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

static void refuse_without_permit(const struct produce_item *item, int16_t version)
{
    enum kafka_error error = item->permit->error;

    if (error == KAFKA_INVALID_TXN_STATE && version >= FIRST_VERSION_WITH_ABORTABLE)
        error = KAFKA_TRANSACTION_ABORTABLE;
    if (item->permit->is_in_doubt)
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
    if (item->permit == NULL || item->permit->error == KAFKA_NONE) {
        item->append.permit = item->permit != NULL ? item->permit->granted : NULL;
        partition_append(owner, &item->append);
        return;
    }
    refuse_without_permit(item, request_version(call->shard_call->request));
    partition_call_finish(call);
}

static enum step append(struct request *request)
{
    struct produce *produce = request_state(request);

    calls_send_each(&produce->calls, request, append_on_owner);
    /* The partition may not know the producer, and would take its next batch without this one. */
    if (produce->permits.is_in_doubt)
        exchange_make_last(&request->exchange);
    /* Messages to an owner keep their order, so the next produce cannot overtake this one. */
    exchange_pass_turn(&request->exchange);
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
            /* After a change of leader, every client is told so once. */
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
    /* A closed connection is the only way to tell such a client to look at the metadata again. */
    return failed ? STEP_CLOSE : STEP_NO_REPLY;
}

const struct handler produce_handler = {HANDLER(produce, await_quota, prepare, validate,
                                                look_for_open, ask_for_permits, append, answer),
                                        .hurry = request_wake, .is_never_interleaved = true};
