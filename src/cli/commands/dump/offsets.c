/*
 * `millrace dump --offsets-decoder`. The records are parsed by the group coordinator's own code,
 * and their fields get the names that they have in Kafka's schemas.
 */
#include "dump.h"

#include "millrace/group/records.h"

static json_t *key_of(const struct dump_options *options, const struct group_record *record)
{
    json_t *group = dump_bytes(options, record->group_id);

    if (record->kind != RECORD_OFFSET)
        return json_pack("{s:o}", "group", group);
    return json_pack("{s:o, s:o, s:i}", "group", group, "topic",
                     dump_bytes(options, record->offset.topic), "partition",
                     record->offset.partition);
}

static json_t *offset_of(const struct dump_options *options, const struct offset_record *offset)
{
    json_t *value =
        json_pack("{s:I, s:i, s:o, s:I}", "offset", (json_int_t)offset->offset, "leaderEpoch",
                  offset->leader_epoch, "metadata", dump_bytes(options, offset->metadata),
                  "commitTimestamp", (json_int_t)offset->commit_ms);

    if (offset->expire_ms != -1)
        json_object_set_new(value, "expireTimestamp", json_integer(offset->expire_ms));
    return value;
}

/* Subscriptions and assignments are left out, since only the clients know their formats. */
static json_t *membership_of(const struct dump_options *options,
                             const struct membership_record *membership)
{
    json_t *members = json_array();

    VECTOR_EACH(member, &membership->members)
        json_array_append_new(
            members,
            json_pack("{s:o, s:o, s:o, s:o, s:i, s:i}", "memberId", dump_bytes(options, member->id),
                      "groupInstanceId", dump_bytes(options, member->instance_id), "clientId",
                      dump_bytes(options, member->client_id), "clientHost",
                      dump_bytes(options, member->client_host), "rebalanceTimeout",
                      member->rebalance_timeout_ms, "sessionTimeout", member->session_timeout_ms));
    return json_pack("{s:o, s:i, s:o, s:o, s:I, s:o}", "protocolType",
                     dump_bytes(options, membership->protocol_type), "generation",
                     membership->generation, "protocol", dump_bytes(options, membership->protocol),
                     "leader", dump_bytes(options, membership->leader), "currentStateTimestamp",
                     (json_int_t)membership->changed_ms, "members", members);
}

static json_t *payload_of(const struct dump_options *options, const struct group_record *record)
{
    if (record->removed)
        return json_null();
    if (record->kind == RECORD_OFFSET)
        return offset_of(options, &record->offset);
    return membership_of(options, &record->membership);
}

bool dump_put_group_record(const struct dump_options *options, json_t *fields,
                           const struct record *stored)
{
    struct arena arena = {0};
    struct group_record record;
    bool is_known = group_record_parse(stored, &arena, &record);

    if (is_known) {
        json_object_set_new(fields, "key", key_of(options, &record));
        json_object_set_new(fields, "payload", payload_of(options, &record));
    }
    arena_free(&arena);
    return is_known;
}
