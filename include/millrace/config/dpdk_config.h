/* The `dpdk.*` settings, checked. Addresses are IPv4, in the host's byte order. */
#pragma once

#include "millrace/base/common.h"

struct dpdk_config {
    const char *device; /* with its arguments; NULL if DPDK is not used */
    const char *name;   /* without them; a PCI address is in its full form */
    bool is_pci;
    bool uses_pci; /* the device is one, or the EAL's arguments allow one for it to build on */
    uint32_t address;
    uint32_t netmask;
    uint32_t gateway; /* 0: none */
    int64_t mtu;
    const char **eal_arguments;
    size_t eal_argument_count;
    bool offloads;
    int64_t idle_sleep_us;
};
