/* What DPDK needs: its libraries, and for a virtual device, the right to make or open it. */
#include "internal.h"
#include "millrace/dpdk/dpdk.h"

#include <linux/capability.h>
#include <net/if.h>
#include <unistd.h>

struct dpdk_needs doctor_dpdk_needs(const struct config *config)
{
    int64_t share_bytes = dpdk_cache_share_bytes(config) + dpdk_reads_share_bytes(config);

    return (struct dpdk_needs){&config->dpdk, (int)config->shard_count,
                               share_bytes * config->shard_count, config->shard_cpus};
}

static void check_libraries(struct checkup *checkup)
{
    struct error error;

    if (dpdk_load(&error))
        note_ok(checkup, "DPDK", "it is built in, and its libraries load");
    else
        note(checkup, VERDICT_FAIL, "DPDK",
             "tools/packages dpdk && meson setup --reconfigure -Ddpdk=enabled build && ninja -C "
             "build",
             "%s", error.text);
}

static bool is_kind(const struct dpdk_config *config, const char *driver)
{
    return strncmp(config->name, driver, strlen(driver)) == 0;
}

static const char *interface_of(struct checkup *checkup, const struct dpdk_config *config)
{
    const char *name = strstr(config->device, ",iface=");

    name = name != NULL ? name + strlen(",iface=") : "";
    return TEXT(checkup, "%.*s", (int)strcspn(name, ","), name);
}

static void lack_capability(struct checkup *checkup, const char *device, const char *name)
{
    const char *program = checkup_quote(
        checkup,
        realpath("/proc/self/exe", ARENA_NEW(&checkup->arena, char, PATH_MAX)) ?: "millrace");

    note(checkup, VERDICT_FAIL, "device",
         TEXT(checkup, "setcap %s+ep %s  # under systemd: AmbientCapabilities=", name, program),
         "%s needs %s, which this user lacks", device, name);
}

static void check_virtual_device(struct checkup *checkup, const struct dpdk_config *config)
{
    bool is_tap = is_kind(config, "net_tap"), is_xdp = is_kind(config, "net_af_xdp");
    bool is_on_interface = is_xdp || is_kind(config, "net_af_packet");
    const char *interface = interface_of(checkup, config);

    if (is_tap && !has_capability(CAP_NET_ADMIN))
        lack_capability(checkup, config->name, "cap_net_admin");
    else if (is_tap && access("/dev/net/tun", R_OK | W_OK) < 0)
        note(checkup, VERDICT_FAIL, "device", "modprobe tun && chmod 666 /dev/net/tun",
             "/dev/net/tun cannot be opened");
    else if (is_on_interface && if_nametoindex(interface) == 0)
        note(checkup, VERDICT_FAIL, "device",
             TEXT(checkup, "set dpdk.device=%s,iface=NAME, with a name from `ip link`",
                  config->name),
             "there is no interface \"%s\"", interface);
    else if (is_on_interface &&
             !(has_capability(CAP_NET_RAW) && (!is_xdp || has_capability(CAP_NET_ADMIN))))
        lack_capability(checkup, config->name,
                        is_xdp ? "cap_net_raw,cap_net_admin,cap_sys_admin,cap_ipc_lock"
                               : "cap_net_raw");
    else
        note_ok(checkup, "device", "%s is virtual, and needs no huge pages, IOMMU or binding",
                config->name);
}

void doctor_check_dpdk(struct checkup *checkup, const struct dpdk_needs *needs)
{
    if (needs->config->device == NULL) {
        survey_for_pci(checkup);
        return;
    }
    check_libraries(checkup);
    if (needs->config->is_pci)
        check_pci_device(checkup, needs);
    else if (!needs->config->uses_pci)
        check_virtual_device(checkup, needs->config);
}
