/*
 * ElectLeaders asks for a preferred or an unclean election in the partitions that it names
 * (KIP-460). With a null list, it takes every partition that seems to need one in the shard's
 * image. Unlike Kafka's, an unclean election prefers the replica with the longest log.
 */
#include "api/support/access.h"
#include "api/support/topic_rules.h"
#include "handlers.h"

enum { ELECTION_PREFERRED, ELECTION_UNCLEAN };
enum { PARTITIONS_MAX = 200 * 1000 }; /* that a request may name */

struct elect_leaders {
    struct elect_leaders_request in;
    struct elect_leaders_response out;
    struct metadata_changes changes;
    enum repeat *repeats;
};

static bool may_need_election(struct request *request, const struct partition_state *state)
{
    const struct elect_leaders *elect = request_state(request);

    if (state == NULL)
        return false;

    const struct cluster_member *leader = roster_find(request->shard->image->roster, state->leader);

    return leader == NULL || !leader->alive ||
           (elect->in.election_type == ELECTION_PREFERRED && leader->id != state->items[0].id);
}

/* This and list_asked return the number of changes, and fill them in unless `changes` is NULL. */
static size_t list_all(struct request *request, struct metadata_change *changes)
{
    const struct image *image = request->shard->image;
    size_t count = 0;

    for (size_t t = 0; t < image->topic_count; t++) {
        const struct topic *topic = image->by_name[t];

        for (int32_t i = 0; i < topic->partition_count; i++) {
            if (!may_need_election(request, topic->partitions[i].state))
                continue;
            if (changes != NULL)
                changes[count] =
                    change_for_partition(image, arena_copy(&request->arena, topic->name), i);
            count++;
        }
    }
    return count;
}

static size_t list_asked(struct request *request, struct metadata_change *changes)
{
    const struct elect_leaders *elect = request_state(request);
    size_t count = 0;

    VECTOR_EACH(topic, &elect->in.topic_partitions)
        for (size_t i = 0; i < topic->partitions.count; i++, count++)
            if (changes != NULL)
                changes[count] = change_for_partition(request->shard->image, topic->topic,
                                                      topic->partitions.items[i]);
    return count;
}

/* Version 0 has no top-level error code, so the error is repeated for each partition. */
static enum step refuse_each(struct request *request)
{
    struct elect_leaders *elect = request_state(request);
    size_t count = elect->in.topic_partitions.items != NULL ? list_asked(request, NULL) : 0;

    if (count == 0 || count > PARTITIONS_MAX)
        return STEP_REPLY;
    elect->changes = changes_create(&request->arena, count);
    elect->repeats = ARENA_NEW(&request->arena, enum repeat, count);
    list_asked(request, elect->changes.items);
    VECTOR_EACH(change, &elect->changes) {
        change->error = elect->out.error_code;
        change->message = NULL;
    }
    return STEP_NEXT;
}

static enum step propose(struct request *request)
{
    struct elect_leaders *elect = request_state(request);
    size_t (*list)(struct request *, struct metadata_change *) =
        elect->in.topic_partitions.items == NULL ? list_all : list_asked;
    size_t count = list(request, NULL);

    elect->out.error_code = (int16_t)check_cluster(request, OPERATION_ALTER);
    if (elect->out.error_code != KAFKA_NONE)
        return refuse_each(request);
    if ((elect->in.election_type != ELECTION_PREFERRED &&
         elect->in.election_type != ELECTION_UNCLEAN) ||
        (list == list_asked && count > PARTITIONS_MAX)) {
        request_warn(request, "the election's type is unknown, or it names more than %d partitions",
                     PARTITIONS_MAX);
        elect->out.error_code = KAFKA_INVALID_REQUEST;
        return STEP_REPLY;
    }
    elect->changes = changes_create(&request->arena, count);
    list(request, elect->changes.items);
    elect->repeats = changes_find_repeats(&request->arena, elect->changes);
    /* A proposal may name a partition only once. The reply leaves the repeats out. */
    for (size_t i = 0; i < count; i++)
        if (elect->repeats[i] == REPEAT_LATER)
            change_refuse(&elect->changes.items[i], KAFKA_INVALID_REQUEST, NULL);
    request_propose(request, (struct proposal){.kind = elect->in.election_type == ELECTION_UNCLEAN
                                                           ? PROPOSE_UNCLEAN_LEADERS
                                                           : PROPOSE_PREFERRED_LEADERS,
                                               .changes = elect->changes});
    return STEP_NEXT;
}

static enum step answer(struct request *request)
{
    struct elect_leaders *elect = request_state(request);
    struct elect_leaders_response_topic_array *topics = &elect->out.replica_election_results;
    struct elect_leaders_response_partition *next =
        ARENA_NEW(&request->arena, struct elect_leaders_response_partition, elect->changes.count);

    topics->items =
        ARENA_NEW(&request->arena, struct elect_leaders_response_topic, elect->changes.count);
    for (size_t i = 0; i < elect->changes.count; i++) {
        const struct metadata_change *change = &elect->changes.items[i];

        if (elect->repeats[i] == REPEAT_LATER)
            continue;
        if (topics->count == 0 || !slice_equal(VECTOR_LAST(topics).topic, change->name))
            topics->items[topics->count++] = (struct elect_leaders_response_topic){
                .topic = change->name, .partition_result = {.items = next}};
        *next++ = (struct elect_leaders_response_partition){.partition_id = change->partition,
                                                            .error_code = (int16_t)change->error,
                                                            .error_message =
                                                                slice_of_text(change->message)};
        VECTOR_LAST(topics).partition_result.count++;
    }
    return STEP_REPLY;
}

const struct handler elect_leaders_handler = {HANDLER(elect_leaders, propose, answer)};
