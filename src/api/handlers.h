/* The APIs that are served, each in the file of its name. ApiVersions advertises exactly these. */
#pragma once

#include "request.h"

#define HANDLERS(X)                           \
    X(API_PRODUCE, produce)                   \
    X(API_FETCH, fetch)                       \
    X(API_LIST_OFFSETS, list_offsets)         \
    X(API_METADATA, metadata)                 \
    X(API_FIND_COORDINATOR, find_coordinator) \
    X(API_API_VERSIONS, api_versions)         \
    X(API_CREATE_TOPICS, create_topics)       \
    X(API_DELETE_TOPICS, delete_topics)       \
    X(API_INIT_PRODUCER_ID, init_producer_id) \
    X(API_OFFSET_FOR_LEADER_EPOCH, offset_for_leader_epoch)

#define DECLARE_HANDLER(key, name) extern const struct handler name##_handler;
HANDLERS(DECLARE_HANDLER)
