/* The broker's side of Produce and Fetch, as whole frames. Rates count partitions. */
#include "shim.h"

#include "millrace/protocol/api.h"

static uint8_t record_bytes[256];

static void time_decoding(struct micro *micro, enum api_key key, const void *request,
                          int64_t partitions)
{
    const struct kafka_api *api = kafka_api_find(key);
    struct request_header header = {(int16_t)key, api->max_version, 1, slice_of_text("client")};
    struct wire_writer writer = {0};
    byte_vector frame = {0};
    void *decoded = memory_allocate(api->request.size_bytes);

    CHECK(request_encode(&writer, &header, request));
    wire_writer_flatten(&writer, &frame);
    for (int64_t left = micro_start(micro); left > 0; left--) {
        _Alignas(16) uint8_t memory[KIB];
        struct arena arena;
        struct wire_reader reader =
            wire_reader_of(slice_skip(packed(&frame), FRAME_PREFIX_BYTES), &arena, MIB);

        arena_init(&arena, memory, sizeof(memory));
        CHECK(request_header_decode(&reader, &header));
        CHECK(api->request.decode(&reader, header.api_version, decoded));
        arena_free(&arena);
    }
    micro_stop(micro, (struct micro_work){.items = partitions});
    free(decoded);
    VECTOR_FREE(&frame);
    wire_writer_free(&writer);
}

static void time_encoding(struct micro *micro, enum api_key key, const void *response,
                          int64_t partitions)
{
    const struct kafka_api *api = kafka_api_find(key);
    struct wire_writer writer = {0};

    for (int64_t left = micro_start(micro); left > 0; left--) {
        wire_writer_clear(&writer);
        CHECK(response_encode(&writer, api, api->max_version, 1, response));
    }
    micro_stop(micro, (struct micro_work){.items = partitions});
    wire_writer_free(&writer);
}

static void decode_produce(struct micro *micro, int64_t partitions)
{
    struct arena arena = {0};
    struct produce_request_topic topic = {
        slice_of_text("logs"), produce_request_partition_array_create(&arena, (size_t)partitions)};

    VECTOR_EACH(partition, &topic.partition_data)
        partition->records.bytes = slice_of(record_bytes, sizeof(record_bytes));
    time_decoding(micro, API_PRODUCE, &(struct produce_request){.topic_data = {&topic, 1}},
                  partitions);
    arena_free(&arena);
}

static void encode_produce(struct micro *micro, int64_t partitions)
{
    struct arena arena = {0};
    struct produce_response_topic topic = {
        slice_of_text("logs"), produce_response_partition_array_create(&arena, (size_t)partitions)};

    time_encoding(micro, API_PRODUCE, &(struct produce_response){.responses = {&topic, 1}},
                  partitions);
    arena_free(&arena);
}

static void decode_fetch(struct micro *micro, int64_t partitions)
{
    struct arena arena = {0};
    struct fetch_request_topic topic = {
        slice_of_text("logs"), fetch_request_partition_array_create(&arena, (size_t)partitions)};

    time_decoding(micro, API_FETCH, &(struct fetch_request){.topics = {&topic, 1}}, partitions);
    arena_free(&arena);
}

static void encode_fetch(struct micro *micro, int64_t partitions)
{
    struct arena arena = {0};
    struct fetch_response_topic topic = {
        slice_of_text("logs"), fetch_response_partition_array_create(&arena, (size_t)partitions)};

    VECTOR_EACH(partition, &topic.partitions)
        partition->records.bytes = slice_of(record_bytes, sizeof(record_bytes));
    time_encoding(micro, API_FETCH, &(struct fetch_response){.responses = {&topic, 1}}, partitions);
    arena_free(&arena);
}

MICRO("codec/produce_request/1", decode_produce, 1)
MICRO("codec/produce_request/1000", decode_produce, 1000)
MICRO("codec/produce_response/1", encode_produce, 1)
MICRO("codec/produce_response/1000", encode_produce, 1000)
MICRO("codec/fetch_request/1", decode_fetch, 1)
MICRO("codec/fetch_request/1000", decode_fetch, 1000)
MICRO("codec/fetch_response/1", encode_fetch, 1)
MICRO("codec/fetch_response/1000", encode_fetch, 1000)
