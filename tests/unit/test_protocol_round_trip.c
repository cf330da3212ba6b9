/* Every API in every version, against seeded messages from an independent encoder. */
#include "millrace/protocol/api.h"

#include "message_samples.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const struct message_codec *codec_of(const struct message_sample *sample)
{
    const struct kafka_api *api = kafka_api_find(sample->key);

    return sample->is_response ? &api->response : &api->request;
}

static void check_round_trip(const struct message_sample *sample)
{
    const struct message_codec *codec = codec_of(sample);
    struct arena arena = {0};
    struct wire_reader reader = wire_reader_of(slice_of(sample->body, sample->size), &arena, MIB);
    void *message = arena_allocate(&arena, codec->size_bytes);
    struct wire_writer writer = {0};
    byte_vector again = {0};

    if (!codec->decode(&reader, sample->version, message))
        fail_msg("version %d: %s %s", sample->version, reader.field, reader.problem);
    assert_ptr_equal(reader.next, sample->body + sample->size);
    codec->encode(&writer, sample->version, message);
    wire_writer_flatten(&writer, &again);
    if (!slice_equal(packed(&again), slice_of(sample->body, sample->size)))
        fail_msg("API %d, version %d, changed on its way", sample->key, sample->version);
    VECTOR_FREE(&again);
    wire_writer_free(&writer);
    arena_free(&arena);
}

static void samples_come_back_unchanged(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(message_samples); i++)
        check_round_trip(&message_samples[i]);
}

static void every_truncation_is_refused_with_a_field(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(message_samples); i++) {
        const struct message_sample *sample = &message_samples[i];

        for (size_t size = 0; size < sample->size; size++) {
            struct arena arena = {0};
            struct wire_reader reader = wire_reader_of(slice_of(sample->body, size), &arena, MIB);
            void *message = arena_allocate(&arena, codec_of(sample)->size_bytes);

            assert_false(codec_of(sample)->decode(&reader, sample->version, message));
            assert_non_null(reader.field);
            assert_non_null(reader.problem);
            arena_free(&arena);
        }
    }
}

/* Zeroes put a null in every string and array, whether or not the version allows one. */
static void check_blank_is_readable(const struct message_codec *codec, int16_t version, bool zeroes)
{
    struct arena arena = {0};
    void *message = arena_allocate(&arena, codec->size_bytes);
    struct wire_writer writer = {0};

    if (!zeroes)
        codec->set_defaults(message);
    codec->encode(&writer, version, message);

    struct wire_reader reader = wire_reader_of(packed(&writer.bytes), &arena, MIB);

    assert_true(codec->decode(&reader, version, message));
    assert_ptr_equal(reader.next, reader.end);
    wire_writer_free(&writer);
    arena_free(&arena);
}

static void blank_messages_are_well_formed(void **state)
{
    (void)state;
    for (const struct kafka_api *api = kafka_apis; api < kafka_apis + API_COUNT; api++) {
        for (int16_t version = api->min_version; version <= api->max_version; version++) {
            check_blank_is_readable(&api->request, version, true);
            check_blank_is_readable(&api->request, version, false);
            check_blank_is_readable(&api->response, version, true);
            check_blank_is_readable(&api->response, version, false);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_come_back_unchanged),
        cmocka_unit_test(every_truncation_is_refused_with_a_field),
        cmocka_unit_test(blank_messages_are_well_formed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
