#include "handlers.h"

#define HANDLER_ENTRY(key, name) [key] = &name##_handler,

static const struct handler *const handlers[] = {HANDLERS(HANDLER_ENTRY)};

const struct handler *handler_find(int api_key)
{
    return api_key >= 0 && (size_t)api_key < COUNT_OF(handlers) ? handlers[api_key] : NULL;
}
