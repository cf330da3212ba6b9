/*
 * ApiVersions lists the APIs and versions that this broker serves, and records the name and version
 * of the client's software (KIP-511). Millrace's own APIs are listed only to its own tools, which
 * it knows by their client id.
 */
#include "handlers.h"

#include <ctype.h>
#include <stdio.h>

enum { FIRST_VERSION_WITH_SOFTWARE = 3 };

struct api_versions {
    struct api_versions_request in;
    struct api_versions_response out;
};

/*
 * Kafka's rule for a software name or version: letters and digits, with dots and dashes between
 * them.
 */
static bool is_plain_word(struct slice word)
{
    for (size_t i = 0; i < word.size; i++) {
        uint8_t byte = word.data[i];
        bool inside = i > 0 && i + 1 < word.size;

        if (!(isascii(byte) && isalnum(byte)) && !(inside && (byte == '.' || byte == '-')))
            return false;
    }
    return word.size > 0;
}

static void note_software(struct request *request, const struct api_versions_request *in)
{
    snprintf(request->client->software, SOFTWARE_BYTES, "%.*s %.*s",
             SLICE_PRINT(in->client_software_name), SLICE_PRINT(in->client_software_version));
    if (request->quota_client != NULL)
        memcpy(request->quota_client->stats.software, request->client->software, SOFTWARE_BYTES);
}

static enum step answer(struct request *request)
{
    struct api_versions *versions = request_state(request);
    struct api_versions_response_api_array *keys = &versions->out.api_keys;
    bool is_own_tool = slice_equal(request->header.client_id, slice_of_text(OWN_CLIENT_ID));

    /* A newer client is answered in version 0, which every client can read, and then asks again. */
    if (!kafka_api_has_version(request->api, request_version(request))) {
        request->header.api_version = 0;
        versions->out.error_code = KAFKA_UNSUPPORTED_VERSION;
    } else if (request_version(request) >= FIRST_VERSION_WITH_SOFTWARE &&
               !(is_plain_word(versions->in.client_software_name) &&
                 is_plain_word(versions->in.client_software_version))) {
        request_warn(request, "the client's software name and version must be letters and digits, "
                              "with only dots and dashes between them");
        versions->out.error_code = KAFKA_INVALID_REQUEST;
        return STEP_REPLY;
    }
    if (versions->in.client_software_name.size > 0)
        note_software(request, &versions->in);
    *keys = api_versions_response_api_array_create(&request->arena, API_COUNT);
    keys->count = 0;
    for (const struct kafka_api *api = kafka_apis; api < kafka_apis + API_COUNT; api++)
        if (handler_find(api->key) != NULL && ((int)api->key < FIRST_OWN_API || is_own_tool))
            keys->items[keys->count++] =
                (struct api_versions_response_api){.api_key = (int16_t)api->key,
                                                   .min_version = api->min_version,
                                                   .max_version = api->max_version};
    return STEP_REPLY;
}

const struct handler api_versions_handler = {HANDLER(api_versions, answer)};
