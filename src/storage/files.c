/* All access goes through `struct disk`, on the calling thread, so that simulators can fail it. */
#include "files.h"

#include "millrace/storage/folder.h"

#include <stdarg.h>
#include <stdio.h>

/* Kafka's format, so that its tools can read the folder. */
#define TOPIC_ID_PREFIX "version: 0\ntopic_id: "
#define KEPT_SUFFIX ".damaged"

struct path path_format(const char *format, ...)
{
    struct path path;
    va_list arguments;

    va_start(arguments, format);
    /* folder_open refuses a log folder whose path leaves too little room. */
    CHECK(vsnprintf(path.text, sizeof(path.text), format, arguments) < (int)sizeof(path.text));
    va_end(arguments);
    return path;
}

struct path segment_path(const char *log_path, int64_t base_offset, const char *extension)
{
    return path_format("%s/%020" PRId64 ".%s", log_path, base_offset, extension);
}

struct path journal_path(const char *folder_path, int shard, int64_t lap)
{
    return path_format("%s/" OWN_FOLDER "/journal-%d-%d", folder_path, shard, (int)(lap & 1));
}

bool parse_journal_name(const char *name, int *shard)
{
    char digits[8], which[2];
    int length = 0;

    if (sscanf(name, "journal-%7[0-9]-%1[01]%n", digits, which, &length) != 2 ||
        name[length] != '\0')
        return false;
    *shard = (int)strtol(digits, NULL, 10);
    return true;
}

int32_t parse_partition_number(const char *name)
{
    enum { PARTITION_MAX_DIGITS = 9 };
    const char *dash = strrchr(name, '-');
    size_t length = dash ? strlen(dash + 1) : 0;

    if (length == 0 || length > PARTITION_MAX_DIGITS || strspn(dash + 1, "0123456789") != length)
        return -1;
    return (int32_t)strtol(dash + 1, NULL, 10);
}

static const char *cure_for(int code)
{
    switch (code) {
    case EACCES:
        return "give it and its folder to the broker's user with chown -R, and run chmod -R u+rwX";
    case EPERM:
        return "if lsattr shows it or its folder as immutable or append-only, run chattr -i -a";
    default:
        return "mount it read-write or, under systemd, add it to ReadWritePaths=";
    }
}

bool succeeded(int64_t result, const char *verb, const char *path, struct error *error)
{
    int code = (int)-result;

    if (result >= 0)
        return true;
    if (!is_access_denied(code))
        return error_system(error, code, "cannot %s %s", verb, path);
    error_describe(error, 0, "cannot %s %s: %s; %s", verb, path, strerror(code), cure_for(code));
    error->code = code;
    return false;
}

bool path_check_writable(struct disk *disk, const char *path, struct error *error)
{
    int result = disk->access(disk, path, DISK_WRITE);

    return result == -ENOENT || succeeded(result, "read and write", path, error);
}

bool path_check_replaceable(struct disk *disk, const char *path, struct error *error)
{
    /* Its own mode does not keep it from being removed, but a flag or a read-only mount does. */
    return path_check_writable(disk, path, error) ||
           (error->code == EACCES && disk->access(disk, path, DISK_READ) == 0);
}

static void add_name(void *names, const char *name)
{
    VECTOR_PUSH((name_list *)names, memory_format("%s", name));
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void name_list_sort(name_list *names)
{
    if (names->count > 0)
        qsort(names->items, names->count, sizeof(char *), compare_names);
}

bool list_names(struct disk *disk, const char *path, name_list *names, struct error *error)
{
    int result = disk->list(disk, path, add_name, names);

    name_list_sort(names);
    return result == -ENOENT || succeeded(result, "list", path, error);
}

void name_list_free(name_list *names)
{
    VECTOR_EACH(name, names)
        free(*name);
    VECTOR_FREE(names);
}

bool file_read_all(struct disk *disk, const char *path, byte_vector *bytes, struct error *error)
{
    int file = disk->open(disk, path, DISK_READ);
    struct disk_status status;

    if (!succeeded(file, "open", path, error))
        return false;

    int64_t result = disk->status(disk, file, &status);

    if (result == 0) {
        VECTOR_RESERVE(bytes, status.size_bytes);
        result = disk->read(disk, file, bytes->items, status.size_bytes, 0);
        bytes->count = MAX(result, 0);
    }
    disk->close(disk, file);
    return succeeded(result, "read", path, error);
}

bool file_write_all(struct disk *disk, const char *path, struct slice bytes, struct error *error)
{
    int file = disk->open(disk, path, DISK_WRITE | DISK_CREATE);

    if (!succeeded(file, "create", path, error))
        return false;

    bool written = succeeded(disk->truncate(disk, file, 0), "empty", path, error) &&
                   succeeded(disk->write(disk, file, bytes.data, (int64_t)bytes.size, 0), "write",
                             path, error) &&
                   succeeded(disk->flush(disk, file), "flush", path, error);

    disk->close(disk, file);
    return written;
}

bool file_replace(struct disk *disk, const char *folder, const char *name, struct slice bytes,
                  struct error *error)
{
    struct path path = path_format("%s/%s", folder, name);
    struct path temporary = path_format("%s.tmp", path.text);

    return file_write_all(disk, temporary.text, bytes, error) &&
           succeeded(disk->rename(disk, temporary.text, path.text), "rename", temporary.text,
                     error) &&
           folder_sync(disk, folder, error);
}

bool file_trim(struct disk *disk, const char *path, int64_t size, bool flush, struct error *error)
{
    int file = disk->open(disk, path, DISK_WRITE);

    if (!succeeded(file, "open", path, error))
        return false;

    bool trimmed = succeeded(disk->truncate(disk, file, size), "trim", path, error) &&
                   (!flush || succeeded(disk->flush(disk, file), "flush", path, error));

    disk->close(disk, file);
    return trimmed;
}

bool file_flush(struct disk *disk, const char *path, struct error *error)
{
    int file = disk->open(disk, path, DISK_READ);

    if (file < 0)
        return file == -ENOENT || succeeded(file, "open", path, error);

    int result = disk->flush(disk, file);

    disk->close(disk, file);
    return succeeded(result, "flush", path, error);
}

bool file_remove(struct disk *disk, const char *path, struct error *error)
{
    int result = disk->remove(disk, path);

    return result == -ENOENT || succeeded(result, "remove", path, error);
}

bool folder_sync(struct disk *disk, const char *path, struct error *error)
{
    return succeeded(disk->sync_folder(disk, path), "sync", path, error);
}

bool partition_folder_create(struct disk *disk, const char *log_path, struct uuid topic_id,
                             struct error *error)
{
    int result = disk->make_folder(disk, log_path);
    char text[64];

    snprintf(text, sizeof(text), TOPIC_ID_PREFIX "%s", uuid_format(topic_id).text);
    return (result == -EEXIST || succeeded(result, "create", log_path, error)) &&
           file_write_all(disk, path_format("%s/" TOPIC_ID_FILE, log_path).text,
                          slice_of_text(text), error);
}

struct uuid partition_folder_topic_id(struct disk *disk, const char *log_path)
{
    struct slice prefix = slice_of_text(TOPIC_ID_PREFIX);
    size_t id_size = sizeof(struct uuid_text) - 1;
    byte_vector bytes = {0};
    struct error ignored;
    struct uuid id;
    bool found =
        file_read_all(disk, path_format("%s/" TOPIC_ID_FILE, log_path).text, &bytes, &ignored) &&
        bytes.count >= prefix.size + id_size &&
        slice_equal(slice_of(bytes.items, prefix.size), prefix) &&
        uuid_parse(slice_of(bytes.items + prefix.size, id_size), &id);

    VECTOR_FREE(&bytes);
    return found ? id : (struct uuid){0};
}

bool partition_folder_remove(struct disk *disk, const char *log_path, struct error *error)
{
    name_list names = {0};
    bool removed = list_names(disk, log_path, &names, error);

    /* The id goes last: while segments remain, it shows whose they are. */
    VECTOR_EACH(name, &names)
        if (removed && strcmp(*name, TOPIC_ID_FILE) != 0)
            removed = file_remove(disk, path_format("%s/%s", log_path, *name).text, error);
    name_list_free(&names);
    return removed && file_remove(disk, path_format("%s/" TOPIC_ID_FILE, log_path).text, error) &&
           file_remove(disk, log_path, error);
}

static bool ends_with(const char *name, const char *suffix)
{
    size_t length = strlen(name);

    return length >= strlen(suffix) && strcmp(name + length - strlen(suffix), suffix) == 0;
}

/* A file that cannot be examined counts as having bytes, so that it is kept. */
static bool has_bytes(struct disk *disk, const char *path)
{
    int file = disk->open(disk, path, DISK_READ);
    struct disk_status status = {.size_bytes = 1};

    if (file >= 0) {
        disk->status(disk, file, &status);
        disk->close(disk, file);
    }
    return status.size_bytes > 0;
}

static bool clear_away(struct disk *disk, const char *path, bool keep_records, struct error *error)
{
    if (ends_with(path, "/" TOPIC_ID_FILE) || ends_with(path, KEPT_SUFFIX))
        return true;
    if (!keep_records || !ends_with(path, ".log") || !has_bytes(disk, path))
        return file_remove(disk, path, error);
    return succeeded(disk->rename(disk, path, path_format("%s" KEPT_SUFFIX, path).text), "rename",
                     path, error);
}

bool partition_folder_empty(struct disk *disk, const char *log_path, int64_t base_offset,
                            bool keep_records, struct error *error)
{
    name_list names = {0};
    bool ok = list_names(disk, log_path, &names, error);

    VECTOR_EACH(name, &names)
        ok =
            ok && clear_away(disk, path_format("%s/%s", log_path, *name).text, keep_records, error);
    name_list_free(&names);
    return ok &&
           file_write_all(disk, segment_path(log_path, base_offset, "log").text, slice_of("", 0),
                          error) &&
           folder_sync(disk, log_path, error);
}

bool segment_files_remove(struct disk *disk, const char *log_path, int64_t base_offset,
                          struct error *error)
{
    return file_remove(disk, segment_path(log_path, base_offset, "index").text, error) &&
           file_remove(disk, segment_path(log_path, base_offset, "timeindex").text, error) &&
           file_remove(disk, segment_path(log_path, base_offset, "log").text, error);
}
