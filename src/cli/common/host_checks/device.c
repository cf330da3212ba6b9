/*
 * Checks what any use of DPDK needs: its libraries and, for a virtual device, the right to create
 * or open it. pci.c checks a real NIC.
 */
#include "internal.h"
#include "millrace/base/logger.h"

#include <linux/capability.h>
#include <net/if.h>
#include <unistd.h>

struct dpdk_needs host_dpdk_needs(const struct config *config)
{
    int64_t share_bytes = dpdk_cache_share_bytes(config) + dpdk_reads_share_bytes(config);

    return (struct dpdk_needs){.config = &config->dpdk,
                               .queue_count = (int)config->shard_count,
                               .pinned_bytes = share_bytes * config->shard_count,
                               .cpus = config->shard_cpus};
}

static void check_libraries(struct host_report *report)
{
    struct error error;

    if (dpdk_load(&error))
        note_ok(report, "DPDK", "it is built in, and its libraries load");
    else
        note(report, SEVERITY_FAIL, "DPDK",
             "tools/packages dpdk && meson setup --reconfigure -Ddpdk=enabled build && ninja -C "
             "build",
             "%s", error.text);
}

static bool is_kind(const struct dpdk_config *config, const char *driver)
{
    return strncmp(config->name, driver, strlen(driver)) == 0;
}

static const char *interface_of(struct host_report *report, const struct dpdk_config *config)
{
    const char *name = strstr(config->device, ",iface=");

    name = name != NULL ? name + strlen(",iface=") : "";
    return TEXT(report, "%.*s", (int)strcspn(name, ","), name);
}

static void note_missing_capability(struct host_report *report, const char *device,
                                    const char *name)
{
    const char *program = host_report_quote(
        report,
        realpath("/proc/self/exe", ARENA_NEW(&report->arena, char, PATH_MAX)) ?: "millrace");

    note(report, SEVERITY_FAIL, "device",
         TEXT(report, "setcap %s+ep %s  # under systemd: AmbientCapabilities=", name, program),
         "%s needs %s, which this user lacks", device, name);
}

static void check_virtual_device(struct host_report *report, const struct dpdk_config *config)
{
    bool is_tap = is_kind(config, "net_tap"), is_xdp = is_kind(config, "net_af_xdp");
    bool is_on_interface = is_xdp || is_kind(config, "net_af_packet");
    const char *interface = interface_of(report, config);

    if (is_tap && !has_capability(CAP_NET_ADMIN))
        note_missing_capability(report, config->name, "cap_net_admin");
    else if (is_tap && access("/dev/net/tun", R_OK | W_OK) < 0)
        note(report, SEVERITY_FAIL, "device", "modprobe tun && chmod 666 /dev/net/tun",
             "/dev/net/tun cannot be opened");
    else if (is_on_interface && if_nametoindex(interface) == 0)
        note(
            report, SEVERITY_FAIL, "device",
            TEXT(report, "set dpdk.device=%s,iface=NAME, with a name from `ip link`", config->name),
            "there is no interface \"%s\"", interface);
    else if (is_on_interface &&
             !(has_capability(CAP_NET_RAW) && (!is_xdp || has_capability(CAP_NET_ADMIN))))
        note_missing_capability(report, config->name,
                                is_xdp ? "cap_net_raw,cap_net_admin,cap_sys_admin,cap_ipc_lock"
                                       : "cap_net_raw");
    else
        note_ok(report, "device", "%s is virtual, and needs no huge pages, IOMMU or binding",
                config->name);
}

void host_check_dpdk(struct host_report *report, const struct dpdk_needs *needs)
{
    if (needs->config->device == NULL) {
        describe_pci_readiness(report);
        return;
    }
    check_libraries(report);
    if (needs->config->is_pci)
        check_pci_device(report, needs);
    else if (!needs->config->uses_pci)
        check_virtual_device(report, needs->config);
}

/* Fails with the first failure that the checks find, and logs any other problems. */
static bool require_dpdk(const struct dpdk_needs *needs, struct error *error)
{
    struct host_report report = {0};
    bool ok = true;

    host_check_dpdk(&report, needs);
    VECTOR_EACH(finding, &report.findings) {
        if (finding->severity == SEVERITY_FAIL && ok)
            ok = error_set(error, "%s. To mend that: %s", finding->text, finding->remedy);
        else if (finding->severity != SEVERITY_OK)
            logger_warn("%s. To mend that: %s", finding->text, finding->remedy);
    }
    host_report_free(&report);
    return ok;
}

struct dpdk *host_open_dpdk(const struct dpdk_options *options, const struct dpdk_needs *needs,
                            struct error *error)
{
    struct dpdk *dpdk = require_dpdk(needs, error) ? dpdk_open(options, error) : NULL;

    if (dpdk == NULL)
        error_prefix(error, "dpdk.device %s", options->config->name);
    return dpdk;
}
