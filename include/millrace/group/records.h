/*
 * The records of __consumer_offsets, in Kafka's formats, so that its tools and lag monitors can
 * read them. The last record of each key counts, and a tombstone removes the key.
 */
#pragma once

#include "millrace/base/arena.h"
#include "millrace/base/uuid.h"
#include "millrace/record/builder.h"

struct offset_record {
    struct slice topic;
    int32_t partition;
    /* The fields above are in the record's key, and the rest in its value. */
    int64_t offset;
    int32_t leader_epoch;
    struct slice metadata;
    int64_t commit_ms;
    int64_t expire_ms; /* -1 unless the client chose a retention */
    /* This is in a header. It keeps a later topic of the same name from inheriting the offset. */
    struct uuid topic_id;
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

/* Its size within a membership record. */
size_t member_record_bytes(const struct member_record *member);

/* What Kafka calls group metadata: one generation, with its members and their assignments. */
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
    bool removed; /* it is a tombstone, so only the fields of its key are set */
    struct offset_record offset;
    struct membership_record membership;
};

/* Encodes the record, with that time by the wall clock. It reports progress. */
void group_record_add(struct batch_queue *queue, const struct group_record *record, int64_t now_ms);

/*
 * Returns false for a record in a format that group_record_add does not write. The slices in the
 * result are borrowed from `stored`, and its members are in the arena.
 */
MUST_CHECK bool group_record_parse(const struct record *stored, struct arena *arena,
                                   struct group_record *record);
