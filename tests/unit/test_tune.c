/* `millrace tune` on large servers, each laid out in a folder as sysfs has it. */
#include "cli/commands/tune/tune.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cmocka.h>

static char sys[64];
static struct cpu_topology topology;

static char *make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    return path;
}

static void put(const char *folder, const char *name, int number)
{
    char *path = make_parents(memory_format("%s/%s/%s", sys, folder, name));
    FILE *file = fopen(path, "we");

    fprintf(file, "%d%s\n", number, strstr(name, "list") != NULL ? ",9999" : "");
    fclose(file);
    free(path);
}

static void link_to(const char *name, const char *target)
{
    char *from = make_parents(memory_format("%s/%s", sys, name)),
         *to = make_parents(memory_format("%s/%s/", sys, target));

    assert_int_equal(symlink(to, from), 0);
    free(from);
    free(to);
}

/* A node of NO_NODE is one that the kernel does not name. */
static void make_cpu(int cpu, int core, int node)
{
    char folder[64], name[32];

    snprintf(folder, sizeof(folder), "devices/system/cpu/cpu%d", cpu);
    snprintf(name, sizeof(name), "node%d/id", node);
    put(folder, "topology/thread_siblings_list", core);
    if (node != NO_NODE)
        put(folder, name, 0);
    topology_add_cpu(&topology, sys, cpu);
}

/* Siblings are numbered after all the cores. Some firmware deals the cores to the nodes in turn. */
static void make_server(int cores, int threads, int nodes, bool is_dealt)
{
    for (int cpu = 0; cpu < cores * threads; cpu++) {
        int core = cpu % cores;

        make_cpu(cpu, core, is_dealt ? core % nodes : core / (cores / nodes));
    }
}

static void assert_list(int_vector numbers, const char *expected)
{
    char *text = cpus_format(&numbers);

    assert_string_equal(text, expected);
    free(text);
    VECTOR_FREE(&numbers);
}

static void assert_seats(int count, const char *shards, const char *generator, bool is_shared)
{
    topology_rank(&topology);

    struct cpu_assignment assignment = topology_assign(&topology, count);

    assert_list(assignment.shards, shards);
    assert_list(assignment.generator, generator);
    assert_int_equal(assignment.is_shared, is_shared);
}

static int set_up(void **state)
{
    (void)state;
    topology = (struct cpu_topology){.quota = INT64_MAX, NO_NODE, NO_NODE};
    snprintf(sys, sizeof(sys), "/tmp/sysfs-XXXXXX");
    return mkdtemp(sys) == NULL;
}

static int tear_down(void **state)
{
    (void)state;
    VECTOR_FREE(&topology.cpus);
    folder_remove(sys);
    return 0;
}

static void two_sockets_of_64_cores_in_eight_nodes(void **state)
{
    struct error error;

    (void)state;
    make_server(128, 2, 8, false);
    put("devices/pci0000:c0/0000:c1:00.0", "numa_node", 5);
    link_to("devices/virtual/net/bond0/lower_eth0", "devices/pci0000:c0/0000:c1:00.0/net/eth0");
    link_to("class/net/bond0", "devices/virtual/net/bond0");
    put("devices/pci0000:40/0000:41:00.0", "numa_node", 2);
    link_to("devices/virtual/block/md0/slaves/nvme0n1p1",
            "devices/pci0000:40/0000:41:00.0/nvme/nvme0/nvme0n1/nvme0n1p1");
    link_to("dev/block/9:0", "devices/virtual/block/md0");
    assert_true(topology_find_nic_node(sys, "bond0", &topology.nic_node, &error));
    topology.disk_node = topology_find_disk_node(sys, makedev(9, 0));

    assert_int_equal(topology_count_cores(&topology), 128);
    assert_int_equal(topology_count_nodes(&topology), 8);
    assert_list(topology_shard_counts(&topology), "1-2,4,8,16,32,64,128");
    assert_seats(4, "80-83", "84-91", false);
    assert_seats(32, "32-47,80-95", "0-31,48-79", false);
    assert_seats(128, "0-127", "128-255", false);
}

static void two_sockets_whose_cores_alternate(void **state)
{
    (void)state;
    make_server(56, 2, 2, true);
    assert_seats(3, "2,4,6", "8,10,12,14,16,18", false);
    topology.disk_node = 1;
    assert_seats(2, "1,3", "5,7,9,11", false);
    assert_list(topology_shard_counts(&topology), "1-2,4,8,16,32,56");
}

/* The next three are real machines, numbered as in the lscpu outputs that util-linux has kept. */
static void recorded_two_epyc_7451(void **state)
{
    (void)state;
    make_server(48, 2, 8, false); /* node 3 has 18-23 and 66-71 */
    topology.nic_node = 3;
    topology.disk_node = 6;
    assert_list(topology_shard_counts(&topology), "1-2,4,8,16,32,48");
    assert_seats(4, "18-21", "22-23,36-41", false);
    assert_seats(8, "18-23,36-37", "0-11,38-41", false);
    assert_seats(48, "0-47", "48-95", false);
}

/* Its cores are dealt to four sockets in turn, and only the even CPUs are in a node. */
static void recorded_four_xeon_x7550(void **state)
{
    (void)state;
    for (int cpu = 0; cpu < 64; cpu++)
        make_cpu(cpu, cpu % 32, cpu % 2 == 0 ? 0 : NO_NODE);
    topology.nic_node = 0;
    assert_int_equal(topology_count_cores(&topology), 32);
    assert_int_equal(topology_count_nodes(&topology), 1);
    assert_seats(4, "2,4,6,8", "10,12,14,16,18,20,22,24", false);
}

/* Each core's four threads are neighbours. */
static void recorded_power7_of_16_cores(void **state)
{
    (void)state;
    for (int cpu = 0; cpu < 64; cpu++)
        make_cpu(cpu, cpu / 4 * 4, 0);
    assert_list(topology_shard_counts(&topology), "1-2,4,8,16");
    assert_seats(2, "4,8", "12,16,20,24", false);
}

static void a_container_with_a_quota_and_some_of_the_cpus(void **state)
{
    (void)state;
    make_server(32, 2, 1, false);
    topology.cpus.count = 0;
    for (const int *cpu = (int[]){8, 9, 40, 41, 50, -1}; *cpu >= 0; cpu++)
        topology_add_cpu(&topology, sys, *cpu);
    assert_list(topology_shard_counts(&topology), "1-3");
    assert_seats(2, "8-9", "50", false);
    assert_seats(3, "8-9,50", "40-41", false);
    topology.quota = 2;
    assert_list(topology_shard_counts(&topology), "1-2");
    assert_seats(2, "8-9", "50", true);
}

static void a_machine_that_says_nothing(void **state)
{
    struct error error;

    (void)state;
    topology_add_cpu(&topology, sys, 0);
    assert_int_equal(topology_find_disk_node(sys, makedev(0, 40)), NO_NODE);
    assert_false(topology_find_nic_node(sys, "eth0", &topology.nic_node, &error));
    assert_seats(1, "0", "0", true);
}

static void the_fewest_shards_near_the_best_rate_win(void **state)
{
    struct trial trials[] = {{1, 500, 0, 0.99, 0.2},
                             {2, 970, 0, 0.7, 0.9},
                             {4, 1000, 0, 0.4, 0.5},
                             {8, 900, 0, 0.5, 0.5, true}};

    (void)state;
    assert_int_equal(trials_choose(&(trial_vector){trials, COUNT_OF(trials)})->shard_count, 2);
    assert_int_equal(trial_limit(&trials[0]), LIMIT_SHARDS);
    assert_int_equal(trial_limit(&trials[1]), LIMIT_GENERATOR);
    assert_int_equal(trial_limit(&trials[2]), LIMIT_DISK);
    assert_int_equal(trial_limit(&trials[3]), LIMIT_GENERATOR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(two_sockets_of_64_cores_in_eight_nodes, set_up, tear_down),
        cmocka_unit_test_setup_teardown(two_sockets_whose_cores_alternate, set_up, tear_down),
        cmocka_unit_test_setup_teardown(recorded_two_epyc_7451, set_up, tear_down),
        cmocka_unit_test_setup_teardown(recorded_four_xeon_x7550, set_up, tear_down),
        cmocka_unit_test_setup_teardown(recorded_power7_of_16_cores, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_container_with_a_quota_and_some_of_the_cpus, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_machine_that_says_nothing, set_up, tear_down),
        cmocka_unit_test(the_fewest_shards_near_the_best_rate_win),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
