/*
 * A struct for every request and response, generated from src/protocol/schema/, where the fields
 * are listed. For the API `fetch` there are API_FETCH, struct fetch_request and struct
 * fetch_response; a `topic[]` field of the request is a struct fetch_request_topic_array.
 *
 * - Strings and bytes are slices. An array is {items, count}, and VECTOR_EACH walks it. Either is
 *   null if its pointer is. Null is written as empty where the version does not allow it.
 * - A field that holds one struct is a pointer, and NULL when absent.
 * - Decoding gives Kafka's default to a field that the version lacks. Encoding leaves it out.
 * - Many defaults are not zero, so start from <struct>_defaults(), or from
 *   <struct>_array_create(arena, count), which gives each item its defaults.
 */
#pragma once

#include "millrace/protocol/wire.h"

/* What an empty array points at, so that it is not null. */
extern const max_align_t wire_no_items;

#include "protocol_messages.h"
