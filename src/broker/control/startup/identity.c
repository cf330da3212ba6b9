/*
 * Works out which cluster and which node this is, and checks that the log folders agree. Each
 * folder has a file that names its cluster, its node and itself, and the store lists each node's
 * folders. So a start notices a disk of another broker, and one that is missing, before it opens
 * any log.
 */
#include "millrace/base/logger.h"
#include "millrace/metadata/migration.h"
#include "startup.h"

#include <errno.h>

enum { DEFAULT_NODE_ID = 1 };

static size_t folder_count(const struct broker *broker)
{
    return broker->options.config->log_dir_count;
}

static struct key key_of_folder(int32_t node_id, const struct folder *folder)
{
    return key_format(FOLDERS_PREFIX "%d/%s", node_id, uuid_format(folder->id).text);
}

bool identity_check_cluster(const struct broker *broker, struct uuid id, struct error *error)
{
    bool is_shared = broker->options.store->is_shared;
    const char *advice = "restore the metadata.db that goes with it";

    if (is_shared && uuid_is_zero(id))
        advice = "correct etcd.endpoints and etcd.prefix, start every broker with "
                 "etcd.restored=true if etcd has lost its data";
    else if (is_shared)
        advice = "correct etcd.endpoints and etcd.prefix";
    for (size_t i = 0; i < folder_count(broker); i++) {
        const struct folder *folder = &broker->options.folders[i];

        if (uuid_is_zero(folder->cluster_id) || uuid_equal(folder->cluster_id, id))
            continue;
        return error_set(error,
                         "%s belongs to cluster %s, but the metadata%s is %s. Nothing was changed: "
                         "%s, or leave it out of log.dirs",
                         folder->path, uuid_format(folder->cluster_id).text,
                         is_shared ? " in etcd" : "",
                         uuid_is_zero(id) ? "empty" : "another cluster's", advice);
    }
    return true;
}

static bool check_cluster(const struct broker *broker, const struct cluster_entry *cluster,
                          struct error *error)
{
    const struct store *store = broker->options.store;

    if (!identity_check_cluster(broker, cluster->id, error))
        return false;
    /* In etcd, the cluster's entry names a node only while that node imports its metadata. */
    if (!store->is_shared || cluster->node_id == NO_BROKER)
        return true;
    error_describe(error, 0, "node %d has not finished bringing its metadata into etcd",
                   cluster->node_id);
    error->code = EAGAIN;
    return false;
}

/* The node whose data the folder holds, or NO_BROKER. In format 1 only the store recorded that. */
static int32_t find_owner(const struct broker *broker, const struct folder *folder)
{
    const struct catalog *catalog = &broker->control->catalog;

    if (folder->node_id >= 0 || uuid_is_zero(folder->id))
        return folder->node_id;
    VECTOR_EACH(member, &catalog->members) {
        int32_t id = key_node_id((*member)->stored.key);

        if (catalog_get(catalog, key_of_folder(id, folder).text).revision != STORE_ABSENT)
            return id;
    }
    return NO_BROKER;
}

/* Adopts the owner's id if the node has none yet, and otherwise requires the two to be the same. */
static bool agree_on_id(struct broker *broker, int32_t owner, struct error *error)
{
    if (broker->node.id == NO_BROKER)
        broker->node.id = owner;
    return owner == NO_BROKER || owner == broker->node.id ||
           error_set(error,
                     "node.id is %d, but this data belongs to node %d; set node.id=%d, or use "
                     "other log.dirs",
                     broker->node.id, owner, owner);
}

/* The id comes from node.id, the store or the folders, and all that name one must agree. */
static bool choose_node_id(struct broker *broker, int32_t stored_id, struct error *error)
{
    broker->node.id = (int32_t)broker->options.config->node_id;

    bool ok = agree_on_id(broker, stored_id, error);

    for (size_t i = 0; ok && i < folder_count(broker); i++)
        ok = agree_on_id(broker, find_owner(broker, &broker->options.folders[i]), error);
    if (broker->node.id == NO_BROKER && broker->options.store->is_shared)
        return error_set(error, "a broker that joins a cluster needs a node.id that no other has");
    if (broker->node.id == NO_BROKER)
        broker->node.id = DEFAULT_NODE_ID;
    return ok;
}

bool identity_establish(struct control *control, struct error *error)
{
    struct broker *broker = control->broker;
    struct store *store = control->store;
    struct cluster_entry cluster;
    int64_t revision;

    /* A restore needs the node id before the store can be trusted, so it goes by the folders. */
    if (store->is_shared && broker->options.config->etcd.restored &&
        !(choose_node_id(broker, NO_BROKER, error) && restore_take_part(broker, error)))
        return false;
    if (!store->is_shared && !store_upgrade(store, error))
        return false;
    if (!store_read_cluster(store, &cluster, &revision, error) ||
        !check_cluster(broker, &cluster, error) || !catalog_load(&control->catalog, store, error) ||
        !choose_node_id(broker, cluster.node_id, error))
        return false;
    if (store->is_shared && !restore_check_store(control, error))
        return false;
    control->catalog.node_id = broker->node.id;
    if (revision == STORE_ABSENT) {
        struct store_batch batch = {0};

        /* Of several brokers that find the store empty, one wins, and the others start again. */
        cluster.id = control_random_uuid(control);
        cluster.node_id = store->is_shared ? NO_BROKER : broker->node.id;
        store_batch_put(&batch, key_format(CLUSTER_KEY), encode_cluster(&batch.arena, &cluster),
                        STORE_ABSENT);
        if (!store_batch_commit_at_start(&batch, store, error))
            return false;
    }
    control->cluster_id = cluster.id;
    broker->node.cluster_id = uuid_format(cluster.id);
    return true;
}

/* Whether each of this broker's replicas has another, from which it can be copied again. */
static bool is_replaceable(const struct broker *broker)
{
    const struct image *image = broker->control->image;

    for (size_t t = 0; t < image->topic_count; t++) {
        for (int32_t i = 0; i < image->by_name[t]->partition_count; i++) {
            const struct partition_state *state = image->by_name[t]->partitions[i].state;
            const struct replica_entry *own = partition_entry(state, broker->node.id);

            if (own != NULL && own->move != REPLICA_ADDING &&
                (int32_t)state->count - partition_count_move(state, REPLICA_ADDING) == 1)
                return false;
        }
    }
    return broker->options.store->is_shared;
}

/* Looks for a folder that the store has on record, by its id, since it may have a new path. */
static bool check_known_folder(struct broker *broker, const struct store_entry *known,
                               bool *is_gone, struct error *error)
{
    const char *id = strrchr(known->key, '/') + 1;
    const struct folder *at_path = NULL;

    for (size_t i = 0; i < folder_count(broker); i++) {
        const struct folder *folder = &broker->options.folders[i];

        if (strcmp(uuid_format(folder->id).text, id) == 0)
            return true;
        if (slice_equal(slice_of_text(folder->path), known->value))
            at_path = folder;
    }
    /*
     * The likely cause is a disk that is not mounted. If the start went on, the only copies of some
     * partitions would come back empty, on whatever disk lies under the mount point.
     */
    if (at_path != NULL && !at_path->has_served && !is_replaceable(broker))
        return error_set(
            error,
            "%s held this broker's data and is empty now; is its disk mounted? To give that "
            "data up, leave the folder out of log.dirs for one start",
            at_path->path);
    if (at_path != NULL && !at_path->has_served)
        logger_warn("%s held this broker's data and is empty now; its replicas will be copied from "
                    "other brokers",
                    at_path->path);
    if (at_path == NULL)
        logger_warn("%.*s is no longer in log.dirs; any partition that was not moved out of it "
                    "starts empty",
                    SLICE_PRINT(known->value));
    *is_gone = true;
    return true;
}

static bool register_folder(struct broker *broker, struct folder *folder, struct store_batch *batch,
                            struct error *error)
{
    struct control *control = broker->control;

    if (folder->node_id < 0) {
        /* A new folder has no id. One of format 1 has an id, which it keeps, but names no node. */
        bool is_new = uuid_is_zero(folder->id);

        if (!folder_claim(folder, loop_io(control->loop)->disk, control->cluster_id,
                          broker->node.id, is_new ? control_random_uuid(control) : folder->id,
                          error))
            return false;
        if (!is_new)
            logger_info(
                "converted the identity of log folder %s from format 1: it now names node %d",
                folder->path, broker->node.id);
    }
    for (const struct folder *earlier = broker->options.folders; earlier < folder; earlier++)
        if (uuid_equal(earlier->id, folder->id))
            return error_set(error, "%s is a copy of %s; leave one of them out of log.dirs",
                             folder->path, earlier->path);

    struct key key = key_of_folder(broker->node.id, folder);
    struct store_entry known = catalog_get(&broker->control->catalog, key.text);

    /* The value is the bare path and not JSON, because a path need not be UTF-8. */
    if (!slice_equal(known.value, slice_of_text(folder->path)))
        store_batch_put(batch, key, slice_of_text(folder->path), known.revision);
    return true;
}

bool identity_has_known_folder(const struct control *control)
{
    const struct broker *broker = control->broker;

    for (size_t i = 0; i < folder_count(broker); i++) {
        struct key key = key_of_folder(broker->node.id, &broker->options.folders[i]);

        if (catalog_get(&control->catalog, key.text).revision != STORE_ABSENT)
            return true;
    }
    return false;
}

bool identity_register_folders(struct control *control, struct store_batch *batch, bool *lost,
                               struct error *error)
{
    struct broker *broker = control->broker;
    struct key prefix = key_format(FOLDERS_PREFIX "%d/", broker->node.id);

    CATALOG_EACH(entry, &control->catalog, prefix.text) {
        bool is_gone = false;

        if (!check_known_folder(broker, &entry->stored, &is_gone, error))
            return false;
        if (is_gone) {
            store_batch_put(batch, key_format("%.64s", entry->stored.key), slice_of(NULL, 0),
                            entry->stored.revision);
            *lost = true;
        }
    }
    for (size_t i = 0; i < folder_count(broker); i++)
        if (!register_folder(broker, &broker->options.folders[i], batch, error))
            return false;
    return true;
}
