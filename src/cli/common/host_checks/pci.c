/* What a real NIC needs: an IOMMU, the right driver, huge pages, and shards that are near it. */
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
    const char *group;  /* the IOMMU's, or "" */
    int node;           /* -1 if the host has only one */
    bool is_bifurcated; /* DPDK works through its kernel driver */
};

static int64_t read_fact(struct checkup *checkup, const char *path, const char *name,
                         int64_t otherwise)
{
    return checkup_read_number(checkup, TEXT(checkup, "%s/%s", path, name), otherwise);
}

static struct nic inspect(struct checkup *checkup, const char *name)
{
    const char *path = TEXT(checkup, DEVICES "/%s", name);

    return (struct nic){
        .name = name,
        .path = path,
        .driver = checkup_read_link(checkup, TEXT(checkup, "%s/driver", path)),
        .group = checkup_read_link(checkup, TEXT(checkup, "%s/iommu_group", path)),
        .node = (int)read_fact(checkup, path, "numa_node", -1),
        .is_bifurcated = read_fact(checkup, path, "vendor", 0) == MELLANOX,
    };
}

static const char *bind_command(struct checkup *checkup, const char *name)
{
    return TEXT(checkup, "driverctl set-override %s vfio-pci", name);
}

static bool has_true_group(struct checkup *checkup, const struct nic *nic)
{
    return nic->group[0] != '\0' &&
           strcmp(checkup_read(checkup, TEXT(checkup, "%s/iommu_group/name", nic->path)),
                  "vfio-noiommu") != 0;
}

static void check_iommu(struct checkup *checkup, const struct nic *nic)
{
    if (nic->is_bifurcated)
        note_ok(checkup, "IOMMU", "this NIC guards memory by itself");
    else if (has_true_group(checkup, nic))
        note_ok(checkup, "IOMMU", "%s is in group %s", nic->name, nic->group);
    else
        note(checkup, VERDICT_WARN, "IOMMU",
             "turn VT-d or AMD-Vi on in the firmware, then: echo "
             "'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX "
             "intel_iommu=on iommu=pt\"' > /etc/default/grub.d/iommu.cfg && update-grub && reboot",
             "there is none, so vfio-pci works only in its unsafe mode, and records are copied to "
             "be sent");
}

/* VFIO takes a whole group or nothing, though bridges and devices with no driver may stay. */
static bool check_group(struct checkup *checkup, const struct nic *nic)
{
    for (const char **path =
             checkup_glob(checkup, TEXT(checkup, "%s/iommu_group/devices/*", nic->path));
         *path != NULL; path++) {
        struct nic other = inspect(checkup, basename(*path));

        if (other.driver[0] == '\0' || strcmp(other.driver, "vfio-pci") == 0 ||
            strcmp(other.driver, "pcieport") == 0 || strcmp(other.driver, "pci-stub") == 0)
            continue;
        note(checkup, VERDICT_FAIL, "driver", bind_command(checkup, other.name),
             "%s shares IOMMU group %s and is bound to %s, so the kernel must lose it too",
             other.name, nic->group, other.driver);
        return false;
    }
    return true;
}

static void check_access(struct checkup *checkup, const struct nic *nic)
{
    const char *path =
        TEXT(checkup, "/dev/vfio/%s%s", has_true_group(checkup, nic) ? "" : "noiommu-", nic->group);

    if (access(path, R_OK | W_OK) == 0)
        note_ok(checkup, "driver", "%s is bound to vfio-pci", nic->name);
    else
        note(checkup, VERDICT_FAIL, "driver", TEXT(checkup, "chown %u %s", getuid(), path),
             "this user cannot open %s", path);
}

static void check_driver(struct checkup *checkup, const struct nic *nic)
{
    bool is_vfio = strcmp(nic->driver, "vfio-pci") == 0;
    const char **interfaces = checkup_glob(checkup, TEXT(checkup, "%s/net/*", nic->path));

    if (interfaces[0] == NULL)
        interfaces = checkup_glob(checkup, TEXT(checkup, "%s/virtio*/net/*", nic->path));
    if (nic->is_bifurcated && strncmp(nic->driver, "mlx", strlen("mlx")) != 0)
        note(checkup, VERDICT_FAIL, "driver",
             TEXT(checkup, "driverctl unset-override %s", nic->name),
             "DPDK drives %s through its own kernel driver, which it lacks", nic->name);
    else if (nic->is_bifurcated || strstr(nic->driver, "uio") != NULL)
        note_ok(checkup, "driver", "%s is bound to %s", nic->name, nic->driver);
    else if (!is_vfio)
        note(checkup, VERDICT_FAIL, "driver", bind_command(checkup, nic->name),
             "%s is bound to %s, not vfio-pci%s", nic->name,
             nic->driver[0] != '\0' ? nic->driver : "no driver",
             interfaces[0] == NULL
                 ? ""
                 : TEXT(checkup, "; rebinding cuts off whatever uses %s", basename(interfaces[0])));
    else if (check_group(checkup, nic))
        check_access(checkup, nic);
}

static int64_t free_huge_bytes(struct checkup *checkup, const char *folder)
{
    int64_t total = 0;

    for (const char **path = checkup_glob(checkup, TEXT(checkup, "%s/hugepages-*kB", folder));
         *path != NULL; path++)
        total += strtoll(strrchr(*path, '-') + 1, NULL, 10) * KIB *
                 read_fact(checkup, *path, "free_hugepages", 0);
    return total;
}

static void check_huge_pages(struct checkup *checkup, const struct nic *nic, int64_t needed_bytes)
{
    const char *folder = nic->node < 0 ? "/sys/kernel/mm/hugepages"
                                       : TEXT(checkup, NODES "/node%d/hugepages", nic->node);
    const char *usual = TEXT(checkup, "%s/hugepages-2048kB", folder);
    int64_t free_bytes = free_huge_bytes(checkup, folder);
    int64_t pages = read_fact(checkup, usual, "nr_hugepages", 0) +
                    howmany(needed_bytes - free_bytes, HUGE_PAGE_BYTES);
    const char *text =
        TEXT(checkup, "%" PRId64 " MiB of huge pages are free%s, and %" PRId64 " are needed",
             free_bytes / MIB, nic->node < 0 ? "" : " on the NIC's node", needed_bytes / MIB);

    if (free_bytes >= needed_bytes)
        note_ok(checkup, "huge pages", "%s", text);
    else
        note(checkup, VERDICT_FAIL, "huge pages",
             TEXT(checkup, "echo %" PRId64 " > %s/nr_hugepages", pages, usual), "%s", text);
}

static void check_locked_memory(struct checkup *checkup, int64_t needed_bytes)
{
    struct rlimit limit;

    CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    if (has_capability(CAP_IPC_LOCK) || limit.rlim_cur >= (rlim_t)needed_bytes)
        note_ok(checkup, "limits", "the %" PRId64 " MiB that the NIC reads may be locked",
                needed_bytes / MIB);
    else
        note(checkup, VERDICT_FAIL, "limits",
             "prlimit --pid $$ --memlock=unlimited  # under systemd: LimitMEMLOCK=infinity",
             "the NIC reads %" PRId64 " MiB, and only %ju may be locked", needed_bytes / MIB,
             (uintmax_t)limit.rlim_cur / MIB);
}

static void check_numa(struct checkup *checkup, const struct nic *nic,
                       const struct dpdk_needs *needs)
{
    for (int i = 0; nic->node >= 0 && needs->cpus != NULL && i < needs->queue_count; i++) {
        if (access(TEXT(checkup, NODES "/node%d/cpu%d", nic->node, needs->cpus[i]), F_OK) == 0)
            continue;
        note(checkup, VERDICT_WARN, "NUMA",
             TEXT(checkup, "set shard.cpus=%s",
                  checkup_read(checkup, TEXT(checkup, NODES "/node%d/cpulist", nic->node))),
             "the NIC is on node %d and the shard on CPU %d is not, so its packets cross sockets",
             nic->node, needs->cpus[i]);
        return;
    }
    note_ok(checkup, "NUMA", "no shard is far from the NIC");
}

void check_pci_device(struct checkup *checkup, const struct dpdk_needs *needs)
{
    struct nic nic = inspect(checkup, needs->config->name);
    int64_t pool_bytes = dpdk_pool_bytes(needs->config, needs->queue_count);
    int64_t class = read_fact(checkup, nic.path, "class", -1);

    /* Binding anything else, such as a disk's controller, would take it from the kernel. */
    if (class >> CLASS_SHIFT != NETWORK_CLASS) {
        note(checkup, VERDICT_FAIL, "device",
             "set dpdk.device to an address from `lspci -D -d ::0200`", "%s is %s", nic.name,
             class < 0 ? "not on this host's PCI bus" : "not a network device");
        return;
    }
    check_iommu(checkup, &nic);
    check_driver(checkup, &nic);
    check_huge_pages(checkup, &nic, pool_bytes);
    check_locked_memory(checkup, pool_bytes + needs->pinned_bytes);
    check_numa(checkup, &nic, needs);
}

static size_t count_paths(const char **paths)
{
    size_t count = 0;

    while (paths[count] != NULL)
        count++;
    return count;
}

void survey_for_pci(struct checkup *checkup)
{
    size_t nodes = MAX(count_paths(checkup_glob(checkup, NODES "/node[0-9]*")), 1U);

    note_ok(checkup, "huge pages", "%" PRId64 " MiB are free; only DPDK needs any",
            free_huge_bytes(checkup, "/sys/kernel/mm/hugepages") / MIB);
    note_ok(checkup, "IOMMU", "%s; only DPDK uses it",
            checkup_glob(checkup, "/sys/class/iommu/*")[0] != NULL ? "on" : "off");
    note_ok(checkup, "NUMA", "%zu node%s", nodes, nodes == 1 ? "" : "s");
    for (const char **path = checkup_glob(checkup, DEVICES "/*"); *path != NULL; path++) {
        struct nic nic = inspect(checkup, basename(*path));

        if (read_fact(checkup, nic.path, "class", 0) >> CLASS_SHIFT == NETWORK_CLASS)
            note_ok(checkup, "driver", "%s is bound to %s; to check it for DPDK, set dpdk.device",
                    nic.name, nic.driver[0] != '\0' ? nic.driver : "no driver");
    }
}
