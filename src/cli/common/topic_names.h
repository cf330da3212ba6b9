/* Chooses topics by name, as Kafka's scripts do. */
#pragma once

#include "millrace/base/error.h"

#include <regex.h>

#define INTERNAL_TOPICS_PATTERN "__consumer_offsets|__transaction_state|__share_group_state"

bool topic_name_is_internal(const char *topic);

/*
 * Turns a pattern of Kafka's scripts into a POSIX extended expression that matches whole names.
 * Commas separate alternatives, spaces are dropped, and \d and \w are translated. The caller frees
 * the result.
 */
char *topic_pattern_expand(const char *pattern);
/* Expands and compiles a pattern. After success, the caller calls regfree. */
MUST_CHECK bool topic_pattern_compile(regex_t *compiled, const char *pattern, struct error *error);
