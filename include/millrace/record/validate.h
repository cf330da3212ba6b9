/*
 * Decides whether a producer's bytes may enter a log, and recompresses them if the topic has a
 * codec of its own. One batch that cannot be parsed would stop every consumer of its partition, so
 * every record is checked. It runs on the thread that owns the decompressor: a shard, or a
 * validator.
 */
#pragma once

#include "millrace/record/compress.h"
#include "millrace/record/reader.h"

struct batch_rules {
    int64_t max_batch_bytes; /* as it is sent, and again after recompression */
    int64_t max_decompressed_bytes;
    /*
     * The most that a consumer may have to hold at once, for a record or a codec's window. 0 for no
     * limit.
     */
    int64_t max_held_bytes;
    int64_t now_ms;
    int64_t timestamp_before_max_ms; /* INT64_MAX for no limit */
    int64_t timestamp_after_max_ms;  /* INT64_MAX for no limit */
    bool log_append_time;            /* stamp the batch with now_ms, and ignore the two limits */
    bool keys_required;              /* the topic is compacted */
    bool zstd_allowed;               /* Produce 7 and later */
    size_t max_record_errors;

    /* With a compressor, a batch that has another codec is rewritten in this one. */
    struct compressor *compressor;
    struct compression compression;

    struct batch_budget budget;
};

enum batch_verdict {
    BATCH_VALID,
    BATCH_CORRUPT,                 /* CORRUPT_MESSAGE, which clients retry */
    BATCH_INVALID_RECORD,          /* INVALID_RECORD */
    BATCH_TOO_LARGE,               /* MESSAGE_TOO_LARGE */
    BATCH_INVALID_TIMESTAMP,       /* INVALID_TIMESTAMP */
    BATCH_UNSUPPORTED_COMPRESSION, /* UNSUPPORTED_COMPRESSION_TYPE */
    BATCH_UNFINISHED,              /* no verdict: the same bytes may be validated again */
};

struct record_error {
    int32_t index;      /* in its batch */
    const char *reason; /* static text */
};

/* The caller frees both vectors. They stay empty unless the rules ask for what they hold. */
struct batch_validation {
    enum batch_verdict verdict;
    const char *reason;         /* static text for the client; NULL if the batch is valid */
    int64_t decompressed_bytes; /* these three count the work done, whatever the verdict */
    int64_t effort;
    int64_t held_bytes;
    byte_vector rewritten; /* if it is not empty, the valid batch to store instead */
    VECTOR(struct record_error) record_errors; /* the first of the records that break a rule */
};

/*
 * Checks the `records` field of one partition of a Produce; `bytes` may be NULL if `size` is 0.
 * A valid field is exactly one batch, with base offset 0 and offset deltas 0, 1, 2 and so on. Its
 * timestamp type, largest timestamp and checksum are then corrected, in place unless it is
 * rewritten. Rewriting changes no record and no other field of the header. A refused field is left
 * as it came. Sequences and transactions are checked by whoever knows the producer.
 */
MUST_CHECK struct batch_validation batch_validate(struct decompressor *decompressor, uint8_t *bytes,
                                                  size_t size, const struct batch_rules *rules);

void batch_validation_free(struct batch_validation *validation);
