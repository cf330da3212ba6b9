/* Sets the permissions of a broker's files and folders, on the main thread during the start. */
#include "file_modes.h"

#include "millrace/base/logger.h"
#include "millrace/base/memory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

/* The permissions that none of the broker's files and folders may have. */
static mode_t withheld;

/* Whether the process's group is named after its user, and so is not one that all users share. */
static bool has_own_group(void)
{
    const struct passwd *user = getpwuid(geteuid());
    const struct group *group = getgrgid(getegid());

    return user != NULL && group != NULL && strcmp(user->pw_name, group->gr_name) == 0;
}

void file_modes_narrow_umask(void)
{
    mode_t inherited = umask(S_IRWXG | S_IRWXO);
    /* The package's unit asks for this with 027, so that members of its group can make backups. */
    bool group_may_read = inherited == (S_IWGRP | S_IRWXO) && has_own_group();

    withheld = group_may_read ? inherited : S_IRWXG | S_IRWXO;
    umask(withheld);
}

struct mode_repair {
    const char *path;
    int folder;
    int64_t changed;
};

/* A link is not followed, since in a shared folder anyone could have made it. */
static void restrict_entry(struct mode_repair *repair, const char *name, mode_t unwanted)
{
    struct stat found;

    if (fstatat(repair->folder, name, &found, AT_SYMLINK_NOFOLLOW) < 0 || S_ISLNK(found.st_mode) ||
        (found.st_mode & unwanted) == 0)
        return;
    if (fchmodat(repair->folder, name, found.st_mode & ALLPERMS & ~unwanted, AT_SYMLINK_NOFOLLOW) ==
        0)
        repair->changed++;
    else
        logger_warn_limited(
            "other users may be able to read %s/%s, and its mode cannot be changed: %s; "
            "make the broker's user its owner",
            repair->path, name, strerror(errno));
}

/* These hold users' keys, so not even the group reads them. */
static const char *const store_files[] = {"metadata.db", "metadata.db-journal",
                                          "metadata.db.imported"};

static bool belongs_to_broker(int folder, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(store_files); i++)
        if (strcmp(name, store_files[i]) == 0)
            return true;
    if (strcmp(name, ".lock") == 0 || strcmp(name, "millrace") == 0)
        return true;

    char *marker = memory_format("%s/partition.metadata", name);
    bool is_partition = faccessat(folder, marker, F_OK, 0) == 0;

    free(marker);
    return is_partition;
}

/* Returns whether the folder holds nothing but the broker's entries. */
static bool restrict_entries(struct mode_repair *repair, DIR *entries)
{
    bool is_all_brokers = true;

    for (const struct dirent *entry; (entry = readdir(entries)) != NULL;) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        if (belongs_to_broker(repair->folder, entry->d_name))
            restrict_entry(repair, entry->d_name, withheld);
        else
            is_all_brokers = false;
    }
    return is_all_brokers;
}

/*
 * A folder that is linked from here can be reached by its own path, so it has to be closed itself.
 * That is done only if the link was made by the broker's user or by root.
 */
static void restrict_linked_folder(struct mode_repair *repair, const char *name)
{
    struct stat link, target;

    if (fstatat(repair->folder, name, &link, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISLNK(link.st_mode) ||
        !belongs_to_broker(repair->folder, name))
        return;

    int folder = openat(repair->folder, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (folder < 0)
        return;
    if (fstat(folder, &target) == 0 && (target.st_mode & withheld) != 0) {
        if ((link.st_uid == geteuid() || link.st_uid == 0) && target.st_uid == geteuid() &&
            fchmod(folder, target.st_mode & ALLPERMS & ~withheld) == 0)
            repair->changed++;
        else
            logger_warn_limited("other users may be able to read the folder that %s/%s links to; "
                                "make the broker's user the owner of both",
                                repair->path, name);
    }
    close(folder);
}

static void restrict_linked_folders(struct mode_repair *repair, DIR *entries)
{
    rewinddir(entries);
    for (const struct dirent *entry; (entry = readdir(entries)) != NULL;)
        if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN)
            restrict_linked_folder(repair, entry->d_name);
}

/* Other users may need to enter such a folder later, even if nothing of theirs is in it now. */
static bool is_meant_to_be_shared(const struct statx *folder)
{
    return (folder->stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 ||
           (folder->stx_mode & S_ISVTX) != 0 || folder->stx_uid != geteuid();
}

/*
 * Closing a folder closes all that is below it. So a partition costs one change however many
 * segments it has, and in a log folder that is closed already only the links matter.
 */
static void repair_folder(const char *path)
{
    DIR *entries = opendir(path);
    struct statx own;

    if (entries == NULL)
        return;

    struct mode_repair repair = {.path = path, .folder = dirfd(entries)};

    for (size_t i = 0; i < COUNT_OF(store_files); i++)
        restrict_entry(&repair, store_files[i], S_IRWXG | S_IRWXO);
    if (statx(repair.folder, "", AT_EMPTY_PATH, STATX_MODE | STATX_UID, &own) == 0 &&
        (own.stx_mode & withheld) != 0 && restrict_entries(&repair, entries) &&
        !is_meant_to_be_shared(&own))
        restrict_entry(&repair, ".", withheld);
    restrict_linked_folders(&repair, entries);
    if (repair.changed > 0)
        logger_info("closed %" PRId64 " files and folders of %s to other users", repair.changed,
                    path);
    closedir(entries);
}

void file_modes_repair(const struct config *config)
{
    bool has_done_metadata = false;

    for (size_t i = 0; i < config->log_dir_count; i++) {
        repair_folder(config->log_dirs[i]);
        has_done_metadata |= strcmp(config->log_dirs[i], config->metadata_log_dir) == 0;
    }
    if (!has_done_metadata)
        repair_folder(config->metadata_log_dir);
}
