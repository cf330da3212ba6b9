/* Works out the absolute paths of the log folders and of the metadata folder. */
#include "loader.h"
#include "value.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

/* This leaves room in a path for a partition's folder and a segment's name. */
enum { FOLDER_MAX_BYTES = PATH_MAX - 512 };

/* Each of these would be taken as a relative path, and put the data somewhere unexpected. */
static bool check_path(const char *path, struct error *error)
{
    if (path[0] == '~' || path[0] == '$')
        return error_set(error, "%c is not expanded; write the full path", path[0]);
    if (isalpha((uint8_t)path[0]) && path[1] == ':')
        return error_set(error, "is a Windows path; write one like /var/lib/millrace");
    for (const char *each = path; *each != '\0'; each++)
        if (iscntrl((uint8_t)*each))
            return error_set(error, "has a control character; separate folders with commas, "
                                    "and write a backslash as \\\\");
    return true;
}

/* Drops "." and extra slashes. ".." stays, since it may follow a symbolic link. */
static const char *tidy(struct arena *arena, char *path)
{
    char *out = arena_allocate(arena, strlen(path) + 1), *end = out, *rest = NULL;

    for (char *part = strtok_r(path, "/", &rest); part; part = strtok_r(NULL, "/", &rest))
        if (strcmp(part, ".") != 0)
            end = stpcpy(stpcpy(end, "/"), part);
    return end == out ? "/" : out;
}

static bool make_absolute(struct loader *loader, const char *path, const char **absolute,
                          struct error *error)
{
    char current[PATH_MAX] = "";

    if (path[0] != '/' && getcwd(current, sizeof(current)) == NULL)
        return error_system(error, errno, "is relative, and the current folder is unknown");

    struct slice joined = arena_format(&loader->arena, "%s/%s", current, path);

    if (joined.size > FOLDER_MAX_BYTES)
        return error_set(error, "is longer than %d bytes", FOLDER_MAX_BYTES);
    *absolute = tidy(&loader->config->arena, (char *)joined.data);
    return true;
}

/* Returns the absolute path, or rejects the key and returns NULL. */
static const char *resolve_path(struct loader *loader, const char *key, const char *path)
{
    const char *absolute = NULL;
    struct error error;

    if (!check_path(path, &error) || !make_absolute(loader, path, &absolute, &error))
        loader_reject(loader, key, "\"%s\": %s", value_show(slice_of_text(path)).text, error.text);
    return absolute;
}

static bool is_same_folder(const char *a, const char *b)
{
    struct stat first, second;

    return strcmp(a, b) == 0 || (stat(a, &first) == 0 && stat(b, &second) == 0 &&
                                 first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

static void add_log_dir(struct loader *loader, const char *key, const char *given)
{
    struct config *config = loader->config;
    const char *path = resolve_path(loader, key, given);

    if (path == NULL)
        return;
    for (size_t i = 0; i < config->log_dir_count; i++)
        if (is_same_folder(path, config->log_dirs[i]))
            loader_reject(loader, key, "\"%s\" and \"%s\" are the same folder; remove one",
                          value_show(slice_of_text(config->log_dirs[i])).text,
                          value_show(slice_of_text(given)).text);
    config->log_dirs[config->log_dir_count++] = path;
}

static void add_default_log_dir(struct loader *loader)
{
    const char *home = loader->machine->data_home;

    if (home == NULL)
        loader_reject(loader, "log.dirs", "must be set, as this user has no home folder");
    else
        add_log_dir(loader, "log.dirs",
                    (const char *)arena_format(&loader->arena, "%s/millrace", home).data);
}

void loader_resolve_folders(struct loader *loader)
{
    struct config *config = loader->config;
    bool plural = loader_find(loader, "log.dirs"), singular = loader_find(loader, "log.dir");
    const char *key = plural ? "log.dirs" : "log.dir";
    struct text_list paths = loader_split(loader, loader_text(loader, key));
    const char *metadata = loader_text(loader, "metadata.log.dir");

    config->log_dirs = ARENA_NEW(&config->arena, const char *, CONFIG_MAX_LOG_DIRS);
    if (plural && singular)
        loader_warn(loader, "log.dir", "has no effect, as log.dirs is set");
    if (!plural && !singular)
        add_default_log_dir(loader);
    else if (paths.count == 0 || paths.count > CONFIG_MAX_LOG_DIRS)
        loader_reject(loader, key, "needs 1 to %d folders, like /var/lib/millrace",
                      CONFIG_MAX_LOG_DIRS);
    else
        for (size_t i = 0; i < paths.count; i++)
            add_log_dir(loader, key, paths.items[i]);

    if (metadata != NULL && metadata[0] != '\0')
        config->metadata_log_dir = resolve_path(loader, "metadata.log.dir", metadata);
    else
        config->metadata_log_dir = config->log_dirs[0];
}
