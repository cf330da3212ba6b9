/* The table of APIs that the codec knows, and the frames that carry their messages. */
#pragma once

#include "millrace/protocol/errors.h"
#include "millrace/protocol/messages.h"

/* The codec for a request's or a response's body. The version must be one that the API has. */
struct message_codec {
    size_t size_bytes;
    void (*set_defaults)(void *message);
    /* Sets every field, and ignores leftover bytes. After a failure the message is unusable. */
    bool (*decode)(struct wire_reader *reader, int16_t version, void *message);
    void (*encode)(struct wire_writer *writer, int16_t version, const void *message);
};

struct kafka_api {
    enum api_key key;
    const char *name; /* as Kafka spells it: "ListOffsets" */
    int16_t min_version;
    int16_t max_version;
    int16_t first_flexible_version; /* INT16_MAX if there is none */
    struct message_codec request;
    struct message_codec response;
};

/* In order of key. */
extern const struct kafka_api kafka_apis[API_COUNT];

/* NULL if the key is unknown. */
const struct kafka_api *kafka_api_find(int key);

static inline bool kafka_api_has_version(const struct kafka_api *api, int version)
{
    return version >= api->min_version && version <= api->max_version;
}

/* Every frame starts with the size of the rest. */
enum { FRAME_PREFIX_BYTES = 4 };

struct request_header {
    int16_t api_key;
    int16_t api_version;
    int32_t correlation_id;
    struct slice client_id; /* may be null */
};

/*
 * Succeeds for an unknown API or version too, so that the refusal can name the client. For a known
 * one it leaves the reader at the body, for api->request.decode.
 */
MUST_CHECK bool request_header_decode(struct wire_reader *reader, struct request_header *header);

/* Reads a response's header and body, given the API and version of its request. */
MUST_CHECK bool response_decode(struct wire_reader *reader, const struct kafka_api *api,
                                int16_t version, int32_t *correlation_id, void *response);

/* Both append a whole frame. If it would pass 2 GiB with its gaps, they append nothing and fail. */
MUST_CHECK bool request_encode(struct wire_writer *writer, const struct request_header *header,
                               const void *request);
MUST_CHECK bool response_encode(struct wire_writer *writer, const struct kafka_api *api,
                                int16_t version, int32_t correlation_id, const void *response);

/* APIs from this key on are Millrace's own. ApiVersions lists them only for its own tools. */
enum { FIRST_OWN_API = 10000 };
#define OWN_CLIENT_ID "millrace"

enum { READ_COMMITTED = 1 }; /* an isolation level */

/* A replica id that asks any replica to answer, leader or not. Kafka's DEBUGGING_REPLICA_ID. */
enum { ANY_REPLICA = -2 };
/* The timestamps with which ListOffsets asks for the end and the start of a log. */
enum { OFFSET_LATEST = -1, OFFSET_EARLIEST = -2 };
