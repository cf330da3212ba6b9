/* The protocols that members offer. Their metadata is opaque, but for a consumer's list of topics.
 */
#include "internal.h"

enum { OFFER_BYTES = sizeof(struct offer) + sizeof(struct protocol) };

static struct protocol *find_protocol(const struct group *group, struct slice name)
{
    struct protocol *protocol;

    HASH_FIND(hh, group->protocols, name.data, name.size, protocol);
    return protocol;
}

static const struct offer *find_offer(const struct member *member, const struct protocol *protocol)
{
    VECTOR_EACH(offer, &member->offers)
        if (offer->protocol == protocol)
            return offer;
    return NULL;
}

static void add_offer(struct group *group, struct member *member,
                      const struct join_group_request_protocol *in)
{
    struct protocol *protocol = find_protocol(group, in->name);

    if (protocol == NULL) {
        protocol = NEW(struct protocol);
        text_set(&protocol->name, in->name, &group->member_bytes);
        HASH_ADD_KEYPTR(hh, group->protocols, protocol->name.data, protocol->name.size, protocol);
    } else if (find_offer(member, protocol) != NULL) {
        return;
    }
    protocol->supporters++;
    group->member_bytes += OFFER_BYTES;
    VECTOR_PUSH(&member->offers, (struct offer){protocol});
    text_set(&VECTOR_LAST(&member->offers).metadata, in->metadata, &group->member_bytes);
}

static void remove_offer(struct group *group, struct offer *offer)
{
    struct protocol *protocol = offer->protocol;

    group->member_bytes -= OFFER_BYTES;
    text_set(&offer->metadata, slice_of(NULL, 0), &group->member_bytes);
    if (--protocol->supporters > 0)
        return;
    CHECK(group->protocols != NULL);
    HASH_DELETE(hh, group->protocols, protocol);
    text_set(&protocol->name, slice_of(NULL, 0), &group->member_bytes);
    free(protocol);
}

void member_offer(struct group *group, struct member *member,
                  struct join_group_request_protocol_array protocols)
{
    VECTOR_EACH(offer, &member->offers)
        remove_offer(group, offer);
    VECTOR_FREE(&member->offers);
    VECTOR_EACH(protocol, &protocols)
        add_offer(group, member, protocol);
}

bool member_offers_same(const struct member *member,
                        struct join_group_request_protocol_array protocols)
{
    if (protocols.count != member->offers.count)
        return false;
    for (size_t i = 0; i < protocols.count; i++)
        if (!slice_equal(protocols.items[i].name, member->offers.items[i].protocol->name) ||
            !slice_equal(protocols.items[i].metadata, member->offers.items[i].metadata))
            return false;
    return true;
}

struct slice member_subscription(const struct group *group, const struct member *member)
{
    const struct offer *offer = find_offer(member, find_protocol(group, group->protocol));

    return offer ? offer->metadata : slice_of_text("");
}

bool protocols_overlap(const struct group *group,
                       struct join_group_request_protocol_array protocols)
{
    VECTOR_EACH(offered, &protocols) {
        const struct protocol *protocol = find_protocol(group, offered->name);

        if ((protocol ? protocol->supporters : 0) == HASH_COUNT(group->members))
            return true;
    }
    return false;
}

/* Each member votes for its favourite among those that all offer. Joining needs there to be one. */
struct slice protocols_choose(const struct group *group)
{
    const struct protocol *best = NULL;

    TABLE_EACH(protocol, group->protocols)
        protocol->votes = 0;
    TABLE_EACH(member, group->members) {
        VECTOR_EACH(offer, &member->offers) {
            if (offer->protocol->supporters < HASH_COUNT(group->members))
                continue;
            offer->protocol->votes++;
            if (best == NULL || offer->protocol->votes > best->votes)
                best = offer->protocol;
            break;
        }
    }
    CHECK(best != NULL);
    return best->name;
}

bool group_is_of_consumers(const struct group *group)
{
    return slice_equal(group->protocol_type, slice_of_text("consumer"));
}

static int compare_topics(const void *a, const void *b)
{
    return slice_compare(*(const struct slice *)a, *(const struct slice *)b);
}

/* Every version of a consumer's subscription starts with the version and the topics. */
static bool add_topics(struct subscriptions *subscriptions, struct slice subscription)
{
    struct unpacker in = {subscription};

    unpack_i16(&in);
    for (int32_t left = unpack_i32(&in); left > 0 && !in.failed; left--)
        VECTOR_PUSH(&subscriptions->topics, unpack_bytes(&in, (size_t)unpack_i16(&in)));
    return !in.failed;
}

struct subscriptions subscriptions_gather(const struct group *group)
{
    struct subscriptions subscriptions = {
        .known = group->members == NULL ||
                 (group_is_of_consumers(group) && group->protocol.data != NULL)};

    VECTOR_RESERVE(&subscriptions.topics, 1);
    TABLE_EACH(member, group->members)
        subscriptions.known =
            subscriptions.known && add_topics(&subscriptions, member_subscription(group, member));
    qsort(subscriptions.topics.items, subscriptions.topics.count, sizeof(struct slice),
          compare_topics);
    return subscriptions;
}

bool subscriptions_have(const struct subscriptions *subscriptions, struct slice topic)
{
    return !subscriptions->known ||
           bsearch(&topic, subscriptions->topics.items, subscriptions->topics.count,
                   sizeof(struct slice), compare_topics) != NULL;
}
