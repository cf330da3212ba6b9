/* The keys of Apache Kafka 3.x and 4.x brokers that Millrace does not act on. */
#pragma once

#include "millrace/base/common.h"

/* A key that cannot be passed over in silence. */
struct guarded_key {
    const char *pattern;  /* as for fnmatch */
    const char *harmless; /* a value that asks for nothing, as the empty one does; or NULL */
    const char *advice;
    bool only_warns;
};

extern const struct guarded_key guarded_keys[];
extern const size_t guarded_key_count;

/* Keys that are safe to neglect, as fnmatch patterns. Guarded keys take precedence. */
extern const char *const unused_keys[];
extern const size_t unused_key_count;
