/*
 * ListPartitionReassignments lists the reassignments in progress, for some partitions or for all
 * (KIP-455). Any broker answers from its own image, where Kafka asks the controller.
 */
#include "api/support/access.h"
#include "handlers.h"

struct list_reassignments {
    struct list_partition_reassignments_request in;
    struct list_partition_reassignments_response out;
};

static bool is_moving(const struct topic *topic, int32_t index)
{
    return topic_has_partition(topic, index) && topic->partitions[index].state != NULL &&
           partition_is_moving(topic->partitions[index].state);
}

static struct list_partition_reassignments_response_partition
describe(struct arena *arena, const struct topic *topic, int32_t index)
{
    const struct partition_state *state = topic->partitions[index].state;
    int32_t *ids = ARENA_NEW(arena, int32_t, 3 * state->count);
    struct list_partition_reassignments_response_partition out = {
        .partition_index = index,
        .replicas = {.items = ids},
        .adding_replicas = {.items = ids + state->count},
        .removing_replicas = {.items = ids + 2 * state->count}};

    VECTOR_EACH(entry, state) {
        out.replicas.items[out.replicas.count++] = entry->id;
        if (entry->move == REPLICA_ADDING)
            out.adding_replicas.items[out.adding_replicas.count++] = entry->id;
        if (entry->move == REPLICA_REMOVING)
            out.removing_replicas.items[out.removing_replicas.count++] = entry->id;
    }
    return out;
}

/* Adds those partitions in `asked` that are being reassigned. NULL asks for all of the topic. */
static void add_topic(struct request *request, const struct topic *topic,
                      const struct wire_int32_array *asked)
{
    struct list_reassignments *list = request_state(request);

    if (topic == NULL)
        return;

    size_t count = asked != NULL ? asked->count : (size_t)topic->partition_count;
    struct list_partition_reassignments_response_partition_array moving = {0};

    for (size_t i = 0; i < count; i++) {
        int32_t index = asked != NULL ? asked->items[i] : (int32_t)i;

        if (!is_moving(topic, index))
            continue;
        if (moving.items == NULL)
            moving.items = ARENA_NEW(
                &request->arena, struct list_partition_reassignments_response_partition, count - i);
        moving.items[moving.count++] = describe(&request->arena, topic, index);
    }
    if (moving.count > 0)
        list->out.topics.items[list->out.topics.count++] =
            (struct list_partition_reassignments_response_topic){.name = topic->name,
                                                                 .partitions = moving};
}

static enum step answer(struct request *request)
{
    struct list_reassignments *list = request_state(request);
    const struct image *image = request->shard->image;
    bool wants_all = list->in.topics.items == NULL;

    list->out.error_message = slice_of(NULL, 0);
    list->out.error_code = (int16_t)check_cluster(request, OPERATION_DESCRIBE);
    if (list->out.error_code != KAFKA_NONE)
        return STEP_REPLY;
    list->out.topics.items =
        ARENA_NEW(&request->arena, struct list_partition_reassignments_response_topic,
                  wants_all ? image->topic_count : list->in.topics.count);
    for (size_t i = 0; wants_all && i < image->topic_count; i++)
        add_topic(request, image->by_name[i], NULL);
    VECTOR_EACH(asked, &list->in.topics)
        add_topic(request, image_find(image, asked->name), &asked->partition_indexes);
    return STEP_REPLY;
}

const struct handler list_partition_reassignments_handler = {HANDLER(list_reassignments, answer)};
