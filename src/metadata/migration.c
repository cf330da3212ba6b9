/*
 * Format 1 was for a single broker. It had no states of partitions and no registrations, kept both
 * layers of settings under one key, and did not say which node a folder belonged to.
 */
#include "millrace/metadata/migration.h"

#include "millrace/base/logger.h"
#include "millrace/metadata/catalog.h"

/* The broker that wrote format 1 had no identity, so it is given this one. */
static const struct identity FIRST_IDENTITY = {.run = 1, .disk = 1};

bool store_read_cluster(struct store *store, struct cluster_entry *cluster, int64_t *revision,
                        struct error *error)
{
    struct store_entries found = {0};
    bool ok = store->list(store, CLUSTER_KEY, &found, error);

    *cluster = (struct cluster_entry){.version = METADATA_FORMAT, .node_id = NO_BROKER};
    *revision = STORE_ABSENT;
    if (ok && found.all.count > 0 && strcmp(found.all.items[0].key, CLUSTER_KEY) == 0) {
        *revision = found.all.items[0].revision;
        if (!decode_cluster(found.all.items[0].value, cluster))
            ok = error_set(error, "%s, entry " CLUSTER_KEY ": damaged", store->name);
        else if (cluster->version > METADATA_FORMAT)
            ok = error_set(error, "%s was written by a newer Millrace (format %d)", store->name,
                           cluster->version);
    }
    store_entries_free(&found);
    return ok;
}

static bool upgrade_topic(struct store_batch *upgrade, struct slice value, int32_t node_id)
{
    struct replica_entry replica = {
        .id = node_id, .status = REPLICA_IN_SYNC, .earned_by = FIRST_IDENTITY};
    struct partition_state state = {
        .items = &replica, .count = 1, .leader = node_id, .min_isr = 1, .goal = DEFAULT_REPLICAS};
    struct slice encoded = encode_partition(&upgrade->arena, &state);
    struct topic_definition topic;

    if (!decode_topic(value, &upgrade->arena, &topic))
        return false;
    for (int32_t i = 0; i < topic.partition_count; i++)
        store_batch_put(upgrade, key_of_partition(topic.id, i), encoded, STORE_ABSENT);
    return true;
}

static bool upgrade_settings(struct store_batch *upgrade, const struct store_entry *entry,
                             int32_t node_id)
{
    struct arena *arena = &upgrade->arena;
    struct overrides broker, cluster;

    if (!decode_settings(entry->value, "broker", arena, &broker) ||
        !decode_settings(entry->value, "cluster", arena, &cluster))
        return false;
    store_batch_put(upgrade, key_format(SETTINGS_KEY), encode_settings(arena, "cluster", cluster),
                    entry->revision);
    store_batch_put(upgrade, key_format(BROKER_SETTINGS_PREFIX "%d", node_id),
                    encode_settings(arena, "broker", broker), STORE_ABSENT);
    return true;
}

static bool upgrade_entry(struct store_batch *upgrade, const struct store_entry *entry,
                          int32_t node_id)
{
    struct uuid id;

    if (key_has_prefix(entry->key, TOPICS_PREFIX))
        return upgrade_topic(upgrade, entry->value, node_id);
    if (strcmp(entry->key, SETTINGS_KEY) == 0)
        return upgrade_settings(upgrade, entry, node_id);
    if (!key_has_prefix(entry->key, FOLDERS_PREFIX))
        return true;
    if (!uuid_parse(slice_of_text(entry->key + strlen(FOLDERS_PREFIX)), &id))
        return false;
    store_batch_put(upgrade, key_format("%s", entry->key), slice_of(NULL, 0), entry->revision);
    store_batch_put(upgrade, key_format(FOLDERS_PREFIX "%d/%s", node_id, uuid_format(id).text),
                    entry->value, STORE_ABSENT);
    return true;
}

bool store_upgrade(struct store *store, struct error *error)
{
    struct store_entries entries = {0};
    struct store_batch upgrade = {0};
    struct cluster_entry cluster;
    int64_t revision;

    if (!store_read_cluster(store, &cluster, &revision, error))
        return false;
    if (cluster.version == METADATA_FORMAT)
        return true;

    bool ok = store->list(store, "", &entries, error);

    VECTOR_EACH(entry, &entries.all)
        ok = ok && (upgrade_entry(&upgrade, entry, cluster.node_id) ||
                    error_set(error, "%s, entry %s: damaged", store->name, entry->key));

    int32_t old_format = cluster.version;

    cluster.version = METADATA_FORMAT;
    store_batch_put(&upgrade, key_format(CLUSTER_KEY), encode_cluster(&upgrade.arena, &cluster),
                    revision);
    store_batch_put(
        &upgrade, key_format(MEMBERS_PREFIX "%d", cluster.node_id),
        encode_member(&upgrade.arena,
                      &(struct cluster_member){.id = cluster.node_id, .identity = FIRST_IDENTITY}),
        STORE_ABSENT);
    ok = ok && store_batch_commit_at_start(&upgrade, store, error);
    if (ok)
        logger_info("converted the metadata in %s from format %d to format %d", store->name,
                    old_format, METADATA_FORMAT);
    store_batch_free(&upgrade);
    store_entries_free(&entries);
    return ok;
}

static bool is_imported(const char *key)
{
    return strlen(key) < sizeof(struct key) && strcmp(key, CLUSTER_KEY) != 0 &&
           strcmp(key, CONTROLLER_KEY) != 0 && !key_has_prefix(key, PRESENCE_PREFIX);
}

/* The cluster's entry names the importing broker until the last commit, and no other may join. */
static bool copy_entries(struct store *shared, struct store *embedded, struct cluster_entry cluster,
                         struct error *error)
{
    struct store_entries entries = {0};
    struct catalog present = {0};
    struct store_batch copy = {0};
    bool ok =
        embedded->list(embedded, "", &entries, error) && catalog_load(&present, shared, error);

    VECTOR_EACH(entry, &entries.all)
        if (is_imported(entry->key))
            store_batch_put(&copy, key_format("%s", entry->key), entry->value,
                            catalog_get(&present, entry->key).revision);
    cluster.node_id = NO_BROKER;
    store_batch_put(&copy, key_format(CLUSTER_KEY), encode_cluster(&copy.arena, &cluster),
                    catalog_get(&present, CLUSTER_KEY).revision);
    ok = ok && store_batch_commit_at_start(&copy, shared, error);
    if (ok)
        logger_info("imported the metadata in %s into %s", embedded->name, shared->name);
    store_batch_free(&copy);
    catalog_free(&present);
    store_entries_free(&entries);
    return ok;
}

bool store_import(struct store *shared, struct store *embedded, struct error *error)
{
    struct cluster_entry ours, theirs;
    struct store_batch claim = {0};
    int64_t revision;

    if (!store_upgrade(embedded, error) || !store_read_cluster(embedded, &ours, &revision, error) ||
        !store_read_cluster(shared, &theirs, &revision, error))
        return false;
    if (uuid_is_zero(ours.id))
        return true;
    if (revision == STORE_ABSENT) {
        store_batch_put(&claim, key_format(CLUSTER_KEY), encode_cluster(&claim.arena, &ours),
                        STORE_ABSENT);
        return store_batch_commit_at_start(&claim, shared, error) &&
               copy_entries(shared, embedded, ours, error);
    }
    if (!uuid_equal(ours.id, theirs.id))
        return error_set(
            error,
            "%s belongs to cluster %s, but %s holds cluster %s. Nothing was changed: a "
            "broker with data must be the first of its cluster, so give it an "
            "etcd.prefix of its own, or give it empty log.dirs",
            embedded->name, uuid_format(ours.id).text, shared->name, uuid_format(theirs.id).text);
    /* The import was finished at an earlier start, or was cut short and is done again. */
    return theirs.node_id == NO_BROKER || copy_entries(shared, embedded, ours, error);
}
