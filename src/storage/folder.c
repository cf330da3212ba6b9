/*
 * Opens, locks and claims log folders, on the thread that starts the broker. A folder's `identity`
 * file gives its disk format, and the cluster and broker that it belongs to.
 */
#include "millrace/storage/folder.h"

#include "checkpoint_file.h"
#include "files.h"
#include "millrace/base/logger.h"
#include "millrace/storage/metadata_file.h"
#include "reserve.h"

#include <stdio.h>

#define IDENTITY_FILE "identity"

/* Leaves room for a partition's folder and a file in it. */
enum { PATH_MAX_BYTES = PATH_MAX - 2 * (NAME_MAX + 2) };

bool folder_make(struct disk *disk, const char *path, struct error *error)
{
    if (strlen(path) > PATH_MAX_BYTES)
        return error_set(error, "a log folder's path is longer than %d bytes", PATH_MAX_BYTES);

    struct path parent = path_format("/");

    for (size_t end = 0; path[end] != '\0';) {
        end += 1 + strcspn(path + end + 1, "/");

        struct path prefix = path_format("%.*s", (int)end, path);
        int result = disk->make_folder(disk, prefix.text);

        if (result != -EEXIST && !(succeeded(result, "create", prefix.text, error) &&
                                   folder_sync(disk, parent.text, error)))
            return false;
        parent = prefix;
    }
    return true;
}

static bool parse_identity(struct folder *folder, const char *text, const char *path,
                           struct error *error)
{
    struct uuid_text cluster, id;
    char version[12], node[11] = "-1";

    if (sscanf(text, "version=%11s", version) == 1 && strtol(version, NULL, 10) > FORMAT_VERSION)
        return error_set(error, "%s was written by a newer Millrace (format %s)", folder->path,
                         version);
    if (sscanf(text, "version=%11s cluster.id=%22s folder.id=%22s node.id=%10[0-9]", version,
               cluster.text, id.text, node) < 3 ||
        !uuid_parse(slice_of_text(cluster.text), &folder->cluster_id) ||
        !uuid_parse(slice_of_text(id.text), &folder->id))
        return error_set(error, "%s is damaged; remove it, and the next start writes it again",
                         path);
    folder->format = (int)strtol(version, NULL, 10);
    folder->node_id = (int32_t)strtol(node, NULL, 10);
    return true;
}

static bool read_identity(struct folder *folder, struct disk *disk, struct error *error)
{
    struct path path = path_format("%s/" OWN_FOLDER "/" IDENTITY_FILE, folder->path);
    byte_vector text = {0};
    bool found = file_read_all(disk, path.text, &text, error);

    VECTOR_PUSH(&text, '\0');

    bool ok = found ? parse_identity(folder, (char *)text.items, path.text, error)
                    : error->code == ENOENT;

    VECTOR_FREE(&text);
    return ok;
}

static bool look_for_checkpoints(struct folder *folder, struct disk *disk, struct error *error)
{
    name_list names = {0};
    bool listed = list_names(disk, path_format("%s/" OWN_FOLDER, folder->path).text, &names, error);

    VECTOR_EACH(name, &names)
        folder->has_served = folder->has_served || is_checkpoint_file_name(*name);
    name_list_free(&names);
    return listed;
}

/*
 * The folder cannot serve without its journals and checkpoints, so the start is refused if one of
 * the broker's own files cannot be written.
 */
static bool check_own_files(struct disk *disk, const char *folder_path, struct error *error)
{
    struct path own = path_format("%s/" OWN_FOLDER, folder_path);
    name_list names = {0};
    bool ok = path_check_writable(disk, folder_path, error) &&
              path_check_writable(disk, own.text, error) &&
              list_names(disk, own.text, &names, error);

    VECTOR_EACH(name, &names) {
        struct path path = path_format("%s/%s", own.text, *name);
        int shard;

        if (parse_journal_name(*name, &shard) || strstr(*name, ".tmp") != NULL)
            ok = ok && path_check_writable(disk, path.text, error);
        else if (is_checkpoint_file_name(*name))
            ok = ok && path_check_replaceable(disk, path.text, error);
    }
    name_list_free(&names);
    return ok && path_check_replaceable(
                     disk, path_format("%s/" METADATA_FILE_PATH, folder_path).text, error);
}

static bool check_not_kafkas(struct disk *disk, const char *path, struct error *error)
{
    int file = disk->open(disk, path_format("%s/meta.properties", path).text, DISK_READ);

    if (file < 0)
        return true;
    disk->close(disk, file);
    return error_set(error,
                     "%s holds Apache Kafka's data (meta.properties), which Millrace leaves "
                     "alone; set log.dirs to another folder",
                     path);
}

static bool take_lock(struct folder *folder, struct disk *disk, struct error *error)
{
    struct path path = path_format("%s/.lock", folder->path);

    folder->lock = disk->open(disk, path.text, DISK_WRITE | DISK_CREATE | DISK_TRY_LOCK);
    if (folder->lock != -EWOULDBLOCK)
        return succeeded(folder->lock, "open", path.text, error);
    error_describe(error, 0,
                   "%s is locked: another broker is using it; stop that one, or set "
                   "log.dirs to another folder",
                   folder->path);
    error->code = EWOULDBLOCK;
    return false;
}

static bool measure(struct folder *folder, struct disk *disk, int64_t floor_bytes,
                    struct error *error)
{
    struct disk_space space;

    if (!succeeded(disk->space(disk, folder->path, &space), "measure", folder->path, error))
        return false;
    folder->total_bytes = space.total_bytes;
    folder->floor_bytes = floor_bytes >= 0 ? floor_bytes : MIN(GIB, space.total_bytes / 20);
    reserve_release_for_start(folder, disk);
    return true;
}

bool folder_open(struct folder *folder, struct disk *disk, const char *path, int64_t floor_bytes,
                 struct error *error)
{
    *folder = (struct folder){.path = memory_format("%s", path), .node_id = -1, .lock = -1};
    if (folder_make(disk, path, error) && check_not_kafkas(disk, path, error) &&
        check_own_files(disk, path, error) && take_lock(folder, disk, error) &&
        folder_make(disk, path_format("%s/" OWN_FOLDER, path).text, error) &&
        read_identity(folder, disk, error) && look_for_checkpoints(folder, disk, error) &&
        measure(folder, disk, floor_bytes, error))
        return true;
    folder_close(folder, disk);
    return false;
}

bool folder_claim(struct folder *folder, struct disk *disk, struct uuid cluster_id, int32_t node_id,
                  struct uuid id, struct error *error)
{
    char text[128];

    snprintf(text, sizeof(text), "version=%d\ncluster.id=%s\nfolder.id=%s\nnode.id=%d\n",
             FORMAT_VERSION, uuid_format(cluster_id).text, uuid_format(id).text, node_id);
    folder->node_id = node_id;
    folder->cluster_id = cluster_id;
    folder->id = id;
    /* An earlier start may have died between making the inner folder and syncing its name. */
    if (!folder_sync(disk, folder->path, error) ||
        !file_replace(disk, path_format("%s/" OWN_FOLDER, folder->path).text, IDENTITY_FILE,
                      slice_of_text(text), error))
        return false;
    if (format_is_known(folder->format) && folder->format < FORMAT_VERSION)
        logger_info("converted log folder %s from disk format %d to %d", folder->path,
                    folder->format, FORMAT_VERSION);
    folder->format = FORMAT_VERSION;
    return true;
}

bool folder_visit_logs(const struct folder *folder, struct disk *disk,
                       void (*visit)(void *argument, const struct partition_folder *log),
                       void *argument, struct error *error)
{
    name_list names = {0};
    bool listed = list_names(disk, folder->path, &names, error);

    VECTOR_EACH(name, &names) {
        struct partition_folder log = {.topic = *name, .partition = parse_partition_number(*name)};

        if (!listed || log.partition < 0)
            continue;
        log.topic_id =
            partition_folder_topic_id(disk, path_format("%s/%s", folder->path, *name).text);
        *strrchr(*name, '-') = '\0';
        visit(argument, &log);
    }
    name_list_free(&names);
    return listed;
}

void folder_close(struct folder *folder, struct disk *disk)
{
    if (folder->lock >= 0)
        disk->close(disk, folder->lock);
    free(folder->path);
    *folder = (struct folder){.lock = -1};
}
