/* The keys of Apache Kafka 3.x and 4.x brokers that Millrace does not act on. */
#pragma once

#include "millrace/base/common.h"

/*
 * A key that would mislead the operator if it were silently ignored. It stops the start or warns.
 */
struct guarded_key {
    const char *pattern;  /* as for fnmatch */
    const char *harmless; /* a value that is safe to ignore, as the empty one is; or NULL */
    const char *advice;
    bool only_warns;
    bool may_be_a_clients; /* As a KAFKA_* variable, it is treated like any unknown key. */
};

extern const struct guarded_key guarded_keys[];
extern const size_t guarded_key_count;

/*
 * Keys that are safe to ignore, as fnmatch patterns. An exact name here takes precedence over
 * guarded_keys, which takes precedence over a pattern with a wildcard here, unless that is for
 * ssl.* or sasl.* keys.
 */
extern const char *const unused_keys[];
extern const size_t unused_key_count;
