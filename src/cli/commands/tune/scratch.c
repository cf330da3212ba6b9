/* The trials' folders, which are new and private, and on the disks that will hold the records. */
#include "tune.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { OPEN_FOLDERS = 8 };
static const double SCRATCH_BYTES = 6e9;

static void add_device(struct scratch *scratch, dev_t device)
{
    VECTOR_EACH(known, &scratch->devices)
        if (*known == device)
            return;
    VECTOR_PUSH(&scratch->devices, device);
}

bool scratch_add_in(struct scratch *scratch, const char *folder, struct error *error)
{
    double needed_bytes = SCRATCH_BYTES + (double)scratch->kept_free_bytes;
    struct statvfs space;
    struct stat status;

    if (stat(folder, &status) < 0 || statvfs(folder, &space) < 0)
        return error_system(error, errno, "cannot use %s", folder);
    if (strchr(folder, ',') != NULL)
        return error_set(error, "a log folder cannot have a comma in its path");
    if ((double)space.f_bavail * (double)space.f_frsize < needed_bytes)
        return error_set(error, "%s has less than %.0f GB free", folder, needed_bytes / 1e9);

    /* After a dash, six digits would make a broker take the folder for a partition's. */
    char *path = (char *)WORD(&scratch->arena, "%s/millrace-tune.XXXXXX",
                              strcmp(folder, "/") == 0 ? "" : folder);

    if (mkdtemp(path) == NULL)
        return error_system(error, errno, "cannot make a folder in %s", folder);
    VECTOR_PUSH(&scratch->folders, path);
    add_device(scratch, status.st_dev);
    return true;
}

static bool is_writable_on_same_disk(const char *parent, const char *folder)
{
    struct stat outer, inner;

    return stat(parent, &outer) == 0 && stat(folder, &inner) == 0 && outer.st_dev == inner.st_dev &&
           access(parent, W_OK | X_OK) == 0;
}

/*
 * The scratch folder goes beside the log folder if it can. If that is a mount point, or its parent
 * is closed to this user, it goes inside, where a broker ignores it.
 */
bool scratch_add_near(struct scratch *scratch, const char *log_dir, struct error *error)
{
    char *nearest = (char *)WORD(&scratch->arena, "%s", log_dir), *real;
    bool exists = true;

    CHECK(log_dir[0] == '/');
    while ((real = realpath(nearest, NULL)) == NULL && errno == ENOENT) {
        nearest = dirname(nearest);
        exists = false;
    }
    if (real == NULL)
        return error_system(error, errno, "cannot use %s", log_dir);
    if (!exists)
        output_note("warning: %s does not exist, so the disk of %s is measured", log_dir, real);

    const char *parent = dirname((char *)WORD(&scratch->arena, "%s", real));
    bool ok = scratch_add_in(
        scratch, exists && is_writable_on_same_disk(parent, real) ? parent : real, error);

    free(real);
    return ok || error_wrap(error, "log folder %s", log_dir);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    if (remove(path) < 0)
        output_problem("cannot remove %s: %s", path, strerror(errno));
    return 0;
}

void folder_remove(const char *path)
{
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void scratch_remove(struct scratch *scratch)
{
    VECTOR_EACH(folder, &scratch->folders)
        folder_remove(*folder);
    VECTOR_FREE(&scratch->folders);
    VECTOR_FREE(&scratch->devices);
    arena_free(&scratch->arena);
}
