/* Resolves the dpdk.* settings: the device that DPDK drives, and its address on the network. */
#include "loader.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <regex.h>

enum { DEVICE_MAX_BYTES = 512, EAL_ARGUMENTS_MAX = 64 };

static bool matches(const char *text, const char *pattern)
{
    regex_t compiled;

    CHECK(regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) == 0);

    bool found = regexec(&compiled, text, 0, NULL, 0) == 0;

    regfree(&compiled);
    return found;
}

static void resolve_device(struct loader *loader, struct dpdk_config *dpdk, const char *text)
{
    struct arena *arena = &loader->config->arena;
    int length = (int)strcspn(text, ",");
    /* lspci leaves out a domain of 0, and DPDK and sysfs name devices with it. */
    bool is_short = matches(text, "^[[:xdigit:]]{2}:[[:xdigit:]]{2}\\.[0-7](,|$)");
    char *name = (char *)arena_format(arena, "%s%.*s", is_short ? "0000:" : "", length, text).data;

    dpdk->is_pci = matches(name, "^[[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2}\\.[0-7]$");
    for (char *each = name; dpdk->is_pci && *each != '\0'; each++)
        *each = (char)tolower((uint8_t)*each);
    dpdk->name = name;
    dpdk->device = (const char *)arena_format(arena, "%s%s", name, text + length).data;
    if (strlen(text) > DEVICE_MAX_BYTES || !matches(text, "^[!-~]+$"))
        loader_reject(loader, "dpdk.device", "must be up to %d ASCII characters, with no spaces",
                      DEVICE_MAX_BYTES);
    else if (!dpdk->is_pci && !matches(name, "^(net|virtio)_[[:alnum:]_]+$"))
        loader_reject(loader, "dpdk.device",
                      "is neither a PCI address like 0000:3b:00.0, which `ethtool -i NAME` shows "
                      "as bus-info, nor a virtual device like net_tap0,iface=mr0");
}

/* Fails unless the text is an IPv4 address that a host could have on a real network. */
static bool parse_host(const char *text, uint32_t *address)
{
    struct in_addr parsed;

    if (inet_pton(AF_INET, text, &parsed) != 1)
        return false;
    *address = ntohl(parsed.s_addr);
    return *address >> IN_CLASSA_NSHIFT != 0 && *address >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET &&
           !IN_MULTICAST(*address) && *address != INADDR_BROADCAST;
}

/* Whether it is the subnet's network or broadcast address. A /31 or /32 has neither. */
static bool names_subnet(uint32_t address, uint32_t netmask)
{
    return ~netmask > 1 && ((address & ~netmask) == 0 || (address & ~netmask) == ~netmask);
}

static bool resolve_address(struct loader *loader, struct dpdk_config *dpdk, const char *text)
{
    int length = (int)strcspn(text, "/");
    const char *host = (const char *)arena_format(&loader->arena, "%.*s", length, text).data;

    if (!matches(text + length, "^/([1-9]|[12][0-9]|3[0-2])$") ||
        !parse_host(host, &dpdk->address)) {
        loader_reject(loader, "dpdk.address",
                      "must be a host's IPv4 address with its prefix length, like 10.0.0.5/24");
        return false;
    }
    dpdk->netmask = UINT32_MAX << (32 - strtol(text + length + 1, NULL, 10));
    if (names_subnet(dpdk->address, dpdk->netmask))
        loader_reject(loader, "dpdk.address",
                      "is its subnet's first or last address, which no host may have");
    return true;
}

static void resolve_gateway(struct loader *loader, struct dpdk_config *dpdk, const char *text)
{
    if (!parse_host(text, &dpdk->gateway))
        loader_reject(loader, "dpdk.gateway", "must be a router's IPv4 address, like 10.0.0.1");
    else if (dpdk->gateway == dpdk->address || names_subnet(dpdk->gateway, dpdk->netmask) ||
             (((dpdk->gateway ^ dpdk->address) & dpdk->netmask) != 0 && ~dpdk->netmask != 0))
        loader_reject(loader, "dpdk.gateway", "must be another host in the subnet of dpdk.address");
}

static void resolve_arguments(struct loader *loader, struct dpdk_config *dpdk, const char *text)
{
    char *words = (char *)loader_keep(loader, text), *rest = NULL;

    dpdk->eal_arguments = ARENA_NEW(&loader->config->arena, const char *, EAL_ARGUMENTS_MAX);
    for (char *word; (word = strtok_r(words, " \t\r\n", &rest)) != NULL; words = NULL) {
        if (dpdk->eal_argument_count == EAL_ARGUMENTS_MAX) {
            loader_reject(loader, "dpdk.eal.args", "has more than %d arguments", EAL_ARGUMENTS_MAX);
            return;
        }
        dpdk->eal_arguments[dpdk->eal_argument_count++] = word;
        dpdk->uses_pci |= matches(word, "^(-a|--allow)");
    }
}

static const char *given_text(const struct loader *loader, const char *key)
{
    const char *text = loader_text(loader, key);

    return text != NULL && text[0] != '\0' ? text : NULL;
}

void loader_resolve_dpdk(struct loader *loader)
{
    struct dpdk_config *dpdk = &loader->config->dpdk;
    const char *device = given_text(loader, "dpdk.device");
    const char *address = given_text(loader, "dpdk.address");
    const char *gateway = given_text(loader, "dpdk.gateway");

    loader_check_needs(loader, "dpdk.device", "dpdk.address");
    if (device == NULL && address != NULL && loader_find(loader, "dpdk.device") == NULL)
        loader_warn(loader, "dpdk.address", "has no effect without dpdk.device");
    if (device == NULL || address == NULL)
        return;
    resolve_device(loader, dpdk, device);
    if (resolve_address(loader, dpdk, address) && gateway != NULL)
        resolve_gateway(loader, dpdk, gateway);
    dpdk->uses_pci = dpdk->is_pci;
    resolve_arguments(loader, dpdk, loader_text(loader, "dpdk.eal.args") ?: "");
}
