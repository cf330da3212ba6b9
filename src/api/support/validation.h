/*
 * Decides which thread validates a produced batch, so that no batch holds a shard for long. Only
 * the request's shard may call it.
 *
 * What a batch costs is not known until it has been decompressed, so it starts on the shard with a
 * budget of about a millisecond. One that exceeds it starts again on the shard's validator thread,
 * with a larger budget, and one that exceeds that too on the broker's single slow validator. So a
 * batch waits only for others that are about as expensive. Each thread takes one batch at a time,
 * and a batch that waits holds no memory beyond its request.
 */
#pragma once

#include "millrace/record/validate.h"
#include "request.h"

/* What a batch may cost on a shard. */
extern const struct batch_budget validation_shard_budget;
/* What it may cost on any of the threads. Any thread may call it. */
struct batch_budget validation_budget(const struct shard *shard, enum validation_thread thread);

/* One of the two threads that take a shard's expensive batches. Any thread may call it. */
const struct validator *validation_validator(const struct shard *shard,
                                             enum validation_thread thread);

struct validation {
    /* The caller sets these. The records are changed in place, and must last until the result. */
    struct slice records;
    bool is_legacy;
    bool recompresses;  /* to `rules.compression` */
    bool expects_reply; /* otherwise its client may well leave before it is stored */
    struct batch_rules rules;

    struct batch_validation result; /* the caller frees it */

    /* Private. */
    struct request *request;
    enum validation_thread thread;
    struct job job;
    atomic_bool is_cancelled;
    bool is_away;
};

/*
 * True if the result is ready. Otherwise the request is pending until it is. The verdict is
 * BATCH_UNFINISHED only if no one is left to wait for it.
 */
MUST_CHECK bool validation_start(struct validation *validation, struct request *request);

/* For the handler's `hurry`. Gives up on the batch if its client has gone or the broker stops. */
void validation_hurry(struct validation *validation);
