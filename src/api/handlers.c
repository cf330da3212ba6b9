/* Finds the handler for an API key. Any thread may call it. */
#include "handlers.h"

#define HANDLER_CASE(key, name) \
    case key:                   \
        return &name##_handler;

const struct handler *handler_find(int api_key)
{
    switch (api_key) {
        HANDLERS(HANDLER_CASE)
    default:
        return NULL;
    }
}
