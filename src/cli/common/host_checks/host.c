/* Checks what every broker needs of its host, with or without DPDK. */
#include "internal.h"
#include "millrace/kernel/thread.h"

#include <errno.h>
#include <libgen.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { AMPLE_FILES = 16384, AMPLE_FREE_PERCENT = 10 };

static void check_kernel(struct host_report *report)
{
    struct utsname system;

    CHECK(uname(&system) == 0);
    if (strverscmp(system.release, "6.1") >= 0)
        note_ok(report, "kernel", "Linux %s", system.release);
    else
        note(report, SEVERITY_WARN, "kernel", "apt-get install linux-image-amd64 && reboot",
             "Linux %s is older than 6.1, so io_uring will work only if its vendor has updated it",
             system.release);
}

static const char *io_uring_remedy(struct host_report *report, int code)
{
    if (code == EINVAL)
        return "apt-get install linux-image-amd64 && reboot";
    if (code == ENOMEM)
        return "prlimit --pid $$ --memlock=unlimited  # under systemd: LimitMEMLOCK=infinity";
    return host_report_read_number(report, "/proc/sys/kernel/io_uring_disabled", 0) != 0
               ? "sysctl -w kernel.io_uring_disabled=0"
               : "docker run --security-opt seccomp=unconfined ...";
}

static void check_io_uring(struct host_report *report, enum io_backend backend)
{
    if (backend == IO_BACKEND_EPOLL) {
        note_ok(report, "io_uring", "it is not needed, as io.backend is epoll");
        return;
    }

    struct error error;
    struct kernel_thread *trial = kernel_thread_create(
        &(struct thread_options){.uses_io_uring = true, .is_shard = true}, &error);

    if (trial == NULL) {
        bool is_required = backend == IO_BACKEND_IO_URING;

        note(report, is_required ? SEVERITY_FAIL : SEVERITY_WARN, "io_uring",
             io_uring_remedy(report, error.code), "%s%s",
             is_required ? "" : "the broker will use epoll, which takes more CPU, because ",
             error.text);
        return;
    }
    kernel_thread_destroy(trial);
    note_ok(report, "io_uring", "a shard's ring can be set up");
}

static void check_open_files(struct host_report *report)
{
    struct rlimit limit;

    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    if (limit.rlim_max >= AMPLE_FILES)
        note_ok(report, "limits", "up to %ju open files", (uintmax_t)limit.rlim_max);
    else
        note(report, SEVERITY_WARN, "limits",
             "prlimit --pid $$ --nofile=1048576  # under systemd: LimitNOFILE=1048576",
             "only %ju files may be open, and connections and segments share them",
             (uintmax_t)limit.rlim_max);
}

/* Says why a type of filesystem is a bad place for records, or returns NULL. */
static const char *filesystem_fault(uint32_t type)
{
    switch (type) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        return "memory, so no record survives a power loss";
    case OVERLAYFS_SUPER_MAGIC:
        return "an overlay, which goes with its container";
    case NFS_SUPER_MAGIC:
    case SMB2_SUPER_MAGIC:
    case CIFS_SUPER_MAGIC:
    case FUSE_SUPER_MAGIC:
    case V9FS_MAGIC:
        return "a network or FUSE filesystem, whose flushes and locks may not hold";
    case BTRFS_SUPER_MAGIC:
        return "btrfs, where the journal's overwrites are copies, and slow";
    default:
        return NULL;
    }
}

static void check_folder(struct host_report *report, const char *path)
{
    const char *quoted = host_report_quote(report, path);
    char *existing = (char *)TEXT(report, "%s", path);
    struct statfs found = {0};

    /*
     * The broker will create a folder that is missing, so its nearest existing ancestor is checked.
     */
    while (statfs(existing, &found) < 0 && strcmp(existing, "/") != 0)
        existing = dirname(existing);

    const char *fault = filesystem_fault((uint32_t)found.f_type);
    int64_t free_mib = (int64_t)(found.f_bavail * found.f_bsize / MIB);

    if (access(TEXT(report, "%s/.", existing), W_OK | X_OK) < 0)
        note(report, SEVERITY_FAIL, "filesystem",
             TEXT(report, "install -d -o %u %s", getuid(), quoted), "%s cannot be written: %s",
             path, strerror(errno));
    else if (fault != NULL)
        note(report, SEVERITY_WARN, "filesystem",
             "set log.dirs to a folder on a local XFS or ext4 disk", "%s is on %s", path, fault);
    else if (found.f_bavail * 100 < found.f_blocks * AMPLE_FREE_PERCENT)
        note(report, SEVERITY_WARN, "filesystem", "free some space, or lower log.retention.hours",
             "%s has only %" PRId64 " MiB free, and produce stops near the end", path, free_mib);
    else
        note_ok(report, "filesystem", "%s has %" PRId64 " MiB free", path, free_mib);
}

static void check_governor(struct host_report *report, const struct config *config)
{
    const char *governor = "";

    for (int i = 0; i < config->shard_count; i++) {
        governor = host_report_read(
            report, TEXT(report, "/sys/devices/system/cpu/cpu%d/cpufreq/scaling_governor",
                         config->shard_cpus[i]));
        if (governor[0] != '\0' && strcmp(governor, "performance") != 0) {
            note(report, SEVERITY_WARN, "governor",
                 "echo performance | tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor",
                 "CPU %d is governed by %s, which slows a shard that has just woken",
                 config->shard_cpus[i], governor);
            return;
        }
    }
    note_ok(report, "governor", "%s", governor[0] != '\0' ? governor : "the CPUs have none");
}

void host_check_basics(struct host_report *report, const struct config *config)
{
    check_kernel(report);
    check_io_uring(report, config->io_backend);
    check_open_files(report);
    for (size_t i = 0; i < config->log_dir_count; i++)
        check_folder(report, config->log_dirs[i]);
    check_governor(report, config);
}
