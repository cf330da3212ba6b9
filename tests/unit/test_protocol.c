/* Frames written out byte by byte, and the codec's limits. */
#include "millrace/protocol/api.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define BYTES(literal) slice_of(literal, sizeof(literal) - 1)

static struct arena arena;
static struct wire_writer writer;
static struct wire_reader reader;
static struct request_header header;

static int release(void **state)
{
    (void)state;
    arena_free(&arena);
    wire_writer_free(&writer);
    return 0;
}

static void assert_same(struct slice actual, struct slice expected)
{
    assert_int_equal(actual.size, expected.size);
    assert_non_null(actual.data);
    assert_memory_equal(actual.data, expected.data, expected.size);
}

static bool decode_request(struct slice frame, void *request)
{
    reader = wire_reader_of(frame, &arena, MIB);
    return request_header_decode(&reader, &header) &&
           kafka_api_find(header.api_key)->request.decode(&reader, header.api_version, request);
}

static void assert_metadata_refused(int16_t version, struct slice body, const char *field,
                                    const char *problem)
{
    struct metadata_request request;

    reader = wire_reader_of(body, &arena, 64);
    assert_false(kafka_api_find(API_METADATA)->request.decode(&reader, version, &request));
    assert_string_equal(reader.field, field);
    assert_string_equal(reader.problem, problem);
}

static void produce_3_points_into_its_frame(void **state)
{
    struct slice frame = BYTES("\0\0\0\3\0\0\0\7\0\2id"     /* header */
                               "\xff\xff\xff\xff\0\0\0\x64" /* no transaction, acks, timeout */
                               "\0\0\0\1\0\4logs"           /* one topic */
                               "\0\0\0\1\0\0\0\5\0\0\0\3xyz");
    struct produce_request request;

    (void)state;
    assert_true(decode_request(frame, &request));
    assert_int_equal(header.correlation_id, 7);
    assert_same(header.client_id, BYTES("id"));
    assert_null(request.transactional_id.data);
    assert_int_equal(request.acks, -1);
    assert_int_equal(request.timeout_ms, 100);
    assert_int_equal(request.topic_data.count, 1);
    assert_same(request.topic_data.items[0].name, BYTES("logs"));

    struct produce_request_partition *partition = request.topic_data.items[0].partition_data.items;

    assert_int_equal(partition->index, 5);
    assert_ptr_equal(partition->records.bytes.data, frame.data + frame.size - 3);

    byte_vector again = {0};

    assert_true(request_encode(&writer, &header, &request));
    wire_writer_flatten(&writer, &again);
    assert_memory_equal(again.items, "\0\0\0\x2d", FRAME_PREFIX_BYTES);
    assert_same(slice_skip(packed(&again), FRAME_PREFIX_BYTES), frame);
    VECTOR_FREE(&again);
}

static void absent_fields_get_their_defaults(void **state)
{
    struct fetch_request request;

    (void)state;
    memset(&request, 0x55, sizeof(request));
    assert_true(decode_request(BYTES("\0\1\0\0\0\0\0\1\xff\xff"
                                     "\xff\xff\xff\xff\0\0\0\1\0\0\0\2"
                                     "\0\0\0\1\0\1t"
                                     "\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0\x09\0\0\1\0"),
                               &request));
    assert_null(header.client_id.data);
    assert_null(request.cluster_id.data);
    assert_same(request.rack_id, BYTES(""));
    assert_int_equal(request.max_bytes, INT32_MAX);
    assert_int_equal(request.session_id, 0);
    assert_int_equal(request.session_epoch, -1);
    assert_int_equal(request.forgotten_topics_data.count, 0);
    assert_int_equal(request.topics.items[0].partitions.items[0].fetch_offset, 9);
    assert_int_equal(request.topics.items[0].partitions.items[0].current_leader_epoch, -1);
}

static void null_and_empty_arrays_differ(void **state)
{
    struct metadata_request request;

    (void)state;
    assert_true(decode_request(BYTES("\0\3\0\1\0\0\0\1\0\0\xff\xff\xff\xff"), &request));
    assert_null(request.topics.items);
    assert_true(request.allow_auto_topic_creation);
    assert_true(decode_request(BYTES("\0\3\0\1\0\0\0\1\0\0\0\0\0\0"), &request));
    assert_non_null(request.topics.items);
    assert_int_equal(request.topics.count, 0);
}

/* librdkafka's request for all topics has three bytes too many. */
static void leftover_bytes_are_ignored(void **state)
{
    struct metadata_request request;

    (void)state;
    assert_true(decode_request(BYTES("\0\3\0\x0c\0\0\0\1\0\0\0\0\0\0\0\1\0\0"), &request));
    assert_null(request.topics.items);
    assert_int_equal(reader.end - reader.next, 3);
}

static void unknown_tags_are_skipped(void **state)
{
    struct fetch_request request;

    (void)state;
    assert_true(decode_request(BYTES("\0\1\0\x0c\0\0\0\1\0\0\1\x07\2hi" /* a tag in the header */
                                     "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
                                     "\2\2t\1\1\x09\1?" /* a topic with a tag */
                                     "\1\2r"
                                     "\2\0\3\2k?\x80\1\0"), /* cluster_id with a byte to spare */
                               &request));
    assert_same(request.topics.items[0].topic, BYTES("t"));
    assert_same(request.rack_id, BYTES("r"));
    assert_same(request.cluster_id, BYTES("k"));
    assert_ptr_equal(reader.next, reader.end);
}

static void a_tagged_field_stays_within_its_size(void **state)
{
    struct api_versions_response response;

    (void)state;
    reader = wire_reader_of(BYTES("\0\0\1\0\0\0\0\1\1\4\0\0\0\0\0\0\0\0"), &arena, MIB);
    assert_false(kafka_api_find(API_API_VERSIONS)->response.decode(&reader, 3, &response));
    assert_string_equal(reader.field, "api_versions_response.finalized_features_epoch");
}

static void refusals_name_the_field_and_take_no_memory(void **state)
{
    const char *topics = "metadata_request.topics";

    (void)state;
    assert_metadata_refused(0, BYTES("\xff\xff\xff\xff"), topics, "may not be null");
    assert_metadata_refused(1, BYTES("\x7f\xff\xff\xff\0\0"), topics,
                            "counts more items than its bytes can hold");
    assert_metadata_refused(9, BYTES("\xff\xff\xff\xff\x1f"), topics,
                            "has a varint of more than 32 bits");
    assert_metadata_refused(1, BYTES("\0\0\0\3\0\0\0\0\0\0"), topics,
                            "needs more memory than one message may take");
    assert_int_equal(arena.heap_bytes, 0);
    assert_metadata_refused(1, BYTES("\0\0\0\1\0\5log"), "metadata_request_topic.name",
                            "is cut short");
}

static void the_budget_covers_the_whole_message(void **state)
{
    struct create_topics_request in = create_topics_request_defaults(), out;
    const struct message_codec *codec = &kafka_api_find(API_CREATE_TOPICS)->request;
    size_t needed = 2 * (sizeof(*in.topics.items) + sizeof(*in.topics.items->configs.items));

    (void)state;
    in.topics = create_topics_request_topic_array_create(&arena, 2);
    VECTOR_EACH(topic, &in.topics)
        topic->configs = create_topics_request_config_array_create(&arena, 1);
    codec->encode(&writer, 7, &in);
    reader = wire_reader_of(packed(&writer.bytes), &arena, needed);
    assert_true(codec->decode(&reader, 7, &out));
    reader = wire_reader_of(packed(&writer.bytes), &arena, needed - 1);
    assert_false(codec->decode(&reader, 7, &out));
    assert_string_equal(reader.field, "create_topics_request_topic.configs");
}

static void a_long_compact_string_is_refused(void **state)
{
    uint8_t *body = arena_allocate(&arena, 40000);

    (void)state;
    memcpy(body, (uint8_t[]){2, 0x81, 0x80, 0x02}, 4);
    assert_metadata_refused(9, slice_of(body, 40000), "metadata_request_topic.name",
                            "is longer than 32767 bytes");
}

static void a_long_string_is_cut_between_characters(void **state)
{
    struct find_coordinator_response in = {0}, out;
    const struct message_codec *codec = &kafka_api_find(API_FIND_COORDINATOR)->response;
    uint8_t *text = arena_allocate(&arena, 60000);

    (void)state;
    for (size_t i = 0; i < 60000; i += 3)
        memcpy(text + i, (uint8_t[]){0xe2, 0x82, 0xac}, 3);
    in.error_message = slice_of(text, 60000);
    for (int16_t version = 2; version <= 3; version++) {
        wire_writer_clear(&writer);
        codec->encode(&writer, version, &in);
        reader = wire_reader_of(packed(&writer.bytes), &arena, MIB);
        assert_true(codec->decode(&reader, version, &out));
        assert_same(out.error_message, slice_of(text, 32766));
        assert_same(out.host, BYTES(""));
    }
}

static void an_unknown_version_still_names_its_client(void **state)
{
    (void)state;
    reader = wire_reader_of(BYTES("\0\x12\0\x63\0\0\0\7\0\3new\xff"), &arena, 0);
    assert_true(request_header_decode(&reader, &header));
    assert_false(kafka_api_has_version(kafka_api_find(header.api_key), header.api_version));
    assert_same(header.client_id, BYTES("new"));
    reader = wire_reader_of(BYTES("\0\x12\0\0\0\0"), &arena, 0);
    assert_false(request_header_decode(&reader, &header));
    assert_string_equal(reader.field, "request_header.correlation_id");
}

static void api_versions_has_no_tags_in_its_header(void **state)
{
    struct api_versions_response response = api_versions_response_defaults();

    (void)state;
    response.api_keys = api_versions_response_api_array_create(&arena, 1);
    response.api_keys.items[0] = (struct api_versions_response_api){API_FETCH, 0, 12};
    assert_true(response_encode(&writer, kafka_api_find(API_API_VERSIONS), 3, 7, &response));
    assert_same(packed(&writer.bytes), BYTES("\0\0\0\x13\0\0\0\7"
                                             "\0\0\2\0\1\0\0\0\x0c\0\0\0\0\0\0"));
}

static void a_refused_api_versions_is_read_as_version_0(void **state)
{
    struct api_versions_response response;
    int32_t correlation_id;

    (void)state;
    reader = wire_reader_of(BYTES("\0\0\0\7\0\x23\0\0\0\1\0\x12\0\0\0\2"), &arena, MIB);
    assert_true(
        response_decode(&reader, kafka_api_find(API_API_VERSIONS), 4, &correlation_id, &response));
    assert_int_equal(correlation_id, 7);
    assert_int_equal(response.error_code, KAFKA_UNSUPPORTED_VERSION);
    assert_int_equal(response.api_keys.items[0].max_version, 2);
}

static struct fetch_response fetch_response_of(size_t record_bytes)
{
    struct fetch_response response = fetch_response_defaults();

    response.responses = fetch_response_topic_array_create(&arena, 1);
    response.responses.items[0].topic = BYTES("t");
    response.responses.items[0].partitions = fetch_response_partition_array_create(&arena, 1);
    response.responses.items[0].partitions.items[0].records =
        (union wire_records){.source = &arena, .size = record_bytes};
    return response;
}

static void records_become_a_gap(void **state)
{
    struct fetch_response response = fetch_response_of(300);

    (void)state;
    response.responses.items[0].partitions.items[0].current_leader =
        &(struct fetch_response_leader){2, 3};
    assert_true(response_encode(&writer, kafka_api_find(API_FETCH), 12, 7, &response));
    assert_same(packed(&writer.bytes),
                BYTES("\0\0\1\x72\0\0\0\7\0"             /* size, header */
                      "\0\0\0\0\0\0\0\0\0\0\2\2t\2"      /* up to the partition */
                      "\0\0\0\0\0\0\0\0\0\0\0\0\0\0"     /* index, error, watermark */
                      "\xff\xff\xff\xff\xff\xff\xff\xff" /* last stable offset */
                      "\xff\xff\xff\xff\xff\xff\xff\xff" /* log start offset */
                      "\1\xff\xff\xff\xff\xad\2"         /* up to the records */
                      "\1\1\x09\0\0\0\2\0\0\0\3\0"       /* the leader's tag */
                      "\0\0"));
    assert_int_equal(writer.gaps.count, 1);
    assert_int_equal(writer.gaps.items[0].position, 60);
    assert_int_equal(writer.gaps.items[0].size, 300);
    assert_ptr_equal(writer.gaps.items[0].source, &arena);
}

static void frames_gather_and_an_oversized_one_leaves_no_trace(void **state)
{
    const struct kafka_api *fetch = kafka_api_find(API_FETCH);
    struct fetch_response small = fetch_response_of(10), huge = fetch_response_of(INT32_MAX);

    (void)state;
    assert_true(response_encode(&writer, fetch, 4, 1, &small));

    size_t size = writer.bytes.count;

    assert_false(response_encode(&writer, fetch, 4, 2, &huge));
    assert_true(response_encode(&writer, fetch, 4, 1, &small));
    assert_same(slice_skip(packed(&writer.bytes), size), slice_of(writer.bytes.items, size));
    assert_int_equal(writer.gaps.count, 2);
    assert_int_equal(writer.gaps.items[1].position, 2 * size);
}

static void tables_answer_for_any_number(void **state)
{
    (void)state;
    assert_string_equal(kafka_api_find(23)->name, "OffsetForLeaderEpoch");
    assert_null(kafka_api_find(-1));
    assert_null(kafka_api_find(API_KEY_LIMIT));
    assert_string_equal(kafka_error_name(-1), "UNKNOWN_SERVER_ERROR");
    assert_string_equal(kafka_error_name(KAFKA_STORAGE_ERROR), "KAFKA_STORAGE_ERROR");
    assert_string_equal(kafka_error_name(-2), "UNKNOWN_ERROR_CODE");
    assert_string_equal(kafka_error_name(INT16_MAX), "UNKNOWN_ERROR_CODE");
    for (int code = 0; code < 200; code++)
        assert_non_null(kafka_error_name(code));
    assert_true(kafka_error_is_retriable(KAFKA_NOT_LEADER_OR_FOLLOWER));
    assert_false(kafka_error_is_retriable(KAFKA_MESSAGE_TOO_LARGE));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(produce_3_points_into_its_frame, release),
        cmocka_unit_test_teardown(absent_fields_get_their_defaults, release),
        cmocka_unit_test_teardown(null_and_empty_arrays_differ, release),
        cmocka_unit_test_teardown(leftover_bytes_are_ignored, release),
        cmocka_unit_test_teardown(unknown_tags_are_skipped, release),
        cmocka_unit_test_teardown(a_tagged_field_stays_within_its_size, release),
        cmocka_unit_test_teardown(refusals_name_the_field_and_take_no_memory, release),
        cmocka_unit_test_teardown(the_budget_covers_the_whole_message, release),
        cmocka_unit_test_teardown(a_long_compact_string_is_refused, release),
        cmocka_unit_test_teardown(a_long_string_is_cut_between_characters, release),
        cmocka_unit_test_teardown(an_unknown_version_still_names_its_client, release),
        cmocka_unit_test_teardown(api_versions_has_no_tags_in_its_header, release),
        cmocka_unit_test_teardown(a_refused_api_versions_is_read_as_version_0, release),
        cmocka_unit_test_teardown(records_become_a_gap, release),
        cmocka_unit_test_teardown(frames_gather_and_an_oversized_one_leaves_no_trace, release),
        cmocka_unit_test_teardown(tables_answer_for_any_number, release),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
