/*
 * DescribeLogDirs gives the space in each of this broker's log directories, and the size of the
 * replicas in them. Each owner measures its own partitions. A partition that this broker does not
 * hold is left out. No replica is reported as a future one, or as lagging.
 */
#include "api/support/access.h"
#include "api/support/calls.h"
#include "handlers.h"
#include "millrace/broker/partition.h"

#include <stdlib.h>

struct usage_item {
    struct partition_call call;
    struct slice topic;
    bool found;
    struct log_usage usage;
};

struct describe_log_dirs {
    struct describe_log_dirs_request in;
    struct describe_log_dirs_response out;
    struct calls calls;
    struct usage_item *items;
    size_t count;
};

static void measure_on_owner(struct partition_call *call, struct shard *owner)
{
    struct usage_item *item = CONTAINER_OF(call, struct usage_item, call);
    const struct partition *partition = partition_find(owner, call->id);

    item->found = partition != NULL;
    if (item->found)
        item->usage = log_usage(partition->log);
    partition_call_finish(call);
}

static void add_item(struct request *request, struct slice name, const struct topic *topic,
                     int32_t index)
{
    struct describe_log_dirs *describe = request_state(request);
    struct usage_item *item = &describe->items[describe->count];

    item->topic = name;
    describe->count +=
        calls_add(request->shard, &describe->calls, &item->call, topic, index) == KAFKA_NONE;
}

static void add_all(struct request *request)
{
    struct describe_log_dirs *describe = request_state(request);
    const struct image *image = request->shard->image;
    size_t count = 0;

    for (size_t i = 0; i < image->topic_count; i++)
        count += (size_t)image->by_name[i]->partition_count;
    describe->items = ARENA_NEW(&request->arena, struct usage_item, count);
    for (size_t i = 0; i < image->topic_count; i++) {
        struct slice name = arena_copy(&request->arena, image->by_name[i]->name);

        for (int32_t index = 0; index < image->by_name[i]->partition_count; index++)
            add_item(request, name, image->by_name[i], index);
    }
}

static void add_asked(struct request *request)
{
    struct describe_log_dirs *describe = request_state(request);
    size_t count = 0;

    VECTOR_EACH(asked, &describe->in.topics)
        count += asked->partitions.count;
    describe->items = ARENA_NEW(&request->arena, struct usage_item, count);
    VECTOR_EACH(asked, &describe->in.topics) {
        const struct topic *topic = image_find(request->shard->image, asked->topic);

        VECTOR_EACH(index, &asked->partitions)
            add_item(request, asked->topic, topic, *index);
    }
}

static enum step ask_owners(struct request *request)
{
    struct describe_log_dirs *describe = request_state(request);

    describe->out.error_code = (int16_t)check_cluster(request, OPERATION_DESCRIBE);
    if (describe->out.error_code != KAFKA_NONE)
        return STEP_REPLY;
    if (describe->in.topics.items == NULL)
        add_all(request);
    else
        add_asked(request);
    calls_send_each(&describe->calls, request, measure_on_owner);
    return STEP_NEXT;
}

static int compare_items(const void *left, const void *right)
{
    const struct usage_item *a = left, *b = right;
    int order = a->usage.folder != b->usage.folder ? (int)a->usage.folder - (int)b->usage.folder
                                                   : slice_compare(a->topic, b->topic);

    progress_report_item();
    return order ? order : a->call.id.partition - b->call.id.partition;
}

/*
 * After sorting, a directory's topics are consecutive, and so are a topic's partitions. So all
 * directories can share one array of topics and one of partitions.
 */
static void list_partitions(struct request *request)
{
    struct describe_log_dirs *describe = request_state(request);
    struct describe_log_dirs_response_topic *topic =
        ARENA_NEW(&request->arena, struct describe_log_dirs_response_topic, describe->count);
    struct describe_log_dirs_response_partition *partition =
        ARENA_NEW(&request->arena, struct describe_log_dirs_response_partition, describe->count);

    qsort(describe->items, describe->count, sizeof(struct usage_item), compare_items);
    VECTOR_EACH(item, describe) {
        struct describe_log_dirs_response_result *folder =
            &describe->out.results.items[item->usage.folder];

        if (!item->found || folder->error_code != KAFKA_NONE ||
            (item > describe->items && compare_items(item - 1, item) == 0))
            continue;
        if (folder->topics.count == 0)
            folder->topics.items = topic;
        if (folder->topics.count == 0 ||
            !slice_equal(VECTOR_LAST(&folder->topics).name, item->topic)) {
            *topic++ = (struct describe_log_dirs_response_topic){
                .name = item->topic, .partitions = {.items = partition}};
            folder->topics.count++;
        }
        *partition++ = (struct describe_log_dirs_response_partition){
            .partition_index = item->call.id.partition, .partition_size = item->usage.size_bytes};
        VECTOR_LAST(&folder->topics).partitions.count++;
    }
}

static enum step answer(struct request *request)
{
    struct describe_log_dirs *describe = request_state(request);
    const struct node *node = request->shard->node;

    describe->out.results = describe_log_dirs_response_result_array_create(
        &request->arena, node->config->log_dir_count);
    for (size_t i = 0; i < node->config->log_dir_count; i++) {
        struct describe_log_dirs_response_result *out = &describe->out.results.items[i];
        struct disk_space space = storage_folder_space(request->shard->storage, i);

        out->log_dir = slice_of_text(node->config->log_dirs[i]);
        if (atomic_load(&node->folders[i].offline)) {
            out->error_code = KAFKA_STORAGE_ERROR;
        } else {
            out->total_bytes = space.total_bytes;
            out->usable_bytes = space.free_bytes;
        }
    }
    list_partitions(request);
    return STEP_REPLY;
}

const struct handler describe_log_dirs_handler = {HANDLER(describe_log_dirs, ask_owners, answer)};
