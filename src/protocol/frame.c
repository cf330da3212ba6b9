/*
 * The size prefix and the headers of requests and responses. The generated codec handles the
 * bodies.
 */
#include "millrace/protocol/api.h"

#include "read.h"
#include "write.h"

struct frame_start {
    size_t position;
    size_t gap_count;
};

static bool request_header_has_tags(const struct kafka_api *api, int16_t version)
{
    return version >= api->first_flexible_version;
}

/*
 * A client reads the response to ApiVersions before it knows the broker's versions, so that
 * response always has the old header.
 */
static bool response_header_has_tags(const struct kafka_api *api, int16_t version)
{
    return version >= api->first_flexible_version && api->key != API_API_VERSIONS;
}

bool request_header_decode(struct wire_reader *reader, struct request_header *header)
{
    *header = (struct request_header){0};
    if (!read_int16(reader, &header->api_key))
        return read_blame(reader, "request_header.api_key");
    if (!read_int16(reader, &header->api_version))
        return read_blame(reader, "request_header.api_version");
    if (!read_int32(reader, &header->correlation_id))
        return read_blame(reader, "request_header.correlation_id");
    /* It is never compact, so that a broker can read it in versions that it does not know. */
    if (!read_string(reader, false, true, &header->client_id))
        return read_blame(reader, "request_header.client_id");

    const struct kafka_api *api = kafka_api_find(header->api_key);

    if (api == NULL || !kafka_api_has_version(api, header->api_version) ||
        !request_header_has_tags(api, header->api_version))
        return true;
    return read_past_tags(reader) || read_blame(reader, "request_header.tags");
}

bool response_decode(struct wire_reader *reader, const struct kafka_api *api, int16_t version,
                     int32_t *correlation_id, void *response)
{
    CHECK(kafka_api_has_version(api, version));
    if (!read_int32(reader, correlation_id))
        return read_blame(reader, "response_header.correlation_id");
    if (response_header_has_tags(api, version) && !read_past_tags(reader))
        return read_blame(reader, "response_header.tags");
    /* A broker that does not know this version of ApiVersions says so in version 0. */
    if (api->key == API_API_VERSIONS && read_bytes_left(reader) >= sizeof(int16_t) &&
        load_i16(reader->next) == KAFKA_UNSUPPORTED_VERSION)
        version = 0;
    return api->response.decode(reader, version, response);
}

static struct frame_start begin_frame(struct wire_writer *writer)
{
    struct frame_start start = {.position = writer->bytes.count, .gap_count = writer->gaps.count};

    write_end(writer, write_begin(writer, FRAME_PREFIX_BYTES) + FRAME_PREFIX_BYTES);
    return start;
}

/* Fills in the size prefix. If the frame is too large, it removes the frame and returns false. */
static bool end_frame(struct wire_writer *writer, struct frame_start start)
{
    size_t size = writer->bytes.count - start.position - FRAME_PREFIX_BYTES;

    for (size_t i = start.gap_count; i < writer->gaps.count; i++)
        size += writer->gaps.items[i].size;
    if (size > INT32_MAX) {
        writer->bytes.count = start.position;
        writer->gaps.count = start.gap_count;
        return false;
    }
    store_i32(writer->bytes.items + start.position, (int32_t)size);
    return true;
}

bool request_encode(struct wire_writer *writer, const struct request_header *header,
                    const void *request)
{
    const struct kafka_api *api = kafka_api_find(header->api_key);

    CHECK(api != NULL && kafka_api_has_version(api, header->api_version));

    struct frame_start start = begin_frame(writer);
    uint8_t *at = write_begin(writer, 2 * sizeof(int16_t) + sizeof(int32_t));

    at = put_int16(at, header->api_key);
    at = put_int16(at, header->api_version);
    write_end(writer, put_int32(at, header->correlation_id));
    write_string(writer, false, true, header->client_id);
    if (request_header_has_tags(api, header->api_version))
        write_varint(writer, 0);
    api->request.encode(writer, header->api_version, request);
    return end_frame(writer, start);
}

bool response_encode(struct wire_writer *writer, const struct kafka_api *api, int16_t version,
                     int32_t correlation_id, const void *response)
{
    CHECK(kafka_api_has_version(api, version));

    struct frame_start start = begin_frame(writer);

    write_end(writer, put_int32(write_begin(writer, sizeof(int32_t)), correlation_id));
    if (response_header_has_tags(api, version))
        write_varint(writer, 0);
    api->response.encode(writer, version, response);
    return end_frame(writer, start);
}
