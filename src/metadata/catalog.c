#include "millrace/metadata/catalog.h"

#include "millrace/base/arena.h"

#include <jansson.h>

#define CLUSTER_KEY "cluster"
#define PRODUCER_IDS_KEY "producer-ids"
#define SETTINGS_KEY "settings"
#define FOLDERS_PREFIX "folders/"
#define TOPICS_PREFIX "topics/"
#define DELETED_PREFIX "deleted-topics/"

enum { FORMAT_VERSION = 1 };

struct loading {
    struct catalog *catalog;
    const struct config *config;
    struct arena arena; /* for one entry */
    bool (*load)(struct loading *loading, const struct store_entry *entry, json_t *value);
    struct error *error;
};

struct transaction {
    struct arena arena;
    VECTOR(struct store_entry) changes;
};

static bool parse_id(const char *text, struct uuid *id)
{
    return uuid_parse(slice_of_text(text), id) && !uuid_is_zero(*id);
}

static bool load_cluster(struct loading *loading, const struct store_entry *entry, json_t *value)
{
    const char *id;
    int version;

    (void)entry;
    if (json_unpack(value, "{s:i}", "version", &version) == 0 && version > FORMAT_VERSION)
        return error_set(loading->error, "written by a newer Millrace (format %d)", version);
    return json_unpack(value, "{s:s, s:i}", "id", &id, "node_id", &loading->catalog->node_id) ==
               0 &&
           parse_id(id, &loading->catalog->cluster_id);
}

static bool load_producer_ids(struct loading *loading, const struct store_entry *entry,
                              json_t *value)
{
    loading->catalog->producer_ids_revision = entry->revision;
    loading->catalog->next_producer_id = json_integer_value(json_object_get(value, "next"));
    return loading->catalog->next_producer_id > 0;
}

static bool load_folder(void *argument, const struct store_entry *entry, struct error *error)
{
    struct catalog *catalog = argument;
    struct uuid id;

    if (!parse_id(entry->key + strlen(FOLDERS_PREFIX), &id))
        return error_set(error, "damaged");
    VECTOR_PUSH(&catalog->folders,
                (struct known_folder){id, memory_format("%.*s", SLICE_PRINT(entry->value)),
                                      entry->revision});
    return true;
}

static struct overrides load_overrides(struct loading *loading, json_t *value, const char *key)
{
    json_t *object = json_object_get(value, key), *setting;
    struct overrides overrides = {
        ARENA_NEW(&loading->arena, struct override, json_object_size(object))};
    const char *name;

    json_object_foreach(object, name, setting)
        overrides.items[overrides.count++] =
            (struct override){slice_of_text(name), slice_of_text(json_string_value(setting))};
    return overrides;
}

static bool load_settings(struct loading *loading, const struct store_entry *entry, json_t *value)
{
    struct live_settings *settings =
        live_settings_create(loading->config, load_overrides(loading, value, "broker"),
                             load_overrides(loading, value, "cluster"), loading->error);

    free(loading->catalog->settings);
    loading->catalog->settings = settings;
    loading->catalog->settings_revision = entry->revision;
    return settings != NULL;
}

static bool load_topic_into(topic_vector *topics, struct loading *loading,
                            const struct store_entry *entry, json_t *value)
{
    const char *name, *id_text;
    int partition_count;
    struct uuid id;

    if (json_unpack(value, "{s:s, s:s, s:i}", "name", &name, "id", &id_text, "partitions",
                    &partition_count) != 0 ||
        !parse_id(id_text, &id) || topic_name_problem(slice_of_text(name)) != NULL ||
        partition_count < 1 || partition_count > TOPIC_MAX_PARTITIONS)
        return false;

    struct topic *topic =
        topic_create(slice_of_text(name), id, partition_count, &loading->catalog->settings->topic,
                     load_overrides(loading, value, "config"), loading->error);

    if (topic == NULL)
        return false;
    topic->revision = entry->revision;
    VECTOR_PUSH(topics, topic);
    return true;
}

static bool load_topic(struct loading *loading, const struct store_entry *entry, json_t *value)
{
    return load_topic_into(&loading->catalog->topics, loading, entry, value);
}

static bool load_deleted_topic(struct loading *loading, const struct store_entry *entry,
                               json_t *value)
{
    return load_topic_into(&loading->catalog->deleted_topics, loading, entry, value);
}

static bool visit_json(void *argument, const struct store_entry *entry, struct error *error)
{
    struct loading *loading = argument;
    json_t *value = json_loadb((const char *)entry->value.data, entry->value.size, 0, NULL);

    error_describe(error, 0, "damaged"); /* unless the loader knows better */

    bool loaded = value != NULL && loading->load(loading, entry, value);

    json_decref(value);
    arena_free(&loading->arena);
    return loaded;
}

bool catalog_load(struct catalog *catalog, struct store *store, const struct config *config,
                  struct error *error)
{
    static const struct {
        const char *prefix;
        bool (*load)(struct loading *, const struct store_entry *, json_t *);
    } kinds[] = {
        {CLUSTER_KEY, load_cluster},          {PRODUCER_IDS_KEY, load_producer_ids},
        {SETTINGS_KEY, load_settings},        {TOPICS_PREFIX, load_topic},
        {DELETED_PREFIX, load_deleted_topic},
    };

    *catalog = (struct catalog){
        .store = store,
        .settings =
            live_settings_create(config, (struct overrides){0}, (struct overrides){0}, error),
    };
    CHECK(catalog->settings != NULL);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (!store->list(store, kinds[i].prefix, visit_json,
                         &(struct loading){catalog, config, {0}, kinds[i].load, error}, error))
            return false;
    return store->list(store, FOLDERS_PREFIX, load_folder, catalog, error);
}

void catalog_free(struct catalog *catalog)
{
    VECTOR_EACH(folder, &catalog->folders)
        free(folder->path);
    VECTOR_EACH(topic, &catalog->topics)
        free(*topic);
    VECTOR_EACH(topic, &catalog->deleted_topics)
        free(*topic);
    free(catalog->settings);
    VECTOR_FREE(&catalog->folders);
    VECTOR_FREE(&catalog->topics);
    VECTOR_FREE(&catalog->deleted_topics);
}

static void add_change(struct transaction *transaction, const char *prefix, const char *name,
                       int64_t revision, struct slice value)
{
    const char *key = (const char *)arena_format(&transaction->arena, "%s%s", prefix, name).data;

    VECTOR_PUSH(&transaction->changes, (struct store_entry){key, value, revision});
}

/* Takes the value's reference. */
static struct slice text_of(struct transaction *transaction, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);

    CHECK(text != NULL);

    struct slice copy = arena_copy(&transaction->arena, slice_of_text(text));

    free(text);
    json_decref(value);
    return copy;
}

static int64_t commit(struct catalog *catalog, struct transaction *transaction, struct error *error)
{
    int64_t revision = catalog->store->commit(catalog->store, transaction->changes.items,
                                              transaction->changes.count, error);

    VECTOR_FREE(&transaction->changes);
    arena_free(&transaction->arena);
    return revision;
}

bool catalog_found_cluster(struct catalog *catalog, struct uuid cluster_id, int32_t node_id,
                           struct error *error)
{
    struct transaction transaction = {0};
    json_t *value = json_pack("{s:i, s:s, s:i}", "version", FORMAT_VERSION, "id",
                              uuid_format(cluster_id).text, "node_id", node_id);

    catalog->cluster_id = cluster_id;
    catalog->node_id = node_id;
    add_change(&transaction, CLUSTER_KEY, "", STORE_ABSENT, text_of(&transaction, value));
    return commit(catalog, &transaction, error) > 0;
}

bool catalog_set_folder(struct catalog *catalog, const struct known_folder *folder,
                        struct error *error)
{
    struct transaction transaction = {0};

    /* Not JSON, because a path need not be UTF-8. */
    add_change(&transaction, FOLDERS_PREFIX, uuid_format(folder->id).text, folder->revision,
               slice_of_text(folder->path));
    return commit(catalog, &transaction, error) > 0;
}

bool catalog_take_producer_ids(struct catalog *catalog, int64_t count, int64_t *first,
                               struct error *error)
{
    struct transaction transaction = {0};
    json_t *value = json_pack("{s:I}", "next", (json_int_t)catalog->next_producer_id + count);

    add_change(&transaction, PRODUCER_IDS_KEY, "", catalog->producer_ids_revision,
               text_of(&transaction, value));

    int64_t revision = commit(catalog, &transaction, error);

    if (revision == 0)
        return false;
    *first = catalog->next_producer_id;
    catalog->next_producer_id += count;
    catalog->producer_ids_revision = revision;
    return true;
}

static json_t *describe_topic(const struct topic *topic)
{
    return json_pack("{s:s, s:s, s:i}", "name", topic->name.data, "id", uuid_format(topic->id).text,
                     "partitions", topic->partition_count);
}

static json_t *describe_overrides(struct overrides overrides)
{
    json_t *config = json_object();

    VECTOR_EACH(each, &overrides)
        json_object_setn_new(config, (const char *)each->name.data, each->name.size,
                             json_stringn((const char *)each->value.data, each->value.size));
    return config;
}

bool catalog_set_settings(struct catalog *catalog, const struct live_settings *settings,
                          struct error *error)
{
    struct transaction transaction = {0};
    json_t *value = json_pack("{s:o, s:o}", "broker", describe_overrides(settings->broker),
                              "cluster", describe_overrides(settings->cluster));

    add_change(&transaction, SETTINGS_KEY, "", catalog->settings_revision,
               text_of(&transaction, value));

    int64_t revision = commit(catalog, &transaction, error);

    if (revision > 0)
        catalog->settings_revision = revision;
    return revision > 0;
}

bool catalog_set_topics(struct catalog *catalog, const topic_vector *topics, struct error *error)
{
    struct transaction transaction = {0};

    VECTOR_EACH(topic, topics) {
        json_t *value = describe_topic(*topic);

        json_object_set_new(value, "config", describe_overrides((*topic)->overrides));
        add_change(&transaction, TOPICS_PREFIX, (const char *)(*topic)->name.data,
                   (*topic)->revision, text_of(&transaction, value));
    }

    int64_t revision = commit(catalog, &transaction, error);

    VECTOR_EACH(topic, topics)
        (*topic)->revision = revision;
    return revision > 0;
}

bool catalog_delete_topics(struct catalog *catalog, const topic_vector *tombstones,
                           struct error *error)
{
    struct transaction transaction = {0};

    VECTOR_EACH(topic, tombstones) {
        add_change(&transaction, TOPICS_PREFIX, (const char *)(*topic)->name.data,
                   (*topic)->revision, slice_of(NULL, 0));
        add_change(&transaction, DELETED_PREFIX, uuid_format((*topic)->id).text, STORE_ABSENT,
                   text_of(&transaction, describe_topic(*topic)));
    }

    int64_t revision = commit(catalog, &transaction, error);

    VECTOR_EACH(topic, tombstones)
        (*topic)->revision = revision;
    return revision > 0;
}

bool catalog_forget_topics(struct catalog *catalog, const topic_vector *tombstones,
                           struct error *error)
{
    struct transaction transaction = {0};

    VECTOR_EACH(topic, tombstones)
        add_change(&transaction, DELETED_PREFIX, uuid_format((*topic)->id).text, (*topic)->revision,
                   slice_of(NULL, 0));
    return tombstones->count == 0 || commit(catalog, &transaction, error) > 0;
}
