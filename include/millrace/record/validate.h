/* Decides whether a producer's bytes may enter a log. One bad batch would stop every consumer. */
#pragma once

#include "millrace/record/reader.h"

struct batch_rules {
    int64_t max_batch_bytes;
    int64_t max_decompressed_bytes;
    int64_t now_ms;
    int64_t timestamp_before_max_ms; /* INT64_MAX for no limit */
    int64_t timestamp_after_max_ms;  /* INT64_MAX for no limit */
    bool log_append_time;            /* stamp the batch with now_ms, and ignore the two limits */
    bool keys_required;              /* the topic is compacted */
    bool zstd_allowed;               /* Produce 7 and later */
};

enum batch_verdict {
    BATCH_VALID,
    BATCH_CORRUPT,                 /* CORRUPT_MESSAGE, which clients retry */
    BATCH_INVALID_RECORD,          /* INVALID_RECORD */
    BATCH_TOO_LARGE,               /* MESSAGE_TOO_LARGE */
    BATCH_INVALID_TIMESTAMP,       /* INVALID_TIMESTAMP */
    BATCH_UNSUPPORTED_COMPRESSION, /* UNSUPPORTED_COMPRESSION_TYPE */
};

struct batch_validation {
    enum batch_verdict verdict;
    const char *reason;         /* static text for the client; NULL if the batch is valid */
    int64_t decompressed_bytes; /* the work done, whatever the verdict */
};

/*
 * Checks the `records` field of one partition of a Produce; `bytes` may be NULL if `size` is 0.
 * A valid field is exactly one batch, with base offset 0 and offset deltas 0, 1, 2 and so on. Its
 * timestamp type, largest timestamp and checksum are then corrected in place. A refused field is
 * left as it came. Sequences and transactions are checked by whoever knows the producer.
 */
MUST_CHECK struct batch_validation batch_validate(struct decompressor *decompressor, uint8_t *bytes,
                                                  size_t size, const struct batch_rules *rules);
