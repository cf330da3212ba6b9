/* The `dpdk.*` settings, checked. Addresses are IPv4, in the host's byte order. */
#pragma once

#include "millrace/base/common.h"

struct dpdk_config {
    const char *device; /* with its arguments; NULL if DPDK is not used */
    const char *name;   /* without its arguments; a PCI address is in full */
    bool is_pci;
    /* The device is on PCI, or is a virtual one for which dpdk.eal.args allows a PCI device. */
    bool uses_pci;
    uint32_t address;
    uint32_t netmask;
    uint32_t gateway; /* 0: none */
    int64_t mtu;
    const char **eal_arguments;
    size_t eal_argument_count;
    bool offloads;
    int64_t idle_sleep_us;
};
