/* The `dpdk.*` settings. */
#include "config_fixture.h"

#define TAP "dpdk.device=net_tap0,iface=mr0\n"
#define ADDRESS "dpdk.address=10.0.0.5/24\n"

static void without_a_device_it_is_off(void **state)
{
    (void)state;
    assert_loads("");
    assert_null(config.dpdk.device);
    assert_loads(ADDRESS);
    assert_null(config.dpdk.device);
    assert_says("has no effect without dpdk.device");
    assert_loads("dpdk.device=\n" ADDRESS);
    assert_null(config.dpdk.device);
}

static void a_pci_address_is_given_its_full_form(void **state)
{
    (void)state;
    assert_loads("dpdk.device=3B:00.1,rx_low_latency=1 \n" ADDRESS);
    assert_string_equal(config.dpdk.name, "0000:3b:00.1");
    assert_string_equal(config.dpdk.device, "0000:3b:00.1,rx_low_latency=1");
    assert_true(config.dpdk.is_pci && config.dpdk.uses_pci);
}

static void a_virtual_device_may_build_on_real_ones(void **state)
{
    (void)state;
    assert_loads(TAP ADDRESS "dpdk.gateway=10.0.0.1");
    assert_false(config.dpdk.uses_pci);
    assert_int_equal(config.dpdk.address, 0x0a000005);
    assert_int_equal(config.dpdk.netmask, 0xffffff00);
    assert_int_equal(config.dpdk.gateway, 0x0a000001);

    assert_loads("dpdk.device=net_bonding0,mode=1\n" ADDRESS "dpdk.eal.args=-a  3b:00.0");
    assert_true(!config.dpdk.is_pci && config.dpdk.uses_pci);
    assert_int_equal(config.dpdk.eal_argument_count, 2);
}

/* Some clouds give a host a /32, and a router outside it. */
static void the_smallest_subnets_have_no_reserved_address(void **state)
{
    (void)state;
    assert_loads(TAP "dpdk.address=10.0.0.0/31\ndpdk.gateway=10.0.0.1");
    assert_loads(TAP "dpdk.address=10.0.0.5/32\ndpdk.gateway=10.9.9.1");
}

static void bad_values_are_refused(void **state)
{
    const char *const cases[][2] = {
        {TAP, "dpdk.address"},
        {"dpdk.device=eth0\n" ADDRESS, "`ethtool -i NAME` shows"},
        {"dpdk.device=net_tap0, iface=mr0\n" ADDRESS, "with no spaces"},
        {TAP "dpdk.address=10.0.0.5", "with its prefix length"},
        {TAP "dpdk.address=10.0.0.5/33", "with its prefix length"},
        {TAP "dpdk.address=127.0.0.1/8", "a host's IPv4 address"},
        {TAP "dpdk.address=fe80::1/24", "a host's IPv4 address"},
        {TAP "dpdk.address=10.0.0.255/24", "first or last address"},
        {TAP ADDRESS "dpdk.gateway=router", "a router's IPv4 address"},
        {TAP ADDRESS "dpdk.gateway=10.0.1.1", "another host in the subnet"},
        {TAP ADDRESS "dpdk.gateway=10.0.0.5", "another host in the subnet"},
        {TAP ADDRESS "dpdk.mtu=100", "dpdk.mtu"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONFIG_TEST(without_a_device_it_is_off),
        CONFIG_TEST(a_pci_address_is_given_its_full_form),
        CONFIG_TEST(a_virtual_device_may_build_on_real_ones),
        CONFIG_TEST(the_smallest_subnets_have_no_reserved_address),
        CONFIG_TEST(bad_values_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
