#include "internal.h"
#include "millrace/base/logger.h"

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

static bool check_cluster(const struct broker *broker, struct error *error)
{
    const struct catalog *catalog = &broker->control.catalog;
    const struct config *config = broker->options.config;

    for (const struct folder *folder = broker->options.folders;
         folder < broker->options.folders + config->log_dir_count; folder++) {
        if (uuid_is_zero(folder->cluster_id) || uuid_equal(folder->cluster_id, catalog->cluster_id))
            continue;
        return error_set(
            error,
            "%s belongs to cluster %s, but the metadata is %s. Nothing was changed: restore the "
            "metadata.db that goes with it, or leave it out of log.dirs",
            folder->path, uuid_format(folder->cluster_id).text,
            uuid_is_zero(catalog->cluster_id) ? "empty" : "another cluster's");
    }
    if (!uuid_is_zero(catalog->cluster_id) && config->node_id >= 0 &&
        config->node_id != catalog->node_id)
        return error_set(
            error,
            "node.id is %" PRId64
            ", but this data belongs to node %d; set node.id=%d, or use other log.dirs",
            config->node_id, catalog->node_id, catalog->node_id);
    return true;
}

static bool settle_known_folder(struct broker *broker, const struct known_folder *known,
                                struct error *error)
{
    const struct folder *at_path = NULL;

    for (const struct folder *folder = broker->options.folders;
         folder < broker->options.folders + broker->options.config->log_dir_count; folder++) {
        if (uuid_equal(folder->id, known->id))
            return true;
        if (strcmp(folder->path, known->path) == 0)
            at_path = folder;
    }
    /* Its partitions would otherwise come back empty, on whatever disk lies under the mount point.
     */
    if (at_path != NULL && !at_path->has_served)
        return error_set(
            error,
            "%s held this broker's data and is empty now; is its disk mounted? To give that "
            "data up, leave the folder out of log.dirs for one start",
            known->path);
    if (at_path == NULL)
        logger_warn(
            "%s is no longer in log.dirs; any partition that was not moved out of it starts empty",
            known->path);
    return catalog_set_folder(&broker->control.catalog,
                              &(struct known_folder){known->id, NULL, known->revision}, error);
}

static bool register_folder(struct broker *broker, struct folder *folder, struct error *error)
{
    struct catalog *catalog = &broker->control.catalog;
    struct io *io = loop_io(broker->options.control);
    int64_t revision = STORE_ABSENT;

    if (uuid_is_zero(folder->id) &&
        !folder_claim(folder, io->disk, catalog->cluster_id, catalog->node_id, random_uuid(io), error))
        return false;
    for (const struct folder *earlier = broker->options.folders; earlier < folder; earlier++)
        if (uuid_equal(earlier->id, folder->id))
            return error_set(error, "%s is a copy of %s; leave one of them out of log.dirs",
                             folder->path, earlier->path);
    VECTOR_EACH(known, &catalog->folders) {
        if (!uuid_equal(known->id, folder->id))
            continue;
        if (strcmp(known->path, folder->path) == 0)
            return true;
        revision = known->revision;
    }
    return catalog_set_folder(catalog, &(struct known_folder){folder->id, folder->path, revision},
                              error);
}

bool identity_settle(struct broker *broker, struct error *error)
{
    struct catalog *catalog = &broker->control.catalog;
    const struct config *config = broker->options.config;
    int32_t node_id = config->node_id >= 0 ? (int32_t)config->node_id : DEFAULT_NODE_ID;
    bool ok = check_cluster(broker, error);

    if (ok && uuid_is_zero(catalog->cluster_id))
        ok = catalog_found_cluster(catalog, random_uuid(loop_io(broker->options.control)), node_id,
                                   error);
    VECTOR_EACH(known, &catalog->folders)
        ok = ok && settle_known_folder(broker, known, error);
    for (size_t i = 0; i < config->log_dir_count; i++)
        ok = ok && register_folder(broker, &broker->options.folders[i], error);
    broker->node.id = catalog->node_id;
    broker->node.cluster_id = uuid_format(catalog->cluster_id);
    return ok;
}
