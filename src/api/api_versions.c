#include "handlers.h"

struct api_versions {
    struct api_versions_request in;
    struct api_versions_response out;
};

static enum step answer(struct request *request)
{
    struct api_versions *versions = request_state(request);
    struct api_versions_response_api_array *keys = &versions->out.api_keys;

    /* Version 0 is the one layout that every client can read. */
    if (!kafka_api_has_version(request->api, request_version(request))) {
        request->header.api_version = 0;
        versions->out.error_code = KAFKA_UNSUPPORTED_VERSION;
    }
    *keys = api_versions_response_api_array_create(&request->arena, API_COUNT);
    keys->count = 0;
    for (const struct kafka_api *api = kafka_apis; api < kafka_apis + API_COUNT; api++)
        if (handler_find(api->key) != NULL)
            keys->items[keys->count++] = (struct api_versions_response_api){
                (int16_t)api->key, api->min_version, api->max_version};
    return STEP_REPLY;
}

const struct handler api_versions_handler = {HANDLER(api_versions, answer)};
