/* Which cluster and which broker this is, and whether its folders agree. */
#include "broker/control/internal.h"
#include "millrace/base/logger.h"
#include "millrace/metadata/migration.h"

#include <errno.h>

enum { DEFAULT_NODE_ID = 1 };

struct uuid random_uuid(struct io *io)
{
    struct uuid id;

    /* Kafka's tools would take an id that starts with a dash for an option. */
    do {
        io->random(io, id.bytes, sizeof(id.bytes));
    } while (uuid_is_zero(id) || uuid_format(id).text[0] == '-');
    return id;
}

#define EACH_FOLDER(folder, broker)                         \
    for (struct folder *folder = (broker)->options.folders; \
         folder < (broker)->options.folders + (broker)->options.config->log_dir_count; folder++)

bool identity_check_cluster(const struct broker *broker, struct uuid id, struct error *error)
{
    bool is_shared = broker->options.store->is_shared;
    const char *advice = "restore the metadata.db that goes with it";

    if (is_shared && uuid_is_zero(id))
        advice = "correct etcd.endpoints and etcd.prefix, start every broker with "
                 "etcd.restored=true if etcd has lost its data";
    else if (is_shared)
        advice = "correct etcd.endpoints and etcd.prefix";
    EACH_FOLDER(folder, broker)
    {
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
    if (!store->is_shared || cluster->node_id == NO_BROKER)
        return true;
    error_describe(error, 0, "node %d has not finished bringing its metadata into etcd",
                   cluster->node_id);
    error->code = EAGAIN;
    return false;
}

/* The broker whose data the folders hold, or NO_BROKER. Format 1 left that to the store. */
static int32_t find_owner(const struct broker *broker, const struct folder *folder)
{
    const struct catalog *catalog = &broker->control->catalog;

    if (folder->node_id >= 0 || uuid_is_zero(folder->id))
        return folder->node_id;
    VECTOR_EACH(member, &catalog->members) {
        int32_t id = key_node_id((*member)->stored.key);

        if (catalog_get(catalog,
                        key_format(FOLDERS_PREFIX "%d/%s", id, uuid_format(folder->id).text).text)
                .revision)
            return id;
    }
    return NO_BROKER;
}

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

static bool settle_node_id(struct broker *broker, const struct cluster_entry *cluster,
                           struct error *error)
{
    broker->node.id = (int32_t)broker->options.config->node_id;

    bool ok = agree_on_id(broker, cluster->node_id, error);

    EACH_FOLDER(folder, broker)
    ok = ok && agree_on_id(broker, find_owner(broker, folder), error);
    if (broker->node.id == NO_BROKER && broker->options.store->is_shared)
        return error_set(error, "a broker that joins a cluster needs a node.id that no other has");
    if (broker->node.id == NO_BROKER)
        broker->node.id = DEFAULT_NODE_ID;
    return ok;
}

bool identity_settle(struct broker *broker, struct error *error)
{
    struct store *store = broker->options.store;
    struct cluster_entry cluster;
    int64_t revision;

    if (store->is_shared && broker->options.config->etcd.restored &&
        !(settle_node_id(broker, &(struct cluster_entry){.node_id = NO_BROKER}, error) &&
          restore_take_part(broker, error)))
        return false;
    if ((!store->is_shared && !store_upgrade(store, error)) ||
        !store_read_cluster(store, &cluster, &revision, error) ||
        !check_cluster(broker, &cluster, error) ||
        !catalog_load(&broker->control->catalog, store, error) ||
        !settle_node_id(broker, &cluster, error) ||
        (store->is_shared && !restore_check_store(broker, error)))
        return false;
    broker->control->catalog.node_id = broker->node.id;
    if (revision == STORE_ABSENT) {
        struct store_batch batch = {0};

        cluster.id = random_uuid(loop_io(broker->options.control));
        cluster.node_id = store->is_shared ? NO_BROKER : broker->node.id;
        store_batch_put(&batch, key_format(CLUSTER_KEY), encode_cluster(&batch.arena, &cluster),
                        STORE_ABSENT);
        if (!store_batch_commit_at_start(&batch, store, error))
            return false;
    }
    broker->cluster_id = cluster.id;
    broker->node.cluster_id = uuid_format(cluster.id);
    return true;
}

/* Whether every record that the broker held is on another too, as far as the placement goes. */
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

static bool settle_known_folder(struct broker *broker, const struct store_entry *known,
                                bool *is_gone, struct error *error)
{
    const char *id = strrchr(known->key, '/') + 1;
    const struct folder *at_path = NULL;

    EACH_FOLDER(folder, broker)
    {
        if (strcmp(uuid_format(folder->id).text, id) == 0)
            return true;
        if (slice_equal(slice_of_text(folder->path), known->value))
            at_path = folder;
    }
    /* Its partitions would otherwise come back empty, on whatever disk lies under the mount point.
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
    struct io *io = loop_io(broker->options.control);

    if (folder->node_id < 0 &&
        !folder_claim(folder, io->disk, broker->cluster_id, broker->node.id,
                      uuid_is_zero(folder->id) ? random_uuid(io) : folder->id, error))
        return false;
    for (const struct folder *earlier = broker->options.folders; earlier < folder; earlier++)
        if (uuid_equal(earlier->id, folder->id))
            return error_set(error, "%s is a copy of %s; leave one of them out of log.dirs",
                             folder->path, earlier->path);

    struct key key =
        key_format(FOLDERS_PREFIX "%d/%s", broker->node.id, uuid_format(folder->id).text);
    struct store_entry known = catalog_get(&broker->control->catalog, key.text);

    /* Not JSON, because a path need not be UTF-8. */
    if (!slice_equal(known.value, slice_of_text(folder->path)))
        store_batch_put(batch, key, slice_of_text(folder->path), known.revision);
    return true;
}

bool identity_has_known_folder(const struct broker *broker)
{
    EACH_FOLDER(folder, broker)
    if (catalog_get(
            &broker->control->catalog,
            key_format(FOLDERS_PREFIX "%d/%s", broker->node.id, uuid_format(folder->id).text).text)
            .revision)
        return true;
    return false;
}

bool identity_settle_folders(struct broker *broker, struct store_batch *batch, bool *lost,
                             struct error *error)
{
    struct key prefix = key_format(FOLDERS_PREFIX "%d/", broker->node.id);
    bool ok = true;

    for (const struct catalog_entry *each = broker->control->catalog.entries; ok && each != NULL;
         each = each->hh.next) {
        bool is_gone = false;

        ok = !key_has_prefix(each->stored.key, prefix.text) ||
             settle_known_folder(broker, &each->stored, &is_gone, error);
        if (is_gone)
            store_batch_put(batch, key_format("%.64s", each->stored.key), slice_of(NULL, 0),
                            each->stored.revision);
        *lost = *lost || is_gone;
    }
    EACH_FOLDER(folder, broker)
    ok = ok && register_folder(broker, folder, batch, error);
    return ok;
}
