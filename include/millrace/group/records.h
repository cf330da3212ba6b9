/*
 * The records of __consumer_offsets, in Kafka's formats, so that its tools and lag monitors can
 * read them. The last record of each key counts, and one with a null value removes the key.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/uuid.h"
#include "millrace/record/builder.h"

struct offset_record {
    struct slice topic;
    int32_t partition;
    /* The rest are its value. */
    int64_t offset;
    int32_t leader_epoch;
    struct slice metadata;
    int64_t commit_ms;
    int64_t expire_ms;    /* -1 unless the client chose it */
    struct uuid topic_id; /* in a header, so that a later topic of the same name inherits nothing */
};

struct member_record {
    struct slice id;
    struct slice instance_id; /* may be null */
    struct slice client_id;
    struct slice client_host;
    int32_t rebalance_timeout_ms;
    int32_t session_timeout_ms;
    struct slice subscription;
    struct slice assignment;
};

struct membership_record {
    struct slice protocol_type;
    int32_t generation;
    struct slice protocol; /* these two are null without members */
    struct slice leader;
    int64_t changed_ms;
    struct {
        struct member_record *items;
        size_t count;
    } members;
};

struct group_record {
    struct slice group_id;
    enum { RECORD_OFFSET, RECORD_MEMBERSHIP } kind;
    bool removed; /* it has no value */
    struct offset_record offset;
    struct membership_record membership;
};

void group_record_add(struct batch_queue *queue, const struct group_record *record, int64_t now_ms);

/* False for bytes that group_record_add did not write. The text is borrowed from `stored`. */
MUST_CHECK bool group_record_parse(const struct record *stored, struct arena *arena,
                                   struct group_record *record);
