/*
 * Works out how much memory to reserve for a request, from one table of the APIs' costs. An API
 * with no row gets the defaults. The runner logs a request that takes more than its cost, and
 * test_widest.py fails on that line, so a handler cannot outgrow its row unnoticed.
 */
#include "costs.h"

#include "api/fetch.h"
#include "millrace/base/progress.h"
#include "resources.h"

enum {
    /* For the brokers in a reply, a list of APIs, and an arena's first blocks. */
    BASE_BYTES = 6 * KIB,
    BROKER_BYTES = 512,
    DEFAULT_ITEM_BYTES = 256,
    /* Each is for the response's struct and the encoded form together. */
    TOPIC_BYTES = 128,
    PARTITION_BYTES = 112,
    REPLICA_BYTES = 24,
    SETTING_BYTES = 176,
    SYNONYMS_BYTES = 96,
    RULE_BYTES = 160,
    GROUP_ITEM_BYTES = 640,
    COMMIT_MAX_BYTES = 64 * MIB,
    /* With more names than this, it is quicker to count every topic than to look them up. */
    LOOKED_UP_MAX = 1000,
};

struct api_cost {
    /* For each item of any array in the request, beyond its decoded form. 0 is the default. */
    int64_t item_bytes;
    /* How often the request's strings are copied, apart from once into the reply. */
    int64_t extra_copies;
    /* For what depends on the broker's state. */
    int64_t (*measure)(const struct request *request, const void *in);
    bool (*needs_allowance)(const void *in);
    bool waits_for_group;
};

static int64_t count_partitions(const struct request *request)
{
    const struct image *image = request->shard->image;
    int64_t count = 0;

    for (size_t i = 0; i < image->topic_count; i++)
        count += image->by_name[i]->partition_count;
    return count;
}

static int64_t measure_topic(const struct topic *topic)
{
    if (topic == NULL)
        return 0;

    const struct partition_state *state = topic->partitions[0].state;
    int64_t replicas = MAX(state != NULL ? (int64_t)state->count : 1, topic->placement.factor);

    return TOPIC_BYTES + (int64_t)topic->name.size +
           topic->partition_count * (PARTITION_BYTES + replicas * REPLICA_BYTES);
}

static int64_t measure_every_topic(const struct image *image)
{
    int64_t size_bytes = 0;

    for (size_t i = 0; i < image->topic_count; i++)
        size_bytes += measure_topic(image->by_name[i]);
    return size_bytes;
}

static int64_t measure_metadata(const struct request *request, const void *message)
{
    const struct metadata_request *in = message;
    const struct image *image = request->shard->image;
    const struct config *config = request->shard->node->config;
    int64_t named_bytes = 0, created_bytes = 0;

    if (in->topics.items == NULL || (in->topics.count == 0 && request_version(request) == 0))
        return measure_every_topic(image);
    if (config->auto_create_topics && in->allow_auto_topic_creation)
        created_bytes =
            MIN((int64_t)in->topics.count * config->num_partitions, config->max_partitions) *
            (PARTITION_BYTES + REPLICA_BYTES);
    if (in->topics.count > LOOKED_UP_MAX)
        return created_bytes + measure_every_topic(image);
    VECTOR_EACH(topic, &in->topics)
        named_bytes +=
            measure_topic(uuid_is_zero(topic->topic_id) ? image_find(image, topic->name)
                                                        : image_find_id(image, topic->topic_id));
    /* A topic that is named twice is described once. */
    return created_bytes +
           (named_bytes > MIB ? MIN(named_bytes, measure_every_topic(image)) : named_bytes);
}

static int64_t count_settings(enum setting_layer layer)
{
    return (int64_t)scope_setting_count(&(struct setting_scope){.layer = layer});
}

static int64_t measure_configs(const struct request *request, const void *message)
{
    const struct describe_configs_request *in = message;
    int64_t topics = 0, brokers = 0;

    VECTOR_EACH(resource, &in->resources) {
        progress_report_item();
        if (resource->resource_type == RESOURCE_BROKER)
            brokers++;
        else
            topics += image_find(request->shard->image, resource->resource_name) != NULL;
    }

    int64_t size_bytes =
        (topics * count_settings(LAYER_TOPIC) + brokers * count_settings(LAYER_BROKER)) *
        (SETTING_BYTES + (in->include_synonyms ? SYNONYMS_BYTES : 0));

    if (in->include_documentation)
        size_bytes += topics * (int64_t)settings_doc_bytes(LAYER_TOPIC) +
                      brokers * (int64_t)settings_doc_bytes(LAYER_BROKER);
    return size_bytes;
}

static int64_t measure_created(const struct request *request, const void *message)
{
    enum { FIRST_VERSION_WITH_SETTINGS = 5 };
    const struct create_topics_request *in = message;

    if (request_version(request) < FIRST_VERSION_WITH_SETTINGS)
        return 0;
    return (int64_t)in->topics.count * count_settings(LAYER_TOPIC) * SETTING_BYTES;
}

static int64_t measure_session(const struct request *request, const void *message)
{
    const struct fetch_request *in = message;
    const struct fetch_session *session = request->client->fetch_session;

    size_t count =
        session != NULL && in->session_epoch > 0 ? fetch_session_active_count(session) : 0;
    size_t listed_count = count;

    /* A session lists its partitions anew, as a request would. */
    VECTOR_EACH(topic, &in->topics)
        listed_count += in->session_epoch >= 0 ? topic->partitions.count : 0;
    return (int64_t)(count * FETCH_ITEM_BYTES +
                     listed_count * (sizeof(struct fetch_request_partition) +
                                     sizeof(struct fetch_request_topic)));
}

static int64_t measure_partitions(const struct request *request, int64_t each_bytes)
{
    return count_partitions(request) * each_bytes +
           (int64_t)request->shard->image->topic_count * (TOPIC_BYTES + 2 * TOPIC_NAME_MAX_BYTES);
}

static int64_t measure_log_dirs(const struct request *request, const void *message)
{
    const struct describe_log_dirs_request *in = message;

    return in->topics.items == NULL ? measure_partitions(request, 200) : 0;
}

static int64_t measure_elections(const struct request *request, const void *message)
{
    const struct elect_leaders_request *in = message;

    return in->topic_partitions.items == NULL ? measure_partitions(request, 320) : 0;
}

static int64_t measure_moves(const struct request *request, const void *in)
{
    (void)in;
    return measure_partitions(request, 160);
}

static int64_t measure_activity(const struct request *request, const void *in)
{
    (void)in;
    return MIB + measure_partitions(request, 320);
}

static int64_t measure_rules(const struct request *request, enum rule_kind kind)
{
    struct rules rules = rules_of_kind(request->shard->image->rules, kind);
    size_t size_bytes = rules.count * RULE_BYTES;

    VECTOR_EACH(each, &rules) {
        const struct rule *rule = *each;

        progress_report_item();
        if (kind == RULE_ACL)
            size_bytes += rule->acl.resource.size + rule->acl.principal.size + rule->acl.host.size;
        else if (kind == RULE_USER)
            size_bytes += rule->user.user.size;
        else
            size_bytes += RULE_BYTES + rule->quota.user.name.size + rule->quota.client.name.size;
    }
    return (int64_t)size_bytes;
}

static int64_t measure_acls(const struct request *request, const void *in)
{
    (void)in;
    return measure_rules(request, RULE_ACL);
}

/* Each match becomes a change, a key and a part of the reply, but only so many may match. */
static int64_t measure_deleted_acls(const struct request *request, const void *in)
{
    return MIN(5 * measure_acls(request, in), 32 * MIB);
}

static int64_t measure_users(const struct request *request, const void *in)
{
    (void)in;
    return measure_rules(request, RULE_USER);
}

static int64_t measure_quotas(const struct request *request, const void *in)
{
    (void)in;
    return measure_rules(request, RULE_QUOTA);
}

/* A request with more changes than this is refused before any is made. */
static int64_t measure_quota_changes(const struct request *request, const void *message)
{
    enum { CHANGED_MAX = 10000, CHANGE_BYTES = 1280 };
    const struct alter_client_quotas_request *in = message;

    (void)request;
    return MIN((int64_t)in->entries.count, CHANGED_MAX) * CHANGE_BYTES;
}

/* Each partition's record repeats the names of the group and the topic. */
static int64_t measure_commit(const struct request *request, const void *message)
{
    const struct offset_commit_request *in = message;
    size_t size_bytes = 0;

    (void)request;
    VECTOR_EACH(topic, &in->topics)
        size_bytes += topic->partitions.count * (in->group_id.size + topic->name.size);
    return (int64_t)MIN(size_bytes, (size_t)COMMIT_MAX_BYTES);
}

static int64_t measure_txn_commit(const struct request *request, const void *message)
{
    const struct txn_offset_commit_request *in = message;
    size_t size_bytes = 0;

    (void)request;
    VECTOR_EACH(topic, &in->topics)
        size_bytes += topic->partitions.count * (in->group_id.size + topic->name.size);
    return (int64_t)MIN(size_bytes, (size_t)COMMIT_MAX_BYTES);
}

/* There is a call for each partition of the internal topic. */
static int64_t measure_listing(const struct request *request, const void *in)
{
    const char *name =
        request->header.api_key == API_LIST_GROUPS ? OFFSETS_TOPIC : TRANSACTIONS_TOPIC;
    const struct topic *topic = image_find(request->shard->image, slice_of_text(name));

    (void)in;
    return topic != NULL ? (int64_t)topic->partition_count * GROUP_ITEM_BYTES : 0;
}

static int64_t measure_named_groups(const struct request *request, const void *message)
{
    (void)request;
    return (int64_t)((const struct offset_fetch_request *)message)->groups.count * GROUP_ITEM_BYTES;
}

static bool always(const void *in)
{
    (void)in;
    return true;
}

// clang-format off
static const struct api_cost costs[] = {
    [API_PRODUCE] = {.item_bytes = 384},
    [API_FETCH] = {.item_bytes = FETCH_ITEM_BYTES, .measure = measure_session},
    [API_LIST_OFFSETS] = {.item_bytes = 304},
    [API_METADATA] = {.item_bytes = 256, .measure = measure_metadata},
    [API_OFFSET_COMMIT] = {.item_bytes = 96, .measure = measure_commit},
    [API_OFFSET_FETCH] = {.item_bytes = 72, .measure = measure_named_groups, .needs_allowance = always},
    [API_FIND_COORDINATOR] = {.item_bytes = 128},
    [API_JOIN_GROUP] = {.item_bytes = 16, .needs_allowance = always, .waits_for_group = true},
    [API_LEAVE_GROUP] = {.item_bytes = 64},
    [API_SYNC_GROUP] = {.item_bytes = 16, .needs_allowance = always, .waits_for_group = true},
    [API_DESCRIBE_GROUPS] = {.item_bytes = GROUP_ITEM_BYTES, .needs_allowance = always},
    [API_LIST_GROUPS] = {.item_bytes = 16, .measure = measure_listing, .needs_allowance = always},
    [API_CREATE_TOPICS] = {.item_bytes = 320, .measure = measure_created},
    [API_DELETE_TOPICS] = {.item_bytes = 256},
    [API_DELETE_RECORDS] = {.item_bytes = 256},
    [API_OFFSET_FOR_LEADER_EPOCH] = {.item_bytes = 128},
    [API_ADD_PARTITIONS_TO_TXN] = {.item_bytes = 44},
    [API_WRITE_TXN_MARKERS] = {.item_bytes = 256},
    [API_TXN_OFFSET_COMMIT] = {.item_bytes = 192, .measure = measure_txn_commit},
    [API_DESCRIBE_ACLS] = {.measure = measure_acls},
    [API_CREATE_ACLS] = {.item_bytes = 1024, .extra_copies = 2},
    [API_DELETE_ACLS] = {.item_bytes = 160, .measure = measure_deleted_acls},
    [API_DESCRIBE_CONFIGS] = {.item_bytes = 128, .measure = measure_configs},
    [API_ALTER_CONFIGS] = {.item_bytes = 320, .extra_copies = 1},
    [API_DESCRIBE_LOG_DIRS] = {.item_bytes = 200, .measure = measure_log_dirs},
    [API_CREATE_PARTITIONS] = {.item_bytes = 320},
    [API_DELETE_GROUPS] = {.item_bytes = GROUP_ITEM_BYTES},
    [API_ELECT_LEADERS] = {.item_bytes = 320, .measure = measure_elections},
    [API_INCREMENTAL_ALTER_CONFIGS] = {.item_bytes = 320, .extra_copies = 1},
    [API_ALTER_PARTITION_REASSIGNMENTS] = {.item_bytes = 256},
    [API_LIST_PARTITION_REASSIGNMENTS] = {.item_bytes = 1, .measure = measure_moves},
    [API_OFFSET_DELETE] = {.item_bytes = 16},
    [API_DESCRIBE_CLIENT_QUOTAS] = {.measure = measure_quotas},
    [API_ALTER_CLIENT_QUOTAS] = {.item_bytes = 144, .measure = measure_quota_changes},
    [API_DESCRIBE_USER_SCRAM_CREDENTIALS] = {.item_bytes = 144, .measure = measure_users},
    [API_ALTER_USER_SCRAM_CREDENTIALS] = {.item_bytes = 1536, .extra_copies = 2},
    [API_DESCRIBE_PRODUCERS] = {.item_bytes = 160, .needs_allowance = always},
    [API_DESCRIBE_TRANSACTIONS] = {.item_bytes = GROUP_ITEM_BYTES, .needs_allowance = always},
    [API_LIST_TRANSACTIONS] = {.item_bytes = 24, .measure = measure_listing, .needs_allowance = always},
};
// clang-format on

static struct api_cost row_of(enum api_key key)
{
    if (key == API_DESCRIBE_ACTIVITY)
        return (struct api_cost){.measure = measure_activity};
    return (size_t)key < COUNT_OF(costs) ? costs[key] : (struct api_cost){0};
}

struct cost cost_of(const struct request *request, const struct wire_reader *reader)
{
    struct api_cost row = row_of(request->api->key);
    const void *in = (const char *)request->state + request->handler->in_offset;
    int64_t size_bytes = (int64_t)request->arena.heap_bytes +
                         (int64_t)reader->item_count * (row.item_bytes ?: DEFAULT_ITEM_BYTES) +
                         (int64_t)reader->string_bytes * (1 + row.extra_copies);

    /* A small produce comes to so little that its frame's charge covers it. */
    if (request->api->key != API_PRODUCE)
        size_bytes += BASE_BYTES;
    if (request->api->key == API_METADATA || request->api->key == API_DESCRIBE_CLUSTER)
        size_bytes += (int64_t)request->shard->image->roster->count * BROKER_BYTES;
    return (struct cost){
        .size_bytes = size_bytes + (row.measure != NULL ? row.measure(request, in) : 0),
        .needs_allowance = row.needs_allowance != NULL && row.needs_allowance(in),
        .waits_for_group = row.waits_for_group,
    };
}
