/*
 * The protocols that members support. Their metadata is opaque to the broker, except that it reads
 * the list of topics in a consumer's subscription.
 */
#include "internal.h"

/* Each member is charged for the shared struct too, as if it were the protocol's only supporter. */
enum { MEMBER_PROTOCOL_BYTES = sizeof(struct member_protocol) + sizeof(struct group_protocol) };

static struct group_protocol *find_protocol(const struct group *group, struct slice name)
{
    struct group_protocol *protocol;

    HASH_FIND(hh, group->protocols, name.data, name.size, protocol);
    return protocol;
}

static const struct member_protocol *find_supported(const struct group_member *member,
                                                    const struct group_protocol *protocol)
{
    VECTOR_EACH(supported, &member->protocols)
        if (supported->protocol == protocol)
            return supported;
    return NULL;
}

static void add_supported(struct group *group, struct group_member *member,
                          const struct join_group_request_protocol *in)
{
    struct group_protocol *protocol = find_protocol(group, in->name);

    if (protocol == NULL) {
        protocol = NEW(struct group_protocol);
        owned_set(&protocol->name, in->name, &group->member_bytes);
        HASH_ADD_KEYPTR(hh, group->protocols, protocol->name.data, protocol->name.size, protocol);
    } else if (find_supported(member, protocol) != NULL) {
        return; /* the member has named it twice, and the first counts */
    }
    protocol->supporters++;
    group->member_bytes += MEMBER_PROTOCOL_BYTES;
    VECTOR_PUSH(&member->protocols, (struct member_protocol){.protocol = protocol});
    owned_set(&VECTOR_LAST(&member->protocols).metadata, in->metadata, &group->member_bytes);
}

static void remove_supported(struct group *group, struct member_protocol *supported)
{
    struct group_protocol *protocol = supported->protocol;

    group->member_bytes -= MEMBER_PROTOCOL_BYTES;
    owned_clear(&supported->metadata, &group->member_bytes);
    if (--protocol->supporters > 0)
        return;
    CHECK(group->protocols != NULL);
    HASH_DELETE(hh, group->protocols, protocol);
    owned_clear(&protocol->name, &group->member_bytes);
    free(protocol);
}

void member_set_protocols(struct group *group, struct group_member *member,
                          struct join_group_request_protocol_array protocols)
{
    VECTOR_EACH(supported, &member->protocols)
        remove_supported(group, supported);
    VECTOR_FREE(&member->protocols);
    VECTOR_EACH(protocol, &protocols)
        add_supported(group, member, protocol);
}

bool member_has_protocols(const struct group_member *member,
                          struct join_group_request_protocol_array protocols)
{
    if (protocols.count != member->protocols.count)
        return false;
    for (size_t i = 0; i < protocols.count; i++)
        if (!slice_equal(protocols.items[i].name, member->protocols.items[i].protocol->name) ||
            !slice_equal(protocols.items[i].metadata, member->protocols.items[i].metadata))
            return false;
    return true;
}

struct slice member_subscription(const struct group *group, const struct group_member *member)
{
    const struct member_protocol *supported =
        find_supported(member, find_protocol(group, group->protocol));

    return supported ? supported->metadata : slice_of_text("");
}

bool protocols_overlap(const struct group *group,
                       struct join_group_request_protocol_array protocols)
{
    VECTOR_EACH(each, &protocols) {
        const struct group_protocol *protocol = find_protocol(group, each->name);

        if ((protocol ? protocol->supporters : 0) == HASH_COUNT(group->members))
            return true;
    }
    return false;
}

struct slice protocols_select(const struct group *group)
{
    const struct group_protocol *best = NULL;

    TABLE_EACH(protocol, group->protocols)
        protocol->votes = 0;
    TABLE_EACH(member, group->members) {
        VECTOR_EACH(supported, &member->protocols) {
            if (supported->protocol->supporters < HASH_COUNT(group->members))
                continue;
            supported->protocol->votes++;
            if (best == NULL || supported->protocol->votes > best->votes)
                best = supported->protocol;
            break;
        }
    }
    /* A client can join only if it shares a protocol with all the members. */
    CHECK(best != NULL);
    return best->name;
}

bool group_is_of_consumers(const struct group *group)
{
    return slice_equal(group->protocol_type, slice_of_text("consumer"));
}

struct subscribed_topic {
    UT_hash_handle hh; /* its key is the topic's name */
};

bool subscriptions_have(const struct subscriptions *subscriptions, struct slice name)
{
    struct subscribed_topic *topic;

    HASH_FIND(hh, subscriptions->topics, name.data, name.size, topic);
    return topic != NULL || !subscriptions->are_known;
}

/*
 * Every version of a consumer's subscription starts with the version and the topics. A client
 * chooses how many names it lists, so only those of real topics are kept, and each only once.
 */
static void add_topics(struct subscriptions *subscriptions, struct slice subscription,
                       const struct group *group, const struct image *image)
{
    struct unpacker in = {.rest = subscription};

    unpack_i16(&in);
    for (int32_t left = unpack_i32(&in); left > 0; left--) {
        struct slice name = unpack_bytes(&in, (size_t)unpack_i16(&in));

        if (in.failed)
            break;
        progress_report(200 + (int64_t)name.size);
        if (subscriptions_have(subscriptions, name) ||
            (image_find(image, name) == NULL && offsets_of_topic(group, name) == NULL))
            continue;

        struct subscribed_topic *topic =
            ARENA_NEW(&subscriptions->arena, struct subscribed_topic, 1);

        HASH_ADD_KEYPTR(hh, subscriptions->topics, name.data, name.size, topic);
    }
    subscriptions->are_known = !in.failed;
}

struct subscriptions subscriptions_gather(const struct group *group, const struct image *image)
{
    struct subscriptions subscriptions = {
        .are_known = group->members == NULL ||
                     (group_is_of_consumers(group) && group->protocol.data != NULL)};

    TABLE_EACH(member, group->members)
        if (subscriptions.are_known)
            add_topics(&subscriptions, member_subscription(group, member), group, image);
    return subscriptions;
}

void subscriptions_free(struct subscriptions *subscriptions)
{
    HASH_CLEAR(hh, subscriptions->topics);
    arena_free(&subscriptions->arena);
}
