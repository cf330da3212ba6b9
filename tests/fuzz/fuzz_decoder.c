/*
 * An input is a byte that is odd for a response, a request header, and then a request's body or a
 * whole response. Decoding must keep to its budget and explain any refusal, and whatever it accepts
 * must encode to bytes that survive another round unchanged.
 */
#include "fuzz.h"

#include "millrace/protocol/api.h"

#include "message_samples.h"

enum { BUDGET_BYTES = 8 * KIB };

static byte_vector encode(const struct message_codec *codec, int16_t version, const void *message)
{
    struct wire_writer writer = {0};
    byte_vector bytes = {0};

    codec->encode(&writer, version, message);
    wire_writer_flatten(&writer, &bytes);
    wire_writer_free(&writer);
    return bytes;
}

static void check_round_trip(const struct message_codec *codec, int16_t version, void *message,
                             struct arena *arena)
{
    byte_vector first = encode(codec, version, message);
    struct wire_reader reader = wire_reader_of(packed(&first), arena, BUDGET_BYTES);

    CHECK(codec->decode(&reader, version, message));
    CHECK(reader.next == reader.end);

    byte_vector second = encode(codec, version, message);

    CHECK(slice_equal(packed(&first), packed(&second)));
    VECTOR_FREE(&first);
    VECTOR_FREE(&second);
}

static bool run_message(struct wire_reader *reader, const struct request_header *header,
                        bool is_response)
{
    const struct kafka_api *api = kafka_api_find(header->api_key);
    int16_t version = header->api_version;

    if (api == NULL || !kafka_api_has_version(api, version))
        return true;

    const struct message_codec *codec = is_response ? &api->response : &api->request;
    void *message = memory_allocate(codec->size_bytes);
    int32_t correlation_id;
    bool decoded = is_response ? response_decode(reader, api, version, &correlation_id, message)
                               : codec->decode(reader, version, message);

    /* An arena leaves the ends of its blocks unused. */
    CHECK(reader->arena->heap_bytes <= 4 * (size_t)BUDGET_BYTES);
    if (decoded)
        check_round_trip(codec, version, message, reader->arena);
    free(message);
    return decoded;
}

void fuzz_run(struct slice input)
{
    if (input.size == 0)
        return;

    struct arena arena = {0};
    struct wire_reader reader = wire_reader_of(slice_skip(input, 1), &arena, BUDGET_BYTES);
    struct request_header header;

    if (!request_header_decode(&reader, &header) ||
        !run_message(&reader, &header, input.data[0] & 1))
        CHECK(reader.field != NULL && reader.problem != NULL);
    arena_free(&arena);
}

static void add_sample(const struct message_sample *sample)
{
    size_t tag_bytes = sample->version >= kafka_api_find(sample->key)->first_flexible_version;
    const uint8_t zeroes[8] = {0};
    byte_vector seed = {0};

    VECTOR_PUSH(&seed, sample->is_response);
    pack_i32(&seed, sample->key << 16 | sample->version);
    pack_bytes(&seed, slice_of(zeroes, sizeof(int32_t) + sizeof(int16_t) + tag_bytes));
    if (sample->is_response)
        pack_bytes(&seed, slice_of(zeroes, sizeof(int32_t) +
                                               (sample->key == API_API_VERSIONS ? 0 : tag_bytes)));
    pack_bytes(&seed, slice_of(sample->body, sample->size));
    fuzz_add_seed(packed(&seed));
    VECTOR_FREE(&seed);
}

void fuzz_make_seeds(void)
{
    for (size_t i = 0; i < COUNT_OF(message_samples); i++)
        add_sample(&message_samples[i]);
}
