/*
 * Checks what DPDK needs of a real NIC: an IOMMU, the right driver, huge pages, lockable memory,
 * and shards on the NIC's NUMA node.
 */
#include "internal.h"
#include "millrace/dpdk/dpdk.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <unistd.h>

#define DEVICES "/sys/bus/pci/devices"
#define NODES "/sys/devices/system/node"

enum { NETWORK_CLASS = 0x02, CLASS_SHIFT = 16, MELLANOX = 0x15b3, HUGE_PAGE_BYTES = 2 * MIB };

struct nic {
    const char *name;
    const char *path;
    const char *driver;
    const char *group;  /* its IOMMU group, or "" */
    int node;           /* -1 if the host has only one */
    bool is_bifurcated; /* DPDK uses it through its kernel driver, and not through vfio-pci */
};

static int64_t read_attribute(struct host_report *report, const char *path, const char *name,
                              int64_t otherwise)
{
    return host_report_read_number(report, TEXT(report, "%s/%s", path, name), otherwise);
}

static struct nic inspect(struct host_report *report, const char *name)
{
    const char *path = TEXT(report, DEVICES "/%s", name);

    return (struct nic){
        .name = name,
        .path = path,
        .driver = host_report_read_link(report, TEXT(report, "%s/driver", path)),
        .group = host_report_read_link(report, TEXT(report, "%s/iommu_group", path)),
        .node = (int)read_attribute(report, path, "numa_node", -1),
        .is_bifurcated = read_attribute(report, path, "vendor", 0) == MELLANOX,
    };
}

static const char *bind_command(struct host_report *report, const char *name)
{
    return TEXT(report, "driverctl set-override %s vfio-pci", name);
}

static bool has_real_iommu_group(struct host_report *report, const struct nic *nic)
{
    return nic->group[0] != '\0' &&
           strcmp(host_report_read(report, TEXT(report, "%s/iommu_group/name", nic->path)),
                  "vfio-noiommu") != 0;
}

static void check_iommu(struct host_report *report, const struct nic *nic)
{
    if (nic->is_bifurcated)
        note_ok(report, "IOMMU", "this NIC guards memory by itself");
    else if (has_real_iommu_group(report, nic))
        note_ok(report, "IOMMU", "%s is in group %s", nic->name, nic->group);
    else
        note(report, SEVERITY_WARN, "IOMMU",
             "turn VT-d or AMD-Vi on in the firmware, then: echo "
             "'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX "
             "intel_iommu=on iommu=pt\"' > /etc/default/grub.d/iommu.cfg && update-grub && reboot",
             "there is none, so vfio-pci works only in its unsafe mode, and records are copied to "
             "be sent");
}

/*
 * VFIO can take a device only if the kernel gives up every device in its IOMMU group. Bridges and
 * devices without a driver are exempt.
 */
static bool check_group(struct host_report *report, const struct nic *nic)
{
    for (const char **path =
             host_report_glob(report, TEXT(report, "%s/iommu_group/devices/*", nic->path));
         *path != NULL; path++) {
        struct nic other = inspect(report, basename(*path));

        if (other.driver[0] == '\0' || strcmp(other.driver, "vfio-pci") == 0 ||
            strcmp(other.driver, "pcieport") == 0 || strcmp(other.driver, "pci-stub") == 0)
            continue;
        note(report, SEVERITY_FAIL, "driver", bind_command(report, other.name),
             "%s shares IOMMU group %s and is bound to %s, so the kernel must lose it too",
             other.name, nic->group, other.driver);
        return false;
    }
    return true;
}

static void check_access(struct host_report *report, const struct nic *nic)
{
    const char *path = TEXT(report, "/dev/vfio/%s%s",
                            has_real_iommu_group(report, nic) ? "" : "noiommu-", nic->group);

    if (access(path, R_OK | W_OK) == 0)
        note_ok(report, "driver", "%s is bound to vfio-pci", nic->name);
    else
        note(report, SEVERITY_FAIL, "driver", TEXT(report, "chown %u %s", getuid(), path),
             "this user cannot open %s", path);
}

static void check_driver(struct host_report *report, const struct nic *nic)
{
    bool is_vfio = strcmp(nic->driver, "vfio-pci") == 0;
    const char **interfaces = host_report_glob(report, TEXT(report, "%s/net/*", nic->path));

    if (interfaces[0] == NULL)
        interfaces = host_report_glob(report, TEXT(report, "%s/virtio*/net/*", nic->path));
    if (nic->is_bifurcated && strncmp(nic->driver, "mlx", strlen("mlx")) != 0)
        note(report, SEVERITY_FAIL, "driver",
             TEXT(report, "driverctl unset-override %s", nic->name),
             "DPDK drives %s through its own kernel driver, which it lacks", nic->name);
    else if (nic->is_bifurcated || strstr(nic->driver, "uio") != NULL)
        note_ok(report, "driver", "%s is bound to %s", nic->name, nic->driver);
    else if (!is_vfio)
        note(report, SEVERITY_FAIL, "driver", bind_command(report, nic->name),
             "%s is bound to %s, not vfio-pci%s", nic->name,
             nic->driver[0] != '\0' ? nic->driver : "no driver",
             interfaces[0] == NULL
                 ? ""
                 : TEXT(report, "; rebinding cuts off whatever uses %s", basename(interfaces[0])));
    else if (check_group(report, nic))
        check_access(report, nic);
}

static int64_t free_huge_bytes(struct host_report *report, const char *folder)
{
    int64_t total = 0;

    for (const char **path = host_report_glob(report, TEXT(report, "%s/hugepages-*kB", folder));
         *path != NULL; path++)
        total += strtoll(strrchr(*path, '-') + 1, NULL, 10) * KIB *
                 read_attribute(report, *path, "free_hugepages", 0);
    return total;
}

static void check_huge_pages(struct host_report *report, const struct nic *nic,
                             int64_t needed_bytes)
{
    const char *folder = nic->node < 0 ? "/sys/kernel/mm/hugepages"
                                       : TEXT(report, NODES "/node%d/hugepages", nic->node);
    const char *usual = TEXT(report, "%s/hugepages-2048kB", folder);
    int64_t free_bytes = free_huge_bytes(report, folder);
    int64_t pages = read_attribute(report, usual, "nr_hugepages", 0) +
                    howmany(needed_bytes - free_bytes, HUGE_PAGE_BYTES);
    const char *text =
        TEXT(report, "%" PRId64 " MiB of huge pages are free%s, and %" PRId64 " are needed",
             free_bytes / MIB, nic->node < 0 ? "" : " on the NIC's node", needed_bytes / MIB);

    if (free_bytes >= needed_bytes)
        note_ok(report, "huge pages", "%s", text);
    else
        note(report, SEVERITY_FAIL, "huge pages",
             TEXT(report, "echo %" PRId64 " > %s/nr_hugepages", pages, usual), "%s", text);
}

static void check_locked_memory(struct host_report *report, int64_t needed_bytes)
{
    struct rlimit limit;

    CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    if (has_capability(CAP_IPC_LOCK) || limit.rlim_cur >= (rlim_t)needed_bytes)
        note_ok(report, "limits", "the %" PRId64 " MiB that the NIC reads may be locked",
                needed_bytes / MIB);
    else
        note(report, SEVERITY_FAIL, "limits",
             "prlimit --pid $$ --memlock=unlimited  # under systemd: LimitMEMLOCK=infinity",
             "the NIC reads %" PRId64 " MiB, and only %ju may be locked", needed_bytes / MIB,
             (uintmax_t)limit.rlim_cur / MIB);
}

static void check_numa(struct host_report *report, const struct nic *nic,
                       const struct dpdk_needs *needs)
{
    for (int i = 0; nic->node >= 0 && needs->cpus != NULL && i < needs->queue_count; i++) {
        if (access(TEXT(report, NODES "/node%d/cpu%d", nic->node, needs->cpus[i]), F_OK) == 0)
            continue;
        note(report, SEVERITY_WARN, "NUMA",
             TEXT(report, "set shard.cpus=%s",
                  host_report_read(report, TEXT(report, NODES "/node%d/cpulist", nic->node))),
             "the NIC is on node %d and the shard on CPU %d is not, so its packets cross sockets",
             nic->node, needs->cpus[i]);
        return;
    }
    note_ok(report, "NUMA", "no shard is far from the NIC");
}

void check_pci_device(struct host_report *report, const struct dpdk_needs *needs)
{
    struct nic nic = inspect(report, needs->config->name);
    int64_t pool_bytes = dpdk_pool_bytes(needs->config, needs->queue_count);
    int64_t class = read_attribute(report, nic.path, "class", -1);

    /*
     * The remedies must not be offered for another kind of device. Binding a disk's controller to
     * vfio-pci would take it from the kernel.
     */
    if (class >> CLASS_SHIFT != NETWORK_CLASS) {
        note(report, SEVERITY_FAIL, "device",
             "set dpdk.device to an address from `lspci -D -d ::0200`", "%s is %s", nic.name,
             class < 0 ? "not on this host's PCI bus" : "not a network device");
        return;
    }
    check_iommu(report, &nic);
    check_driver(report, &nic);
    check_huge_pages(report, &nic, pool_bytes);
    check_locked_memory(report, pool_bytes + needs->pinned_bytes);
    check_numa(report, &nic, needs);
}

static size_t count_paths(const char **paths)
{
    size_t count = 0;

    while (paths[count] != NULL)
        count++;
    return count;
}

void describe_pci_readiness(struct host_report *report)
{
    size_t nodes = MAX(count_paths(host_report_glob(report, NODES "/node[0-9]*")), 1U);

    note_ok(report, "huge pages", "%" PRId64 " MiB are free; only DPDK needs any",
            free_huge_bytes(report, "/sys/kernel/mm/hugepages") / MIB);
    note_ok(report, "IOMMU", "%s; only DPDK uses it",
            host_report_glob(report, "/sys/class/iommu/*")[0] != NULL ? "on" : "off");
    note_ok(report, "NUMA", "%zu node%s", nodes, nodes == 1 ? "" : "s");
    for (const char **path = host_report_glob(report, DEVICES "/*"); *path != NULL; path++) {
        struct nic nic = inspect(report, basename(*path));

        if (read_attribute(report, nic.path, "class", 0) >> CLASS_SHIFT == NETWORK_CLASS)
            note_ok(report, "driver", "%s is bound to %s; to check it for DPDK, set dpdk.device",
                    nic.name, nic.driver[0] != '\0' ? nic.driver : "no driver");
    }
}
