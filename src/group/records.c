/*
 * Encodes and parses Kafka's GroupMetadataKey, GroupMetadataValue, OffsetCommitKey and
 * OffsetCommitValue.
 */
#include "millrace/group/records.h"

#include "millrace/base/progress.h"

#define TOPIC_ID_HEADER "topic.id"

/* The versions that are written. A key's version also tells which kind of record it belongs to. */
enum {
    OFFSET_KEY = 1,
    MEMBERSHIP_KEY = 2,
    OFFSET_VALUE_WITH_EXPIRY = 1,
    OFFSET_VALUE = 3,
    MEMBERSHIP_VALUE = 3,
};

/* The size of a member whose strings and bytes are all empty. */
enum { MEMBER_MIN_BYTES = 24 };

size_t member_record_bytes(const struct member_record *member)
{
    return MEMBER_MIN_BYTES + member->id.size + member->instance_id.size + member->client_id.size +
           member->client_host.size + member->subscription.size + member->assignment.size;
}

static void pack_string(byte_vector *out, struct slice text)
{
    CHECK(text.size <= INT16_MAX);
    pack_i16(out, (int16_t)(text.data ? (int)text.size : -1));
    pack_bytes(out, text);
}

static void pack_sized(byte_vector *out, struct slice bytes)
{
    pack_i32(out, (int32_t)bytes.size);
    progress_copy(pack_room(out, bytes.size), bytes.data, bytes.size);
}

static void pack_key(byte_vector *out, const struct group_record *record)
{
    pack_i16(out, record->kind == RECORD_OFFSET ? OFFSET_KEY : MEMBERSHIP_KEY);
    pack_string(out, record->group_id);
    if (record->kind == RECORD_OFFSET) {
        pack_string(out, record->offset.topic);
        pack_i32(out, record->offset.partition);
    }
}

static void pack_offset(byte_vector *out, const struct offset_record *offset)
{
    /* Only the older version has room for a time of expiry, and it has none for a leader epoch. */
    bool expires = offset->expire_ms != -1;

    pack_i16(out, expires ? OFFSET_VALUE_WITH_EXPIRY : OFFSET_VALUE);
    pack_i64(out, offset->offset);
    if (!expires)
        pack_i32(out, offset->leader_epoch);
    pack_string(out, offset->metadata);
    pack_i64(out, offset->commit_ms);
    if (expires)
        pack_i64(out, offset->expire_ms);
}

static void pack_membership(byte_vector *out, const struct membership_record *membership)
{
    pack_i16(out, MEMBERSHIP_VALUE);
    pack_string(out, membership->protocol_type);
    pack_i32(out, membership->generation);
    pack_string(out, membership->protocol);
    pack_string(out, membership->leader);
    pack_i64(out, membership->changed_ms);
    pack_i32(out, (int32_t)membership->members.count);

    /* Growing a large vector would copy it, with no report of progress. */
    size_t size_bytes = 0;

    VECTOR_EACH(member, &membership->members)
        size_bytes += member_record_bytes(member);
    VECTOR_RESERVE(out, size_bytes);
    VECTOR_EACH(member, &membership->members) {
        progress_report(200);
        pack_string(out, member->id);
        pack_string(out, member->instance_id);
        pack_string(out, member->client_id);
        pack_string(out, member->client_host);
        pack_i32(out, member->rebalance_timeout_ms);
        pack_i32(out, member->session_timeout_ms);
        pack_sized(out, member->subscription);
        pack_sized(out, member->assignment);
    }
}

void group_record_add(struct batch_queue *queue, const struct group_record *record, int64_t now_ms)
{
    struct record_header topic_id = {.key = slice_of_text(TOPIC_ID_HEADER),
                                     .value =
                                         slice_of(&record->offset.topic_id, sizeof(struct uuid))};
    struct new_record out = {.timestamp = now_ms, .headers = &topic_id};
    byte_vector bytes = {0};

    VECTOR_RESERVE(&bytes, 256);
    pack_key(&bytes, record);

    size_t key_size = bytes.count;

    if (!record->removed && record->kind == RECORD_OFFSET) {
        pack_offset(&bytes, &record->offset);
        out.header_count = 1;
    } else if (!record->removed) {
        pack_membership(&bytes, &record->membership);
    }
    out.key = slice_of(bytes.items, key_size);
    out.value = record->removed ? slice_of(NULL, 0) : slice_skip(packed(&bytes), key_size);
    batch_queue_add(queue, &out);

    int64_t work_ns = 300 + (int64_t)bytes.count;

    VECTOR_FREE(&bytes);
    progress_report(work_ns);
}

static struct slice unpack_nullable(struct unpacker *in)
{
    int16_t size = unpack_i16(in);

    return size == -1 ? slice_of(NULL, 0) : unpack_bytes(in, (size_t)size);
}

static struct slice unpack_string(struct unpacker *in)
{
    return unpack_bytes(in, (size_t)unpack_i16(in));
}

static struct slice unpack_sized(struct unpacker *in)
{
    return unpack_bytes(in, (size_t)unpack_i32(in));
}

static bool parse_key(struct unpacker in, struct group_record *record)
{
    int16_t version = unpack_i16(&in);

    record->kind = version == OFFSET_KEY ? RECORD_OFFSET : RECORD_MEMBERSHIP;
    record->group_id = unpack_string(&in);
    if (version == OFFSET_KEY) {
        record->offset.topic = unpack_string(&in);
        record->offset.partition = unpack_i32(&in);
    }
    return !in.failed && (version == OFFSET_KEY || version == MEMBERSHIP_KEY);
}

static bool parse_offset(struct unpacker in, struct slice headers, struct offset_record *offset)
{
    int16_t version = unpack_i16(&in);
    struct record_header header;

    offset->offset = unpack_i64(&in);
    offset->leader_epoch = version == OFFSET_VALUE ? unpack_i32(&in) : -1;
    offset->metadata = unpack_string(&in);
    offset->commit_ms = unpack_i64(&in);
    offset->expire_ms = version == OFFSET_VALUE ? -1 : unpack_i64(&in);
    if (record_take_header(&headers, &header) && header.value.size == sizeof(struct uuid))
        memcpy(&offset->topic_id, header.value.data, sizeof(struct uuid));
    return !in.failed && (version == OFFSET_VALUE || version == OFFSET_VALUE_WITH_EXPIRY);
}

static void parse_member(struct unpacker *in, struct member_record *member)
{
    member->id = unpack_string(in);
    member->instance_id = unpack_nullable(in);
    member->client_id = unpack_string(in);
    member->client_host = unpack_string(in);
    member->rebalance_timeout_ms = unpack_i32(in);
    member->session_timeout_ms = unpack_i32(in);
    member->subscription = unpack_sized(in);
    member->assignment = unpack_sized(in);
}

static bool parse_membership(struct unpacker in, struct arena *arena,
                             struct membership_record *membership)
{
    int16_t version = unpack_i16(&in);

    membership->protocol_type = unpack_string(&in);
    membership->generation = unpack_i32(&in);
    membership->protocol = unpack_nullable(&in);
    membership->leader = unpack_nullable(&in);
    membership->changed_ms = unpack_i64(&in);

    size_t count = (size_t)unpack_i32(&in);

    if (version != MEMBERSHIP_VALUE || count > in.rest.size / MEMBER_MIN_BYTES)
        return false;
    membership->members.items = ARENA_NEW(arena, struct member_record, count);
    membership->members.count = count;
    VECTOR_EACH(member, &membership->members)
        parse_member(&in, member);
    return !in.failed && (count == 0 || membership->protocol.data != NULL);
}

bool group_record_parse(const struct record *stored, struct arena *arena,
                        struct group_record *record)
{
    struct unpacker value = {.rest = stored->value};

    *record = (struct group_record){.removed = stored->value.data == NULL};
    if (!parse_key((struct unpacker){.rest = stored->key}, record))
        return false;
    return record->removed ||
           (record->kind == RECORD_OFFSET ? parse_offset(value, stored->headers, &record->offset)
                                          : parse_membership(value, arena, &record->membership));
}
