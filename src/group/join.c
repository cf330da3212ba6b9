/* JoinGroup: who may join, and whether that needs a rebalance. */
#include "internal.h"
#include "millrace/base/bytes.h"

enum {
    PROTOCOLS_MAX = 100,
    ID_PREFIX_MAX_BYTES = 1024,
    /* How long a new member may wait for its first generation. */
    NEW_MEMBER_TIMEOUT_MS = 5 * 60 * 1000,
};

/* Member ids look as Kafka's do: the instance id or the client id, followed by a UUID. */
static struct slice new_member_id(struct group_call *call)
{
    const struct group_join *join = call->join;
    struct slice instance_id = join->request->group_instance_id;
    struct slice prefix = instance_id.data ? instance_id : join->client_id;
    const uint8_t *random = join->member_uuid.bytes;

    if (prefix.size > ID_PREFIX_MAX_BYTES)
        prefix.size = 0;
    return arena_format(call->arena, "%.*s-%08x-%04hx-%04hx-%04hx-%04hx%08x", SLICE_PRINT(prefix),
                        load_i32(random), load_i16(random + 4), load_i16(random + 6),
                        load_i16(random + 8), load_i16(random + 10), load_i32(random + 12));
}

/* Here and below, `member` is NULL for a client that is not a member yet. */
static int64_t estimate_growth(const struct group_call *call, const struct group_member *member)
{
    const struct join_group_request *in = call->join->request;
    int64_t bytes = 0;

    VECTOR_EACH(protocol, &in->protocols) {
        bytes += (int64_t)(sizeof(struct group_protocol) + protocol->name.size +
                           protocol->metadata.size);
        progress_report_item();
    }
    if (member == NULL)
        return bytes + (int64_t)(sizeof(*member) + in->protocol_type.size +
                                 2 * (in->group_instance_id.size + call->join->client_id.size));
    VECTOR_EACH(old, &member->protocols)
        bytes -= (int64_t)(sizeof(struct group_protocol) + old->protocol->name.size +
                           old->metadata.size);
    return bytes;
}

/*
 * During a join phase only the members that have rejoined count against group.max.size, so a group
 * that is larger than the limit shrinks to it.
 */
static bool is_full_for(const struct group *group, const struct group_member *member,
                        const struct group_context *context)
{
    size_t taken =
        group->state == GROUP_PREPARING ? group->joined_count : HASH_COUNT(group->members);
    bool has_place = member != NULL && (member->awaits_join || group->state != GROUP_PREPARING);

    return !has_place && (int64_t)taken >= context->config->group_max_size;
}

/* A member whose place has been taken is removed now, so that the join phase need not await it. */
static enum kafka_error refuse_as_full(struct group *group, struct group_member *member,
                                       struct group_call *call, struct group_context *context)
{
    if (member != NULL && call->join->request->member_id.size > 0) {
        rebalance_remove_member(group, member, "lost its place", context);
        rebalance(group, context);
    }
    return call_refuse(call, KAFKA_GROUP_MAX_SIZE_REACHED, "it has group.max.size members");
}

static enum kafka_error check_limits(const struct group *group, const struct group_member *member,
                                     struct group_call *call, const struct group_context *context)
{
    int64_t growth_bytes = estimate_growth(call, member);

    if (growth_bytes > 0 && group->member_bytes + growth_bytes > GROUP_MAX_BYTES)
        return call_refuse(call, KAFKA_GROUP_MAX_SIZE_REACHED, "its members would pass 64 MiB");
    if (call->join->request->protocols.count > PROTOCOLS_MAX)
        return call_refuse(call, KAFKA_INVALID_REQUEST, "a member may offer at most 100 protocols");
    return member != NULL ? call_check_reserved_room(call, context, growth_bytes)
                          : call_check_room(group, call, context, growth_bytes);
}

static bool is_compatible(const struct group *group, const struct join_group_request *in)
{
    if (group->state == GROUP_EMPTY)
        return in->protocol_type.size > 0 && in->protocols.count > 0;
    return slice_equal(in->protocol_type, group->protocol_type) &&
           protocols_overlap(group, in->protocols);
}

static void update_member(struct group *group, struct group_member *member,
                          const struct join_group_request *in)
{
    member_set_protocols(group, member, in->protocols);
    member->stored.session_timeout_ms = in->session_timeout_ms;
    /* Version 0 has no rebalance timeout, and uses the session timeout for both. */
    member->stored.rebalance_timeout_ms =
        in->rebalance_timeout_ms == -1 ? in->session_timeout_ms : in->rebalance_timeout_ms;
}

static enum kafka_error wait_for_generation(struct group *group, struct group_member *member,
                                            struct group_call *call, struct group_context *context)
{
    rebalance_note_reason(group, member, member->is_new ? "joined" : "rejoined");
    call_wait(call, &member->join, context);
    member_set_awaits_join(group, member, true);
    rebalance(group, context);
    return KAFKA_NONE;
}

static enum kafka_error add_member(struct group *group, struct slice id, struct group_call *call,
                                   struct group_context *context)
{
    const struct group_join *join = call->join;
    const struct join_group_request *in = join->request;

    if (group->members == NULL)
        owned_set(&group->protocol_type, in->protocol_type, &group->member_bytes);

    struct group_member *member =
        member_add(group, &(struct member_record){.id = id,
                                                  .instance_id = in->group_instance_id,
                                                  .client_id = join->client_id,
                                                  .client_host = join->client_host});

    update_member(group, member, in);
    member->is_new = group->has_gained_member = true;
    member->deadline_ms = group_wake_by(group, context->now_ms + NEW_MEMBER_TIMEOUT_MS);
    return wait_for_generation(group, member, call, context);
}

/*
 * The client is given an id, and must join with it in a second request (KIP-394). A client that
 * gives up before it has an answer then leaves no member behind.
 */
static enum kafka_error require_member_id(struct group *group, struct slice id,
                                          struct group_call *call,
                                          const struct group_context *context)
{
    struct group_member *pending = member_add_pending(group, id);

    call->join->response->member_id = id;
    pending->stored.session_timeout_ms = call->join->request->session_timeout_ms;
    member_renew_session(group, pending, context);
    return KAFKA_MEMBER_ID_REQUIRED;
}

/*
 * Answers a static member that has restarted in a Stable group. There is no rebalance, so if it is
 * the leader it must not compute a new assignment.
 */
static void describe_to_restarted(const struct group *group, const struct group_member *member,
                                  struct slice old_id, struct group_call *call)
{
    struct join_group_response *out = call->join->response;

    if (member != group->leader || call->join->knows_skip_assignment) {
        rebalance_describe(group, member, call);
        out->skip_assignment = member == group->leader;
        return;
    }
    /*
     * An older client assigns whenever the leader's id is its own, so it is told the id that it had
     * before. If the call is a repeat, that one is no longer known, and any other will do.
     */
    rebalance_describe_generation(group, member, call);
    out->leader = slice_equal(old_id, member->stored.id) ? slice_of_text("") : old_id;
}

/* A static member has restarted (KIP-345). Its new id fences the old process, if that still runs.
 */
static enum kafka_error replace_static(struct group *group, struct group_member *member,
                                       struct slice id, struct group_call *call,
                                       struct group_context *context)
{
    const struct group_join *join = call->join;

    if (group->state == GROUP_STABLE &&
        !call_charge_record(call,
                            membership_record_bytes(group) + MAX(estimate_growth(call, member), 0)))
        return KAFKA_COORDINATOR_LOAD_IN_PROGRESS;

    struct slice old_id = arena_copy(call->arena, member->stored.id);

    call_answer(&member->join, KAFKA_FENCED_INSTANCE_ID, context);
    call_answer(&member->sync, KAFKA_FENCED_INSTANCE_ID, context);
    member_rename(group, member, id);
    owned_set(&member->stored.client_id, join->client_id, &group->member_bytes);
    owned_set(&member->stored.client_host, join->client_host, &group->member_bytes);
    update_member(group, member, join->request);
    if (!member->is_new)
        member_renew_session(group, member, context);
    /* Only a Stable group whose protocol stays the same can do without a rebalance. */
    if (group->state != GROUP_STABLE || !slice_equal(protocols_select(group), group->protocol))
        return wait_for_generation(group, member, call, context);
    membership_store(group, context);
    describe_to_restarted(group, member, old_id, call);
    return KAFKA_NONE;
}

static enum kafka_error join_with_id(struct group *group, struct slice id, struct group_call *call,
                                     struct group_context *context)
{
    const struct join_group_request *in = call->join->request;
    struct group_member *member = member_find(group->pending_members, id);

    if (member != NULL && in->group_instance_id.data == NULL) {
        member_remove_pending(group, member);
        return add_member(group, id, call, context);
    }

    enum kafka_error error = member_identify(group, id, in->group_instance_id, &member);

    if (error != KAFKA_NONE)
        return error;
    /*
     * A member that rejoins unchanged has only missed its answer, and gets it again. The exception
     * is the leader of a Stable group, which rejoins to have partitions assigned anew.
     */
    if (member_has_protocols(member, in->protocols) &&
        (group->state == GROUP_COMPLETING ||
         (group->state == GROUP_STABLE && member != group->leader))) {
        rebalance_describe(group, member, call);
        return KAFKA_NONE;
    }
    update_member(group, member, in);
    return wait_for_generation(group, member, call, context);
}

enum kafka_error serve_join(struct group *group, struct group_call *call,
                            struct group_context *context)
{
    const struct join_group_request *in = call->join->request;
    bool has_id = in->member_id.size > 0;
    struct slice id = has_id ? in->member_id : new_member_id(call);
    struct group_member *member = member_find(group->members, id);
    /* An earlier try of this call has made the id, and its answer was larger than its allowance. */
    bool is_repeat = !has_id && member != NULL;

    if (!has_id && !is_repeat)
        member = member_find_static(group, in->group_instance_id);
    if (in->session_timeout_ms < context->config->group_min_session_timeout_ms ||
        in->session_timeout_ms > context->config->group_max_session_timeout_ms)
        return call_refuse(call, KAFKA_INVALID_SESSION_TIMEOUT,
                           "session.timeout.ms is not between group.min.session.timeout.ms and "
                           "group.max.session.timeout.ms");
    if (group->state == GROUP_DEAD && has_id)
        return KAFKA_UNKNOWN_MEMBER_ID;
    if (is_full_for(group, member, context))
        return refuse_as_full(group, member, call, context);

    enum kafka_error error = check_limits(group, member, call, context);

    if (error != KAFKA_NONE)
        return error;
    if (group->state == GROUP_DEAD)
        group_enter(group, GROUP_EMPTY, context);
    if (!is_compatible(group, in))
        return call_refuse(call, KAFKA_INCONSISTENT_GROUP_PROTOCOL,
                           "the client offers no protocol that every member has");

    bool is_static = in->group_instance_id.data != NULL;

    /* A repeat counts as a rejoin, except where that would make a static leader rebalance. */
    if (has_id || (is_repeat && !(is_static && group->state == GROUP_STABLE)))
        return join_with_id(group, id, call, context);
    if (member != NULL)
        return replace_static(group, member, id, call, context);
    if (call->join->knows_member_id_required && !is_static)
        return require_member_id(group, id, call, context);
    return add_member(group, id, call, context);
}
