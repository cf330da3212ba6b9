/* JoinGroup: who may join, and whether that needs a rebalance. */
#include "internal.h"
#include "millrace/base/bytes.h"

enum {
    PROTOCOLS_MAX = 100,
    ID_PREFIX_MAX_BYTES = 1024,
    /* How long a new member may wait for its first generation. */
    NEW_MEMBER_TIMEOUT_MS = 5 * 60 * 1000,
};

static const struct join_group_request *request_of(const struct group_call *call)
{
    return ((const struct group_join *)call->in)->request;
}

/* As Kafka's look: the instance's or the client's id, and a UUID. */
static struct slice new_member_id(struct group_call *call)
{
    const struct group_join *join = call->in;
    struct slice instance_id = join->request->group_instance_id;
    struct slice prefix = instance_id.data ? instance_id : join->client_id;
    const uint8_t *random = join->random.bytes;

    if (prefix.size > ID_PREFIX_MAX_BYTES)
        prefix.size = 0;
    return arena_format(&call->arena, "%.*s-%08x-%04hx-%04hx-%04hx-%04hx%08x", SLICE_PRINT(prefix),
                        load_i32(random), load_i16(random + 4), load_i16(random + 6),
                        load_i16(random + 8), load_i16(random + 10), load_i32(random + 12));
}

static int64_t estimate_growth(const struct group_call *call, const struct member *member)
{
    const struct join_group_request *in = request_of(call);
    int64_t bytes = 0;

    VECTOR_EACH(protocol, &in->protocols)
        bytes += (int64_t)(sizeof(struct protocol) + protocol->name.size + protocol->metadata.size);
    if (member == NULL)
        return bytes + (int64_t)(sizeof(*member) + in->protocol_type.size +
                                 2 * (in->group_instance_id.size +
                                      ((const struct group_join *)call->in)->client_id.size));
    VECTOR_EACH(offer, &member->offers)
        bytes -=
            (int64_t)(sizeof(struct protocol) + offer->protocol->name.size + offer->metadata.size);
    return bytes;
}

/* Here and below, `member` is NULL for a newcomer. */
static bool is_full_for(const struct group *group, const struct member *member,
                        const struct group_turn *turn)
{
    size_t taken =
        group->state == GROUP_PREPARING ? group->joined_count : HASH_COUNT(group->members);
    bool has_place = member != NULL && (member->joined || group->state != GROUP_PREPARING);

    return !has_place && (int64_t)taken >= turn->config->group_max_size;
}

/* A member whose place was taken goes at once, so that the others need not wait for it. */
static enum kafka_error turn_away(struct group *group, struct member *member,
                                  struct group_call *call, struct group_turn *turn)
{
    if (member != NULL && request_of(call)->member_id.size > 0) {
        rebalance_expel(group, member, "lost its place", turn);
        rebalance(group, turn);
    }
    return call_refuse(call, KAFKA_GROUP_MAX_SIZE_REACHED, "it has group.max.size members");
}

static enum kafka_error check_limits(const struct group *group, const struct member *member,
                                     struct group_call *call, const struct group_turn *turn)
{
    int64_t growth_bytes = estimate_growth(call, member);

    if (growth_bytes > 0 && group->member_bytes + growth_bytes > GROUP_MAX_BYTES)
        return call_refuse(call, KAFKA_GROUP_MAX_SIZE_REACHED, "its members would pass 64 MiB");
    if (request_of(call)->protocols.count > PROTOCOLS_MAX)
        return call_refuse(call, KAFKA_INVALID_REQUEST, "a member may offer at most 100 protocols");
    return member != NULL ? call_check_slack(call, turn, growth_bytes)
                          : call_check_room(group, call, turn, growth_bytes);
}

static bool is_compatible(const struct group *group, const struct join_group_request *in)
{
    if (group->state == GROUP_EMPTY)
        return in->protocol_type.size > 0 && in->protocols.count > 0;
    return slice_equal(in->protocol_type, group->protocol_type) &&
           protocols_overlap(group, in->protocols);
}

static void update(struct group *group, struct member *member, const struct join_group_request *in)
{
    member_offer(group, member, in->protocols);
    member->stored.session_timeout_ms = in->session_timeout_ms;
    member->stored.rebalance_timeout_ms =
        in->rebalance_timeout_ms == -1 ? in->session_timeout_ms : in->rebalance_timeout_ms;
}

static enum kafka_error wait_for_generation(struct group *group, struct member *member,
                                            struct group_call *call, struct group_turn *turn)
{
    rebalance_blame(group, member, member->is_new ? "joined" : "rejoined");
    call_keep(call, &member->join, turn);
    member_set_joined(group, member, true);
    rebalance(group, turn);
    return KAFKA_NONE;
}

static enum kafka_error admit(struct group *group, struct slice id, struct group_call *call,
                              struct group_turn *turn)
{
    const struct group_join *join = call->in;
    const struct join_group_request *in = join->request;

    if (group->members == NULL)
        text_set(&group->protocol_type, in->protocol_type, &group->member_bytes);

    struct member *member =
        member_add(group, &(struct member_record){id, in->group_instance_id, join->client_id,
                                                  join->client_host});

    update(group, member, in);
    member->is_new = group->gained_member = true;
    member->deadline_ms = group_wake_by(group, turn->now_ms + NEW_MEMBER_TIMEOUT_MS);
    return wait_for_generation(group, member, call, turn);
}

/* It joins with the id in a second request, so a client that gives up leaves no member behind. */
static enum kafka_error invite(struct group *group, struct group_call *call,
                               const struct group_turn *turn)
{
    struct join_group_response *out = call->out;
    struct member *invited = member_invite(group, out->member_id = new_member_id(call));

    invited->stored.session_timeout_ms = request_of(call)->session_timeout_ms;
    member_renew_session(group, invited, turn);
    return KAFKA_MEMBER_ID_REQUIRED;
}

/* The group stays as it is, so a leader that is back must not assign anew. */
static void resume_static(struct group *group, const struct member *member, struct slice old_id,
                          struct group_call *call)
{
    struct join_group_response *out = call->out;

    rebalance_describe(group, member, call);
    if (member != group->leader)
        return;
    if (((const struct group_join *)call->in)->can_skip_assignment) {
        out->skip_assignment = true;
    } else {
        out->leader = old_id;
        out->members.count = 0;
    }
}

/* A static member has restarted. Its old self, if that still runs, is fenced. */
static enum kafka_error replace_static(struct group *group, struct member *member,
                                       struct group_call *call, struct group_turn *turn)
{
    const struct group_join *join = call->in;
    struct slice old_id = arena_copy(&call->arena, member->stored.id);

    call_answer(&member->join, KAFKA_FENCED_INSTANCE_ID, turn);
    call_answer(&member->sync, KAFKA_FENCED_INSTANCE_ID, turn);
    member_rename(group, member, new_member_id(call));
    text_set(&member->stored.client_id, join->client_id, &group->member_bytes);
    text_set(&member->stored.client_host, join->client_host, &group->member_bytes);
    update(group, member, join->request);
    if (!member->is_new)
        member_renew_session(group, member, turn);
    if (group->state != GROUP_STABLE || !slice_equal(protocols_choose(group), group->protocol))
        return wait_for_generation(group, member, call, turn);
    membership_store(group, turn);
    resume_static(group, member, old_id, call);
    return KAFKA_NONE;
}

static enum kafka_error join_without_id(struct group *group, struct group_call *call,
                                        struct group_turn *turn)
{
    const struct group_join *join = call->in;
    struct member *member = member_find_static(group, join->request->group_instance_id);

    if (member != NULL)
        return replace_static(group, member, call, turn);
    if (join->can_ask_again && join->request->group_instance_id.data == NULL)
        return invite(group, call, turn);
    return admit(group, new_member_id(call), call, turn);
}

static enum kafka_error join_with_id(struct group *group, struct group_call *call,
                                     struct group_turn *turn)
{
    const struct join_group_request *in = request_of(call);
    struct member *member = member_find(group->invited, in->member_id);

    if (member != NULL && in->group_instance_id.data == NULL) {
        member_uninvite(group, member);
        return admit(group, in->member_id, call, turn);
    }

    enum kafka_error error = member_identify(group, in->member_id, in->group_instance_id, &member);

    if (error != KAFKA_NONE)
        return error;
    /* It has missed its answer. A stable group's leader rejoins because the topics have changed. */
    if (member_offers_same(member, in->protocols) &&
        (group->state == GROUP_COMPLETING ||
         (group->state == GROUP_STABLE && member != group->leader))) {
        rebalance_describe(group, member, call);
        return KAFKA_NONE;
    }
    update(group, member, in);
    return wait_for_generation(group, member, call, turn);
}

enum kafka_error group_join(struct group *group, struct group_call *call, struct group_turn *turn)
{
    const struct join_group_request *in = request_of(call);
    bool has_id = in->member_id.size > 0;
    struct member *member = has_id ? member_find(group->members, in->member_id)
                                   : member_find_static(group, in->group_instance_id);

    if (in->session_timeout_ms < turn->config->group_min_session_timeout_ms ||
        in->session_timeout_ms > turn->config->group_max_session_timeout_ms)
        return call_refuse(call, KAFKA_INVALID_SESSION_TIMEOUT,
                           "session.timeout.ms is not between group.min.session.timeout.ms and "
                           "group.max.session.timeout.ms");
    if (group->state == GROUP_DEAD && has_id)
        return KAFKA_UNKNOWN_MEMBER_ID;
    if (is_full_for(group, member, turn))
        return turn_away(group, member, call, turn);

    enum kafka_error error = check_limits(group, member, call, turn);

    if (error != KAFKA_NONE)
        return error;
    if (group->state == GROUP_DEAD)
        group_enter(group, GROUP_EMPTY, turn);
    if (!is_compatible(group, in))
        return call_refuse(call, KAFKA_INCONSISTENT_GROUP_PROTOCOL,
                           "the client offers no protocol that every member has");
    return has_id ? join_with_id(group, call, turn) : join_without_id(group, call, turn);
}
